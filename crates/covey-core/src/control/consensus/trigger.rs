//! When a member calls for the next view.

use std::collections::BTreeSet;

use super::election::Inputs;
use super::proposal;
use crate::control::failure_detector::FailureDetector;
use crate::control::lease::MemberState;
use crate::protocol::id::NodeId;
use crate::time::Instant;

impl MemberState {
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
