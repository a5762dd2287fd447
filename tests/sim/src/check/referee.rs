//! The checks that see the whole world while it runs. Each cluster after the first, each dropped
//! member and each lost partition needs one of the causes that `docs/guarantees.md` names.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use covey_core::{ClusterId, Epoch, Member, NodeId, PartitionId, Role, View, WhenSplit};

use crate::ms;
use crate::world::World;
use crate::world::process::host_at;

/// A fault explains a member's being dropped for this long after it has ended.
const HURT_LASTS: Duration = ms(4000);

/// How long a silent seed holds founding up, less what clocks may drift.
const SILENT_SEED: Duration = ms(29_000);

/// A partition that started empty again.
pub(crate) struct Loss {
    pub(crate) cluster: ClusterId,
    pub(crate) partition: PartitionId,
    pub(crate) at: Duration,
}

/// How a cluster began.
pub(crate) struct Origin {
    pub(crate) at: Duration,
    /// When its first owners have waited out the leases of the cluster that it came from.
    serves_from: Duration,
    /// Whether a fault hid an earlier cluster's members from it, so that both may serve.
    apart: bool,
    /// Whether it began with copies, as a side of a split that goes on serving.
    pub(crate) split_off: bool,
}

#[derive(Default)]
pub(crate) struct Referee {
    pub(crate) views: BTreeMap<(ClusterId, Epoch), Arc<View>>,
    pub(crate) clusters: BTreeMap<ClusterId, Origin>,
    pub(crate) losses: Vec<Loss>,
    /// Whether two clusters have served side by side. The promises then hold only within each.
    pub(crate) rivals: bool,
    /// The ids whose process crashed, was dropped for a fault, or had nobody to hand over to.
    pub(crate) failed: BTreeSet<NodeId>,
    /// The ids whose process was asked to leave.
    pub(crate) stopped: BTreeSet<NodeId>,
    pub(crate) told_to_start_over: BTreeSet<NodeId>,
    /// The ids whose process has taken another.
    pub(crate) rejoined: BTreeSet<NodeId>,
    /// For each id that such a process took, the clusters that it had been a member of.
    pub(crate) came_from: BTreeMap<NodeId, BTreeSet<ClusterId>>,
}

impl Referee {
    /// The views of a cluster before `epoch`, the latest first.
    fn views_before(&self, cluster: ClusterId, epoch: Epoch) -> impl Iterator<Item = &Arc<View>> {
        self.views.range((cluster, Epoch(0))..(cluster, epoch)).rev().map(|(_, view)| view)
    }

    /// How many copies the partition had when it last had all, and how many members have failed
    /// since. One that handed its copies on has not failed.
    fn copies_and_failures(&self, view: &View, partition: PartitionId) -> (usize, usize) {
        let (mut failures, mut later) = (0, view);
        for earlier in self.views_before(view.cluster, view.epoch) {
            failures +=
                dropped(earlier, later).filter(|gone| self.failed.contains(&gone.id)).count();
            let placement = &earlier.placements[partition.index()];
            if !placement.is_under_copied() {
                return (placement.replicas.len(), failures);
            }
            later = earlier;
        }
        (1, failures)
    }
}

fn dropped<'a>(last: &'a View, view: &'a View) -> impl Iterator<Item = &'a Member> {
    last.members.iter().filter(|member| view.member(member.id).is_none())
}

