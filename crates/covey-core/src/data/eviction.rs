//! Keeps the node and each cache within its limit, with a hand for each that goes round all shards.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::{Mutex, MutexGuard};

use super::api::Shards;
use super::shard::Shard;
use crate::host::Waiter;
use crate::store::catalog::{Catalog, UNDECLARED};
use crate::store::eviction::cutoff::Cutoff;
use crate::store::eviction::{HandAt, Sweep};
use crate::store::room::{Excess, Pool};
use crate::time::Instant;

/// How many entries the hands may pass after a small write, and at most after any or in a tick.
const LEAST_EFFORT: usize = 16 * 1024;
const MOST_EFFORT: usize = 256 * 1024;

/// To go on to another shard costs about as much as to pass this many entries.
const SHARD_EFFORT: usize = 8;

/// Victims are taken in batches of up to this many bytes, even if fewer need to go.
const BATCH: u64 = 16 * 1024;

#[derive(Default)]
pub(super) struct Hands(Mutex<BTreeMap<Pool, Hand>>);

#[derive(Default)]
struct Hand {
    shard: usize,
    at: HandAt,
    cutoff: Cutoff,
    /// Whether its last round met nothing that could go. It then rests until the next tick.
    is_stuck: bool,
}

/// What a write may have added: its cache's id, and its bytes.
pub(super) type Growth = Option<(usize, usize)>;

impl<W: Waiter> Shards<W> {
    /// Evicts or spills, if a write has left its cache or the node over its limit.
    pub(super) fn after_write(&self, now: Instant, shard: MutexGuard<Shard<W>>, growth: Growth) {
        let Some((cache, bytes)) = growth else { return };
        let Some(excess) = shard.partition.catalog.excess(cache) else { return };
        let catalog = shard.partition.catalog.clone();
        drop(shard);
        // A small excess is left to the thread that is evicting already.
        let is_urgent = excess.bytes > excess.among / 64;
        if let Some(mut hands) =
            if is_urgent { Some(self.hands.0.lock()) } else { self.hands.0.try_lock() }
        {
            self.make_room(
                now,
                &mut hands,
                &catalog,
                cache,
                &mut (LEAST_EFFORT + bytes / 4).min(MOST_EFFORT),
            );
        }
    }

    /// Brings the node, and then each cache, back towards its limit.
    pub(super) fn keep_within_limits(&self, now: Instant, catalog: &Catalog) {
        let (mut hands, mut effort) = (self.hands.0.lock(), MOST_EFFORT);
        hands.values_mut().for_each(|hand| hand.is_stuck = false);
        self.common.shared.eviction_lags.store(false, Relaxed);
        (0..catalog.len())
            .for_each(|cache| self.make_room(now, &mut hands, catalog, cache, &mut effort));
    }

    fn make_room(
        &self,
        now: Instant,
        hands: &mut BTreeMap<Pool, Hand>,
        catalog: &Catalog,
        cache: usize,
        effort: &mut usize,
    ) {
        while let Some(excess) = catalog.excess(cache) {
            let hand = hands.entry(excess.pool).or_default();
            if hand.is_stuck {
                return;
            }
            if *effort == 0 {
                if excess.pool.cache.is_none() && excess.bytes > catalog.budget / 8 {
                    self.common.shared.eviction_lags.store(true, Relaxed);
                }
                return;
            }
            let clock = catalog.clock(now, excess.pool.cache.unwrap_or(UNDECLARED));
            hand.cutoff.aim(excess.bytes, excess.among, &clock);
            self.advance(now, hand, excess, effort);
        }
    }

    /// Moves a hand on through one shard, until it has found a batch of victims.
    fn advance(&self, now: Instant, hand: &mut Hand, excess: Excess, effort: &mut usize) {
        let mut sweep = Sweep {
            pool: excess.pool,
            at: &mut hand.at,
            cutoff: &mut hand.cutoff,
            wanted: excess.bytes.max(BATCH.min(excess.among / 256)),
            effort: *effort,
        };
        let (wanted, mut shard) = (sweep.wanted, self.all[hand.shard].lock());
        let stays = shard.act(now, &self.common, |partition, cx| partition.sweep(cx, &mut sweep));
        if sweep.wanted < wanted {
            self.due[hand.shard].set(Instant::ZERO);
        }
        *effort = sweep.effort.saturating_sub(SHARD_EFFORT);
        if !stays {
            (hand.shard, hand.at) = ((hand.shard + 1) % self.all.len(), HandAt::default());
            hand.is_stuck = hand.shard == 0 && !hand.cutoff.end_round();
        }
    }
}
