//! Why a process cannot serve, and whether its calls should wait.

use super::{Membership, State};
use crate::id::NodeId;
use crate::time::Instant;
use crate::view::View;

impl Membership {
    /// The members that have not answered for too long.
    pub(crate) fn silent(&self, now: Instant) -> Vec<NodeId> {
        let members = self.seat().into_iter().flat_map(|seat| seat.view.ids());
        members.filter(|&id| id != self.id && !self.contacts.reaches(now, id)).collect()
    }

    /// Why this process cannot serve.
    pub(crate) fn trouble(&self, now: Instant) -> Option<String> {
        Some(match &self.state {
            State::Seated(seat) if seat.has_lease(now) => return None,
            State::Seated(seat) if seat.stranded_since.is_some() => self.no_quorum(now, &seat.view),
            State::Seated(_) => "waiting for a quorum to renew this node's lease".into(),
            State::Outside(outsider) if !self.id.is_client() => outsider.waiting_for.clone(),
            State::Outside(_) if self.is_served(now) => return None,
            State::Outside(_) if self.contacts.node_links().next().is_none() => {
                "no server answers".into()
            }
            State::Outside(_) => "no server that answers has a quorum".into(),
            State::Departing | State::Gone => "this node is leaving the cluster".into(),
        })
    }

    fn no_quorum(&self, now: Instant, view: &View) -> String {
        let silent = self.silent(now).into_iter().filter_map(|id| view.member(id));
        let names: Vec<_> = silent.map(|member| &member.profile.name).collect();
        format!("no quorum: of {} members, {names:?} do not answer", view.members.len())
    }

    /// Whether a member has lately said that it reaches a quorum.
    fn is_served(&self, now: Instant) -> bool {
        self.known.as_ref().is_some_and(|known| {
            now - known.served < self.setup.suspicion || self.contacts.just_woke(now)
        })
    }

    /// Whether calls should be refused at once. They wait during a process's first timeout, and
    /// while a lease has merely lapsed.
    pub(crate) fn is_hopeless(&self, now: Instant) -> bool {
        match self.seat() {
            _ if now - self.started < self.setup.timeout => false,
            Some(seat) => seat.stranded_since.is_some() && !seat.has_lease(now),
            None => !self.is_served(now),
        }
    }
}
