//! One cache's counts in one process.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use super::eviction::heat::{Aging, Turnover};
use super::garbage::Garbage;
use crate::protocol::class::{ByClass, Class};
use crate::protocol::settings::CacheSettings;

/// Each thread counts its calls in one of this many places, so that few share a cache line.
const STRIPES: usize = 16;

/// A number of bytes or entries that several threads change.
#[derive(Debug, Default)]
pub(crate) struct Gauge(AtomicU64);

impl Gauge {
    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Replaces a share of `old` with one of `new`.
    pub(crate) fn shift(&self, old: u64, new: u64) {
        if old != new {
            self.0.fetch_add(new.wrapping_sub(old), Relaxed);
        }
    }

    pub(crate) fn add(&self, amount: u64) {
        self.shift(0, amount);
    }

    pub(crate) fn sub(&self, amount: u64) {
        self.shift(amount, 0);
    }
}

#[derive(Debug, Default)]
#[repr(align(64))]
struct CallCounts {
    hits: Gauge,
    misses: Gauge,
    near_hits: Gauge,
    near_misses: Gauge,
    writes: Gauge,
}

/// What some entries take.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub(crate) entries: u64,
    /// Those of them that have a lifetime.
    pub(crate) expiring: u64,
    pub(crate) bytes: ByClass<u64>,
    /// The bytes of those entries whose values could go to the disk.
    pub(crate) spillable: u64,
    /// The room that their values take there.
    pub(crate) on_disk: u64,
}

impl Usage {
    /// Replaces a share of `old` with one of `new`.
    pub(crate) fn shift(&mut self, old: Self, new: Self) {
        self.entries = self.entries - old.entries + new.entries;
        self.expiring = self.expiring - old.expiring + new.expiring;
        self.bytes =
            ByClass::from_fn(|class| self.bytes[class] - old.bytes[class] + new.bytes[class]);
        self.spillable = self.spillable - old.spillable + new.spillable;
        self.on_disk = self.on_disk - old.on_disk + new.on_disk;
    }
}

/// The bytes of one cache's entries, or of all.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    bytes: ByClass<Gauge>,
    /// Of those, the victims that this node has asked their owners to evict.
    pub(crate) shedding: ByClass<Gauge>,
    pub(crate) spillable: Gauge,
    /// The protected entries that intents will add.
    pub(crate) promised: Gauge,
}

impl Tally {
    pub(crate) fn bytes(&self) -> ByClass<u64> {
        ByClass::from_fn(|class| self.bytes[class].get())
    }

    /// Without those that are being shed.
    pub(crate) fn staying(&self) -> ByClass<u64> {
        ByClass::from_fn(|class| self.bytes[class].get().saturating_sub(self.shedding[class].get()))
    }

    fn shift(&self, old: Usage, new: Usage) {
        Class::ALL
            .into_iter()
            .for_each(|class| self.bytes[class].shift(old.bytes[class], new.bytes[class]));
        self.spillable.shift(old.spillable, new.spillable);
    }
}

/// What all caches have in common.
#[derive(Debug, Default)]
pub(crate) struct Totals {
    pub(crate) tally: Tally,
    /// The bytes that stores take beside their entries.
    pub(crate) overhead: Gauge,
    /// The bytes of drafts, and of the calls that wait for locks.
    pub(crate) in_transactions: Gauge,
    /// The part of the budget that would still fit with the largest member gone.
    pub(crate) safe_budget: Gauge,
    pub(crate) evictions: ByClass<Gauge>,
    pub(crate) aging: Aging,
    /// What would take long to free. The next tick gives it to the host.
    pub(crate) garbage: Garbage,
}

impl Totals {
    pub(crate) fn bytes(&self) -> u64 {
        self.tally.bytes().sum() + self.overhead.get()
    }

    pub(crate) fn classes(&self) -> ByClass<ClassStats> {
        let bytes = self.tally.bytes();
        ByClass::from_fn(|class| ClassStats {
            bytes: bytes[class],
            evictions: self.evictions[class].get(),
        })
    }
}

#[derive(Debug, Default)]
pub(crate) struct Counters {
    calls: [CallCounts; STRIPES],
    entries: Gauge,
    pub(crate) tally: Tally,
    /// What a `max_size` adds to the node's turnover, for this cache.
    pub(crate) turnover: Turnover,
    evictions: Gauge,
    pub(crate) expirations: Gauge,
    pub(crate) refused_writes: Gauge,
    pub(crate) loads: Gauge,
    pub(crate) load_failures: Gauge,
    pub(crate) errors: Gauge,
    /// How much of its [`Unseen`] a client has told a node.
    told: [Gauge; 3],
    pub(crate) node: Arc<Totals>,
}

