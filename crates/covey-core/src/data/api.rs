//! What callers do, on any thread. None of it waits for the driver's thread or the control plane.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64};

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::{Mutex, MutexGuard};

use super::eviction::{Growth, Hands};
use super::shard::{Common, Shard};
use crate::client::calls::NewCall;
use crate::client::declarations::Declaration;
use crate::host::{Notice, Setup, Waiter};
use crate::link::Origin;
use crate::partition::{Context, Partition};
use crate::protocol::call::error::Error;
use crate::protocol::call::op::{MAX_KEY, Op};
use crate::protocol::call::reply::{Event, EventKind, EventKinds, Reply};
use crate::protocol::id::PartitionId;
use crate::protocol::limits;
use crate::protocol::message::Near;
use crate::protocol::slot::partition_of;
use crate::protocol::view::View;
use crate::store::catalog::Catalog;
use crate::store::sampler::Use;
use crate::time::{Instant, SharedInstant};

/// A node's part in one partition, by the latest view.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Holding {
    Nothing,
    Backup,
    Owner,
}

#[derive(Default)]
pub(super) struct SharedHolding(AtomicU8);

impl SharedHolding {
    pub(super) fn load(&self) -> Holding {
        [Holding::Nothing, Holding::Backup, Holding::Owner][usize::from(self.0.load(Relaxed))]
    }

    pub(super) fn store(&self, holding: Holding) {
        self.0.store(holding as u8, Relaxed);
    }
}

/// One process's partitions, each under a lock of its own. Callers on any thread share it.
pub struct Shards<W> {
    pub(super) common: Common,
    pub(super) all: Box<[Mutex<Shard<W>>]>,
    /// For each shard, when it needs a tick. Idle shards are passed over without a lock.
    pub(super) due: Box<[SharedInstant]>,
    /// What this node holds of each shard. Reads of others' keys then skip the lock.
    pub(super) holdings: Box<[SharedHolding]>,
    /// Whether the availability has a refusal.
    pub(super) refusing: AtomicBool,
    /// Whether the host still has posts to send.
    pub(crate) lingers: AtomicBool,
    pub(super) max_value: AtomicU64,
    pub(super) largest_value: Arc<AtomicU64>,
    pub(super) hands: Hands,
    pub(super) next_nonce: AtomicU64,
}

impl<W: Waiter> Shards<W> {
    pub(super) fn new(
        setup: &Setup,
        common: Common,
        catalog: &Arc<Catalog>,
        rng: &mut Rng,
    ) -> Self {
        let partitions = || 0..setup.partitions;
        let shard = |id| Mutex::new(Shard::new(PartitionId(id), catalog.clone(), rng.fork()));
        // A client's calls are checked once it knows the cluster's limit.
        let max_value = if setup.profile.is_some() { setup.settings.max_value } else { u64::MAX };
        Self {
            all: partitions().map(shard).collect(),
            due: partitions().map(|_| SharedInstant::default()).collect(),
            holdings: partitions().map(|_| SharedHolding::default()).collect(),
            refusing: AtomicBool::new(false),
            lingers: AtomicBool::new(false),
            max_value: max_value.into(),
            largest_value: Arc::new(setup.settings.max_value.into()),
            hands: Hands::default(),
            next_nonce: u64::from_le_bytes(common.caller.0).into(),
            common,
        }
    }

    pub(crate) fn partitions(&self) -> u16 {
        self.all.len() as u16
    }

