//! How nodes that know of no cluster found one.

use std::net::SocketAddr;
use std::time::Duration;

use super::addresses::Addresses;
use super::contacts::Contacts;
use super::successor::{self, Amendment};
use super::{Membership, State};
use crate::host::Setup;
use crate::id::{ClusterId, NodeId};
use crate::message::Stance;
use crate::time::Instant;
use crate::view::{Member, Profile};

/// After this long, seeds that neither answer nor refuse are no longer waited for.
const WAIT_FOR_SEEDS: Duration = Duration::from_secs(10);

const WAITING_FOR_ADMISSION: &str =
    "waiting to be admitted to the cluster, which takes a quorum and an answer from every member";

impl Membership {
    /// Founds a cluster if this node may, or else notes what it is waiting for.
    pub(super) fn tick_outside(&mut self, now: Instant) {
        let Self { id, setup, contacts, addresses, state, .. } = self;
        let (State::Outside(outsider), Some(profile)) = (state, &setup.profile) else { return };
        let view = self.known.as_ref().map(|known| &*known.view);
        let last_size = outsider.may_found(now, profile.address, view, contacts, addresses);
        let Some(last_size) = last_size.filter(|_| !self.leaving) else {
            let difference = view.and_then(|view| setup.terms.disagreement(&view.terms));
            outsider.waiting_for = match difference {
                Some(difference) => format!("cannot join the cluster: {difference}"),
                None => WAITING_FOR_ADMISSION.into(),
            };
            return;
        };
        let founding = Founding { now, me: *id, profile, setup, contacts, addresses };
        outsider.backing = founding.founder(outsider.backing);
        match founding.members(outsider.backing, outsider.since, last_size) {
            Ok(members) => self.found(now, members),
            Err(waiting_for) => outsider.waiting_for = waiting_for,
        }
    }

    fn found(&mut self, now: Instant, joiners: Vec<Member>) {
        let cluster = ClusterId(self.rng.u32(..));
        let blank = successor::blank(cluster, self.setup.terms, self.setup.partitions);
        let declarations = self.report.declarations.clone();
        let first = Amendment { joiners, declarations, ..Amendment::default() }.apply_to(&blank);
        self.announce(now, first.into());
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
    /// The other fresh nodes that agree on the terms, each with the node that it backs.
    fn others(&self) -> impl Iterator<Item = (NodeId, &Profile, NodeId)> {
        self.contacts.standings(self.now).filter_map(|(id, standing)| match &standing.stance {
            Stance::Fresh { profile, terms, backing } if *terms == self.setup.terms => {
                Some((id, profile, *backing))
            }
            _ => None,
        })
    }

    /// The others that back the node which `choice` gives for each.
    fn backing(
        &self,
        choice: impl Fn(NodeId) -> NodeId,
    ) -> impl Iterator<Item = (NodeId, &Profile)> {
        self.others()
            .filter_map(move |(id, profile, backs)| (backs == choice(id)).then_some((id, profile)))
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
        if standing().any(|(id, _)| id == backing) {
            return backing;
        }
        let all = standing().chain([(self.me, self.profile)]);
        all.min_by_key(|(id, profile)| (!self.counts(profile.address), profile.address, *id))
            .map_or(self.me, |(id, _)| id)
    }

    /// † The first members, if this node may found a cluster now; or what it is waiting for.
    /// `last_size` is the size of a cluster that may still be running, out of reach.
    fn members(
        &self,
        backing: NodeId,
        fresh_since: Instant,
        last_size: usize,
    ) -> Result<Vec<Member>, String> {
        if let Some(disagreement) = self.disagreement() {
            return Err(disagreement);
        }
        let backers = self.backing(|_| self.me);
        let member = |(id, profile): (NodeId, &Profile)| Member {
            id,
            profile: profile.clone(),
            leaving: false,
        };
        let members: Vec<Member> =
            [(self.me, self.profile)].into_iter().chain(backers).map(member).collect();

        let silent = self.addresses.silent_seeds(self.now, |seed| self.has_answered(seed));
        let counted = members.iter().filter(|member| self.counts(member.profile.address)).count();
        let needed = self.setup.expected_members / 2 + 1;
        let patient = self.now - fresh_since < WAIT_FOR_SEEDS || !self.addresses.has_seeds();
        let unheard = match &silent {
            Some(seeds) if seeds.is_empty() => String::new(),
            Some(seeds) => format!("; no answer from {seeds:?}"),
            None => "; not every seed's name has resolved".into(),
        };
        if backing != self.me {
            Err(format!("waiting for another node to found the cluster{unheard}"))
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

    /// A difference in terms that keeps this node from every other fresh one.
    fn disagreement(&self) -> Option<String> {
        if self.others().next().is_some() {
            return None;
        }
        self.contacts.standings(self.now).find_map(|(_, standing)| {
            let Stance::Fresh { profile, terms, .. } = &standing.stance else { return None };
            let (address, difference) = (profile.address, self.setup.terms.disagreement(terms)?);
            Some(format!("cannot found a cluster with the node at {address}: {difference}"))
        })
    }
}
