//! One process's part in a cluster. This file has the ways in for callers; the others have the
//! ways in for the driver.

mod disk;
pub(crate) mod health;
pub(crate) mod install;
pub(crate) mod logging;
pub(crate) mod memory;
pub(crate) mod prefetch;
mod receive;
pub(crate) mod shard;
mod tick;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use ahash::RandomState;
use bytes::Bytes;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard, RwLock};

use self::health::Health;
use self::memory::Reclaimer;
pub use self::prefetch::{PREFETCH_BATCH, Upcoming};
use self::shard::{Common, Shard};
use crate::client::declarations::{Declaration, PendingDeclarations};
use crate::client::near_cache::{NearCache, NearTable};
use crate::control::ControlPlane;
use crate::host::{Notice, Notices, Setup, Waiter};
use crate::link::Origin;
use crate::partition::Shared;
use crate::partition::subscribers::Subscribers;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::{Event, EventKind, Reply};
use crate::protocol::change::CallerId;
use crate::protocol::id::{Epoch, NodeId, PartitionId};
use crate::protocol::limits;
use crate::protocol::message::Near;
use crate::protocol::settings::MAX_CACHES;
use crate::protocol::slot::partition_of;
use crate::protocol::view::View;
use crate::store::catalog::Catalog;
use crate::store::counters::Gauge;
use crate::store::disk::saved::Saved;
use crate::store::disk::{DiskSetup, Tier};
use crate::time::{Instant, SharedInstant};

/// One process's part in a cluster: a member or a remote client.
///
/// Any thread may make calls. The methods that take links, observations and ticks are for one
/// thread, the driver's.
pub struct Peer<W> {
    process: Common,
    shards: Box<[Mutex<Shard<W>>]>,
    /// For each shard, when it needs a tick. Idle shards are passed over without a lock.
    due: Box<[SharedInstant]>,
    /// For each shard, whether this node owns it. Reads of others' keys then skip the lock.
    owned: Box<[AtomicBool]>,
    /// Whether the outlook has a refusal.
    refusing: AtomicBool,
    max_value: AtomicU64,
    largest_value: Arc<AtomicU64>,
    room: Reclaimer,
    /// Taken before any shard's lock, and never on the way of a call.
    helm: Mutex<Helm>,
}

/// What steers the shards.
struct Helm {
    membership: ControlPlane,
    /// The view that the shards route by, and the one that they hold data by.
    routing: Option<Arc<View>>,
    member_view: Option<Arc<View>>,
    catalog: Arc<Catalog>,
    /// The first view that had the declarations in the catalog.
    settings_epoch: Epoch,
    /// The shard that the next tick begins with, so that sweeps are fair.
    first_to_tick: usize,
    /// Since when it has refused new calls, on its way out.
    closing: Option<Instant>,
    /// Why it is leaving without having handed everything on.
    gave_up: Option<Error>,
    /// What the last process saved, until the first view decides its fate.
    saved: Option<Saved>,
    expects_no_others: bool,
}

