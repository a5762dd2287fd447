//! The near cache: which copies a reader asks for, and when it may serve one.

mod front;
mod reads;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU16};
use std::time::Duration;

use ahash::RandomState;
use bytes::Bytes;

use self::front::Front;
use self::reads::{Reads, Unreported};
use crate::atomics::AtomicU32;
use crate::link::near_lease::HeldLease;
use crate::protocol::id::PartitionId;
use crate::store::counters::Counters;
use crate::time::Instant;

/// A key with this much demand is worth a copy. Demand takes the low four bits of a cell.
const HOT: u16 = 15;

/// A copy costs about as much as this many reads from the owner.
const HITS_TO_PAY_OFF: u8 = 2;

const SMALL: usize = 1024;

/// A bounded, concurrent map of near copies. It may forget any entry.
pub trait NearTable: Send + Sync {
    /// The copy of `key`, if there is one.
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>>;
    /// Stores a copy in place of any other.
    fn insert(&self, key: &[u8], copy: Arc<NearCopy>);
    /// Takes the copy of `key` out. No later `get` may see it.
    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>>;
}

/// A key's value, or its absence, with all that decides whether it may still be served.
pub struct NearCopy {
    value: Option<Bytes>,
    /// When it was kept. Its value had been committed by then.
    since: Instant,
    until: Instant,
    held: Arc<HeldLease>,
    generation: u32,
    reads: Unreported,
    counters: Arc<Counters>,
}

impl NearCopy {
    /// The bytes of its value.
    pub fn size(&self) -> usize {
        self.value.as_ref().map_or(0, Bytes::len)
    }

    /// A small value is copied, which is cheaper than to share it between threads.
    fn serve(&self) -> Option<Bytes> {
        self.counters.near_hit(self.value.is_some());
        self.value.as_ref().map(|value| {
            if value.len() <= SMALL { Bytes::copy_from_slice(value) } else { value.clone() }
        })
    }
}

/// † Only the thread that reads the owners' lanes fills and invalidates, so it does both in the
/// order in which an owner sent them.
pub(crate) struct NearCache {
    copies: Front,
    /// Whether there has ever been a copy. Until then, reads skip the map.
    in_use: AtomicBool,
    /// Counts the renewals of all near leases.
    renewals: AtomicU32,
    /// A counter for each partition. To advance it invalidates all that partition's copies.
    generations: Box<[AtomicU32]>,
    /// Recent misses by hash: a fingerprint, and the key's demand.
    demand: Box<[AtomicU16]>,
    hasher: RandomState,
    pub(crate) reads: Reads,
}

impl NearCache {
    pub(crate) fn new(
        table: Box<dyn NearTable>,
        partitions: u16,
        memory: u64,
        hasher: RandomState,
    ) -> Self {
        let cells = (memory / 256).min(u64::from(partitions) * 64);
        Self {
            copies: Front::new(table, hasher.clone()),
            in_use: AtomicBool::new(false),
            renewals: AtomicU32::new(0),
            generations: (0..partitions).map(|_| AtomicU32::new(0)).collect(),
            demand: (0..cells).map(|_| AtomicU16::new(0)).collect(),
            hasher,
            reads: Reads::default(),
        }
    }

    pub(crate) fn get(
        &self,
        now: Instant,
        partition: PartitionId,
        key: &[u8],
        committed_by: Instant,
    ) -> Option<Option<Bytes>> {
        if !self.in_use.load(Relaxed) {
            return None;
        }
        let (renewals, mut found) = (self.renewals.load(SeqCst), None);
        self.copies.read(now, key, |copy| {
            let valid = copy.held.holds(now)
                && now < copy.until
                && copy.since <= committed_by
                && copy.generation == self.generation(partition);
            // A renewal vouches only for copies that were still in the map when it came.
            if valid && renewals == self.renewals.load(SeqCst) {
                self.reads.note(now, key, &copy.reads);
                found = Some(copy.serve());
            }
        });
        found
    }

    /// Notes a read that goes to the owner, and tells whether to ask for a copy: from a key's
    /// second read on, or its fifteenth if the last copy was invalidated before it served two reads. A key
    /// that is `refreshed` is always wanted.
    pub(crate) fn wants(&self, key: &[u8], refreshed: bool) -> bool {
        let Some((cell, fingerprint)) = self.cell(key) else { return false };
        let seen = cell.load(Relaxed);
        let demand = if seen & !HOT == fingerprint { HOT.min((seen & HOT) + 1) } else { HOT - 1 };
        cell.store(fingerprint | demand, Relaxed);
        demand == HOT || refreshed
    }

    pub(crate) fn keep(
        &self,
        partition: PartitionId,
        key: &[u8],
        value: Option<Bytes>,
        Range { start: now, end: until }: Range<Instant>,
        held: &Arc<HeldLease>,
        counters: &Arc<Counters>,
    ) {
        held.want();
        self.in_use.store(true, Relaxed);
        let copy = NearCopy {
            value,
            since: now,
            until,
            held: held.clone(),
            generation: self.generation(partition),
            reads: Unreported::new(now),
            counters: counters.clone(),
        };
        self.copies.insert(key, Arc::new(copy));
    }

    /// Tells whether there was a copy.
    pub(crate) fn invalidate(&self, key: &[u8]) -> bool {
        let Some(copy) = self.copies.remove(key) else { return false };
        if !copy.reads.has_served(HITS_TO_PAY_OFF)
            && let Some((cell, fingerprint)) = self.cell(key)
        {
            cell.store(fingerprint, Relaxed);
        }
        true
    }

    pub(crate) fn renewed(&self, held: &HeldLease, sent: Instant, lasts: Duration) {
        self.renewals.fetch_add(1, SeqCst);
        held.renewed(sent, lasts);
    }

    pub(crate) fn revoke(&self, partition: PartitionId) {
        self.generations[partition.index()].fetch_add(1, Release);
    }

    fn generation(&self, partition: PartitionId) -> u32 {
        self.generations[partition.index()].load(Acquire)
    }

    fn cell(&self, key: &[u8]) -> Option<(&AtomicU16, u16)> {
        let hash = self.hasher.hash_one(key);
        let index = (hash as u32).checked_rem(self.demand.len() as u32)?;
        Some((&self.demand[index as usize], (hash >> 48) as u16 & !HOT))
    }
}
