//! A view: who the members are and which of them holds each partition.

pub(crate) mod disagreement;
pub(crate) mod history;
pub(crate) mod loss;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use self::history::ClusterEvent;
use self::loss::{Cause, Loss};
use super::id::{ClusterId, Epoch, NodeId, PartitionId};
use super::settings::{Asks, ClusterSettings, Declarations};

/// What the members have agreed on. Only a new view moves a partition.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct View {
    /// The version of the protocol that is in force. It comes first, so that any release can read it.
    pub protocol: u16,
    /// The cluster that chose it.
    pub cluster: ClusterId,
    /// When that cluster began, since 1970. It only decides which of two clusters survives.
    pub founded: Duration,
    /// The cluster whose members started over or split off as this one.
    pub parent: Option<ClusterId>,
    /// Its number.
    pub epoch: Epoch,
    /// The cluster settings in force.
    pub settings: ClusterSettings,
    /// The largest `max_value` that has been asked for or in force, which bounds every frame.
    pub largest_value: u64,
    /// The members, oldest first.
    pub members: Vec<Member>,
    /// The declared caches.
    pub declarations: Arc<Declarations>,
    /// The settings that are asked for them.
    pub asks: Arc<Asks>,
    /// Where each partition is.
    #[serde(with = "shared_placements")]
    pub placements: Vec<Placement>,
    /// How many times a partition has lost its entries.
    pub lost: u64,
    /// The last few causes of that, oldest first.
    pub losses: Vec<Loss>,
    /// What else has happened lately, oldest first.
    pub events: Vec<ClusterEvent>,
}

/// One member of a view.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Member {
    /// Its id, which is new each time that it joins.
    pub id: NodeId,
    /// What it says of itself.
    pub profile: Profile,
    /// The cluster settings that it asks for.
    pub settings: ClusterSettings,
    /// Whether it is handing its partitions on.
    pub leaving: bool,
}

impl Member {
    pub(crate) fn holds_data(&self) -> bool {
        self.profile.role == Role::Member
    }

    /// Whether partitions may be given to it.
    pub(crate) fn is_heir(&self) -> bool {
        self.holds_data() && !self.leaving
    }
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
    pub redis: Option<HostPort>,
    /// The zone that it runs in.
    pub zone: Option<String>,
    /// Its `memory` setting, which its share of the partitions follows.
    pub memory: u64,
}

/// A host, by its name or its IP address, and a port.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct HostPort {
    /// An IPv6 address has no brackets.
    pub host: String,
    /// The port.
    pub port: u16,
}

impl fmt::Display for HostPort {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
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
    pub incarnation: Epoch,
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

    /// Whether it has fewer replicas than the members allow.
    pub fn is_under_copied(&self) -> bool {
        self.replicas.len() < self.targets.len()
    }

    /// Whether `node` has a replica or should get one.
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

    /// Whether a view after `since` has lost a partition whose last replica was on `member`.
    pub(crate) fn lost_replicas_of(&self, member: &Member, since: Epoch) -> bool {
        self.losses.iter().filter(|loss| loss.epoch > since).any(|loss| {
            matches!(&loss.cause, Cause::MembersGone(names) if names.contains(&member.profile.name))
        })
    }

    /// The bytes of evenly spread entries at which the first member is full, and that member.
    pub(crate) fn capacity(&self) -> Option<(u64, &Member)> {
        let full_at = |member: &Member| {
            let held = self.placements.iter().filter(|one| one.targets.contains(&member.id));
            let each = member.profile.memory.checked_div(held.count() as u64)?;
            Some(each.saturating_mul(self.placements.len() as u64))
        };
        let members = self.members.iter().filter_map(|member| Some((full_at(member)?, member)));
        members.min_by_key(|(bytes, _)| *bytes)
    }

    /// The part of its memory that `member` can fill with entries which must still fit once the
    /// largest member has gone, as a fraction.
    pub(crate) fn safe_share(&self, member: NodeId) -> f64 {
        let holders = self.members.iter().filter(|member| member.holds_data());
        let mut memories = Vec::from_iter(holders.map(|member| member.profile.memory as f64));
        memories.sort_by(f64::total_cmp);
        memories.truncate(memories.len().max(2) - 1);
        // No member holds two replicas of a partition, so the largest may not all be filled.
        let replicas = memories.len().min(1 + usize::from(self.settings.backups));
        let without = |largest: usize| {
            memories[..memories.len() - largest].iter().sum::<f64>() / (replicas - largest) as f64
        };
        let capacity = (0..replicas).map(without).fold(f64::INFINITY, f64::min);
        let partitions = self.placements.iter().filter(|one| one.involves(member)).count();
        let own = self.member(member).map_or(0.0, |member| member.profile.memory as f64);
        (capacity * partitions as f64 / self.placements.len() as f64 / own).min(1.0)
    }

