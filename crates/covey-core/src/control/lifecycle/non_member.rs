//! A process that is not a member: a client, or a node that has yet to join or found a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use super::start_over::GIVE_UP_AFTER;
use crate::control::dialing::Dialer;
use crate::control::failure_detector::FailureDetector;
use crate::protocol::id::{ClusterId, NodeId, PartitionId};
use crate::protocol::message::Discarded;
use crate::protocol::view::{Member, View};
use crate::time::Instant;

/// What became of each partition's replica, in a cluster that this node has left.
pub(crate) struct Remains {
    pub(crate) cluster: ClusterId,
    pub(crate) replicas: Vec<Discarded>,
}

pub(crate) struct NonMember {
    pub(crate) since: Instant,
    /// The node that it backs as founder; at first, itself.
    pub(crate) backing: NodeId,
    /// † A dropped node pauses before it asks again, so that a bad link cannot make views flap.
    pub(crate) join_at: Instant,
    /// When a member of any cluster was last heard, and how many members it said there were.
    pub(crate) heard_member: Option<(Instant, usize)>,
    /// Since when nothing but time has kept it from founding a cluster.
    pub(crate) ready_since: Option<Instant>,
    /// Whether an operator has said to found one, whatever else may be running.
    pub(crate) ordered: bool,
    pub(crate) remains: Option<Remains>,
    /// Why it is not a member yet.
    pub(crate) waiting_for: String,
}

impl NonMember {
    pub(crate) fn new(now: Instant, me: NodeId, pause: Duration) -> Self {
        Self {
            since: now,
            backing: me,
            join_at: now + pause,
            heard_member: None,
            ready_since: None,
            ordered: false,
            remains: None,
            waiting_for: String::new(),
        }
    }

    /// † After an answer from a member, a node founds nothing while that cluster may be running.
    /// Nor does it beside a node that it cannot link with. Once it may, this gives the size of a cluster that its backers must outnumber.
    pub(crate) fn may_found(
        &self,
        now: Instant,
        own: SocketAddr,
        view: Option<&View>,
        detector: &FailureDetector,
        addresses: &Dialer,
    ) -> Option<usize> {
        if self.ordered {
            return Some(0);
        }
        if addresses.first_incompatible(now).is_some() {
            return None;
        }
        let Some((heard, size)) = self.heard_member else { return Some(0) };
        if detector.hears_a_member(now) {
            return None;
        }
        let is_gone = |member: &Member| {
            member.profile.address == own
                || detector.is_dead(member.id)
                || addresses.has_refused(now, member.profile.address)
        };
        if view.is_some_and(|view| view.members.iter().all(is_gone)) {
            return Some(0);
        }
        (now - heard >= GIVE_UP_AFTER).then(|| view.map_or(size, |view| view.members.len()))
    }

    /// The partitions whose replicas in another cluster than `cluster` pass `test`.
    pub(crate) fn discarded_beside(
        &self,
        cluster: ClusterId,
        test: impl Fn(&Discarded) -> bool,
    ) -> Vec<PartitionId> {
        let remains = self.remains.iter().filter(|remains| remains.cluster != cluster);
        let replicas = (0..).map(PartitionId).zip(remains.flat_map(|remains| &remains.replicas));
        replicas.filter(|(_, replica)| test(replica)).map(|(id, _)| id).collect()
    }
}
