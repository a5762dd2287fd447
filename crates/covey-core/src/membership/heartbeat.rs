//! Pings and pongs. They tell where each node stands, show who answers, and carry the leases.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Known, Membership, State, ViewId};
use crate::link::Link;
use crate::message::{Control, Seated, Stance, Standing};
use crate::time::Instant;
use crate::view::Member;

/// Clients are pinged this many times in each period of suspicion.
const CLIENT_PINGS: u32 = 3;

/// What was last said, and when it is due again.
#[derive(Default)]
pub(super) struct Heartbeat {
    said: Option<(Option<ViewId>, Stance)>,
    nodes_at: Instant,
    clients_at: Instant,
}

impl Membership {
    fn knows(&self) -> Option<ViewId> {
        self.view().map(|view| (view.cluster, view.epoch))
    }

    fn period(&self) -> Duration {
        self.view().map_or(self.setup.terms, |view| view.terms).beat()
    }

    pub(super) fn seated(&self, now: Instant) -> Option<Seated> {
        let seat = self.seat()?;
        Some(Seated {
            members: seat.view.members.len(),
            holds_data: seat.view.members.iter().any(Member::holds_data),
            founded: seat.view.founded,
            able: seat.lease_end.is_some_and(|end| now - end < self.setup.suspicion)
                && seat.stranded_since.is_none(),
            stranded: seat.stranded_since.is_some(),
            leaving: self.leaving.is_some(),
            expects_newcomer: self.leaving.as_ref().is_some_and(|it| it.expects_newcomer),
            wants_change: self.has_news(),
            full: self.full,
        })
    }

    fn stance(&self, now: Instant) -> Stance {
        let (outsider, profile) = match (&self.state, &self.setup.profile) {
            (State::Outside(outsider), Some(profile)) if self.leaving.is_none() => {
                (outsider, profile)
            }
            _ => return self.seated(now).map_or(Stance::Aside, Stance::Member),
        };
        let terms = self.setup.terms;
        if self.may_found(now).is_some() {
            let (backing, ordered) = (outsider.backing, outsider.ordered);
            return Stance::Fresh { profile: profile.clone(), terms, backing, ordered };
        }
        match &self.known {
            Some(Known { view, founded, .. })
                if outsider.join_at <= now && view.terms.lease == terms.lease =>
            {
                let answers = |&id: &_| self.contacts.answered_within(now, id, terms.lease);
                Stance::Joining {
                    profile: profile.clone(),
                    terms,
                    reached: view.ids().filter(answers).collect(),
                    written: outsider
                        .held_beside(view.cluster, |copy| copy.last_write >= Some(*founded)),
                    discarded: outsider.held_beside(view.cluster, |copy| copy.had_entries),
                }
            }
            _ => Stance::Aside,
        }
    }

    fn standing(&self, now: Instant) -> Standing {
        Standing { sent: now, knows: self.knows(), stance: self.stance(now) }
    }

    /// Pings one link now. Clients never ping: members need to know nothing of them.
    pub(super) fn greet(&self, now: Instant, link: &Link) {
        if !self.id.is_client() && !matches!(self.state, State::Gone) {
            link.send(Control::Ping(self.standing(now)));
        }
    }

    /// Pings everyone when that is due, or when there is something new to say.
    pub(super) fn beat(&mut self, now: Instant) {
        if self.id.is_client() {
            return;
        }
        let standing = self.standing(now);
        let ping = |link: &Arc<Link>| link.send(Control::Ping(standing.clone()));
        let said = self.heartbeat.said.replace((standing.knows, standing.stance.clone()));
        let new_view = said.as_ref().is_none_or(|(knew, _)| *knew != standing.knows);
        let new_stance = said.as_ref().is_none_or(|(_, stood)| *stood != standing.stance);
        if new_view || self.heartbeat.clients_at <= now {
            self.heartbeat.clients_at = now + self.setup.suspicion / CLIENT_PINGS;
            self.contacts.client_links().for_each(ping);
        }
        if new_view || new_stance || self.heartbeat.nodes_at <= now {
            self.heartbeat.nodes_at = now + self.period();
            self.contacts.node_links().for_each(ping);
            if let State::Seated(seat) = &mut self.state
                && seat.election.grants_leases()
            {
                seat.granted(self.id, now, &self.contacts);
            }
        }
    }

    pub(super) fn pinged(&mut self, now: Instant, link: &Arc<Link>, standing: Standing) {
        let (knows, seated) = (standing.knows, standing.seated());
        link.note_clock(standing.sent, now);
        link.full.store(seated.is_some_and(|(_, seated)| seated.full), Relaxed);
        if !self.id.is_client() {
            // † A member grants a lease only under its own view.
            let lease = knows == self.knows()
                && self.seat().is_some_and(|seat| seat.election.grants_leases());
            link.send(Control::Pong { echo: standing.sent, knows: self.knows(), lease });
        }
        self.contacts.pinged(now, link.id(), standing);
        if let Some((cluster, seated)) = seated {
            if let State::Outside(outsider) = &mut self.state {
                outsider.heard_member = Some((now, seated.members));
            }
            if let Some(known) = &mut self.known
                && known.view.cluster == cluster
                && !seated.stranded
            {
                known.served = now;
            }
        }
        if let Some(knows) = knows {
            self.heard_of(now, link.id(), knows);
        }
    }

    pub(super) fn ponged(
        &mut self,
        now: Instant,
        link: &Link,
        echo: Instant,
        knows: Option<ViewId>,
        lease: bool,
    ) {
        let view = self.view().cloned();
        self.contacts.ponged(now, link, echo, knows, view.as_deref());
        if lease
            && knows == self.knows()
            && let State::Seated(seat) = &mut self.state
            && seat.view.has(link.id())
        {
            seat.granted(link.id(), echo, &self.contacts);
        }
        if let Some(knows) = knows {
            self.heard_of(now, link.id(), knows);
        }
    }
}
