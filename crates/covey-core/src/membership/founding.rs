//! How nodes that know of no cluster found one.

use std::net::SocketAddr;
use std::time::Duration;

use super::addresses::Addresses;
use super::contacts::Contacts;
use crate::host::Setup;
use crate::id::NodeId;
use crate::message::Stance;
use crate::time::Instant;
use crate::view::{Member, Profile};

/// After this long, seeds that neither answer nor refuse are no longer waited for.
const WAIT_FOR_SEEDS: Duration = Duration::from_secs(10);

/// What a fresh node sees around it.
pub(super) struct Founding<'a> {
    pub(super) now: Instant,
    pub(super) me: NodeId,
    pub(super) profile: &'a Profile,
    pub(super) setup: &'a Setup,
    pub(super) contacts: &'a Contacts,
    pub(super) addresses: &'a Addresses,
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

    fn counts(&self, address: SocketAddr) -> bool {
        !self.setup.only_seeds_found || self.addresses.lists(address)
    }

    /// † The one founder to back. A node stays with it for as long as that one stands, so no two
    /// founders count the same backer.
    pub(super) fn founder(&self, backing: NodeId) -> NodeId {
        let standing = || {
            self.others()
                .filter(|(id, _, backing)| id == backing)
                .map(|(id, profile, _)| (id, profile))
        };
        if standing().any(|(id, _)| id == backing) {
            return backing;
        }
        let all = standing().chain([(self.me, self.profile)]);
        all.min_by_key(|(id, profile)| (!self.counts(profile.address), profile.address, *id))
            .map_or(self.me, |(id, _)| id)
    }

    /// † The first members, if this node may found a cluster now; or what it is waiting for.
    /// `last_size` is the size of a cluster that may still be running, out of reach.
    pub(super) fn members(
        &self,
        backing: NodeId,
        fresh_since: Instant,
        last_size: usize,
    ) -> Result<Vec<Member>, String> {
        if let Some(disagreement) = self.disagreement() {
            return Err(disagreement);
        }
        let backers = self
            .others()
            .filter(|(_, _, backing)| *backing == self.me)
            .map(|(id, profile, _)| (id, profile));
        let member = |(id, profile): (NodeId, &Profile)| Member {
            id,
            profile: profile.clone(),
            leaving: false,
        };
        let members: Vec<Member> =
            [(self.me, self.profile)].into_iter().chain(backers).map(member).collect();

        let silent = self.addresses.silent_seeds(self.now, |seed| {
            seed == self.profile.address
                || self.contacts.standings(self.now).any(|(id, _)| {
                    self.contacts.link(id).is_some_and(|link| link.remote.address == Some(seed))
                })
        });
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
                "waiting for other nodes: founding a cluster takes {needed}, and {counted} are here{unheard}"
            ))
        } else if 2 * members.len() <= last_size {
            Err(format!(
                "the cluster of {last_size} that this node knew is out of reach; if it is gone, `covey start-over` founds a new one"
            ))
        } else if patient && !unheard.is_empty() {
            Err(format!("waiting to hear from every seed before founding a cluster{unheard}"))
        } else {
            Ok(members)
        }
    }

    /// A difference in terms that keeps this node from every other fresh one.
    fn disagreement(&self) -> Option<String> {
        let mut differences =
            self.contacts.standings(self.now).filter_map(|(_, standing)| match &standing.stance {
                Stance::Fresh { profile, terms, .. } => {
                    Some((profile, self.setup.terms.disagreement(terms)?))
                }
                _ => None,
            });
        let (profile, difference) =
            differences.next().filter(|_| self.others().next().is_none())?;
        Some(format!("cannot found a cluster with the node at {}: {difference}", profile.address))
    }
}
