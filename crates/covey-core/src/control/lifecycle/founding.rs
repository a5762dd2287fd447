//! How nodes that know of no cluster found one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use crate::control::consensus::next_view::{self, ViewChange};
use crate::control::dialing::Dialer;
use crate::control::failure_detector::FailureDetector;
use crate::control::{ControlPlane, Lifecycle};
use crate::host::Setup;
use crate::protocol::id::{ClusterId, NodeId, PartitionId};
use crate::protocol::message::JoinState;
use crate::protocol::view::loss::Cause;
use crate::protocol::view::{Member, Profile};
use crate::time::{Instant, at_least};

/// After this long, seeds that neither answer nor refuse are no longer waited for.
const WAIT_FOR_SEEDS: Duration = Duration::from_secs(30);

impl ControlPlane {
    /// Founds a cluster if this node may, or else notes what it is waiting for.
    pub(crate) fn tick_outside(&mut self, now: Instant) {
        let may_found = self.may_found(now).filter(|_| self.leaving.is_none());
        let why_not = may_found.is_none().then(|| self.why_not_admitted(now));
        let Self { id, setup, detector, dialer, lifecycle, .. } = self;
        let (Lifecycle::Outside(non_member), Some(profile)) = (lifecycle, &setup.profile) else {
            return;
        };
        non_member.ordered |= detector.heartbeats(now).any(|(_, heartbeat)| {
            matches!(heartbeat.join_state, JoinState::Fresh { ordered: true, .. })
        });
        let founding = Founding { now, me: *id, profile, setup, detector, dialer };
        let members = may_found.ok_or(why_not.unwrap_or_default()).and_then(|last_size| {
            non_member.backing = founding.founder(non_member.backing);
            let patient = now - non_member.since < WAIT_FOR_SEEDS && !non_member.ordered;
            founding.members(non_member.backing, patient, last_size)
        });
        non_member.ready_since = members.is_ok().then(|| non_member.ready_since.unwrap_or(now));

        // † It listens for long enough that any running member has dialled it. By then the leases
        // of a cluster that has just gone are over too, so the first owners need not wait.
        let listen = if setup.may_be_sought { setup.suspicion } else { Duration::ZERO };
        let has_listened = now - non_member.since.max(detector.woke()) >= listen
            && non_member
                .ready_since
                .is_some_and(|since| now - since >= at_least(setup.settings.lease));
        match members {
            Ok(members) if has_listened => self.found(now, members),
            Ok(_) => non_member.waiting_for = "listening for a cluster before founding one".into(),
            Err(waiting_for) => non_member.waiting_for = waiting_for,
        }
    }

    /// Whether this node may take part in a founding. If so, the size of a cluster to outnumber.
    pub(crate) fn may_found(&self, now: Instant) -> Option<usize> {
        let Lifecycle::Outside(non_member) = &self.lifecycle else { return None };
        let (own, view) = (self.setup.profile.as_ref()?.address, self.view().map(|view| &**view));
        if self.shares_its_address(now) || self.can_join(now) {
            return None;
        }
        non_member.may_found(now, own, view, &self.detector, &self.dialer)
    }

    /// Whether a member is in touch whose cluster would have this node.
    pub(crate) fn can_join(&self, now: Instant) -> bool {
        self.detector.hears_a_member(now)
            && self.view().is_none_or(|view| view.settings.lease == self.setup.settings.lease)
    }

    fn found(&mut self, now: Instant, mut joiners: Vec<Member>) {
        let (cluster, at) = (ClusterId(self.rng.u32(..)), self.wall_clock(now));
        let mut blank = next_view::blank(cluster, at, self.setup.settings, self.setup.partitions);
        if let Some(caches) = self.saved_caches.take().filter(|_| self.setup.expected_members == 1)
        {
            // Saved entries are restored only in a cluster of one. The others join it next.
            joiners.truncate(1);
            let declarations = Arc::make_mut(&mut blank.declarations);
            caches.into_iter().for_each(|(name, settings)| declarations.inherit(name, settings));
        }
        if let [Member { profile, .. }] = &joiners[..]
            && !profile.address.ip().is_loopback()
        {
            tracing::warn!(
                "founding a cluster alone, since no member has answered or called; if one is \
                 running, list it in `cluster.seeds`"
            );
        }
        let partitions = (0..self.setup.partitions).map(PartitionId);
        let first = ViewChange {
            at,
            joiners,
            discarded: self.view().map(|_| (partitions.collect(), Cause::Refounded)),
            asks: BTreeMap::from([(self.id, self.asks.own())]),
            ..ViewChange::default()
        };
        self.announce(now, first.apply_to(&blank).into());
    }
}

