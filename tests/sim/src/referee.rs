//! The checks that see the whole world while it runs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use covey_core::{ClusterId, Epoch, NodeId, PartitionId, View};

use crate::ms;
use crate::process::host_at;
use crate::world::World;

/// A fault explains a member's being dropped for this long after it has ended.
const HURT_LASTS: Duration = ms(4000);

/// A partition that started empty again.
pub(crate) struct Loss {
    pub(crate) cluster: ClusterId,
    pub(crate) partition: PartitionId,
    pub(crate) at: Duration,
}

#[derive(Default)]
pub(crate) struct Referee {
    pub(crate) views: BTreeMap<(ClusterId, Epoch), Arc<View>>,
    pub(crate) losses: Vec<Loss>,
    /// The ids whose process has ended, or has taken another id.
    gone: BTreeSet<NodeId>,
}

impl Referee {
    pub(crate) fn died(&mut self, id: NodeId) {
        self.gone.insert(id);
    }

    pub(crate) fn clusters(&self) -> BTreeSet<ClusterId> {
        self.views.keys().map(|(cluster, _)| *cluster).collect()
    }

    /// How many copies the partition had when it last had all, and how many members have been
    /// dropped since.
    fn copies_and_failures(&self, view: &View, partition: PartitionId) -> (usize, usize) {
        let (mut failures, mut later) = (0, view);
        for earlier in self
            .views
            .range((view.cluster, Epoch(0))..(view.cluster, view.epoch))
            .rev()
            .map(|(_, view)| view)
        {
            failures +=
                earlier.members.iter().filter(|member| later.member(member.id).is_none()).count();
            let placement = &earlier.placements[partition.index()];
            if !placement.is_under_copied() {
                return (placement.replicas.len(), failures);
            }
            later = earlier;
        }
        (0, failures)
    }
}

impl World {
    /// Checks a view that `host` has installed.
    pub(crate) fn review(&mut self, host: usize, view: &Arc<View>) {
        if let Some(known) = self.referee.views.get(&(view.cluster, view.epoch)) {
            assert!(
                Arc::ptr_eq(known, view) || known == view,
                "two views were chosen for epoch {}",
                view.epoch
            );
            return self.check_owners();
        }
        let members = Vec::from_iter(
            view.members.iter().map(|member| (host_at(member.profile.address), member.id)),
        );
        let moving = view.placements.iter().filter(|placement| placement.is_moving()).count();
        self.note(format_args!(
            "host {host} has view {} of {}: {members:?}, {moving} moving, {} lost",
            view.epoch, view.cluster, view.lost
        ));
        if let Some(last) =
            self.referee.views.get(&(view.cluster, Epoch(view.epoch.0 - 1))).cloned()
        {
            self.check_drops(&last, view);
            self.check_losses(&last, view);
        }
        self.referee.views.insert((view.cluster, view.epoch), view.clone());
    }

    /// A member is dropped only for a fault, never for a rumour.
    fn check_drops(&mut self, last: &View, view: &View) {
        self.hurt_cut_hosts();
        for member in last.members.iter().filter(|member| view.member(member.id).is_none()) {
            let host = &self.hosts[host_at(member.profile.address)];
            let excused = self.referee.gone.contains(&member.id)
                || host.process.as_ref().is_some_and(|process| process.leaving)
                || host.hurt_until.is_some_and(|until| self.now < until + HURT_LASTS);
            // A node that backed two founders in turn never takes its seat in one of their clusters.
            let elsewhere = self.referee.clusters().len() > 1;
            assert!(excused || elsewhere, "the healthy member {:?} was dropped", member.id);
        }
    }

    /// A partition is lost only when as many members fail as it had copies, or in a merge.
    fn check_losses(&mut self, last: &View, view: &View) {
        for (partition, _) in
            view.partitions().filter(|(_, placement)| placement.born == view.epoch)
        {
            let (copies, failures) = self.referee.copies_and_failures(view, partition);
            let merged = self.referee.clusters().len() > 1
                && view.members.iter().any(|member| last.member(member.id).is_none());
            assert!(
                merged || failures >= copies,
                "{partition:?} had {copies} copies, and was lost after {failures} failures"
            );
            self.referee.losses.push(Loss { cluster: view.cluster, partition, at: self.now });
        }
    }

    /// No two members of one cluster would serve one partition, paused members included.
    pub(crate) fn check_owners(&self) {
        let mut owners = BTreeMap::new();
        for (host, place) in self.hosts.iter().enumerate().take(self.plan.nodes) {
            let Some((peer, view)) = place
                .process
                .as_ref()
                .and_then(|process| Some((&process.peer, process.peer.view()?)))
            else {
                continue;
            };
            for partition in peer.serving(place.clock(self.now)) {
                let other = owners.insert((view.cluster, partition), host);
                assert!(other.is_none(), "hosts {other:?} and {host} both serve {partition:?}");
            }
        }
    }

    /// No call hangs.
    pub(crate) fn check_deadlines(&self) {
        let slack = self.plan.timeout * self.plan.drift * 2 / 1000 + 2 * self.plan.tick;
        for call in self.pending.values() {
            assert!(
                self.now < call.deadline + slack,
                "a call on host {} is past its deadline",
                call.host
            );
        }
    }
}
