//! A member under one view: its lease, and when it calls for the next view.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::contacts::Contacts;
use super::election::{Election, Poll};
use super::proposal;
use crate::id::NodeId;
use crate::quorum::Grants;
use crate::time::Instant;
use crate::view::View;

pub(super) struct Seat {
    pub(super) view: Arc<View>,
    pub(super) election: Election,
    installed: Instant,
    grants: Grants,
    /// It outlasts the view under which it was granted, so a change stalls nothing.
    pub(super) lease_end: Option<Instant>,
    /// Since when too few members have answered to make a quorum.
    pub(super) stranded_since: Option<Instant>,
}

impl Seat {
    pub(super) fn new(now: Instant, view: Arc<View>, previous: Option<&Self>) -> Self {
        let lease_end = previous
            .filter(|previous| previous.view.cluster == view.cluster)
            .and_then(|previous| previous.lease_end);
        Self {
            view,
            election: Election::default(),
            installed: now,
            grants: Grants::default(),
            lease_end,
            stranded_since: None,
        }
    }

    pub(super) fn has_lease(&self, now: Instant) -> bool {
        self.lease_end.is_some_and(|end| now < end)
    }

    /// Notes that `member` granted the request sent at `sent`, under this view.
    pub(super) fn granted(&mut self, member: NodeId, sent: Instant, contacts: &Contacts) {
        self.grants.record(member, sent);
        let end = |start| start + self.view.terms.lease;
        if self.lease_end < Some(end(sent)) {
            let start = self.grants.lease_start(|time| contacts.electorate(&self.view, time));
            self.lease_end = self.lease_end.max(start.map(end));
        }
    }

    /// This member, and those that answer it.
    fn reachable(&self, now: Instant, me: NodeId, contacts: &Contacts) -> BTreeSet<NodeId> {
        self.view.ids().filter(|&id| id == me || contacts.reaches(now, id)).collect()
    }

    pub(super) fn check_quorum(&mut self, now: Instant, me: NodeId, contacts: &Contacts) {
        let stranded =
            !contacts.electorate(&self.view, now).is_quorum(&self.reachable(now, me, contacts));
        self.stranded_since = stranded.then(|| self.stranded_since.unwrap_or(now));
    }

    /// Runs the election. `has_news` tells whether this member has something to report.
    pub(super) fn elect(&mut self, poll: &mut Poll, has_news: bool) {
        let (stranded, age) = (self.stranded_since.is_some(), poll.now - self.installed);
        self.election.tick(poll, |poll| {
            let Poll { now, me, view, contacts, .. } = *poll;
            let seated = |id| contacts.seated(now, id, view.cluster);
            // The oldest voter that could succeed is the one to try.
            let leads =
                |id| contacts.reaches(now, id) && seated(id).is_none_or(|seated| !seated.stranded);
            if stranded || view.voters().take_while(|&id| id != me).any(leads) {
                return false;
            }
            let reports = |id| {
                contacts.knows(id) == Some((view.cluster, view.epoch))
                    && seated(id).is_some_and(|seated| seated.wants_change)
            };
            let routine = || {
                has_news
                    || view.ids().any(reports)
                    || !proposal::joiners(now, view, contacts, |_| false).is_empty()
            };
            // Routine changes wait a little, so that they come in batches.
            view.ids().any(|id| id != me && !contacts.reaches(now, id))
                || (age >= view.terms.beat() / 2 && routine())
        });
    }
}
