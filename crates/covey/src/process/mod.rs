//! What a node's or a client's own thread shares with its callers' threads.
//!
//! It owns no socket, so the port is free once that thread has ended, whoever still holds a handle.

#[cfg_attr(not(feature = "internal"), allow(dead_code))]
pub(crate) mod budget;
pub(crate) mod busy_poll;
pub(crate) mod call;
pub(crate) mod clock;
#[cfg_attr(not(feature = "internal"), allow(dead_code))]
pub(crate) mod cork;
mod decoded;
pub(crate) mod garbage;
pub(crate) mod inbox;
pub(crate) mod large_calls;
pub(crate) mod listeners;
pub(crate) mod locks;
mod near_table;
pub(crate) mod reminders;
mod runs;
mod summaries;
pub(crate) mod updates;

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use covey_core::{
    CacheSettings, ControlStatus, DiskSetup, Engine, Error, Health, NodeId, Observation,
    PARTITIONS, Profile, Setup, Shards,
};
use parking_lot::{Mutex, MutexGuard};
use tokio::runtime::{Handle, RuntimeMetrics};
use tokio::sync::Notify;

use self::budget::Budget;
use self::call::Wake;
use self::decoded::Decoded;
use self::inbox::Inbox;
use self::listeners::Listeners;
use self::locks::Locks;
use self::near_table::NearCopies;
use self::reminders::Reminders;
use self::runs::Runs;
use self::summaries::Summaries;
use self::updates::Updates;
use crate::config::{Config, Discovery, host_port};
use crate::security::secret::random;
use crate::status::Status;
use crate::status::obstacles::Obstacles;
use crate::status::top::Watch;

const DEFAULT_CLUSTER: &str = "covey";

/// What a process is to its cluster.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Part {
    Node,
    Client,
    /// A client that keeps no near copies and declares nothing.
    Visitor,
}

/// The most that a process may do to a cache.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum May {
    Read,
    Write,
    /// Ask for its settings too.
    Declare,
}

/// The engine, for the tasks on the driver's thread. Nothing that a caller holds leads to it, so its
/// lock is never contended.
#[derive(Clone)]
pub(crate) struct EngineHandle(Arc<Mutex<Engine<Wake>>>);

impl EngineHandle {
    pub(crate) fn lock(&self) -> MutexGuard<'_, Engine<Wake>> {
        self.0.lock()
    }

    pub(crate) fn observe(&self, observation: Observation) {
        self.lock().observe(clock::now(), observation);
    }
}

pub(crate) struct Process {
    pub(crate) shards: Arc<Shards<Wake>>,
    /// As of the last tick or view.
    control_status: Mutex<ControlStatus>,
    pub(crate) config: Config,
    /// Its advertised address, or `None` for a client.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) may: May,
    /// A client that was given no name takes the first that it meets.
    pub(crate) cluster: OnceLock<String>,
    copies: NearCopies,
    pub(crate) decoded: Decoded,
    pub(crate) inbox: Inbox,
    pub(crate) budget: Arc<Budget>,
    pub(crate) listeners: Listeners,
    pub(crate) locks: Locks,
    pub(crate) runs: Runs,
    pub(crate) updates: Updates,
    /// For keys that are refreshed ahead: when to ask their owners again.
    pub(crate) refreshes: Reminders,
    pub(crate) obstacles: Arc<Obstacles>,
    /// The linked nodes to which no lifeline could be made.
    pub(crate) without_lifeline: Mutex<HashSet<NodeId>>,
    pub(crate) linked_nodes: AtomicUsize,
    pub(crate) linked_clients: AtomicUsize,
    pub(crate) summaries: Summaries,
    pub(crate) watch: Watch,
    /// Signalled when the secret or the certificates are to be read again at once.
    pub(crate) reread: Notify,
    runtime: RuntimeMetrics,
}

