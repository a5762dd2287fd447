//! One connection to another process, as the core knows it.

pub(crate) mod near_lease;

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use self::near_lease::{GrantedLease, HeldLease};
use crate::protocol::call::access::Access;
use crate::protocol::change::CallerId;
use crate::protocol::id::{NodeId, PartitionId};
use crate::protocol::message::Message;
use crate::time::{Instant, SharedInstant, at_least, at_most};

/// The sending side of one connection.
///
/// It is called from any thread, often under a partition's lock, so it never blocks and never
/// calls back into the core.
pub trait Wire: Send + Sync {
    /// Queues the message on its lane, or drops it if the connection is closed. A lane delivers a
    /// prefix of what it was given: past a hard bound, the driver closes the connection.
    fn send(&self, message: Message);
    /// Like `send`, but refuses if the connection is closed or the lane has a long backlog.
    fn offer(&self, message: Message) -> bool;
    /// Closes the connection.
    fn close(&self);
}

/// Who is at the other end of a link.
#[derive(Clone, Debug)]
pub struct Remote {
    /// Its id.
    pub id: NodeId,
    /// Its advertised address, or `None` for a client.
    pub address: Option<SocketAddr>,
    /// The address that was dialled to reach it, if this end dialled.
    pub dialled: Option<SocketAddr>,
    /// What its credential allows.
    pub access: Access,
}

/// One connection. Whatever is counted on its order ends with it.
pub struct Link {
    pub(crate) remote: Remote,
    wire: Box<dyn Wire>,
    open: AtomicBool,
    /// The name under which the other end writes.
    pub(crate) caller: OnceLock<CallerId>,
    /// The near lease that this end holds from the other.
    pub(crate) held: Arc<HeldLease>,
    /// The near lease that this end has given to the other.
    pub(crate) grant: GrantedLease,
    pub(crate) snapshots: Mutex<Snapshots>,
    /// When the other end last acknowledged a write or a part of a snapshot.
    pub(crate) last_ack: SharedInstant,
    /// Whether the other end has no room for entries that may not be evicted.
    pub(crate) full: AtomicBool,
    /// Whether the other end has told of an event, so that more may be lost with the link.
    pub(crate) sent_events: AtomicBool,
    /// Until when writes to disk caches wait for the other end's disk.
    pub(crate) slow_until: SharedInstant,
    /// A reading of the other end's clock, and of ours when that arrived.
    clocks: Mutex<Option<(Instant, Instant)>>,
}

/// The partitions that wait to be copied over a link. Little is in flight at a time, because live
/// writes queue behind it.
#[derive(Default)]
pub(crate) struct Snapshots {
    /// The most urgent first.
    waiting: VecDeque<(Urgency, PartitionId)>,
    pub(crate) in_flight: usize,
}

/// Why a snapshot is needed, from the most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Calls wait for it, or it is half sent.
    Now,
    /// † The partition has no copy on a member that stays.
    Rescue,
    Routine,
}

impl Snapshots {
    pub(crate) fn queue(&mut self, partition: PartitionId, urgency: Urgency) {
        let at = self.waiting.partition_point(|(other, _)| *other <= urgency);
        self.waiting.insert(at, (urgency, partition));
    }

    /// Puts a partition that has more to send at the front.
    pub(crate) fn resume(&mut self, partition: PartitionId) {
        self.waiting.push_front((Urgency::Now, partition));
    }

    pub(crate) fn next(&mut self) -> Option<PartitionId> {
        self.waiting.pop_front().map(|(_, partition)| partition)
    }
}

impl Link {
    pub(crate) fn new(remote: Remote, wire: Box<dyn Wire>) -> Self {
        Self {
            remote,
            wire,
            open: AtomicBool::new(true),
            caller: OnceLock::new(),
            held: Arc::default(),
            grant: GrantedLease::default(),
            snapshots: Mutex::default(),
            last_ack: SharedInstant::default(),
            full: AtomicBool::new(false),
            sent_events: AtomicBool::new(false),
            slow_until: SharedInstant::default(),
            clocks: Mutex::default(),
        }
    }

    pub(crate) fn id(&self) -> NodeId {
        self.remote.id
    }

    pub(crate) fn send(&self, message: impl Into<Message>) {
        self.wire.send(message.into());
    }

    pub(crate) fn offer(&self, message: impl Into<Message>) -> bool {
        self.wire.offer(message.into())
    }

    pub(crate) fn is_open(&self) -> bool {
        self.open.load(Ordering::Acquire)
    }

    /// Tells whether it was open.
    pub(crate) fn close(&self) -> bool {
        self.held.end();
        let was_open = self.open.swap(false, Ordering::AcqRel);
        if was_open {
            self.wire.close();
        }
        was_open
    }

    pub(crate) fn note_clock(&self, theirs: Instant, now: Instant) {
        *self.clocks.lock() = Some((theirs, now));
    }

    /// A reading that the other end's clock shows no later than ours shows `instant`. There is
    /// none before its first ping.
    pub(crate) fn on_their_clock(&self, instant: Instant) -> Option<Instant> {
        self.clocks
            .lock()
            .map(|(theirs, ours)| theirs + at_most(instant - ours) - at_least(ours - instant))
    }
}

/// Where a call came from.
#[derive(Clone)]
pub(crate) enum Origin {
    Local,
    Remote(Arc<Link>),
}

impl Origin {
    pub(crate) fn is_local(&self) -> bool {
        matches!(self, Self::Local)
    }

    pub(crate) fn is(&self, link: &Arc<Link>) -> bool {
        matches!(self, Self::Remote(ours) if Arc::ptr_eq(ours, link))
    }
}