impl World {
    /// Checks a view that `host` has installed.
    pub(crate) fn review(&mut self, host: usize, view: &Arc<View>) {
        if view.member(self.id(host)).is_some() {
            self.hosts[host]
                .process
                .iter_mut()
                .for_each(|own| _ = own.clusters.insert(view.cluster));
        }
        if let Some(known) = self.referee.views.get(&(view.cluster, view.epoch)) {
            assert!(
                Arc::ptr_eq(known, view) || known == view,
                "two views were chosen for epoch {}",
                view.epoch
            );
            return self.check_owners();
        }
        let member = |member: &Member| {
            let state = if member.leaving { " leaving" } else { "" };
            format!("{} {:?}{state}", host_at(member.profile.address), member.id)
        };
        let members = Vec::from_iter(view.members.iter().map(member)).join(", ");
        let moving = view.placements.iter().filter(|placement| placement.is_moving()).count();
        self.note(format_args!(
            "host {host} has view {} of {}: [{members}], {moving} moving, {} lost",
            view.epoch, view.cluster, view.lost
        ));
        self.hurt_cut_hosts();
        let last = self.referee.views_before(view.cluster, view.epoch).next().cloned();
        match last {
            Some(last) => {
                self.check_drops(&last, view);
                self.check_losses(&last, view);
            }
            None => self.check_origin(host, view),
        }
        self.referee.views.insert((view.cluster, view.epoch), view.clone());
    }

    fn is_hurt(&self, host: usize, since: Duration) -> bool {
        self.hosts[host].hurt_until.is_some_and(|until| since < until + HURT_LASTS)
    }

    /// The host of a member whose process still runs under that id, paused or not.
    fn host_of(&self, member: &Member) -> Option<usize> {
        let host = host_at(member.profile.address);
        (self.is_up(host) && self.id(host) == member.id).then_some(host)
    }

    /// The view of the host's process, if it is a member of that.
    pub(crate) fn member_view(&self, host: usize) -> Option<Arc<View>> {
        let process = self.hosts[host].process.as_ref()?;
        process.engine.shards().view().filter(|view| view.member(process.id).is_some())
    }

    /// A later cluster begins only after the whole cluster has stopped, by starting over without a
    /// quorum, on an operator's word, or while a fault hides every running member.
    fn check_origin(&mut self, founder: usize, view: &View) {
        // A member may not have learned yet that it is one.
        let elsewhere = |&host: &usize| {
            let is_in = |view: &View| view.member(self.id(host)).is_some();
            !is_in(view) && self.referee.views.values().any(|earlier| is_in(earlier))
        };
        let running = Vec::from_iter(self.up().filter(elsewhere));
        if let Some(parent) = view.parent {
            let last = self.referee.views_before(parent, view.epoch).next().expect("it was chosen");
            let is_missed = |member: &&Member| {
                self.host_of(member).is_none_or(|host| self.is_hurt(host, self.now))
            };
            let staying = || last.members.iter().filter(|member| !member.leaving);
            assert!(
                2 * staying().filter(is_missed).count() >= staying().count(),
                "members with a quorum started over"
            );
        } else if !self.referee.told_to_start_over.contains(&self.id(founder)) {
            let started = self.process(founder).started;
            for &host in &running {
                let hidden = self.is_hurt(host, started) || self.is_hurt(founder, started);
                let is_seed =
                    self.seeds_of(founder).contains(&host) && self.process(host).started < started;
                assert!(
                    hidden && (!is_seed || self.now - started >= SILENT_SEED),
                    "host {founder} founded a second cluster beside the member on host {host}"
                );
            }
        }
        let split_off = view.parent.is_some() && view.settings.when_split == WhenSplit::Serve;
        self.referee.rivals |= split_off;
        let restored = self.disks.restored.contains_key(&view.cluster);
        if !(self.referee.clusters.is_empty() || restored || split_off) {
            let loss = |(partition, _)| Loss { cluster: view.cluster, partition, at: self.now };
            self.referee.losses.extend(view.partitions().map(loss));
        }
        let wait = if view.parent.is_some() { view.settings.lease } else { Duration::ZERO };
        let origin = Origin {
            at: self.now,
            serves_from: self.now + wait,
            apart: !running.is_empty(),
            split_off,
        };
        self.referee.clusters.insert(view.cluster, origin);
    }

