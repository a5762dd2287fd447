//! How nodes that know of no cluster found one.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use super::addresses::Addresses;
use super::contacts::Contacts;
use super::successor::{self, Amendment};
use super::{Membership, State};
use crate::host::Setup;
use crate::id::{ClusterId, NodeId, PartitionId};
use crate::loss::Cause;
use crate::message::Stance;
use crate::time::{Instant, at_least};
use crate::view::{Member, Profile};

/// After this long, seeds that neither answer nor refuse are no longer waited for.
const WAIT_FOR_SEEDS: Duration = Duration::from_secs(30);

impl Membership {
    /// Founds a cluster if this node may, or else notes what it is waiting for.
    pub(super) fn tick_outside(&mut self, now: Instant) {
        let may_found = self.may_found(now).filter(|_| self.leaving.is_none());
        let why_not = may_found.is_none().then(|| self.why_not_admitted(now));
        let Self { id, setup, contacts, addresses, state, .. } = self;
        let (State::Outside(outsider), Some(profile)) = (state, &setup.profile) else { return };
        outsider.ordered |= contacts
            .standings(now)
            .any(|(_, standing)| matches!(standing.stance, Stance::Fresh { ordered: true, .. }));
        let founding = Founding { now, me: *id, profile, setup, contacts, addresses };
        let members = may_found.ok_or(why_not.unwrap_or_default()).and_then(|last_size| {
            outsider.backing = founding.founder(outsider.backing);
            let patient = now - outsider.since < WAIT_FOR_SEEDS && !outsider.ordered;
            founding.members(outsider.backing, patient, last_size)
        });
        outsider.ready_since = members.is_ok().then(|| outsider.ready_since.unwrap_or(now));

        // † It listens for long enough that any running member has dialled it. By then the leases
        // of a cluster that has just gone are over too, so the first owners need not wait.
        let listen = if setup.may_be_sought { setup.suspicion } else { Duration::ZERO };
        let has_listened = now - outsider.since.max(contacts.woke()) >= listen
            && outsider.ready_since.is_some_and(|since| now - since >= at_least(setup.terms.lease));
        match members {
            Ok(members) if has_listened => self.found(now, members),
            Ok(_) => outsider.waiting_for = "listening for a cluster before founding one".into(),
            Err(waiting_for) => outsider.waiting_for = waiting_for,
        }
    }

    /// Whether this node may take part in a founding. If so, the size of a cluster to outnumber.
    pub(super) fn may_found(&self, now: Instant) -> Option<usize> {
        let State::Outside(outsider) = &self.state else { return None };
        let (own, view) = (self.setup.profile.as_ref()?.address, self.view().map(|view| &**view));
        if self.shares_its_address(now) || self.can_join(now) {
            return None;
        }
        outsider.may_found(now, own, view, &self.contacts, &self.addresses)
    }

    /// Whether a member is in touch whose cluster would have this node.
    pub(super) fn can_join(&self, now: Instant) -> bool {
        self.contacts.anyone_seated(now)
            && self.view().is_none_or(|view| view.terms.lease == self.setup.terms.lease)
    }

    fn found(&mut self, now: Instant, mut joiners: Vec<Member>) {
        let (cluster, at) = (ClusterId(self.rng.u32(..)), self.wall_clock(now));
        let mut blank = successor::blank(cluster, at, self.setup.terms, self.setup.partitions);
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
        let first = Amendment {
            at,
            joiners,
            discarded: self.view().map(|_| (partitions.collect(), Cause::Refounded)),
            asks: BTreeMap::from([(self.id, self.asking.own())]),
            ..Amendment::default()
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
    contacts: &'a Contacts,
    addresses: &'a Addresses,
}

impl Founding<'_> {
    /// The other fresh nodes with the same lease that back the node which `choice` gives for each.
    fn backing(&self, choice: impl Fn(NodeId) -> NodeId) -> impl Iterator<Item = Member> {
        self.contacts.standings(self.now).filter_map(move |(id, standing)| {
            let Stance::Fresh { profile, terms, backing, .. } = &standing.stance else {
                return None;
            };
            (terms.lease == self.setup.terms.lease && *backing == choice(id)).then(|| Member {
                id,
                profile: profile.clone(),
                terms: *terms,
                leaving: false,
            })
        })
    }

    fn itself(&self) -> Member {
        Member {
            id: self.me,
            profile: self.profile.clone(),
            terms: self.setup.terms,
            leaving: false,
        }
    }

    fn counts(&self, address: SocketAddr) -> bool {
        !self.setup.only_seeds_found || self.addresses.lists(address)
    }

    /// Whether this node, or one that it has lately heard from, is at `address`.
    fn has_answered(&self, address: SocketAddr) -> bool {
        let mut heard =
            self.contacts.standings(self.now).filter_map(|(id, _)| self.contacts.link(id));
        address == self.profile.address || heard.any(|link| link.remote.address == Some(address))
    }

    /// † The one founder to back. A node stays with it for as long as that one stands, so no two
    /// founders count the same backer.
    fn founder(&self, backing: NodeId) -> NodeId {
        let standing = || self.backing(|itself| itself);
        if standing().any(|other| other.id == backing) {
            return backing;
        }
        let rank = |Member { id, profile, .. }: Member| {
            (!self.counts(profile.address), profile.address, id)
        };
        standing().chain([self.itself()]).map(rank).min().map_or(self.me, |(.., id)| id)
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
        let silent = self.addresses.silent_seeds(self.now, |seed| self.has_answered(seed));
        let counted = members.iter().filter(|member| self.counts(member.profile.address)).count();
        let needed = self.setup.expected_members / 2 + 1;
        let patient = patient || !self.addresses.has_seeds();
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
            Err(format!(
                "waiting for other nodes: founding a cluster takes {needed}, and {counted} are \
                 here{unheard}"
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
        self.contacts.standings(self.now).find_map(|(_, standing)| {
            let Stance::Fresh { profile, terms, .. } = &standing.stance else { return None };
            let (address, difference) = (profile.address, self.setup.terms.other_lease(terms)?);
            Some(format!("cannot found a cluster with the node at {address}: {difference}"))
        })
    }
}
