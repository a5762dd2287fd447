//! What members do when their quorum is not coming back.

use std::time::Duration;

use super::contacts::Contacts;
use super::proposal;
use super::seat::Seat;
use super::successor::{Amendment, split_off};
use super::{Membership, State};
use crate::error::Error;
use crate::id::{ClusterId, NodeId};
use crate::loss::Cause;
use crate::settings::WhenSplit;
use crate::time::Instant;
use crate::view::View;

/// How long a cluster that is out of reach is waited for before fresh nodes may replace it.
pub(super) const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// How a stranded member goes on.
#[derive(Clone, Copy)]
enum Way {
    /// As a new and empty cluster.
    StartOver,
    /// As a new cluster with the copies that it has.
    SplitOff,
}

impl Membership {
    /// The operator's word.
    pub(crate) fn start_over(&mut self, now: Instant) -> Result<(), Error> {
        if self.stranded(now).is_some() {
            self.go_on(now, Way::StartOver);
            return Ok(());
        }
        // A node outside stops waiting for a cluster that it cannot join.
        let is_kept_waiting = self.may_found(now) != Some(0) && !self.can_join(now);
        if let State::Outside(outsider) = &mut self.state
            && is_kept_waiting
            && !self.id.is_client()
        {
            outsider.ordered = true;
            return Ok(());
        }
        let refusal = if self.seat().is_some() {
            "this node has a quorum, so there is no need to start over; `clear` empties a cache"
        } else {
            "this node is not a member of a cluster; ask a member, or lower `expected_members`"
        };
        Err(Error::Invalid(refusal.into()))
    }

    pub(super) fn go_on_if_due(&mut self, now: Instant) {
        if let Some(stranded) = self.stranded(now)
            && let Some(way) = stranded.way(self.setup.expected_members)
        {
            self.go_on(now, way);
        }
    }

    fn go_on(&mut self, now: Instant, way: Way) {
        let cluster = ClusterId(self.rng.u32(..));
        if let Some(view) = self.stranded(now).map(|stranded| stranded.first_view(way, cluster)) {
            self.announce(now, view.into());
        }
    }

    fn stranded(&self, now: Instant) -> Option<Stranded<'_>> {
        let seat =
            self.seat().filter(|seat| seat.stranded_since.is_some() && self.leaving.is_none())?;
        Some(Stranded {
            now,
            wall_clock: self.wall_clock(now),
            me: self.id,
            seat,
            contacts: &self.contacts,
        })
    }
}

/// A member without a quorum, and what it can reach.
struct Stranded<'a> {
    now: Instant,
    wall_clock: Duration,
    me: NodeId,
    seat: &'a Seat,
    contacts: &'a Contacts,
}

impl Stranded<'_> {
    /// This member and those that it reaches which are not leaving, oldest first, each with
    /// whether it is stranded too.
    fn reachable(&self) -> impl Iterator<Item = (NodeId, bool)> {
        let Self { now, me, seat, contacts, .. } = *self;
        let reachable = seat.view.ids().filter(move |&id| id == me || contacts.reaches(now, id));
        reachable.filter_map(move |id| match contacts.seated(now, id, seat.view.cluster) {
            Some(seated) => (!seated.leaving).then_some((id, seated.stranded)),
            None => Some((id, id == me)),
        })
    }

    fn companions(&self) -> Vec<NodeId> {
        self.reachable().filter(|&(_, stranded)| stranded).map(|(id, _)| id).collect()
    }

    fn amendment(&self) -> Amendment {
        let (view, companions) = (&*self.seat.view, self.companions());
        let joiners =
            proposal::joiners(self.now, view, self.contacts, |id| !companions.contains(&id));
        Amendment {
            at: self.wall_clock,
            dropped: view.ids().filter(|id| !companions.contains(id)).collect(),
            joiners: joiners.into_iter().map(|joiner| joiner.member).collect(),
            ..Amendment::default()
        }
    }

    /// The way on that this member should lead now, without an operator.
    fn way(&self, expected_members: usize) -> Option<Way> {
        let (view, waited) = (&*self.seat.view, self.now - self.seat.stranded_since?);
        let companions = self.companions();
        // Give every reachable member the time to find itself stranded too.
        let agreed = self.reachable().all(|(_, stranded)| stranded);
        if !agreed || companions.first() != Some(&self.me) || self.seat.has_lease(self.now) {
            return None;
        }
        if view.terms.when_split == WhenSplit::Serve {
            return Some(Way::SplitOff);
        }
        // † Only a known death frees a place. Silence, or absence from DNS, proves nothing.
        let fresh = self.amendment().joiners.len();
        let (voters, dead) =
            (view.voters().count(), view.voters().filter(|&id| self.contacts.is_dead(id)));
        let replaced = 2 * (companions.len() + fresh.min(dead.count())) > voters;
        let outnumbered = waited >= GIVE_UP_AFTER && 2 * fresh > voters.max(expected_members);
        (replaced || outnumbered).then_some(Way::StartOver)
    }

    fn first_view(&self, way: Way, cluster: ClusterId) -> View {
        let mut amendment = self.amendment();
        if let Way::StartOver = way {
            amendment.cleared =
                self.seat.view.partitions().map(|(partition, _)| partition).collect();
            amendment.discarded = Some((amendment.cleared.clone(), Cause::StartOver));
        }
        split_off(&self.seat.view, cluster, amendment)
    }
}