    /// Takes note that `cluster` was serving at `time`, which ends with the founding of a later one
    /// unless the two were apart.
    pub(crate) fn note_serving(&mut self, cluster: ClusterId, time: Duration) {
        let Referee { clusters, rivals, .. } = &mut self.referee;
        let Some(own) = clusters.get(&cluster) else { return };
        let mut later = clusters.values().filter(|it| it.at > own.at && it.serves_from < time);
        if later.clone().next().is_some() {
            assert!(later.any(|other| other.apart), "two clusters serve");
            *rivals = true;
        }
    }

    /// A member is dropped only for a fault, never for a rumour.
    fn check_drops(&mut self, last: &View, view: &View) {
        for member in dropped(last, view) {
            let host = host_at(member.profile.address);
            // A node that backed two founders in turn joins only one of their clusters.
            let elsewhere = self.host_of(member).and_then(|host| self.member_view(host));
            if self.is_hurt(host, self.now)
                || self.referee.rejoined.contains(&member.id)
                || elsewhere.is_some_and(|theirs| theirs.cluster != view.cluster)
            {
                self.referee.failed.insert(member.id);
            }
            assert!(
                self.referee.failed.contains(&member.id)
                    || self.referee.stopped.contains(&member.id),
                "the healthy member {:?} was dropped",
                member.id
            );
        }
    }

    /// A partition is lost only when as many members fail as it had copies, or when a node comes
    /// over from another cluster. Either way the view counts it.
    fn check_losses(&mut self, last: &View, view: &View) {
        let comes_over = |member: &Member| {
            let earlier = self.referee.came_from.get(&member.id);
            earlier.into_iter().flatten().any(|&was| was != view.cluster)
        };
        let merged = dropped(view, last).any(comes_over);
        let mut lost = 0;
        for (partition, _) in
            view.partitions().filter(|(_, placement)| placement.incarnation == view.epoch)
        {
            let (copies, failures) = self.referee.copies_and_failures(view, partition);
            let holders = &last.placements[partition.index()].replicas;
            assert!(
                merged || holders.is_empty() || failures >= copies,
                "{partition:?} had {copies} copies, and was lost after {failures} failures"
            );
            let is_kept = holders.iter().any(|&holder| view.has(holder));
            assert!(merged || !is_kept, "{partition:?} was lost although a holder stays");
            lost += u64::from(!holders.is_empty());
            self.referee.losses.push(Loss { cluster: view.cluster, partition, at: self.now });
        }
        assert!(view.lost >= last.lost + lost, "a loss was not counted");
    }

    /// A member that was asked to leave takes copies with it only if no other that holds data
    /// stays, or if a fault has cost it its quorum.
    pub(crate) fn check_exit(&mut self, host: usize) {
        let Some(view) = self.member_view(host) else { return };
        let stays = |member: &Member| {
            member.profile.role == Role::Member
                && self.host_of(member).is_some_and(|host| !self.process(host).leaving)
        };
        let is_missed = |member: &Member| {
            self.referee.failed.contains(&member.id)
                || self.referee.rejoined.contains(&member.id)
                || self.is_hurt(host_at(member.profile.address), self.now)
        };
        assert!(
            !view.members.iter().any(stays) || view.members.iter().any(is_missed),
            "host {host} left without handing over"
        );
        self.referee.failed.insert(self.id(host));
    }

    /// No two members would serve one partition, paused members included.
    pub(crate) fn check_owners(&mut self) {
        let mut owners = BTreeMap::new();
        for (host, place) in self.hosts.iter().enumerate().take(self.plan.nodes) {
            let Some((engine, view)) = place
                .process
                .as_ref()
                .and_then(|process| Some((&process.engine, process.engine.shards().view()?)))
            else {
                continue;
            };
            for partition in engine.shards().serving(place.clock(self.now)) {
                let other = owners.insert((view.cluster, partition), host);
                assert!(other.is_none(), "hosts {other:?} and {host} both serve {partition:?}");
            }
        }
        for cluster in BTreeSet::from_iter(owners.into_keys().map(|(cluster, _)| cluster)) {
            self.note_serving(cluster, self.now);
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
