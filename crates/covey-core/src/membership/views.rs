//! How views spread, and what a process does with one that it learns.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use super::outsider::Outsider;
use super::seat::Seat;
use super::{Effect, Known, Membership, State, ViewId};
use crate::id::{ClusterId, NodeId};
use crate::message::{Control, PROTOCOL, Report, Seated};
use crate::time::{Instant, at_least};
use crate::view::View;

/// The pauses of a node that is dropped again and again.
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(4);
const PAUSES_FORGOTTEN_AFTER: Duration = Duration::from_secs(30);

/// Of two clusters that meet, the one with a lease and members that hold data wins, then the one
/// that was founded first, then the lower id.
fn rank(cluster: ClusterId, seated: Seated) -> impl Ord {
    (seated.able && seated.holds_data, Reverse(seated.founded), Reverse(cluster))
}

impl Membership {
    /// Whether `from` is a member of another cluster, to which this process should go over.
    fn is_outranked_by(&self, now: Instant, from: NodeId, cluster: ClusterId) -> bool {
        let Some(seated) = self.contacts.seated(now, from, cluster) else { return false };
        let theirs = rank(cluster, seated);
        let Some(own) = self.view().map(|view| view.cluster) else { return true };
        if let Some(ours) = self.seated(now) {
            return seated.able && theirs > rank(own, ours) && !self.contacts.just_woke(now);
        }
        let mut members =
            self.contacts.standings(now).filter_map(|(_, standing)| standing.seated());
        members.all(|(cluster, ours)| cluster != own || theirs > rank(own, ours))
    }

    /// Asks `from` for its view, if that one could be of use.
    pub(super) fn heard_of(&mut self, now: Instant, from: NodeId, (cluster, epoch): ViewId) {
        let wanted = match self.view() {
            Some(view) if view.cluster == cluster => view.epoch < epoch,
            // A member without a lease may have been taken into a cluster that started over.
            Some(view)
                if view.has(from) && self.seat().is_some_and(|seat| !seat.has_lease(now)) =>
            {
                true
            }
            _ => self.is_outranked_by(now, from, cluster),
        };
        if wanted {
            self.contacts.ask_for_view(now, from, (cluster, epoch), self.setup.terms.beat());
        }
    }

    pub(super) fn tell_view(&self, now: Instant, to: NodeId) {
        if let Some((known, link)) = self.known.as_ref().zip(self.contacts.link(to)) {
            link.offer(Control::View(known.view.clone(), now - known.founded));
        }
    }

    /// Installs a view that this node has made or seen chosen, and tells all whom it concerns.
    pub(super) fn announce(&mut self, now: Instant, view: Arc<View>) {
        let old = self.known.as_ref().filter(|known| known.view.cluster == view.cluster);
        let age = old.map_or(Duration::ZERO, |known| now - known.founded);
        let dropped =
            old.into_iter().flat_map(|known| known.view.ids()).filter(|&id| !view.has(id));
        view.ids()
            .chain(dropped)
            .for_each(|id| self.contacts.send(id, Control::View(view.clone(), age)));
        self.take(now, view, age);
    }

    /// Considers a view that `from` has sent.
    pub(super) fn learn(&mut self, now: Instant, from: NodeId, view: Arc<View>, age: Duration) {
        let takes_me_in = |seat: &Seat| {
            view.parent == Some(seat.view.cluster)
                && view.epoch > seat.view.epoch
                && !seat.has_lease(now)
        };
        let wanted = match (self.view(), &self.state) {
            _ if view.placements.len() != usize::from(self.setup.partitions) => false,
            _ if view.protocol != PROTOCOL => false,
            (Some(known), _) if known.cluster == view.cluster => known.epoch < view.epoch,
            (_, State::Outside(_)) => {
                view.has(self.id) || self.is_outranked_by(now, from, view.cluster)
            }
            (_, State::Seated(seat)) if view.has(self.id) && takes_me_in(seat) => true,
            (_, State::Seated(seat))
                if seat.view.terms.lease == view.terms.lease
                    && self.is_outranked_by(now, from, view.cluster) =>
            {
                self.be_reborn(now, false);
                true
            }
            _ => false,
        };
        if wanted {
            self.take(now, view, age);
        }
    }

    fn take(&mut self, now: Instant, view: Arc<View>, age: Duration) {
        let old = self.known.take();
        let same = old.as_ref().filter(|old| old.view.cluster == view.cluster);
        let founded = same.map_or(now - at_least(age) - view.terms.lease, |old| old.founded);
        self.known =
            Some(Known { view: view.clone(), founded, served: same.map_or(now, |old| old.served) });
        self.contacts.meet(now, &view);
        if let Some(old) = &old {
            self.addresses.note_gone(now, &old.view, &view, &self.contacts);
            self.note_vacancies(now, &old.view, &view);
        }
        self.asking.follow(&view);
        (self.has_urgent_asks, self.saved_caches) = (false, None);
        // † What the partitions reported holds only for the view under which they did.
        self.report = Report { leaving: self.leaving.is_some(), ..Report::default() };

        match &self.state {
            State::Outside(_) | State::Seated(_) if view.has(self.id) => {
                self.state = State::Seated(Box::new(Seat::new(now, view.clone(), self.seat())));
            }
            State::Seated(_) if self.leaving.is_some() => self.state = State::Departing,
            State::Seated(_) => self.be_reborn(now, true),
            _ => {}
        }
        let seated = !matches!(self.state, State::Outside(_));
        self.effects.push(Effect::View { view, seated });
        if seated {
            // This asks for a lease under the new view, and lets the others hear of it.
            self.beat(now);
        }
    }

    /// A member that was dropped, or whose cluster lost a merge, joins again as a new one.
    fn be_reborn(&mut self, now: Instant, dropped: bool) {
        let pause =
            match self.dropped.filter(|(at, _)| dropped && now - *at < PAUSES_FORGOTTEN_AFTER) {
                Some((_, pause)) => (pause * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE),
                None => Duration::ZERO,
            };
        self.dropped = Some((now, pause));
        if dropped {
            tracing::warn!(
                "the other members dropped this node, so it discards its data and joins again"
            );
        } else {
            tracing::warn!(
                "a cluster of the same name outranks this one, so this node discards its data and \
                 joins that"
            );
        }
        self.contacts.node_links().for_each(|link| link.send(Control::Goodbye));
        self.id = NodeId::member(self.rng.u64(..));
        self.state = State::Outside(Outsider {
            heard_member: Some((now, 0)),
            ..Outsider::new(now, self.id, pause)
        });
        self.effects.push(Effect::Reborn);
    }
}