impl Process {
    pub(crate) fn new(
        config: Config,
        part: Part,
        address: Option<SocketAddr>,
        may: May,
        disk: Option<DiskSetup>,
    ) -> Result<(Arc<Self>, EngineHandle), Error> {
        let setup = setup(&config, part, address);
        let copies = NearCopies::new(setup.near_memory(), entropy());
        let decoded = Decoded::new(setup.near_memory() / 2);
        let engine = Engine::new(clock::now(), setup, Box::new(copies.clone()), disk);
        let shards = engine.shards().clone();
        if may == May::Declare {
            config.declarations().try_for_each(|declaration| shards.declare(declaration))?;
        }
        let name = config.cluster.name.clone().or(address.map(|_| DEFAULT_CLUSTER.into()));
        let process = Self {
            inbox: Inbox::new(shards.clone(), config.cluster.timeout),
            budget: Budget::new(config.node.memory),
            shards,
            control_status: Mutex::new(engine.status(clock::now())),
            config,
            address,
            may,
            cluster: name.map(OnceLock::from).unwrap_or_default(),
            copies,
            decoded,
            listeners: Listeners::new(),
            locks: Locks::new(),
            runs: Runs::new(),
            updates: Updates::default(),
            refreshes: Reminders::default(),
            obstacles: Arc::default(),
            without_lifeline: Mutex::default(),
            linked_nodes: AtomicUsize::new(0),
            linked_clients: AtomicUsize::new(0),
            summaries: Summaries::new(),
            watch: Watch::default(),
            reread: Notify::new(),
            runtime: Handle::current().metrics(),
        };
        Ok((Arc::new(process), EngineHandle(Arc::new(Mutex::new(engine)))))
    }

    /// Lets other threads see what the control plane says of this process now.
    pub(crate) fn publish_status(&self, engine: &EngineHandle) {
        let status = engine.lock().status(clock::now());
        *self.control_status.lock() = status;
    }

    pub(crate) fn id(&self) -> NodeId {
        self.control_status.lock().id
    }

    pub(crate) fn health(&self) -> Health {
        let control_status = self.control_status.lock().clone();
        self.shards.health(clock::now(), control_status)
    }

    /// The settings that this process wants for a cache that its code opens with `code`. Only a
    /// client's table is merged here: a member's takes effect through the view.
    pub(crate) fn own_settings(&self, cache: &str, code: CacheSettings) -> CacheSettings {
        let Config { caches, defaults, .. } = &self.config;
        let table = caches.get(cache).filter(|_| self.address.is_none());
        let own = table.map_or(code, |table| table.settings().or(code));
        if self.may == May::Declare { own } else { own.or(defaults.settings()) }
    }

    pub(crate) fn is_unlinked(&self) -> bool {
        self.linked_nodes.load(Ordering::Relaxed) == 0
    }

    fn near_bytes(&self) -> u64 {
        self.copies.bytes() + self.decoded.bytes()
    }

    pub(crate) fn status(&self) -> Status {
        self.status_of(self.health())
    }

    fn status_of(&self, health: Health) -> Status {
        let mut status = Status::of(health, &self.without_lifeline.lock().clone());
        status.cluster = self.cluster.get().cloned().unwrap_or_default();
        status.node = name(&self.config, self.address);
        status.obstacles = self.obstacles.current();
        status.clients = self.linked_clients.load(Ordering::Relaxed);
        status.tasks = self.runtime.num_alive_tasks();
        status.memory.near = self.near_bytes();
        status.expected_members = self.config.cluster.expected();
        status.memory.used += status.memory.near;
        status.memory.limit = self.config.node.memory;
        status.memory.in_flight = self.budget.used() as u64;
        status.latency = self.inbox.stats.latency.read();
        status.failed_calls = self.inbox.stats.failures.read();
        status
    }
}

fn name(config: &Config, address: Option<SocketAddr>) -> String {
    let unnamed = || address.map_or("client".into(), |address| address.to_string());
    config.node.name.clone().unwrap_or_else(unnamed)
}

fn setup(config: &Config, part: Part, address: Option<SocketAddr>) -> Setup {
    let Config { node, cluster, redis, .. } = config;
    let profile = address.map(|address| Profile {
        name: name(config, Some(address)),
        address,
        role: node.role,
        redis: redis.advertise.as_deref().and_then(|text| host_port(text, address.ip())),
        zone: node.zone.clone(),
        memory: node.memory,
    });
    let expected_members = cluster.expected();
    Setup {
        profile,
        settings: cluster.settings(),
        expected_members,
        // A list that is shorter than the cluster only says where to meet.
        only_seeds_found: cluster.discovery == Discovery::Seeds
            && cluster.seeds.len() >= expected_members,
        may_be_sought: node.listen.port() != 0
            || node.advertise.is_some()
            || !cluster.seeds.is_empty()
            || cluster.discovery == Discovery::Lan,
        wall_clock: clock::wall(),
        clock: clock::now,
        suspicion: cluster.suspicion,
        timeout: cluster.timeout,
        memory: if part == Part::Visitor { 0 } else { node.memory },
        partitions: PARTITIONS,
        entropy: entropy(),
    }
}

fn entropy() -> [u64; 4] {
    let bytes = random();
    std::array::from_fn(|word| u64::from_le_bytes(bytes.as_chunks().0[word]))
}