/// What a client counts and no node sees: near hits, near misses and errors.
pub(crate) type Unseen = [u64; 3];

impl Counters {
    pub(crate) fn new(node: Arc<Totals>) -> Self {
        Self { node, ..Self::default() }
    }

    pub(crate) fn shift(&self, old: Usage, new: Usage) {
        self.entries.shift(old.entries, new.entries);
        self.tally.shift(old, new);
        self.node.tally.shift(old, new);
    }

    pub(crate) fn evicted(&self, class: Class) {
        self.evictions.add(1);
        self.node.evictions[class].add(1);
    }

    fn stripe(&self) -> &CallCounts {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static STRIPE: usize = THREADS.fetch_add(1, Relaxed) % STRIPES);
        &self.calls[STRIPE.with(|stripe| *stripe)]
    }

    pub(crate) fn read(&self, found: bool) {
        let calls = self.stripe();
        if found { &calls.hits } else { &calls.misses }.add(1);
    }

    pub(crate) fn near_hit(&self, found: bool) {
        let calls = self.stripe();
        if found { &calls.near_hits } else { &calls.near_misses }.add(1);
    }

    pub(crate) fn wrote(&self) {
        self.stripe().writes.add(1);
    }

    fn sum(&self, count: fn(&CallCounts) -> &Gauge) -> u64 {
        self.calls.iter().map(|calls| count(calls).get()).fold(0, u64::wrapping_add)
    }

    /// What has been added since the last time.
    pub(crate) fn take_unseen(&self) -> Unseen {
        let all = [self.sum(|it| &it.near_hits), self.sum(|it| &it.near_misses), self.errors.get()];
        std::array::from_fn(|at| all[at].wrapping_sub(self.told[at].0.swap(all[at], Relaxed)))
    }

    pub(crate) fn add_unseen(&self, [hits, misses, errors]: Unseen) {
        self.stripe().near_hits.add(hits);
        self.stripe().near_misses.add(misses);
        self.errors.add(errors);
    }

    pub(crate) fn stats(&self) -> CacheStats {
        let (near_hits, near_misses) =
            (self.sum(|calls| &calls.near_hits), self.sum(|calls| &calls.near_misses));
        CacheStats {
            entries: self.entries.get(),
            bytes: self.tally.bytes().sum(),
            protected_bytes: self.tally.bytes().protected,
            state_bytes: self.tally.bytes().state,
            hits: self.sum(|calls| &calls.hits) + near_hits,
            misses: self.sum(|calls| &calls.misses) + near_misses,
            near_hits: near_hits + near_misses,
            writes: self.sum(|calls| &calls.writes),
            evictions: self.evictions.get(),
            expirations: self.expirations.get(),
            refused_writes: self.refused_writes.get(),
            loads: self.loads.get(),
            load_failures: self.load_failures.get(),
            errors: self.errors.get(),
            ..CacheStats::default()
        }
    }
}

/// One cache's figures in one process.
///
/// Calls count in the process that made them. Those of remote clients count at one node too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct CacheStats {
    /// The cache's name.
    pub name: String,
    /// The settings in force.
    pub settings: CacheSettings,
    /// The entries stored here, backups included.
    pub entries: u64,
    /// The bytes that they take.
    pub bytes: u64,
    /// The part of that in entries that are never evicted.
    pub protected_bytes: u64,
    /// The part in locks, counters and other state.
    pub state_bytes: u64,
    /// Reads that found a value, near hits included.
    pub hits: u64,
    /// Reads that found none.
    pub misses: u64,
    /// Reads that a near copy answered.
    pub near_hits: u64,
    /// Writes that were applied.
    pub writes: u64,
    /// Entries that this node evicted.
    pub evictions: u64,
    /// Entries that this node removed at the end of their life.
    pub expirations: u64,
    /// Writes that this node refused for lack of room.
    pub refused_writes: u64,
    /// Loads and refreshes that were begun for the whole cluster.
    pub loads: u64,
    /// Those of them whose loaders failed.
    pub load_failures: u64,
    /// Calls that the cluster could not serve, had no room for or did not allow.
    pub errors: u64,
}

/// One class's figures in one node.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClassStats {
    /// The bytes of its entries, backups included.
    pub bytes: u64,
    /// Its entries that this node evicted.
    pub evictions: u64,
}
