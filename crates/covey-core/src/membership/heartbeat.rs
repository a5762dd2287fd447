//! Pings and pongs. They tell where each node stands, show who answers, and carry the leases.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::{Membership, State};
use crate::id::{ClusterId, Epoch};
use crate::link::Link;
use crate::message::{Control, Seated, Stance, Standing};
use crate::settings::Declaration;
use crate::time::Instant;

/// Clients are pinged this many times in each period of suspicion.
const CLIENT_PINGS: u32 = 3;

/// What was last said, and when it is due again.
#[derive(Default)]
pub(super) struct Heartbeat {
    said: Option<(Option<(ClusterId, Epoch)>, Stance)>,
    nodes_at: Instant,
    clients_at: Instant,
    declared: Vec<Declaration>,
    declare_at: Instant,
}

impl Membership {
    fn knows(&self) -> Option<(ClusterId, Epoch)> {
        self.view().map(|view| (view.cluster, view.epoch))
    }

    fn period(&self) -> Duration {
        self.view().map_or(self.setup.terms, |view| view.terms).beat()
    }

    pub(super) fn seated(&self, now: Instant) -> Option<Seated> {
        let seat = self.seat()?;
        Some(Seated {
            members: seat.view.members.len(),
            able: seat.lease_end.is_some_and(|end| now - end < self.setup.suspicion)
                && seat.stranded_since.is_none(),
            stranded: seat.stranded_since.is_some(),
            leaving: self.leaving,
            wants_change: self.has_news(),
            full: self.full,
        })
    }

    fn stance(&self, now: Instant) -> Stance {
        let (State::Outside(outsider), Some(profile), false) =
            (&self.state, &self.setup.profile, self.leaving)
        else {
            return self.seated(now).map_or(Stance::Aside, Stance::Member);
        };
        let (view, terms) = (self.view().map(|view| &**view), self.setup.terms);
        if outsider.may_found(now, profile.address, view, &self.contacts, &self.addresses).is_some()
        {
            return Stance::Fresh { profile: profile.clone(), terms, backing: outsider.backing };
        }
        match &self.known {
            Some(known) if outsider.join_at <= now && known.view.terms == terms => {
                Stance::Joining {
                    profile: profile.clone(),
                    reached: known
                        .view
                        .ids()
                        .filter(|&id| self.contacts.answered_within(now, id, terms.lease))
                        .collect(),
                    written: outsider.written_beside(known.view.cluster, known.founded),
                }
            }
            _ => Stance::Aside,
        }
    }

    /// Pings one link now. Clients never ping: members need to know nothing of them.
    pub(super) fn greet(&self, now: Instant, link: &Link) {
        if !self.id.is_client() && !matches!(self.state, State::Gone) {
            link.send(Control::Ping(Standing {
                sent: now,
                knows: self.knows(),
                stance: self.stance(now),
            }));
        }
    }

    /// Pings everyone when that is due, or when there is something new to say.
    pub(super) fn beat(&mut self, now: Instant) {
        self.send_declarations(now);
        if self.id.is_client() {
            return;
        }
        let standing = Standing { sent: now, knows: self.knows(), stance: self.stance(now) };
        let said = self.heartbeat.said.replace((standing.knows, standing.stance.clone()));
        let (new_view, new_stance) =
            said.map_or((true, true), |said| (said.0 != standing.knows, said.1 != standing.stance));
        if new_view || self.heartbeat.clients_at <= now {
            self.heartbeat.clients_at = now + self.setup.suspicion / CLIENT_PINGS;
            self.contacts
                .client_links()
                .for_each(|link| link.send(Control::Ping(standing.clone())));
        }
        if new_view || new_stance || self.heartbeat.nodes_at <= now {
            self.heartbeat.nodes_at = now + self.period();
            self.contacts.node_links().for_each(|link| link.send(Control::Ping(standing.clone())));
            if let State::Seated(seat) = &mut self.state
                && seat.election.grants_leases()
            {
                seat.granted(self.id, now, &self.contacts);
            }
        }
    }

    /// A process that is not a member has a member report its declarations.
    fn send_declarations(&mut self, now: Instant) {
        let Some(view) =
            self.view().filter(|_| self.seat().is_none() && !self.report.declarations.is_empty())
        else {
            return;
        };
        let serves = |id: &_| {
            self.contacts.seated(now, *id, view.cluster).is_some_and(|seated| !seated.stranded)
        };
        let Some(member) = view.ids().find(serves) else { return };
        if self.heartbeat.declare_at <= now || self.heartbeat.declared != self.report.declarations {
            self.heartbeat.declare_at = now + 3 * self.period();
            self.heartbeat.declared.clone_from(&self.report.declarations);
            self.contacts.send(member, Control::Declare(self.report.declarations.clone()));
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
            if let Some(known) = self
                .known
                .as_mut()
                .filter(|known| known.view.cluster == cluster && !seated.stranded)
            {
                known.served = now;
            }
        }
        knows.into_iter().for_each(|knows| self.heard_of(now, link.id(), knows));
    }

    pub(super) fn ponged(
        &mut self,
        now: Instant,
        link: &Link,
        echo: Instant,
        knows: Option<(ClusterId, Epoch)>,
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
        knows.into_iter().for_each(|knows| self.heard_of(now, link.id(), knows));
    }
}
