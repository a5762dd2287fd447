//! What the losses of a run allow its transactions, for the check of their serializability.

use std::ops::RangeInclusive;
use std::time::Duration;

use covey_core::PartitionId;

use super::serial::{self, Access, Fate, Removals, Txn};
use super::verdict::Scope;
use crate::transact::run::Told;
use crate::transact::workload::LISTS;

impl Scope<'_> {
    pub(super) fn check_transactions(&self) {
        let history = self.world.lists.history.borrow();
        let txns = Vec::from_iter(history.iter().flat_map(|told| self.parts_of(told)));
        let removals = Removals::from(LISTS.map(|key| (key, self.removals_of(key, &history))));
        if let Err(report) = serial::check(&txns, &removals) {
            panic!("in {:?}, {report}\nwith removals {removals:?}", self.only);
        }
    }

    /// The last time at which it may still hold a lock.
    fn last_moment(&self, txn: &Txn) -> Duration {
        txn.ended + if txn.fate == Fate::Unknown { self.world.plan.timeout } else { Duration::ZERO }
    }

    /// The parts of a transaction that must each be atomic. A partition that is lost while it runs
    /// takes its locks and its intent along, so what it did there stands alone.
    fn parts_of(&self, Told { cluster, txn, .. }: &Told) -> Vec<Txn> {
        if !self.has(*cluster) {
            // It may have run in this cluster or in a rival, or be among the copies that this began with.
            let may_show = cluster.is_none() || txn.fate == Fate::Unknown || self.is_split_off();
            let appends = txn.accesses.iter().filter(|it| it.appends && may_show);
            let fate = if txn.fate == Fate::Failed { Fate::Failed } else { Fate::Unknown };
            let alone = |it: &Access| Txn { fate, accesses: vec![it.clone()], ..*txn };
            return appends.map(alone).collect();
        }
        let lost_home = |access: &Access| {
            let mut losses = self.losses_of(access.key);
            let loss =
                losses.find(|it| txn.began < self.end_of(it) && it.at < self.last_moment(txn));
            loss.map(|loss| loss.partition)
        };
        let mut accesses = txn.accesses.clone();
        accesses.sort_by_key(lost_home);
        let parts = accesses.chunk_by(|a, b| lost_home(a) == lost_home(b));
        parts.map(|part| Txn { accesses: part.into(), ..*txn }).collect()
    }

    /// A list goes with its partition, by a clear, or if it has an intent whose decider is lost.
    fn removals_of(&self, key: &str, history: &[Told]) -> Vec<RangeInclusive<Duration>> {
        if self.world.workload.tight {
            return vec![Duration::ZERO..=Duration::MAX];
        }
        let mut removals = Vec::from_iter(self.losses_of(key).map(|it| it.at..=self.end_of(it)));
        let clears = self.world.lists.clears.borrow();
        removals.extend(clears.iter().filter(|it| it.0 == key).map(|it| it.1.clone()));
        let home = self.world.partition_of(key);
        let txns = || history.iter().map(|told| &told.txn);
        for (at, until, lost) in self.lost_deciders() {
            let may_decide = |access: &Access| {
                let partition = self.world.partition_of(access.key);
                partition != home && lost.is_none_or(|lost| lost == partition)
            };
            let in_doubt = txns().filter(|txn| txn.began < until && txn.appends_to(key));
            for txn in in_doubt.filter(|txn| txn.accesses.iter().any(may_decide)) {
                // A later call on the key has waited for the intent.
                let later = history.iter().filter(|Told { cluster, txn: other, .. }| {
                    self.has(*cluster)
                        && other.fate == Fate::Committed
                        && self.last_moment(txn) < other.began
                        && other.accesses.iter().any(|access| access.key == key)
                });
                let resolved_by = later.map(|told| told.txn.ended).min().unwrap_or(Duration::MAX);
                removals.extend((at <= resolved_by).then_some(at..=resolved_by));
            }
        }
        removals
    }

    /// From when until when a partition's decisions were lost, or all, as another cluster began.
    fn lost_deciders(&self) -> impl Iterator<Item = (Duration, Duration, Option<PartitionId>)> {
        let referee = &self.world.referee;
        let losses = referee.losses.iter().filter(|loss| self.has(Some(loss.cluster)));
        let first = referee.clusters.values().map(|origin| origin.at).min();
        let later = referee.clusters.values().filter(move |origin| Some(origin.at) != first);
        let foundings =
            later.map(|it| (it.at, it.at + self.world.plan.settings.lease * 11 / 10, None));
        losses.map(|loss| (loss.at, self.end_of(loss), Some(loss.partition))).chain(foundings)
    }
}
