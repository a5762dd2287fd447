//! One simulated process: the real core, with a clock and a near table of the simulator's.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use covey_core::{
    ClusterId, Engine, Error, Event, Instant, Job, NearCopy, NearTable, NodeId, Reply, Signal,
    Waiter,
};
use parking_lot::Mutex;

use super::disk::Drive;
use super::plan::{HostConfig, Seeds};
use crate::transact::caller::{Promise, Runtime};

/// The results of the calls that have ended since the world last looked.
pub(crate) type Results = Arc<Mutex<Vec<(usize, Result<Reply, Error>)>>>;

/// Who waits for a call.
pub enum Waiting {
    /// The world, for the call with this number.
    World(usize, Results),
    /// A task.
    Task(Promise),
}

impl Waiter for Waiting {
    fn finish(self, _: covey_core::Instant, result: Result<Reply, Error>) {
        match self {
            Self::World(call, results) => results.lock().push((call, result)),
            Self::Task(promise) => promise.fulfil(result),
        }
    }
}

#[derive(Default)]
pub(crate) struct Table(Mutex<BTreeMap<Vec<u8>, Arc<NearCopy>>>);

impl NearTable for Table {
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.lock().get(key).cloned()
    }

    fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.0.lock().insert(key.into(), copy);
    }

    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.lock().remove(key)
    }
}

pub(crate) struct Process {
    pub(crate) engine: Engine<Waiting>,
    pub(crate) id: NodeId,
    pub(crate) seeds: Seeds,
    pub(crate) started: Duration,
    /// The connection that it has, or is making, to each host.
    pub(crate) connections: BTreeMap<usize, usize>,
    pub(crate) paused_until: Duration,
    pub(crate) leaving: bool,
    /// The clusters that it has been a member of.
    pub(crate) clusters: BTreeSet<ClusterId>,
    pub(crate) events: Vec<Event>,
    pub(crate) signals: Arc<Mutex<Vec<Signal>>>,
    pub(crate) runtime: Rc<Runtime>,
    /// The jobs that it has been given since the world last looked.
    pub(crate) jobs: Arc<Mutex<Vec<Job>>>,
}

/// One address, at which one process runs at a time.
pub(crate) struct Host {
    pub(crate) config: HostConfig,
    pub(crate) process: Option<Process>,
    /// Counts its processes.
    pub(crate) life: u32,
    /// Whether its kernel answers, which it does after `kill -9` but not after a loss of power.
    pub(crate) powered: bool,
    pub(crate) clock_start: Duration,
    /// Its clock's ticks for each thousand of the world's.
    pub(crate) clock_rate: u32,
    /// The last time at which a fault could explain its being dropped.
    pub(crate) hurt_until: Option<Duration>,
    pub(crate) last_exit: Option<Result<(), Error>>,
    pub(crate) drive: Drive,
}

impl Host {
    pub(crate) fn clock(&self, now: Duration) -> Instant {
        Instant::ZERO
            + self.clock_start
            + Duration::from_nanos(now.as_nanos() as u64 / 1000 * u64::from(self.clock_rate))
    }
}

pub(crate) fn address_of(host: usize) -> SocketAddr {
    ([10, 0, 0, 1], host as u16).into()
}

pub(crate) fn host_at(address: SocketAddr) -> usize {
    address.port().into()
}
