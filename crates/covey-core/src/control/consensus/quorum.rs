//! When enough members have answered, and the lease that this gives.

use std::collections::{BTreeMap, BTreeSet};

use crate::protocol::id::NodeId;
use crate::time::Instant;

/// The members of one view, as they stood when a question was put to them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Electorate {
    /// How many members have a vote.
    pub size: usize,
    /// The others, which are leaving. They answer like any member, and are not counted.
    pub leavers: BTreeSet<NodeId>,
    /// † The voters known to have died before the question was sent.
    pub dead: BTreeSet<NodeId>,
}

impl Electorate {
    /// More than half, or exactly half when one of the others was already dead. Two disjoint
    /// halves would each need the other to have died first.
    pub fn is_quorum(&self, answered: &BTreeSet<NodeId>) -> bool {
        let twice = 2 * answered.difference(&self.leavers).count();
        twice > self.size || (twice == self.size && !self.dead.is_subset(answered))
    }
}

/// The members' answers to one member's lease requests, under one view.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Grants {
    /// For each member, when the last request that it granted was sent.
    granted: BTreeMap<NodeId, Instant>,
}

impl Grants {
    /// Notes that `member` granted the request that was sent at `sent`.
    pub fn note(&mut self, member: NodeId, sent: Instant) {
        let last = self.granted.entry(member).or_default();
        *last = sent.max(*last);
    }

    /// The latest time since which a quorum has granted a request. A lease counts from then.
    /// `electorate_at` gives the members as they stood at such a time.
    pub fn lease_start(&self, electorate_at: impl Fn(Instant) -> Electorate) -> Option<Instant> {
        let times: BTreeSet<Instant> = self.granted.values().copied().collect();
        times.into_iter().rev().find(|&start| {
            let since =
                self.granted.iter().filter(|(_, sent)| **sent >= start).map(|(member, _)| *member);
            electorate_at(start).is_quorum(&since.collect())
        })
    }
}