    /// How many partitions should have their replicas in more zones, or on more hosts, than the
    /// members' memory allows.
    pub fn unspread(&self) -> usize {
        let heirs = Vec::from_iter(self.members.iter().filter(|member| member.is_heir()));
        let (zones, hosts) = spread(heirs.iter().copied());
        let is_unspread = |Placement { targets, .. }: &&Placement| {
            let best = (zones.min(targets.len()), hosts.min(targets.len()));
            spread(targets.iter().filter_map(|&id| self.member(id))) < best
        };
        self.placements.iter().filter(is_unspread).count()
    }

    /// † The members whose answers count towards a quorum. A leaver has no vote while a member
    /// with data stays, so those who stay keep their quorum whatever becomes of it.
    pub(crate) fn voters(&self) -> impl Iterator<Item = NodeId> {
        let has_heir = self.members.iter().any(Member::is_heir);
        self.members.iter().filter(move |one| !(has_heir && one.leaving)).map(|one| one.id)
    }

    /// Whether any member is not a witness.
    pub(crate) fn holds_data(&self) -> bool {
        self.members.iter().any(Member::holds_data)
    }

    /// Whether `id` is a member.
    pub fn has(&self, id: NodeId) -> bool {
        self.member(id).is_some()
    }

    pub(crate) fn ids(&self) -> impl Iterator<Item = NodeId> {
        self.members.iter().map(|member| member.id)
    }
}

/// How many zones `members` are in, and on how many hosts. Those without a zone share one.
pub(crate) fn spread<'a>(members: impl Iterator<Item = &'a Member>) -> (usize, usize) {
    let (zones, hosts): (BTreeSet<_>, BTreeSet<_>) =
        members.map(|member| (&member.profile.zone, member.profile.address.ip())).unzip();
    (zones.len(), hosts.len())
}

/// Most placements of a view are alike, so each distinct one is sent once.
mod shared_placements {
    use indexmap::IndexSet;
    use serde::de::Error as _;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::Placement;
    use crate::protocol::slot::PARTITIONS;

    /// Twice the most copies, as while they all move. Without a bound, a small frame could decode to gigabytes.
    const MAX_NODES: usize = 512;

    pub(crate) fn serialize<S: Serializer>(all: &[Placement], to: S) -> Result<S::Ok, S::Error> {
        let mut distinct = IndexSet::with_hasher(ahash::RandomState::with_seeds(0, 0, 0, 0));
        let indexes: Vec<usize> = all.iter().map(|one| distinct.insert_full(one).0).collect();
        (Vec::from_iter(distinct), indexes).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Vec<Placement>, D::Error> {
        let (distinct, indexes) = <(Vec<Placement>, Vec<usize>)>::deserialize(from)?;
        if distinct.iter().any(|one| one.replicas.len().max(one.targets.len()) > MAX_NODES) {
            return Err(D::Error::custom("a placement has too many members"));
        }
        let all = indexes.iter().take(PARTITIONS.into()).map(|&index| distinct.get(index).cloned());
        all.collect::<Option<_>>().ok_or_else(|| D::Error::custom("a placement is missing"))
    }
}

/// Members' names in a sentence. Each is quoted, so that none can pass for other text.
pub(crate) struct Names<'a, T>(pub(crate) &'a [T]);

impl<T: std::fmt::Debug> std::fmt::Display for Names<'_, T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|name| format!("{name:?}"))).join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_with_countless_members_does_not_decode() {
        let decodes = |count| {
            let replicas = Nodes::from_iter(std::iter::repeat_n(NodeId::member(2), count));
            let one = (replicas, Nodes::new(), Epoch(1), Epoch(1));
            let bytes = postcard::to_stdvec(&(vec![one], vec![0_usize; 1024])).unwrap();
            shared_placements::deserialize(&mut postcard::Deserializer::from_bytes(&bytes)).is_ok()
        };
        assert!(decodes(256) && !decodes(10_000));
    }
}
