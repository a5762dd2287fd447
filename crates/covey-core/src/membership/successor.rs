//! From one view and a list of changes to the next view.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::id::{ClusterId, Epoch, NodeId, PartitionId};
use crate::ring;
use crate::settings::{Declaration, Terms};
use crate::view::{Member, Nodes, Placement, Role, View};

/// All that differs in the next view.
#[derive(Default)]
pub(super) struct Amendment {
    pub(super) dropped: BTreeSet<NodeId>,
    pub(super) leaving: BTreeSet<NodeId>,
    pub(super) joiners: Vec<Member>,
    /// † New replicas that their owner reported under the very view that is being amended.
    pub(super) caught_up: Vec<(PartitionId, NodeId)>,
    /// Partitions that start empty, because another cluster may have written to them.
    pub(super) cleared: BTreeSet<PartitionId>,
    pub(super) declarations: Vec<Declaration>,
}

/// What a cluster's first view amends.
pub(super) fn blank(cluster: ClusterId, terms: Terms, partitions: u16) -> View {
    let placements = vec![Placement::default(); partitions.into()];
    View {
        cluster,
        parent: None,
        epoch: Epoch(0),
        terms,
        members: Vec::new(),
        declarations: Arc::default(),
        placements,
        lost: 0,
    }
}

fn holders(members: &[Member]) -> Vec<&Member> {
    members.iter().filter(|member| member.profile.role == Role::Member && !member.leaving).collect()
}

impl Amendment {
    pub(super) fn apply_to(self, view: &View) -> View {
        let mut next = View { epoch: view.epoch.next(), ..view.clone() };
        next.members.retain(|member| !self.dropped.contains(&member.id));
        for member in &mut next.members {
            member.leaving |= self.leaving.contains(&member.id);
        }
        next.members.extend(self.joiners);
        for declaration in &self.declarations {
            Arc::make_mut(&mut next.declarations).take_in(declaration);
        }

        let holders = holders(&next.members);
        if holders != self::holders(&view.members) {
            let targets = ring::targets(&holders, view.placements.len(), view.terms.backups.into());
            for (placement, targets) in next.placements.iter_mut().zip(targets) {
                placement.targets = targets;
            }
        }
        for (partition, id) in self.caught_up {
            if let Some(placement) = next.placements.get_mut(partition.index())
                && !placement.replicas.contains(&id)
            {
                placement.replicas.push(id);
            }
        }
        for (index, placement) in (0..).zip(&mut next.placements) {
            let (had_copy, owner) = (!placement.replicas.is_empty(), placement.owner());
            let cleared = self.cleared.contains(&PartitionId(index));
            placement.replicas.retain(|id| !cleared && !self.dropped.contains(id));
            if placement.replicas.is_empty() && (had_copy || !placement.targets.is_empty()) {
                next.lost += u64::from(had_copy);
                placement.replicas = placement.targets.clone();
                placement.born = next.epoch;
            }
            approach_targets(&mut placement.replicas, &placement.targets);
            if placement.owner() != owner || placement.born == next.epoch {
                placement.owner_since = next.epoch;
            }
        }

        // † A leaver stays until its copies are replaced. If nobody would remain, all just exit.
        let holding: BTreeSet<NodeId> = next
            .placements
            .iter()
            .flat_map(|placement| placement.replicas.iter().copied())
            .collect();
        if next.members.iter().any(|member| !member.leaving) {
            next.members.retain(|member| !member.leaving || holding.contains(&member.id));
        }
        next
    }
}

/// Hands over to the target owner once it is in sync, and drops other copies once all targets are.
fn approach_targets(replicas: &mut Nodes, targets: &Nodes) {
    if !targets.is_empty() && targets.iter().all(|target| replicas.contains(target)) {
        replicas.clone_from(targets);
    } else if let Some(at) = replicas.iter().position(|replica| Some(replica) == targets.first()) {
        replicas[..=at].rotate_right(1);
    }
}

/// The first view of a new cluster that members of `view` go on as. Every tenure is a new one.
pub(super) fn split_off(view: &View, cluster: ClusterId, amendment: Amendment) -> View {
    let mut next = View { cluster, parent: Some(view.cluster), ..amendment.apply_to(view) };
    next.placements.iter_mut().for_each(|placement| placement.owner_since = next.epoch);
    next
}
