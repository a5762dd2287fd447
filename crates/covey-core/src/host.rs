//! What the core needs from the program around it, and what it tells that program.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::protocol::call::error::Error;
use crate::protocol::call::reply::{Event, Reply};
use crate::protocol::call::transaction::{Grant, Mode, TxnId};
use crate::protocol::id::NodeId;
use crate::protocol::settings::ClusterSettings;
use crate::protocol::view::{Profile, View};
use crate::signal::{Receiver, Signal};
use crate::store::garbage::Garbage;
use crate::time::Instant;

/// How often a process that is not at rest wants a [tick](crate::Engine::tick).
pub const TICK: Duration = Duration::from_millis(10);

/// All that an [`Engine`](crate::Engine) is given at its start.
#[derive(Clone, Debug)]
pub struct Setup {
    /// What this node says of itself, or `None` for a remote client.
    pub profile: Option<Profile>,
    /// The cluster settings that it asks for. A client takes the cluster's.
    pub settings: ClusterSettings,
    /// More than half of this many found a cluster.
    pub expected_members: usize,
    /// Whether only the nodes at seed addresses count towards founding.
    pub only_seeds_found: bool,
    /// Whether another process could be looking for this node: it has seeds, or a port that was
    /// chosen for it. Such a node listens for a running cluster before it founds one.
    pub may_be_sought: bool,
    /// The time since 1970, which stamps new clusters and losses.
    pub wall_clock: Duration,
    /// Reads the clock, for a time that must not be earlier than something which the core has just
    /// done. A host whose time stands still while the core runs can give [`Instant::ZERO`].
    pub clock: fn() -> Instant,
    /// How long a member may be silent before it is dropped.
    pub suspicion: Duration,
    /// Each call's deadline.
    pub timeout: Duration,
    /// The bytes that this process may store. Near copies may take [`Setup::near_memory`] of them.
    pub memory: u64,
    /// [`PARTITIONS`](crate::PARTITIONS), outside the simulator.
    pub partitions: u16,
    /// The source of every random choice, ids and hash keys included.
    pub entropy: [u64; 4],
}

impl Setup {
    /// The bytes that near copies may take.
    pub fn near_memory(&self) -> u64 {
        if self.profile.is_some() { self.memory / 8 } else { self.memory }
    }
}

/// Whoever waits for a call that could not be answered at once.
pub trait Waiter: Send {
    /// Ends the call. It runs under a lock, so it must not call back into the core.
    fn finish(self, now: Instant, result: Result<Reply, Error>);
}

/// A transaction that another member has forwarded to this one, which owns its first key. That key
/// is locked until the job is [taken over](crate::Transaction::take_over) and ended.
#[derive(Debug)]
pub struct Job {
    /// What its sender wants run.
    pub request: Bytes,
    /// The most bytes that its sender has room for in a reply.
    pub room: Option<u32>,
    pub(crate) txn: TxnId,
    pub(crate) mode: Mode,
    pub(crate) grant: Grant,
    pub(crate) granted: Instant,
    pub(crate) until: Instant,
}

/// What the driver has found out about the network.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Observation {
    /// The addresses that discovery gives now, this node's own included if it is among them. A
    /// node founds no cluster before the first of these.
    Seeds {
        /// In the configured order.
        addresses: Vec<SocketAddr>,
        /// Whether every seed's name resolved.
        complete: bool,
    },
    /// The advertised addresses of the nodes that gossip takes to be alive.
    Alive(Vec<SocketAddr>),
    /// No node of this cluster runs at this address: its host refused a TCP connection, or another
    /// cluster's node answered.
    Refused(SocketAddr),
    /// The node at this address cannot link with this one, for this reason. It may be serving.
    Incompatible(SocketAddr, String),
    /// This node's direct lifeline was closed by FIN, and a new one was refused at once.
    LifelineCut(NodeId),
}

/// What both of two living nodes that advertise `address` say.
pub fn shared_address(address: SocketAddr) -> String {
    format!("two nodes advertise the address {address}; give each its own `node.advertise`")
}

/// What the control plane can tell of this process. [`Shards::health`](crate::Shards::health)
/// completes it, on any thread.
#[derive(Clone, Debug)]
pub struct ControlStatus {
    /// Its id. A node that joins again has a new one.
    pub id: NodeId,
    pub(crate) trouble: Option<String>,
    pub(crate) silent: Vec<NodeId>,
    pub(crate) shared_address: Option<String>,
}

/// An address to connect to.
#[derive(Clone, Copy, Debug)]
pub struct Dial {
    /// The address.
    pub address: SocketAddr,
    /// Whether a node that starts there must be reached before it can found a cluster. The driver
    /// then tries every [`Dial::EAGER`], without waiting for the last try.
    pub eager: bool,
    /// Whether a node should be there, so that an operator is told when none is.
    pub expected: bool,
}

impl Dial {
    /// The time between eager tries.
    pub const EAGER: Duration = Duration::from_millis(100);
}

/// What the core wants the driver to do or to know.
#[derive(Clone, Debug)]
pub enum Notice {
    /// Connect to an address, unless a dial to it is under way. Repeated while it is wanted.
    Dial(Dial),
    /// This node now has a new [`Engine::id`](crate::Engine::id). The core has closed all its links.
    Rejoining,
    /// Calls are now routed by this view.
    View(Arc<View>),
    /// Something happened in a cache that this process subscribes to.
    Event(Event),
    /// Memory that takes long to free. Free it on another thread.
    Garbage(Arc<Garbage>),
    /// [`Engine::leave`](crate::Engine::leave) is done, or has given up with this error. Flush the
    /// links, then close them.
    Left(Result<(), Error>),
}

/// The notices that the driver has not taken yet.
#[derive(Default)]
pub(crate) struct Notices {
    any: AtomicBool,
    queue: Mutex<Vec<Notice>>,
    pub(crate) signals: OnceLock<Receiver>,
}

impl Notices {
    /// Only events come faster than the driver's own calls, so only they need a bound.
    const MAX_EVENTS: usize = 16_384;

    pub(crate) fn push(&self, notice: Notice) {
        self.queue.lock().push(notice);
        self.any.store(true, Ordering::Release);
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(receive) = self.signals.get() {
            receive(signal);
        }
    }

    /// Tells whether there was room for it.
    pub(crate) fn offer(&self, event: Event) -> bool {
        if let Some(receive) = self.signals.get() {
            receive(Signal::Event(event));
            return true;
        }
        let room = self.queue.lock().len() < Self::MAX_EVENTS;
        if room {
            self.push(Notice::Event(event));
        }
        room
    }

    pub(crate) fn take(&self) -> Vec<Notice> {
        if self.any.swap(false, Ordering::AcqRel) {
            std::mem::take(&mut self.queue.lock())
        } else {
            Vec::new()
        }
    }
}
