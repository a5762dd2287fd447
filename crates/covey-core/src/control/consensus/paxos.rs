//! Single-decree Paxos, by which the members of one view choose the next.
//!
//! Nothing is written to disk: a restarted process is a new member, which has promised nothing.

use std::collections::BTreeSet;

use super::quorum::Electorate;
use crate::protocol::id::{Ballot, NodeId};

/// One member's vote.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Acceptor<V> {
    promised: Option<Ballot>,
    accepted: Option<(Ballot, V)>,
}

impl<V> Default for Acceptor<V> {
    fn default() -> Self {
        Self { promised: None, accepted: None }
    }
}

impl<V: Clone> Acceptor<V> {
    /// Promises to accept no lower ballot, and tells what it has accepted; or names a higher one.
    pub fn prepare(&mut self, ballot: Ballot) -> Result<Option<(Ballot, V)>, Ballot> {
        self.promise(ballot).map(|()| self.accepted.clone())
    }

    /// Accepts `value`, or names a higher ballot.
    pub fn accept(&mut self, ballot: Ballot, value: V) -> Result<(), Ballot> {
        self.promise(ballot).map(|()| self.accepted = Some((ballot, value)))
    }

    fn promise(&mut self, ballot: Ballot) -> Result<(), Ballot> {
        let highest =
            *self.promised.insert(self.promised.map_or(ballot, |promised| promised.max(ballot)));
        if highest == ballot { Ok(()) } else { Err(highest) }
    }

    /// † Once it has accepted a next view, a member grants no lease under this one. So when a
    /// view is chosen, no quorum is left to renew a lease under the last.
    pub fn grants_leases(&self) -> bool {
        self.accepted.is_none()
    }
}

/// One proposer's attempt.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Round<V> {
    ballot: Ballot,
    electorate: Electorate,
    promised: BTreeSet<NodeId>,
    /// The value of the highest ballot that a promise told of. It may have been chosen.
    inherited: Option<(Ballot, V)>,
    proposed: Option<V>,
    accepted: BTreeSet<NodeId>,
}

impl<V: Clone> Round<V> {
    /// Begins the first phase.
    pub fn new(ballot: Ballot, electorate: Electorate) -> Self {
        Self {
            ballot,
            electorate,
            promised: BTreeSet::new(),
            inherited: None,
            proposed: None,
            accepted: BTreeSet::new(),
        }
    }

    /// Its ballot.
    pub fn ballot(&self) -> Ballot {
        self.ballot
    }

    /// Takes in a promise.
    pub fn promised(&mut self, member: NodeId, accepted: Option<(Ballot, V)>) {
        self.promised.insert(member);
        if accepted.as_ref().map(|accepted| accepted.0)
            > self.inherited.as_ref().map(|inherited| inherited.0)
        {
            self.inherited = accepted;
        }
    }

    /// Whether the first phase has a quorum, and the second has not begun.
    pub fn may_propose(&self) -> bool {
        self.proposed.is_none() && self.electorate.is_quorum(&self.promised)
    }

    /// Begins the second phase, with a value that may have been chosen or else a `fresh` one.
    pub fn propose(&mut self, fresh: impl FnOnce() -> Option<V>) -> Option<V> {
        if !self.may_propose() {
            return None;
        }
        self.proposed = self.inherited.clone().map(|inherited| inherited.1).or_else(fresh);
        self.proposed.clone()
    }

    /// Takes in an acceptance, and gives the value once it is chosen.
    pub fn accepted(&mut self, member: NodeId) -> Option<V> {
        self.accepted.insert(member);
        self.proposed.clone().filter(|_| self.electorate.is_quorum(&self.accepted))
    }
}