/// What a fresh node sees around it.
struct Founding<'a> {
    now: Instant,
    me: NodeId,
    profile: &'a Profile,
    setup: &'a Setup,
    detector: &'a FailureDetector,
    dialer: &'a Dialer,
}

impl Founding<'_> {
    /// The other fresh nodes with the same lease whose chosen founder is `choice` of their id.
    fn backing(&self, choice: impl Fn(NodeId) -> NodeId) -> impl Iterator<Item = Member> {
        self.detector.heartbeats(self.now).filter_map(move |(id, heartbeat)| {
            let JoinState::Fresh { profile, settings, backing, .. } = &heartbeat.join_state else {
                return None;
            };
            (settings.lease == self.setup.settings.lease && *backing == choice(id)).then(|| {
                Member { id, profile: profile.clone(), settings: *settings, leaving: false }
            })
        })
    }

    fn itself(&self) -> Member {
        Member {
            id: self.me,
            profile: self.profile.clone(),
            settings: self.setup.settings,
            leaving: false,
        }
    }

    fn counts(&self, address: SocketAddr) -> bool {
        !self.setup.only_seeds_found || self.dialer.lists(address)
    }

    /// Whether this node, or one that it has lately heard from, is at `address`.
    fn has_answered(&self, address: SocketAddr) -> bool {
        let mut heard =
            self.detector.heartbeats(self.now).filter_map(|(id, _)| self.detector.link(id));
        address == self.profile.address || heard.any(|link| link.remote.address == Some(address))
    }

    /// † The one founder to back. A node stays with it for as long as that one stands, so no two
    /// founders count the same backer.
    fn founder(&self, backing: NodeId) -> NodeId {
        let candidates = || self.backing(|itself| itself);
        if candidates().any(|other| other.id == backing) {
            return backing;
        }
        let rank = |Member { id, profile, .. }: Member| {
            (!self.counts(profile.address), profile.address, id)
        };
        candidates().chain([self.itself()]).map(rank).min().map_or(self.me, |(.., id)| id)
    }

    /// † The first members, with this node first, if it may found a cluster; or what it is waiting
    /// for. `last_size` is the size of a cluster that may still be running, out of reach.
    fn members(
        &self,
        backing: NodeId,
        patient: bool,
        last_size: usize,
    ) -> Result<Vec<Member>, String> {
        let mut members = vec![self.itself()];
        for backer in self.backing(|_| self.me) {
            if members.iter().all(|member| member.profile.address != backer.profile.address) {
                members.push(backer);
            }
        }
        let silent = self.dialer.silent_seeds(self.now, |seed| self.has_answered(seed));
        let counted = members.iter().filter(|member| self.counts(member.profile.address)).count();
        let needed = self.setup.expected_members / 2 + 1;
        let patient = patient || !self.dialer.has_seeds();
        let unheard = match &silent {
            Some(seeds) if seeds.is_empty() => String::new(),
            Some(seeds) => format!("; no answer from {seeds:?}"),
            None => "; not every seed's name has resolved".into(),
        };
        if backing != self.me {
            Err(format!("waiting for another node to found the cluster{unheard}"))
        } else if let Some(other_lease) = self.other_lease().filter(|_| counted < needed) {
            Err(other_lease)
        } else if counted < needed {
            let of = if self.setup.only_seeds_found { " of the seeds" } else { "" };
            Err(format!(
                "waiting for other nodes: founding a cluster takes {needed}{of}, and {counted} \
                 are here{unheard}"
            ))
        } else if 2 * members.len() <= last_size {
            Err(format!(
                "the cluster of {last_size} that this node knew is out of reach; if it is gone, \
                 `covey start-over` founds a new one"
            ))
        } else if patient && !unheard.is_empty() {
            Err(format!("waiting to hear from every seed before founding a cluster{unheard}"))
        } else {
            Ok(members)
        }
    }

    /// Names a fresh node whose lease differs.
    fn other_lease(&self) -> Option<String> {
        self.detector.heartbeats(self.now).find_map(|(_, heartbeat)| {
            let JoinState::Fresh { profile, settings, .. } = &heartbeat.join_state else {
                return None;
            };
            let (address, difference) =
                (profile.address, self.setup.settings.other_lease(settings)?);
            Some(format!("cannot found a cluster with the node at {address}: {difference}"))
        })
    }
}
