//! The signatures of the parts that are being written.
#![allow(unused, missing_docs, clippy::all)]
use crate::*;
use bytes::Bytes;
use std::{net::SocketAddr, sync::Arc};

/// A connection's ordered streams. Order holds within a lane only. Listed from the most urgent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Control,
    Calls,
    Copies,
    Bulk,
}
impl Lane {
    pub const ALL: [Lane; 4] = [Lane::Control, Lane::Calls, Lane::Copies, Lane::Bulk];
}
/// The driver handles `Gossip` itself (from members only) and gives the rest to `Peer::receive`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Message {
    Gossip(Bytes),
    Other,
}
impl Message {
    pub fn lane(&self) -> Lane {
        todo!()
    }
}

/// Encoded frames that wait for one lane's writer.
#[derive(Default)]
pub struct Outbound;
impl Outbound {
    pub fn push(&mut self, message: &Message) {
        todo!()
    }
    /// Bytes waiting.
    pub fn len(&self) -> usize {
        todo!()
    }
    pub fn is_empty(&self) -> bool {
        todo!()
    }
    /// Moves all that waits to the end of `chunks`. Large values are chunks of their own, uncopied.
    pub fn take(&mut self, chunks: &mut Vec<Bytes>) {
        todo!()
    }
}
/// Turns one lane's bytes back into messages.
pub struct Inbound;
impl Inbound {
    pub fn new(max_value: u64) -> Self {
        todo!()
    }
    /// Consumes `chunk` up to the end of the next message. `None` means that it is used up.
    pub fn next(&mut self, chunk: &mut &[u8]) -> Result<Option<Message>, Malformed> {
        todo!()
    }
}
#[derive(Debug, thiserror::Error)]
#[error("malformed frame")]
pub struct Malformed;

/// The sending side of one connection. Called from any thread, often under a partition's lock: it
/// never blocks and never calls back into the core.
pub trait Wire: Send + Sync {
    /// Queues the message on its lane, or drops it if the connection is closed. A lane delivers a
    /// prefix of what it was given: past a hard bound the driver closes the connection.
    fn send(&self, message: Message);
    /// Like `send`, but refuses (false) if the connection is closed or the lane has a long backlog.
    fn offer(&self, message: Message) -> bool;
    /// Closes the connection.
    fn close(&self);
}
/// One connection, as the core knows it.
pub struct Link;
/// Who is at the other end of a link.
#[derive(Clone, Debug)]
pub struct Remote {
    pub id: NodeId,
    /// Its advertised address, or `None` for a client.
    pub address: Option<SocketAddr>,
    /// The address that was dialled to reach it, if this end dialled.
    pub dialled: Option<SocketAddr>,
    pub access: Access,
}

/// A near copy. The core checks it on each hit.
pub struct NearCopy;
impl NearCopy {
    /** The bytes of its value. */
    pub fn size(&self) -> usize {
        todo!()
    }
}
/// A bounded, concurrent map that may forget any entry.
pub trait Copies: Send + Sync {
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>>;
    fn insert(&self, key: &[u8], copy: Arc<NearCopy>);
    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>>;
}

/// One process's part in a cluster: a member or a remote client. `Sync`.
pub struct Peer<W>(std::marker::PhantomData<fn(W)>);
impl<W: Waiter> Peer<W> {
    pub fn new(now: Instant, setup: Setup, copies: Box<dyn Copies>) -> Self {
        todo!()
    }

    // From any thread.
    pub fn id(&self) -> NodeId {
        todo!()
    }
    /// `Op::Get` without an allocation or a wait: `Some` if a local entry or a near copy answers.
    pub fn peek(&self, now: Instant, key: &[u8]) -> Option<Option<Bytes>> {
        todo!()
    }
    /// Starts a call. Either it ends at once, or `waiter` is called once and finished by the deadline.
    pub fn call(
        &self,
        now: Instant,
        op: Op,
        waiter: impl FnOnce() -> W,
    ) -> Option<Result<Reply, Error>> {
        todo!()
    }
    /// Needs no quorum. This process's writes to the cache wait until the view has it, under each cluster id.
    pub fn declare(&self, declaration: Declaration) -> Result<(), Error> {
        todo!()
    }
    /// Starts or stops `Notice::Event`s for a cache, from every owner. Calls made later are covered.
    pub fn subscribe(&self, cache: &str, on: bool) {
        todo!()
    }
    pub fn view(&self) -> Option<Arc<View>> {
        todo!()
    }
    pub fn health(&self, now: Instant) -> Health {
        todo!()
    }

    // From the driver's one thread.
    /// A link to an id that has one replaces it: the core closes and forgets the old one.
    pub fn connected(&self, now: Instant, remote: Remote, wire: Box<dyn Wire>) -> Arc<Link> {
        todo!()
    }
    /// Harmless for a link that the core has closed or replaced, as is `receive`.
    pub fn disconnected(&self, now: Instant, link: &Arc<Link>) {
        todo!()
    }
    pub fn receive(&self, now: Instant, link: &Arc<Link>, message: Message) {
        todo!()
    }
    pub fn observe(&self, now: Instant, observation: Observation) {
        todo!()
    }
    pub fn tick(&self, now: Instant) {
        todo!()
    }
    /// Take these after each tick, and after a batch of received messages (cheap when there are none).
    pub fn notices(&self) -> Vec<Notice> {
        todo!()
    }
    /// Hands partitions on, lets calls finish, releases near leases; ends in `Notice::Left`.
    pub fn leave(&self, now: Instant) {
        todo!()
    }
    /// Ends every call, now and later, with `Stopped` or `OutcomeUnknown`.
    pub fn stop(&self, now: Instant) {
        todo!()
    }
    /// The operator's word. Refused while the node has a quorum.
    pub fn start_over(&self, now: Instant) -> Result<(), Error> {
        todo!()
    }
}
