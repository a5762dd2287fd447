//! A member under one view: the leases that it grants and holds.

use std::sync::Arc;

use super::ViewId;
use super::consensus::election::Election;
use super::consensus::quorum::Grants;
use super::failure_detector::FailureDetector;
use crate::protocol::id::NodeId;
use crate::protocol::view::View;
use crate::time::Instant;

pub(crate) struct MemberState {
    pub(crate) view: Arc<View>,
    pub(crate) election: Election,
    pub(super) installed: Instant,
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
        self.grants.note(member, sent);
        let end = |start| start + self.view.settings.lease;
        if self.lease_end < Some(end(sent)) {
            let start = self.grants.lease_start(|time| detector.electorate(&self.view, time));
            self.lease_end = self.lease_end.max(start.map(end));
        }
    }
}
