//! A view: who the members are and which of them holds each partition.

use std::net::SocketAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::id::{ClusterId, Epoch, NodeId, PartitionId};
use crate::settings::{Declarations, Terms};

/// What the members have agreed on. Only a new view moves a partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The cluster that chose it.
    pub cluster: ClusterId,
    /// The cluster whose members started over or split off as this one.
    pub parent: Option<ClusterId>,
    /// Its number.
    pub epoch: Epoch,
    /// What the members agree on.
    pub terms: Terms,
    /// The members, oldest first.
    pub members: Vec<Member>,
    /// The declared caches.
    pub declarations: Arc<Declarations>,
    /// Where each partition is.
    #[serde(with = "shared_placements")]
    pub placements: Vec<Placement>,
    /// How many times a partition has lost its last copy.
    pub lost: u64,
}

/// One member of a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// This life of it.
    pub id: NodeId,
    /// What it says of itself.
    pub profile: Profile,
    /// Whether it is handing its partitions on.
    pub leaving: bool,
}

/// What a node says of itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Profile {
    /// For operators.
    pub name: String,
    /// Its advertised cluster port.
    pub address: SocketAddr,
    /// Whether it holds data.
    pub role: Role,
    /// Its advertised Redis port.
    pub redis: Option<SocketAddr>,
}

/// What a member does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// Votes and holds partitions.
    #[default]
    Member,
    /// Votes and holds no data.
    Witness,
}

/// A few members, in order.
pub type Nodes = SmallVec<[NodeId; 2]>;

/// Where one partition is, and where it should be.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Placement {
    /// The owner and then its in-sync backups. Empty while no member can hold data.
    pub replicas: Nodes,
    /// The owner and backups that the ring wants.
    pub targets: Nodes,
    /// The epoch since which the owner has held it.
    pub owner_since: Epoch,
    /// The epoch in which it last started empty.
    pub born: Epoch,
}

impl Placement {
    /// The member that serves the partition.
    pub fn owner(&self) -> Option<NodeId> {
        self.replicas.first().copied()
    }

    /// The other members that hold every committed write.
    pub fn backups(&self) -> &[NodeId] {
        self.replicas.get(1..).unwrap_or_default()
    }

    /// Whether it is on its way to other members.
    pub fn is_moving(&self) -> bool {
        self.replicas != self.targets
    }

    /// Whether it has fewer copies than the members allow.
    pub fn is_under_copied(&self) -> bool {
        self.replicas.len() < self.targets.len()
    }

    /// Whether `node` has a copy or should get one.
    pub(crate) fn involves(&self, node: NodeId) -> bool {
        self.replicas.contains(&node) || self.targets.contains(&node)
    }
}

impl View {
    /// The member with this id.
    pub fn member(&self, id: NodeId) -> Option<&Member> {
        self.members.iter().find(|member| member.id == id)
    }

    /// Each partition with its placement.
    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Placement)> {
        (0..).map(PartitionId).zip(&self.placements)
    }

    /// Whether every partition is where the ring wants it and nobody is leaving.
    pub fn is_settled(&self) -> bool {
        self.placements
            .iter()
            .all(|placement| placement.owner().is_some() && !placement.is_moving())
            && self.members.iter().all(|member| !member.leaving)
    }

    pub(crate) fn has(&self, id: NodeId) -> bool {
        self.member(id).is_some()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().map(|member| member.id)
    }
}

/// Most placements of a view are alike, so each distinct one is sent once.
mod shared_placements {
    use indexmap::IndexSet;
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Placement;
    use crate::slot::PARTITIONS;

    pub(super) fn serialize<S: Serializer>(all: &[Placement], to: S) -> Result<S::Ok, S::Error> {
        let mut distinct = IndexSet::with_hasher(ahash::RandomState::with_seeds(0, 0, 0, 0));
        let indexes: Vec<usize> = all.iter().map(|one| distinct.insert_full(one).0).collect();
        (Vec::from_iter(distinct), indexes).serialize(to)
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<Placement>, D::Error> {
        let (distinct, indexes) = <(Vec<Placement>, Vec<usize>)>::deserialize(from)?;
        let all = indexes.iter().take(PARTITIONS.into()).map(|&index| distinct.get(index).cloned());
        all.collect::<Option<_>>().ok_or_else(|| D::Error::custom("a placement is missing"))
    }
}
