//! What callers were told, and whether that kept the promises.
//!
//! There is one history, whatever the cluster's id. Only after two clusters have served side by
//! side, for a cause that the referee has accepted, is each judged alone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use covey_core::ClusterId;

use super::history;
use super::history::{Act, Call, Outcome};
use super::referee::Loss;
use crate::world::World;

/// When a call ran, and in which cluster unless that changed meanwhile.
#[derive(Clone, Copy)]
pub(crate) struct Told {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
}

#[derive(Default)]
pub(crate) struct Record {
    pub(crate) calls: Vec<(Option<ClusterId>, Call)>,
    /// The lifetime that each value of a `t:` key was written with.
    pub(crate) lifetimes: BTreeMap<i64, Duration>,
    pub(crate) claims: Vec<(Told, String)>,
    pub(crate) written_once: Vec<(Told, String)>,
    pub(crate) scans: Vec<(Told, BTreeSet<Bytes>)>,
}

/// The part of a run that is judged together: all of it, or one of several rival clusters.
pub(super) struct Scope<'a> {
    pub(super) world: &'a World,
    pub(super) only: Option<ClusterId>,
}

impl World {
    pub(crate) fn check_record(&self) {
        if !self.referee.rivals {
            return Scope { world: self, only: None }.check();
        }
        let lineages = self.referee.clusters.keys().map(|&cluster| self.disks.lineage(cluster));
        for cluster in BTreeSet::from_iter(lineages) {
            Scope { world: self, only: Some(cluster) }.check();
        }
    }
}

impl Scope<'_> {
    fn check(&self) {
        let calls = self.calls();
        if let Err(report) = history::check(&calls, |key| key.starts_with("t:")) {
            panic!("in {:?}, {report}", self.only);
        }
        // Where memory is short, an entry may be evicted at any time.
        if !self.world.workload.tight {
            self.check_lifetimes(&calls);
        }
        self.check_claims();
        self.check_scans();
        self.check_transactions();
    }

    fn record(&self) -> &Record {
        &self.world.workload.record
    }

    pub(super) fn has(&self, cluster: Option<ClusterId>) -> bool {
        self.only.is_none() || self.only == cluster.map(|id| self.world.disks.lineage(id))
    }

    pub(super) fn is_split_off(&self) -> bool {
        self.only.is_some_and(|id| self.world.referee.clusters[&id].split_off)
    }

    pub(super) fn losses_of(&self, key: &str) -> impl Iterator<Item = &Loss> {
        let partition = self.world.partition_of(key);
        let losses = self.world.referee.losses.iter();
        losses.filter(move |loss| loss.partition == partition && self.has(Some(loss.cluster)))
    }

    /// A loss takes effect between the view that says so and the end of the leases before it.
    pub(super) fn end_of(&self, loss: &Loss) -> Duration {
        loss.at + self.world.plan.settings.lease * 11 / 10
    }

    fn calls(&self) -> Vec<Call> {
        let mut calls = Vec::new();
        for (cluster, call) in &self.record().calls {
            if self.has(*cluster) {
                calls.push(call.clone());
            } else if call.act != Act::Get
                && (cluster.is_none() || call.outcome == Outcome::Unknown)
            {
                // It may have run in this cluster or in a rival.
                calls.push(Call { outcome: Outcome::Unknown, ..call.clone() });
            }
        }
        let split_off = self.is_split_off();
        for key in BTreeSet::from_iter(calls.iter().map(|call| call.key.clone())) {
            let by_nobody = |act, began, ended| {
                let (caller, key, outcome) = (usize::MAX, key.clone(), Outcome::Done);
                Call { caller, key, began, ended, act, outcome }
            };
            let removal = |loss: &Loss| by_nobody(Act::Remove, loss.at, self.end_of(loss));
            calls.extend(self.losses_of(&key).map(removal));
            calls
                .extend(split_off.then(|| by_nobody(Act::Inherit, Duration::ZERO, Duration::ZERO)));
        }
        calls
    }

    /// An entry that nothing else can have changed is there until its lifetime ends.
    fn check_lifetimes(&self, calls: &[Call]) {
        let calls = Vec::from_iter(calls.iter().filter(|call| call.key.starts_with("t:")));
        for put in calls.iter().filter(|call| call.outcome == Outcome::Done) {
            let Act::Put(value) = put.act else { continue };
            let may_follow = |other: &&&Call| {
                other.act != Act::Get
                    && other.act != put.act
                    && (other.ended >= put.began || other.outcome == Outcome::Unknown)
            };
            let changed = calls.iter().filter(may_follow).map(|other| other.began);
            let safe_until =
                changed.fold(put.began + self.record().lifetimes[&value] * 9 / 10, Duration::min);
            let misses = |get: &&&Call| {
                (get.act, get.outcome) == (Act::Get, Outcome::Value(None))
                    && put.ended < get.began
                    && get.ended < safe_until
            };
            if let Some(get) = calls.iter().find(misses) {
                panic!("{put:?} had ended early for {get:?}");
            }
        }
    }

    fn check_claims(&self) {
        let mut claimed = BTreeSet::new();
        for (_, id) in self.record().claims.iter().filter(|(told, _)| self.has(told.cluster)) {
            assert!(claimed.insert(id), "{id} was claimed twice");
        }
    }

    /// A scan lists every entry that was there throughout.
    fn check_scans(&self) {
        let Record { scans, written_once, .. } = self.record();
        for (scan, seen) in scans.iter().filter(|(scan, _)| self.has(scan.cluster)) {
            for (write, key) in written_once.iter().filter(|(write, _)| self.has(write.cluster)) {
                let lost = |loss: &Loss| write.began < self.end_of(loss) && loss.at < scan.ended;
                let there = write.ended < scan.began && !self.losses_of(key).any(lost);
                assert!(!there || seen.contains(key.as_bytes()), "a scan missed {key}");
            }
        }
    }
}