impl<W: Waiter> Peer<W> {
    /// A process that knows no other yet.
    pub fn new(
        now: Instant,
        setup: Setup,
        copies: Box<dyn NearTable>,
        disk: Option<DiskSetup>,
    ) -> Self {
        let (tier, saved) = disk.map(Tier::open).unzip();
        let saved = saved.flatten();
        let saved_caches = saved.as_ref().map(|saved| saved.caches.clone());
        let [seed, a, b, c] = setup.seed;
        let (mut rng, hasher) = (Rng::with_seed(seed), RandomState::with_seeds(a, b, c, a ^ b ^ c));
        let reader_budget = setup.memory / 16;
        let catalog = Arc::new(Catalog::new(
            (setup.memory - setup.near_memory()).saturating_sub(reader_budget),
            hasher.clone(),
            tier,
        ));
        let shared = Shared {
            lease: SharedInstant::default(),
            uncommitted: Gauge::default(),
            reader_bytes: Gauge::default(),
            reader_budget,
            last_chunk: SharedInstant::default(),
            suspicion: setup.suspicion,
            links: RwLock::new(BTreeMap::new()),
            subscribers: Subscribers::default(),
            notices: Notices::default(),
        };
        let process = Common {
            shared,
            caller: CallerId(hasher.hash_one("caller").to_le_bytes()),
            timeout: setup.timeout,
            near: NearCache::new(copies, setup.partitions, setup.near_memory(), hasher),
            asks: PendingDeclarations::new(setup.profile.as_ref().map(|profile| profile.role)),
            availability: RwLock::default(),
            closing: AtomicBool::new(false),
            view: RwLock::default(),
        };
        let partitions = 0..setup.partitions;
        Self {
            process,
            shards: partitions
                .clone()
                .map(|id| Mutex::new(Shard::new(PartitionId(id), catalog.clone(), rng.fork())))
                .collect(),
            due: partitions.clone().map(|_| SharedInstant::default()).collect(),
            owned: partitions.map(|_| AtomicBool::new(false)).collect(),
            refusing: AtomicBool::new(false),
            // A client's calls are checked once it knows the cluster's limit.
            max_value: AtomicU64::new(if setup.profile.is_some() {
                setup.settings.max_value
            } else {
                u64::MAX
            }),
            largest_value: Arc::new(setup.settings.max_value.into()),
            room: Reclaimer::default(),
            helm: Mutex::new(Helm {
                saved,
                expects_no_others: setup.expected_members == 1,
                membership: ControlPlane::new(now, setup, saved_caches, rng),
                routing: None,
                member_view: None,
                catalog,
                settings_epoch: Epoch::default(),
                first_to_tick: 0,
                closing: None,
                gave_up: None,
            }),
        }
    }

    fn partitions(&self) -> u16 {
        self.shards.len() as u16
    }

