//! Making room across partitions, when the one that was written to has too little to give.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use parking_lot::{Mutex, MutexGuard};

use super::api::Shards;
use super::shard::Shard;
use crate::host::Waiter;
use crate::protocol::id::PartitionId;
use crate::store::catalog::{Catalog, Excess, Relief};
use crate::time::Instant;

/// The most that one partition gives at a turn, so that all give alike.
const AT_A_TURN: u64 = 1024;

#[derive(Default)]
pub(super) struct Reclaimer {
    /// The partition whose turn is next.
    next: AtomicUsize,
    /// The limits for which no partition had anything to give. Nobody looks again before the tick.
    stuck: Mutex<Vec<(Option<usize>, Relief)>>,
}

impl<W: Waiter> Shards<W> {
    /// Evicts or spills across partitions, if `cache` or the node is still over its limit after a
    /// write.
    pub(super) fn after_write(
        &self,
        now: Instant,
        partition: PartitionId,
        shard: MutexGuard<Shard<W>>,
        cache: Option<usize>,
    ) {
        if let Some(cache) = cache.filter(|&cache| shard.partition.catalog.excess(cache).is_some())
        {
            let catalog = shard.partition.catalog.clone();
            drop(shard);
            self.make_room(now, &catalog, cache, Some(partition));
        }
    }

    /// Brings each cache, and the node, back towards its limit.
    pub(super) fn keep_within_limits(&self, now: Instant, catalog: &Catalog) {
        self.reclaimer.stuck.lock().clear();
        // One round for the node's own limit is enough for one tick.
        let mut node_had_its_round = false;
        for cache in 0..catalog.len() {
            let Some(excess) = catalog.excess(cache) else { continue };
            if excess.cache.is_some() || !std::mem::replace(&mut node_had_its_round, true) {
                self.make_room(now, catalog, cache, None);
            }
        }
    }

    /// Evicts from one partition after another, once round at most, while `cache` has an excess.
    /// The newest entry of the `spared` partition stays.
    fn make_room(
        &self,
        now: Instant,
        catalog: &Catalog,
        cache: usize,
        spared: Option<PartitionId>,
    ) {
        let limit = catalog.excess(cache).map(|excess| (excess.cache, excess.relief));
        let Some(limit) = limit.filter(|limit| !self.reclaimer.stuck.lock().contains(limit)) else {
            return;
        };
        let (first, mut evicted) = (self.reclaimer.next.load(Relaxed), false);
        for index in (first..self.all.len()).chain(0..first) {
            let Some(excess) = catalog.excess(cache) else {
                return self.reclaimer.next.store(index, Relaxed);
            };
            if excess.relief == Relief::Spill || self.owned[index].load(Relaxed) {
                let partition = PartitionId(index as u16);
                let (share, spare) = (
                    Excess { bytes: excess.bytes.min(AT_A_TURN), ..excess },
                    spared == Some(partition),
                );
                evicted |= self
                    .lock(partition)
                    .act(now, &self.common, |owner, cx| owner.evict(cx, share, spare));
            }
        }
        if !evicted {
            self.reclaimer.stuck.lock().push(limit);
        }
    }
}
