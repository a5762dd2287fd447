//! The names of processes, clusters, views and partitions.

use std::fmt;

use serde::{Deserialize, Serialize};

/// One life of a member or a client. A restarted process has a new id, and so has a member that
/// was dropped and joins again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(u64);

impl NodeId {
    /// An id for a node that may join and vote.
    pub fn member(random: u64) -> Self {
        Self(random & !1)
    }

    /// An id for a remote client. No member has such an id, so a client cannot pose as one.
    pub fn client(random: u64) -> Self {
        Self(random | 1)
    }

    /// Whether this is a remote client's id.
    pub fn is_client(self) -> bool {
        self.0 & 1 == 1
    }
}

impl fmt::Display for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

impl fmt::Debug for NodeId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "#{:04x}", self.0 >> 48)
    }
}

/// One cluster, from its founding on. The promises hold within one cluster id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ClusterId(pub(crate) u32);

impl fmt::Display for ClusterId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:08x}", self.0)
    }
}

/// The number of a view within its cluster.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Epoch(pub u64);

impl Epoch {
    /// The epoch directly after this one.
    #[must_use]
    pub fn next(self) -> Self {
        Self(self.0.saturating_add(1))
    }
}

impl fmt::Display for Epoch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A run of consecutive slots: the unit that is owned, copied and moved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct PartitionId(pub u16);

impl PartitionId {
    /// The partition's index in a list of all of them.
    pub fn index(self) -> usize {
        self.0.into()
    }
}

/// Tells one state of a key from every other, missing states included. Versions have no order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Version(pub u64);

/// The rank of one attempt in Paxos. No two proposers use the same one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ballot {
    /// Higher than any that its proposer has seen.
    pub round: u64,
    /// Who runs it.
    pub proposer: NodeId,
}