    /// Locks a shard in order to change it, so the next tick looks at it.
    fn shard(&self, partition: PartitionId) -> MutexGuard<'_, Shard<W>> {
        let shard = self.shards[partition.index()].lock();
        let due = &self.due[partition.index()];
        if due.get() != Instant::ZERO {
            due.set(Instant::ZERO);
        }
        shard
    }

    fn all_shards(&self) -> impl Iterator<Item = (PartitionId, MutexGuard<'_, Shard<W>>)> {
        (0..self.partitions()).map(PartitionId).map(|partition| (partition, self.shard(partition)))
    }

    /// [`Op::Get`] without a wait: `Some` if an entry of this node or a near copy answers it.
    pub fn peek(&self, now: Instant, key: &[u8]) -> Option<Option<Bytes>> {
        if key.len() > crate::protocol::call::op::MAX_KEY {
            return None;
        }
        let partition = partition_of(key, self.partitions());
        if !self.owned[partition.index()].load(Relaxed) {
            return self.process.near.get(now, partition, key);
        }
        let mut shard = self.shards[partition.index()].lock();
        let value = shard.act(now, &self.process, |owner, cx| owner.peek(cx, key))?;
        shard.partition.catalog.of(key).counters.read(value.is_some());
        Some(value)
    }

    /// Whether this node is the owner that `op` is for, as far as it knows.
    pub fn is_local(&self, op: &Op) -> bool {
        limits::partition_for(op, self.partitions())
            .is_ok_and(|partition| self.owned[partition.index()].load(Relaxed))
    }

    /// Starts a call. Either it ends at once, or `waiter` is made and finished by the deadline.
    /// It goes to the owner, so [`peek`](Self::peek) before a read.
    pub fn call(
        &self,
        now: Instant,
        op: Op,
        waiter: impl FnOnce() -> W,
    ) -> Option<Result<Reply, Error>> {
        let partition = match self.admit(&op) {
            Ok(partition) => partition,
            Err(error) => return Some(Err(error)),
        };
        let mut shard = self.shard(partition);
        // Looked at under the lock, so that no call slips in behind `stop`.
        if self.process.closing.load(Relaxed) {
            return Some(Err(Error::Stopped));
        }
        if self.refusing.load(Relaxed)
            && let Some(refusal) = &self.process.availability.read().refusal
        {
            return Some(Err(refusal.clone()));
        }
        let written = shard.calls.is_local().then(|| written_cache(&shard, &op)).flatten();
        let result = shard.start(now, &self.process, op, || Some(waiter()));
        self.after_write(now, partition, shard, written);
        result
    }

    fn admit(&self, op: &Op) -> Result<PartitionId, Error> {
        limits::check(op, self.max_value.load(Relaxed))?;
        limits::partition_for(op, self.partitions())
    }

    /// Asks the cluster for a cache's settings. This needs no quorum. The process's writes to the
    /// cache wait until the view has weighed them, in this cluster and in any that follows it.
    pub fn declare(&self, declaration: Declaration) -> Result<(), Error> {
        let helm = self.helm.lock();
        if let Declaration::File(name, settings) | Declaration::Code(name, settings) = &declaration
            && helm.routing.as_ref().is_some_and(|view| !view.declarations.admits(name))
            && !settings.is_empty()
        {
            return Err(Error::Config(format!(
                "cannot declare cache {name:?}: the cluster has its limit of {MAX_CACHES}"
            )));
        }
        self.process.asks.add(declaration, helm.routing.as_deref());
        Ok(())
    }

    /// Starts or stops [`Notice::Event`]s for a cache, from every owner. This process's later
    /// calls are covered. Past 4,096 caches, the only event is `Skipped`.
    pub fn subscribe(&self, now: Instant, cache: &str, on: bool) {
        let (shared, prefix) = (&self.process.shared, Bytes::from(format!("{cache}:")));
        if !shared.subscribers.set(now, Origin::Local, prefix.clone(), on) {
            return shared
                .notices
                .push(Notice::Event(Event { kind: EventKind::Skipped, key: prefix }));
        }
        shared
            .links
            .read()
            .values()
            .for_each(|link| link.send(Near::Subscribe { prefix: prefix.clone(), on }));
    }

    /// Whether the cluster has a declaration of the cache called `name`.
    pub fn is_declared(&self, name: &[u8]) -> bool {
        // Any shard knows, and asking different ones spares their locks.
        let shard = &self.shards[partition_of(name, self.partitions()).index()];
        shard.lock().partition.catalog.knows(name)
    }

    /// The largest value that a frame to or from this process may carry. It only rises.
    pub fn largest_value(&self) -> Arc<AtomicU64> {
        self.largest_value.clone()
    }

    /// This life's id.
    pub fn id(&self) -> NodeId {
        self.helm.lock().membership.id
    }

    /// The view by which calls are routed, once there is one.
    pub fn view(&self) -> Option<Arc<View>> {
        self.process.view.read().clone()
    }

    /// The partitions whose calls this node would run at `now`.
    pub fn serving(&self, now: Instant) -> Vec<PartitionId> {
        let leased = now < self.process.shared.lease.get();
        let serves =
            |index: &u16| leased && self.shards[usize::from(*index)].lock().partition.is_serving();
        (0..self.partitions()).filter(serves).map(PartitionId).collect()
    }

    /// How this process is doing.
    pub fn health(&self, now: Instant) -> Health {
        let helm = self.helm.lock();
        let (id, view, silent) =
            (helm.membership.id, helm.routing.clone(), helm.membership.silent(now));
        let (catalog, trouble) = (helm.catalog.clone(), helm.membership.trouble(now));
        let shared_address = helm.membership.shared_address(now);
        // A host's thread may be the caller, and leases must not wait while it visits every shard.
        drop(helm);
        let placements = view.iter().flat_map(|view| &view.placements);
        let owned = placements.filter(|placement| placement.owner() == Some(id)).count();
        let serving = self.serving(now).len();
        let taking_over =
            || (serving == 0 && owned > 0).then(|| "waiting out one lease before it serves".into());
        let trouble = trouble.or_else(taking_over);
        let linked = |other| other == id || self.process.shared.link(other).is_some();
        let in_place =
            view.as_ref().is_some_and(|view| view.is_settled() && view.ids().all(linked));
        Health {
            id,
            settled: in_place && trouble.is_none() && silent.is_empty() && serving == owned,
            view,
            trouble,
            silent,
            shared_address,
            memory_used: catalog.used.bytes.get(),
            disk_used: catalog.tier.as_ref().map_or(0, |tier| tier.used.get()),
            caches: catalog.stats(),
        }
    }

    /// What the driver must do or know. Cheap when there is nothing.
    pub fn notices(&self) -> Vec<Notice> {
        self.process.shared.notices.take()
    }
}

/// The place in the catalog of the cache that `op` adds to.
fn written_cache<W>(shard: &Shard<W>, op: &Op) -> Option<usize> {
    op.keys().next().filter(|_| op.is_write()).map(|key| shard.partition.catalog.place_of(key))
}
