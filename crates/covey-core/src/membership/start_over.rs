//! What members do when their quorum is not coming back.

use std::time::Duration;

use super::contacts::Contacts;
use super::proposal;
use super::seat::Seat;
use super::successor::{Amendment, split_off};
use crate::id::{ClusterId, NodeId};
use crate::settings::WhenSplit;
use crate::time::Instant;
use crate::view::View;

/// How long a cluster that is out of reach is waited for before fresh nodes may replace it.
pub(super) const GIVE_UP_AFTER: Duration = Duration::from_secs(30);

/// How a stranded member goes on.
#[derive(Clone, Copy)]
pub(super) enum Way {
    /// As a new and empty cluster.
    StartOver,
    /// As a new cluster with the copies that it has.
    SplitOff,
}

/// A member without a quorum, and what it can reach.
pub(super) struct Stranded<'a> {
    pub(super) now: Instant,
    pub(super) me: NodeId,
    pub(super) seat: &'a Seat,
    pub(super) contacts: &'a Contacts,
}

impl Stranded<'_> {
    /// This member and those that are stranded with it, oldest first.
    fn companions(&self) -> Vec<NodeId> {
        let stranded = |id| {
            self.contacts
                .seated(self.now, id, self.seat.view.cluster)
                .is_some_and(|seated| seated.stranded)
        };
        self.seat
            .view
            .ids()
            .filter(|&id| id == self.me || (self.contacts.reaches(self.now, id) && stranded(id)))
            .collect()
    }

    fn amendment(&self) -> Amendment {
        let (view, companions) = (&*self.seat.view, self.companions());
        let joiners =
            proposal::joiners(self.now, view, self.contacts, |id| !companions.contains(&id));
        Amendment {
            dropped: view.ids().filter(|id| !companions.contains(id)).collect(),
            joiners: joiners.into_iter().map(|(member, _)| member).collect(),
            ..Amendment::default()
        }
    }

    /// The way on that this member should lead now, without an operator.
    pub(super) fn way(&self, expected_members: usize) -> Option<Way> {
        let (view, waited) = (&*self.seat.view, self.now - self.seat.stranded_since?);
        let companions = self.companions();
        // Give every reachable member the time to find itself stranded too.
        let agreed =
            companions.len() == self.seat.reachable(self.now, self.me, self.contacts).len();
        if !agreed || companions.first() != Some(&self.me) || self.seat.has_lease(self.now) {
            return None;
        }
        if view.terms.when_split == WhenSplit::Serve {
            return Some(Way::SplitOff);
        }
        // † Only a known death frees a place. Silence, or absence from DNS, proves nothing.
        let (fresh, dead) = (
            self.amendment().joiners.len(),
            view.ids().filter(|&id| self.contacts.is_dead(id)).count(),
        );
        let replaced = 2 * (companions.len() + fresh.min(dead)) > view.members.len();
        let outnumbered =
            waited >= GIVE_UP_AFTER && 2 * fresh > view.members.len().max(expected_members);
        (replaced || outnumbered).then_some(Way::StartOver)
    }

    /// The first view of the new cluster.
    pub(super) fn go_on(&self, way: Way, cluster: ClusterId) -> View {
        let mut amendment = self.amendment();
        if let Way::StartOver = way {
            amendment.cleared =
                self.seat.view.partitions().map(|(partition, _)| partition).collect();
        }
        split_off(&self.seat.view, cluster, amendment)
    }
}