    /// Locks a shard in order to change it, so the next tick looks at it.
    pub(super) fn lock(&self, partition: PartitionId) -> MutexGuard<'_, Shard<W>> {
        let shard = self.all[partition.index()].lock();
        let due = &self.due[partition.index()];
        if due.get() != Instant::ZERO {
            due.set(Instant::ZERO);
        }
        shard
    }

    /// Locks the shard of `key`, without making it due for a tick.
    pub(super) fn shard_of(&self, key: &[u8]) -> MutexGuard<'_, Shard<W>> {
        self.all[partition_of(key, self.partitions()).index()].lock()
    }

    pub(super) fn lock_each(
        &self,
    ) -> impl Iterator<Item = (PartitionId, MutexGuard<'_, Shard<W>>)> {
        (0..self.partitions()).map(PartitionId).map(|partition| (partition, self.lock(partition)))
    }

    /// [`Op::Get`] without a wait: `Some` if an entry of this node or a near copy answers it.
    pub fn peek(&self, now: Instant, key: &[u8]) -> Option<Option<Bytes>> {
        self.peek_committed(now, key, Instant::NEVER)
    }

    /// The same, if the value was committed `by` then.
    pub(crate) fn peek_committed(
        &self,
        now: Instant,
        key: &[u8],
        by: Instant,
    ) -> Option<Option<Bytes>> {
        if key.len() > MAX_KEY {
            return None;
        }
        let partition = partition_of(key, self.partitions());
        let read = |peek: &dyn Fn(&mut Partition, &Context) -> _| {
            let mut shard = self.all[partition.index()].lock();
            let value: Option<Bytes> = shard.act(now, &self.common, |it, cx| peek(it, cx))?;
            shard.partition.catalog.of(key).counters.read(value.is_some());
            Some(value)
        };
        let near = || self.common.near.get(now, partition, key, by);
        let value = match self.holdings[partition.index()].load() {
            Holding::Owner => read(&|it, cx| it.owner(cx)?.peek(cx, key, by)),
            Holding::Backup if by == Instant::NEVER => {
                near().or_else(|| read(&|it, cx| it.peek_as_backup(cx, key)))
            }
            Holding::Backup | Holding::Nothing => near(),
        };
        value.inspect(|_| self.common.shared.sampler.note(key, Use::Read(1)))
    }

    /// Whether this node is the owner that `op` is for, as far as it knows.
    pub fn is_local(&self, op: &Op) -> bool {
        limits::partition_for(op, self.partitions()).is_ok_and(|partition| self.owns(partition))
    }

    /// Whether this node owns `partition`, as far as it knows.
    pub fn owns(&self, partition: PartitionId) -> bool {
        self.holdings[partition.index()].load() == Holding::Owner
    }

    /// Whether this node would run a write now, rather than have its caller try again.
    pub fn takes_writes(&self) -> bool {
        self.common.shared.takes_writes()
    }

    /// Starts a call. Either it ends at once, or `waiter` is made and finished by the deadline.
    /// It goes to the owner, so [`peek`](Self::peek) before a read.
    pub fn call(
        &self,
        now: Instant,
        call: NewCall,
        waiter: impl FnOnce() -> Option<W>,
    ) -> Option<Result<Reply, Error>> {
        let partition = match self.admit(&call.op) {
            Ok(partition) => partition,
            Err(error) => {
                self.all[0].lock().partition.catalog.count_error(&call.op, &error);
                return Some(Err(error));
            }
        };
        let mut shard = self.lock(partition);
        // Looked at under the lock, so that no call slips in behind `stop`. An abort passes while
        // the process drains, since the calls that it still waits for may need those locks.
        if self.common.closing.load(Relaxed) && !matches!(call.op, Op::Resolve { .. }) {
            return Some(Err(Error::Stopped));
        }
        if self.refusing.load(Relaxed)
            && let Some(refusal) = &self.common.availability.read().refusal
            && call.op.is_ended_by(refusal)
        {
            shard.partition.catalog.count_error(&call.op, refusal);
            return Some(Err(refusal.clone()));
        }
        let growth = shard.calls.is_local().then(|| growth_by(&shard, &call.op)).flatten();
        let result = shard.start(now, &self.common, call, waiter);
        self.after_write(now, shard, growth);
        self.run_errands(now);
        result
    }

    fn admit(&self, op: &Op) -> Result<PartitionId, Error> {
        limits::check(op, self.max_value.load(Relaxed))?;
        limits::partition_for(op, self.partitions())
    }

    /// Asks the cluster for a cache's settings. This needs no quorum. The process's writes to the
    /// cache wait until the view has weighed them, in this cluster and in any that follows it.
    pub fn declare(&self, declaration: Declaration) -> Result<(), Error> {
        self.common.asks.add(declaration)
    }

    /// Asks every owner for events of these `kinds`, in place of any that it asked for before, in a
    /// cache or for every key. This process's later calls are covered. Past 4,096 caches, the only
    /// event is `Skipped`.
    pub fn subscribe(&self, now: Instant, cache: Option<&str>, kinds: EventKinds) {
        let prefix = Bytes::from(cache.map(|cache| format!("{cache}:")).unwrap_or_default());
        let shared = &self.common.shared;
        if !shared.subscribers.set(now, Origin::Local, prefix.clone(), kinds) {
            return shared.notices.push(Notice::Event(Event::new(EventKind::Skipped, prefix)));
        }
        let subscribe = || Near::Subscribe { prefix: prefix.clone(), kinds };
        shared.links.read().values().for_each(|link| link.send(subscribe()));
    }

    /// Whether the cluster has a declaration of the cache called `name`.
    pub fn is_declared(&self, name: &[u8]) -> bool {
        // Any shard knows, and asking different ones spares their locks.
        self.shard_of(name).partition.catalog.knows(name)
    }

    /// The name under which the figures count `key`.
    pub fn cache_name(&self, key: &[u8]) -> String {
        self.shard_of(key).partition.catalog.of(key).name.clone()
    }

    /// The largest value that a frame to or from this process may carry. It only rises.
    pub fn largest_value(&self) -> Arc<AtomicU64> {
        self.largest_value.clone()
    }

    /// The view by which calls are routed, once there is one.
    pub fn view(&self) -> Option<Arc<View>> {
        self.common.view.read().clone()
    }
}

/// What `op` may add to the store.
pub(super) fn growth_by<W>(shard: &Shard<W>, op: &Op) -> Growth {
    let key = op.keys().next().filter(|_| op.is_write())?;
    Some((shard.partition.catalog.id_of(key), limits::size_of_op(op)))
}
