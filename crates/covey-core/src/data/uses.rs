//! Carries the uses of entries to all who choose victims: from readers to owners, and on to backups.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::DataPlane;
use super::api::Holding;
use crate::host::Waiter;
use crate::link::Link;
use crate::protocol::message::Near;
use crate::protocol::slot::partition_of;
use crate::store::sampler::Use;
use crate::time::Instant;

/// How many shards a tick looks at, and how many pages' uses it tells the backups.
const SHARDS_PER_TICK: usize = 64;
const PAGES_PER_TICK: usize = 8;

/// The most keys in one message to an owner.
const KEYS_PER_MESSAGE: usize = 64;

impl<W: Waiter> DataPlane<W> {
    /// Tells owners of the reads that near copies have served.
    pub(super) fn report_near_reads(&self, now: Instant) {
        let reads = self.shards.common.near.reads.take(now);
        let Some(view) = self.shards.view().filter(|_| !reads.is_empty()) else { return };
        let mut by_owner = BTreeMap::<_, Vec<_>>::new();
        for (key, count) in reads {
            let owner =
                view.placements[partition_of(&key, self.shards.partitions()).index()].owner();
            by_owner.entry(owner).or_default().push((key, count));
        }
        for (owner, reads) in by_owner {
            let Some(link) = owner.and_then(|owner| self.link(owner)) else { continue };
            reads
                .chunks(KEYS_PER_MESSAGE)
                .for_each(|reads| _ = link.offer(Near::Used(reads.into())));
        }
    }

    pub(super) fn note_near_reads(&self, now: Instant, link: &Link, reads: &[(Bytes, u8)]) {
        let allowed =
            reads.iter().take(KEYS_PER_MESSAGE).filter(|(key, _)| link.remote.access.covers(key));
        for (key, count) in allowed {
            // A node's own sample has its near hits.
            if link.id().is_client() {
                self.shared().sampler.note(key, Use::Read((*count).into()));
            }
            self.shards.shard_of(key).act(now, &self.shards.common, |partition, cx| {
                partition
                    .owner(cx)
                    .into_iter()
                    .for_each(|it| it.replica.store.note_near_reads(now, key, *count));
            });
        }
    }

    /// Tells backups the uses of some entries, so that they survive a failover, and owners those that
    /// backups have served.
    pub(super) fn report_uses(&mut self, now: Instant) {
        let (shards, mut pages) = (&*self.shards, PAGES_PER_TICK);
        for _ in 0..SHARDS_PER_TICK.min(shards.all.len()) {
            self.last_reported = (self.last_reported + 1) % shards.all.len();
            if shards.holdings[self.last_reported].load() != Holding::Nothing {
                let mut shard = shards.all[self.last_reported].lock();
                shard.act(now, &shards.common, |partition, cx| {
                    partition.report_uses(cx, &mut pages)
                });
            }
            if pages == 0 {
                break;
            }
        }
        self.has_more_uses = pages < PAGES_PER_TICK;
    }
}
