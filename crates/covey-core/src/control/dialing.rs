//! Which addresses to dial, and what is known of the seeds.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::SocketAddr;
use std::time::Duration;

use super::failure_detector::FailureDetector;
use crate::host::Dial;
use crate::link::Link;
use crate::protocol::view::View;
use crate::time::Instant;

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

/// How many former members' addresses are still dialled.
const MAX_FORMER: usize = 32;

/// A member that has gone may be restarting, so its address is dialled eagerly for this long.
const EAGER_FOR: Duration = Duration::from_secs(30);

/// One that left or died is then dialled for this long. One that fell silent is dialled for good,
/// so that the sides of a long split meet again.
const SOUGHT_FOR: Duration = Duration::from_secs(600);

/// How many incompatible nodes are remembered, and for how long. Each tries again sooner.
const MAX_INCOMPATIBLE: usize = 32;
const INCOMPATIBLE_LASTS: Duration = Duration::from_secs(5);

/// A refusal says that nothing ran there at the time. It is believed for this long.
const REFUSAL_LASTS: Duration = Duration::from_secs(3);

struct Former {
    address: SocketAddr,
    since: Instant,
    may_be_running: bool,
}

#[derive(Default)]
pub(crate) struct Dialer {
    /// `None` until discovery has spoken.
    seeds: Option<Vec<SocketAddr>>,
    /// Whether every seed's name resolved.
    complete: bool,
    /// The advertised address that answered at a seed's.
    aliases: BTreeMap<SocketAddr, SocketAddr>,
    refused: BTreeMap<SocketAddr, Instant>,
    incompatible: BTreeMap<SocketAddr, (Instant, String)>,
    former: VecDeque<Former>,
    /// For each wanted address that has no link: when to dial it, and the pause after that.
    dials: BTreeMap<SocketAddr, (Instant, Duration)>,
}

impl Dialer {
    pub(crate) fn set_seeds(&mut self, seeds: Vec<SocketAddr>, complete: bool) {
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

    pub(crate) fn refused(&mut self, now: Instant, seed: SocketAddr) {
        self.incompatible.remove(&seed);
        if self.is_seed(seed) {
            self.refused.insert(seed, now);
        }
    }

    pub(crate) fn incompatible(&mut self, now: Instant, address: SocketAddr, reason: String) {
        self.incompatible
            .retain(|&at, (then, _)| at != address && now - *then < INCOMPATIBLE_LASTS);
        if self.incompatible.len() < MAX_INCOMPATIBLE {
            self.incompatible.insert(address, (now, reason));
        }
    }

    /// A node that may be serving and cannot link with this one, and why.
    pub(crate) fn first_incompatible(&self, now: Instant) -> Option<(SocketAddr, &str)> {
        let mut all = self.incompatible.iter();
        let (address, (_, reason)) = all.find(|(_, (then, _))| now - *then < INCOMPATIBLE_LASTS)?;
        Some((*address, reason))
    }

    pub(crate) fn has_refused(&self, now: Instant, address: SocketAddr) -> bool {
        self.refused
            .iter()
            .any(|(&seed, &at)| self.advertised(seed) == address && now - at < REFUSAL_LASTS)
    }

    pub(crate) fn connected(&mut self, link: &Link) {
        let Some(address) = link.remote.address else { return };
        if let Some(seed) = link.remote.dialled.filter(|&dialled| self.is_seed(dialled)) {
            self.aliases.insert(seed, address);
        }
        self.incompatible.retain(|&at, _| at != address && Some(at) != link.remote.dialled);
        self.refused.retain(|seed, _| *self.aliases.get(seed).unwrap_or(seed) != address);
    }

    /// Whether the seed list has this node, or there is no list.
    pub(crate) fn lists(&self, address: SocketAddr) -> bool {
        self.seeds().any(|seed| seed == address) || (self.complete && self.seeds().next().is_none())
    }

    /// The seeds that have neither `answered` nor refused, or `None` while some are not known.
    pub(crate) fn silent_seeds(
        &self,
        now: Instant,
        answered: impl Fn(SocketAddr) -> bool,
    ) -> Option<Vec<SocketAddr>> {
        self.complete.then(|| {
            self.seeds().filter(|&seed| !answered(seed) && !self.has_refused(now, seed)).collect()
        })
    }

    pub(crate) fn has_seeds(&self) -> bool {
        self.seeds.is_some()
    }

    /// Remembers the members that have gone. A new one is dialled at once, however often its
    /// address has failed before.
    pub(crate) fn follow(
        &mut self,
        now: Instant,
        old: &View,
        new: &View,
        detector: &FailureDetector,
    ) {
        for member in old.members.iter().filter(|member| !new.has(member.id)) {
            let address = member.profile.address;
            let may_be_running = !member.leaving && !detector.is_dead(member.id);
            self.former.retain(|former| former.address != address);
            self.former.push_front(Former { address, since: now, may_be_running });
        }
        for member in new.members.iter().filter(|member| !old.has(member.id)) {
            self.dials.remove(&member.profile.address);
        }
        let is_back = |address| new.members.iter().any(|member| member.profile.address == address);
        self.former.retain(|former| !is_back(former.address));
        self.former.truncate(MAX_FORMER);
    }

    /// What to dial now. † A member dials absent seeds and recent members eagerly, so that a node
    /// which starts there hears of this cluster before it founds one.
    pub(crate) fn due(
        &mut self,
        now: Instant,
        own: Option<SocketAddr>,
        is_member: bool,
        view: Option<&View>,
        detector: &FailureDetector,
    ) -> Vec<Dial> {
        self.former.retain(|former| former.may_be_running || now - former.since < SOUGHT_FOR);
        let linked = detector
            .node_links()
            .filter(|link| !detector.is_dead(link.id()))
            .filter_map(|link| link.remote.address);
        let covered: BTreeSet<SocketAddr> = linked.chain(own).collect();

        let dial =
            |address, eager: bool, expected| Dial { address, eager: eager && is_member, expected };
        let former = self.former.iter().map(|former| {
            dial(former.address, now - former.since < EAGER_FOR, former.may_be_running)
        });
        let members = view.iter().flat_map(|view| &view.members);
        let known = members.map(|member| member.profile.address);
        let known = known.chain(self.seeds.iter().flatten().copied());
        // Where an address comes twice, the later counts.
        let all = (detector.alive.iter().map(|&address| dial(address, false, false)))
            .chain(former)
            .chain(known.map(|address| dial(address, true, true)))
            .filter(|dial| !covered.contains(&self.advertised(dial.address)))
            // If another process answers at this node's own address, both should hear of it.
            .chain(own.filter(|_| !is_member).map(|own| dial(own, false, false)));
        let wanted = BTreeMap::from_iter(all.map(|dial| (dial.address, dial)));

        self.dials.retain(|address, _| wanted.contains_key(address));
        let mut due = Vec::new();
        for dial in wanted.into_values() {
            let (at, pause) = self.dials.entry(dial.address).or_insert((now, FIRST_PAUSE));
            let longest = if dial.eager { Dial::EAGER } else { LONGEST_PAUSE };
            *at = (*at).min(now + longest);
            if *at <= now {
                (*at, *pause) = (now + *pause, LONGEST_PAUSE.min(*pause * 2));
                due.push(dial);
            }
        }
        due
    }
}
