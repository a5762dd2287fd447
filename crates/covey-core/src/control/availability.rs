//! Why a process cannot serve, and whether its calls should wait.

use std::collections::BTreeMap;

use super::{ControlPlane, Lifecycle};
use crate::host::{ControlStatus, shared_address};
use crate::protocol::call::availability::Availability;
use crate::protocol::call::error::Error;
use crate::protocol::id::NodeId;
use crate::protocol::view::{Member, Names, Role, View};
use crate::time::Instant;

impl ControlPlane {
    pub(crate) fn status(&self, now: Instant) -> ControlStatus {
        ControlStatus {
            id: self.id,
            trouble: self.trouble(now),
            silent: self.silent(now),
            shared_address: self.shared_address(now),
        }
    }

    pub(crate) fn availability(&self, now: Instant) -> Availability {
        let trouble = self.trouble(now);
        let refusal = trouble.clone().filter(|_| self.should_refuse(now)).map(Error::Unavailable);
        Availability { trouble, refusal, cut_off: self.cut_off(now) }
    }

    /// The members that have not answered for too long.
    pub(crate) fn silent(&self, now: Instant) -> Vec<NodeId> {
        let members = self.member_state().into_iter().flat_map(|state| state.view.ids());
        members.filter(|&id| id != self.id && !self.detector.reaches(now, id)).collect()
    }

    /// Why this process cannot serve.
    pub(crate) fn trouble(&self, now: Instant) -> Option<String> {
        Some(match &self.lifecycle {
            _ if self.has_only_witnesses() => {
                "no member holds data: only witnesses are left".into()
            }
            Lifecycle::Member(state) if state.has_lease(now) => return None,
            Lifecycle::Member(state)
                if state.no_quorum_since.is_some() && !self.silent(now).is_empty() =>
            {
                self.no_quorum(now, &state.view)
            }
            Lifecycle::Member(_) => "waiting for a quorum to renew this node's lease".into(),
            Lifecycle::Outside(non_member) if !self.id.is_client() => {
                non_member.waiting_for.clone()
            }
            Lifecycle::Outside(_) if self.is_served(now) => return None,
            Lifecycle::Outside(_) if self.detector.node_links().next().is_none() => {
                "no server answers".into()
            }
            Lifecycle::Outside(_) => "no server that answers has a quorum".into(),
            Lifecycle::Departing { .. } | Lifecycle::Gone => {
                "this node is leaving the cluster".into()
            }
        })
    }

    /// Whether the cluster has only witnesses. A node that holds data says no, since it will join.
    fn has_only_witnesses(&self) -> bool {
        self.setup.profile.as_ref().is_none_or(|profile| profile.role == Role::Witness)
            && self.view().is_some_and(|view| !view.holds_data())
    }

    fn no_quorum(&self, now: Instant, view: &View) -> String {
        let silent = self.silent(now).into_iter().filter_map(|id| view.member(id));
        let names: Vec<_> = silent.map(|member| &member.profile.name).collect();
        format!("no quorum: of {} members, {} do not answer", view.members.len(), Names(&names))
    }

    /// Why a node neither is a member nor founds a cluster.
    pub(crate) fn why_not_admitted(&self, now: Instant) -> String {
        let lease = || self.setup.settings.other_lease(&self.view()?.settings);
        let reason = self.shared_address(now).or_else(lease);
        if let Some(reason) = reason.or_else(|| self.broken_links(now).next().map(broken_link)) {
            format!("cannot join the cluster: {reason}")
        } else if let Some((address, reason)) = self.dialer.first_incompatible(now) {
            format!(
                "founding no cluster while the node at {address} may be serving one: {reason}; if \
                 that node is of no concern, `covey start-over` founds one all the same"
            )
        } else {
            "waiting to be admitted to the cluster, which takes a quorum and an answer from every \
             member"
                .into()
        }
    }

    /// The members that others hear and that this node, which is not one, has long had no answer
    /// from. No failover is coming for those.
    fn broken_links(&self, now: Instant) -> impl Iterator<Item = &Member> {
        let view = self.view().filter(|_| matches!(self.lifecycle, Lifecycle::Outside(_)));
        view.into_iter().flat_map(|view| &view.members).filter(move |member| {
            self.detector.silence(now, member.id)
                >= self.setup.suspicion + self.setup.settings.lease
                && !self.detector.suspects(now, member)
        })
    }

    /// What calls are refused with, for each owner that they cannot reach.
    fn cut_off(&self, now: Instant) -> BTreeMap<NodeId, Error> {
        let refusal = |member: &Member| (member.id, Error::Unavailable(broken_link(member)));
        self.broken_links(now).map(refusal).collect()
    }

    pub(crate) fn note_shared_address(&mut self, now: Instant) {
        let is_news = !self.shares_its_address(now);
        self.address_shared = Some(now);
        if let Some(mistake) = self.shared_address(now).filter(|_| is_news) {
            tracing::warn!("{mistake}");
        }
    }

    pub(crate) fn shares_its_address(&self, now: Instant) -> bool {
        self.address_shared.is_some_and(|told| now - told < self.setup.suspicion)
    }

    /// Says so if another living process advertises this node's address.
    fn shared_address(&self, now: Instant) -> Option<String> {
        let profile = self.setup.profile.as_ref().filter(|_| self.shares_its_address(now))?;
        Some(shared_address(profile.address))
    }

    /// Whether a member has lately said that it reaches a quorum.
    fn is_served(&self, now: Instant) -> bool {
        self.known.as_ref().is_some_and(|known| {
            now - known.served < self.setup.suspicion || self.detector.just_woke(now)
        })
    }

    /// Whether calls should be refused at once. They wait during a process's first timeout, and
    /// while a lease has merely lapsed.
    fn should_refuse(&self, now: Instant) -> bool {
        match self.member_state() {
            _ if now - self.started < self.setup.timeout => false,
            _ if self.has_only_witnesses() => true,
            Some(state) => state.no_quorum_since.is_some() && !state.has_lease(now),
            None => !self.is_served(now),
        }
    }
}

fn broken_link(Member { profile, .. }: &Member) -> String {
    let (name, address) = (&profile.name, profile.address);
    format!(
        "the link to member {name:?} at {address} is broken: the others hear it, and this node does not"
    )
}
