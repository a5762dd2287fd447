//! Which addresses to dial, and what is known of the seeds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use super::contacts::Contacts;
use crate::link::Link;
use crate::time::Instant;
use crate::view::View;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How many dropped members are still dialled, so that the sides of a long split meet again.
const MAX_FORMER: usize = 32;

/// A refusal says that nothing ran there at the time. It is believed for this long.
const REFUSAL_LASTS: Duration = Duration::from_secs(3);

#[derive(Default)]
pub(super) struct Addresses {
    /// `None` until discovery has spoken.
    seeds: Option<Vec<SocketAddr>>,
    /// Whether every seed's name resolved.
    complete: bool,
    /// The advertised address that answered at a seed's.
    aliases: BTreeMap<SocketAddr, SocketAddr>,
    refused: BTreeMap<SocketAddr, Instant>,
    former: VecDeque<SocketAddr>,
    /// For each wanted address that has no link: when to dial it, and the pause after that.
    dials: BTreeMap<SocketAddr, (Instant, Duration)>,
}

impl Addresses {
    pub(super) fn set_seeds(&mut self, seeds: Vec<SocketAddr>, complete: bool) {
        self.aliases.retain(|seed, _| seeds.contains(seed));
        self.refused.retain(|seed, _| seeds.contains(seed));
        (self.seeds, self.complete) = (Some(seeds), complete);
    }

    fn is_seed(&self, address: SocketAddr) -> bool {
        self.seeds.as_ref().is_some_and(|seeds| seeds.contains(&address))
    }

    /// The seeds, each by the address that its node advertises.
    fn seeds(&self) -> impl Iterator<Item = SocketAddr> {
        self.seeds.iter().flatten().map(|&seed| self.advertised(seed))
    }

    fn advertised(&self, seed: SocketAddr) -> SocketAddr {
        self.aliases.get(&seed).copied().unwrap_or(seed)
    }

    pub(super) fn refused(&mut self, now: Instant, seed: SocketAddr) {
        if self.is_seed(seed) {
            self.refused.insert(seed, now);
        }
    }

    pub(super) fn has_refused(&self, now: Instant, address: SocketAddr) -> bool {
        self.refused
            .iter()
            .any(|(&seed, &at)| self.advertised(seed) == address && now - at < REFUSAL_LASTS)
    }

    pub(super) fn connected(&mut self, link: &Link) {
        let Some(address) = link.remote.address else { return };
        if let Some(seed) = link.remote.dialled.filter(|&dialled| self.is_seed(dialled)) {
            self.aliases.insert(seed, address);
        }
        self.refused.retain(|seed, _| *self.aliases.get(seed).unwrap_or(seed) != address);
    }

    /// Whether the seed list has this node, or there is no list.
    pub(super) fn lists(&self, address: SocketAddr) -> bool {
        self.seeds().any(|seed| seed == address) || (self.complete && self.seeds().next().is_none())
    }

    /// The seeds that have neither `answered` nor refused, or `None` while some are not known.
    pub(super) fn silent_seeds(
        &self,
        now: Instant,
        answered: impl Fn(SocketAddr) -> bool,
    ) -> Option<Vec<SocketAddr>> {
        self.complete.then(|| {
            self.seeds().filter(|&seed| !answered(seed) && !self.has_refused(now, seed)).collect()
        })
    }

    pub(super) fn has_seeds(&self) -> bool {
        self.seeds.is_some()
    }

    /// Remembers the members of `old` that `new` lacks and that may still be running.
    pub(super) fn note_dropped(&mut self, old: &View, new: &View, contacts: &Contacts) {
        self.former
            .retain(|address| new.members.iter().all(|member| member.profile.address != *address));
        for member in &old.members {
            if !new.has(member.id) && !member.leaving && !contacts.is_dead(member.id) {
                self.former.push_front(member.profile.address);
            }
        }
        self.former.truncate(MAX_FORMER);
    }

    /// The addresses to dial now.
    pub(super) fn due(
        &mut self,
        now: Instant,
        own: Option<SocketAddr>,
        view: Option<&View>,
        contacts: &Contacts,
    ) -> Vec<SocketAddr> {
        let linked = contacts
            .node_links()
            .filter(|link| !contacts.is_dead(link.id()))
            .filter_map(|link| link.remote.address);
        let covered: BTreeSet<SocketAddr> = linked.chain(own).collect();
        let members =
            view.iter().flat_map(|view| &view.members).map(|member| member.profile.address);
        let known = self.seeds.iter().flatten().chain(&contacts.alive).chain(&self.former).copied();
        let wanted: BTreeSet<SocketAddr> = known
            .chain(members)
            .filter(|&address| !covered.contains(&self.advertised(address)))
            .collect();

        self.dials.retain(|address, _| wanted.contains(address));
        let mut due = Vec::new();
        for address in wanted {
            let (at, pause) = self.dials.entry(address).or_insert((now, FIRST_PAUSE));
            if *at <= now {
                *at = now + *pause;
                *pause = LONGEST_PAUSE.min(*pause * 2);
                due.push(address);
            }
        }
        due
    }
}
