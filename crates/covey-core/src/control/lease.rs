//! A member under one view: the leases that it grants and holds, and when it calls for the next.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ViewId;
use super::consensus::election::{Election, Inputs};
use super::consensus::proposal;
use super::consensus::quorum::Grants;
use super::failure_detector::FailureDetector;
use crate::protocol::id::NodeId;
use crate::protocol::view::View;
use crate::time::Instant;

pub(crate) struct MemberState {
    pub(crate) view: Arc<View>,
    pub(crate) election: Election,
    installed: Instant,
    grants: Grants,
    /// It outlasts the view under which it was granted, so a change stalls nothing.
    pub(crate) lease_end: Option<Instant>,
    /// Since when too few members have answered to make a quorum.
    pub(crate) no_quorum_since: Option<Instant>,
}

impl MemberState {
    pub(crate) fn new(now: Instant, view: Arc<View>, previous: Option<&Self>) -> Self {
        let lease_end = previous
            .filter(|previous| previous.view.cluster == view.cluster)
            .and_then(|previous| previous.lease_end);
        Self {
            view,
            election: Election::default(),
            installed: now,
            grants: Grants::default(),
            lease_end,
            no_quorum_since: None,
        }
    }

    pub(crate) fn has_lease(&self, now: Instant) -> bool {
        self.lease_end.is_some_and(|end| now < end)
    }

    /// † Whether to grant a lease to a member that has the view `theirs`: only under this member's
    /// own view, and not once it has accepted a next one.
    pub(crate) fn grants_lease(&self, theirs: Option<ViewId>) -> bool {
        theirs == Some((self.view.cluster, self.view.epoch)) && self.election.grants_leases()
    }

    /// Notes that `member` granted the request sent at `sent`, under this view.
    pub(crate) fn granted(&mut self, member: NodeId, sent: Instant, detector: &FailureDetector) {
        self.grants.record(member, sent);
        let end = |start| start + self.view.settings.lease;
        if self.lease_end < Some(end(sent)) {
            let start = self.grants.lease_start(|time| detector.electorate(&self.view, time));
            self.lease_end = self.lease_end.max(start.map(end));
        }
    }

    /// This member, and those that answer it.
    fn reachable(&self, now: Instant, me: NodeId, detector: &FailureDetector) -> BTreeSet<NodeId> {
        self.view.ids().filter(|&id| id == me || detector.reaches(now, id)).collect()
    }

    pub(crate) fn check_quorum(&mut self, now: Instant, me: NodeId, detector: &FailureDetector) {
        let lacks_quorum =
            !detector.electorate(&self.view, now).is_quorum(&self.reachable(now, me, detector));
        self.no_quorum_since = lacks_quorum.then(|| self.no_quorum_since.unwrap_or(now));
    }

    /// Runs the election. `has_news` tells whether this member has something to report.
    pub(crate) fn elect(&mut self, inputs: &mut Inputs, has_news: bool) {
        let (lacks_quorum, age) = (self.no_quorum_since.is_some(), inputs.now - self.installed);
        self.election.tick(inputs, |inputs| {
            let Inputs { now, me, view, detector, .. } = *inputs;
            let member_health = |id| detector.member_health(now, id, view.cluster);
            // The oldest voter that could succeed is the one to try.
            let leads = |id| {
                detector.reaches(now, id)
                    && member_health(id).is_none_or(|member_health| !member_health.lacks_quorum)
            };
            if lacks_quorum || view.voters().take_while(|&id| id != me).any(leads) {
                return false;
            }
            let reports = |id| {
                detector.knows(id) == Some((view.cluster, view.epoch))
                    && member_health(id).is_some_and(|member_health| member_health.wants_change)
            };
            let routine = || {
                has_news
                    || view.ids().any(reports)
                    || !proposal::joiners(now, view, detector, |_| false).is_empty()
            };
            // Routine changes wait a little, so that they come in batches.
            view.ids().any(|id| id != me && !detector.reaches(now, id))
                || (age >= view.settings.beat() / 2 && routine())
        });
    }
}
