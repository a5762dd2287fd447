//! A process that is not a member: a client, or a node that has yet to join or found a cluster.

use std::net::SocketAddr;
use std::time::Duration;

use super::addresses::Addresses;
use super::contacts::Contacts;
use super::start_over::GIVE_UP_AFTER;
use crate::id::{ClusterId, NodeId, PartitionId};
use crate::partition::Discarded;
use crate::time::Instant;
use crate::view::{Member, View};

/// What became of each partition's copy, in a cluster that this node has left.
pub(super) struct Remains {
    pub(super) cluster: ClusterId,
    pub(super) copies: Vec<Discarded>,
}

pub(super) struct Outsider {
    pub(super) since: Instant,
    /// The node that it would have found a cluster.
    pub(super) backing: NodeId,
    /// † A dropped node pauses before it asks again, so that a bad link cannot make views flap.
    pub(super) join_at: Instant,
    /// When a member of any cluster was last heard, and how many members it said there were.
    pub(super) heard_member: Option<(Instant, usize)>,
    /// Since when nothing but time has kept it from founding a cluster.
    pub(super) ready_since: Option<Instant>,
    /// Whether an operator has said to found one, whatever else may be running.
    pub(super) ordered: bool,
    pub(super) remains: Option<Remains>,
    /// Why it is not a member yet.
    pub(super) waiting_for: String,
}

impl Outsider {
    pub(super) fn new(now: Instant, me: NodeId, pause: Duration) -> Self {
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
    pub(super) fn may_found(
        &self,
        now: Instant,
        own: SocketAddr,
        view: Option<&View>,
        contacts: &Contacts,
        addresses: &Addresses,
    ) -> Option<usize> {
        if self.ordered {
            return Some(0);
        }
        if addresses.first_incompatible(now).is_some() {
            return None;
        }
        let Some((heard, size)) = self.heard_member else { return Some(0) };
        if contacts.anyone_seated(now) {
            return None;
        }
        let is_gone = |member: &Member| {
            member.profile.address == own
                || contacts.is_dead(member.id)
                || addresses.has_refused(now, member.profile.address)
        };
        if view.is_some_and(|view| view.members.iter().all(is_gone)) {
            return Some(0);
        }
        (now - heard >= GIVE_UP_AFTER).then(|| view.map_or(size, |view| view.members.len()))
    }

    /// The partitions whose copies in another cluster than `cluster` pass `test`.
    pub(super) fn held_beside(
        &self,
        cluster: ClusterId,
        test: impl Fn(&Discarded) -> bool,
    ) -> Vec<PartitionId> {
        let remains = self.remains.iter().filter(|remains| remains.cluster != cluster);
        let copies = (0..).map(PartitionId).zip(remains.flat_map(|remains| &remains.copies));
        copies.filter(|(_, copy)| test(copy)).map(|(id, _)| id).collect()
    }
}
