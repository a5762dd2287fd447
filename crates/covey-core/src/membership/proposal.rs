//! What a proposer puts into a fresh proposal, given the members' reports.

use std::collections::{BTreeMap, BTreeSet};

use super::contacts::Contacts;
use super::successor::Amendment;
use crate::id::{NodeId, PartitionId};
use crate::message::{Report, Stance};
use crate::time::Instant;
use crate::view::{Member, Placement, View};

/// The next view, unless it would change nothing. `reports` came with the first phase's promises.
pub(super) fn propose(
    now: Instant,
    view: &View,
    contacts: &Contacts,
    reports: &BTreeMap<NodeId, Report>,
) -> Option<View> {
    // † Whoever answered the first phase is alive, whatever gossip says.
    let silent = view
        .members
        .iter()
        .filter(|member| !reports.contains_key(&member.id) && contacts.suspects(now, member));
    let mut amendment =
        Amendment { dropped: silent.map(|member| member.id).collect(), ..Amendment::default() };
    while let Some(end) = end_of_broken_link(view, reports, &amendment.dropped) {
        amendment.dropped.insert(end);
    }
    for (&id, report) in reports {
        if report.leaving {
            amendment.leaving.insert(id);
        }
        let own = |(partition, learner): &&(PartitionId, NodeId)| {
            let owner = view.placements.get(partition.index()).and_then(Placement::owner);
            owner == Some(id) && view.has(*learner)
        };
        amendment.caught_up.extend(report.caught_up.iter().filter(own));
        amendment.declarations.extend(report.declarations.iter().cloned());
    }
    for (joiner, written) in joiners(now, view, contacts, |id| amendment.dropped.contains(&id)) {
        amendment.joiners.push(joiner);
        // † The joiner has stopped serving, and the new tenures wait out its readers' leases.
        amendment.cleared.extend(written);
    }
    let next = amendment.apply_to(view);
    (View { epoch: view.epoch, ..next.clone() } != *view).then_some(next)
}

/// † The nodes that ask to join and have had a round trip with every member that is not `gone`,
/// each with the partitions that it saw written in another cluster.
pub(super) fn joiners<'a>(
    now: Instant,
    view: &View,
    contacts: &'a Contacts,
    gone: impl Fn(NodeId) -> bool,
) -> Vec<(Member, &'a [PartitionId])> {
    let mut admitted: Vec<(Member, &[PartitionId])> = Vec::new();
    for (id, standing) in contacts.standings(now) {
        let Stance::Joining { profile, reached, written } = &standing.stance else { continue };
        let staying = || view.members.iter().filter(|member| !gone(member.id));
        let mut others = staying().chain(admitted.iter().map(|(member, _)| member));
        if standing.knows.is_some_and(|(cluster, _)| cluster == view.cluster)
            && !view.has(id)
            && staying().all(|member| reached.contains(&member.id))
            && others.all(|member| member.profile.address != profile.address)
        {
            admitted.push((Member { id, profile: profile.clone(), leaving: false }, written));
        }
    }
    admitted
}

/// † One member to drop because a link is broken: the one with the most broken links, or the
/// youngest, among those whose partitions all have another in-sync copy.
fn end_of_broken_link(
    view: &View,
    reports: &BTreeMap<NodeId, Report>,
    dropped: &BTreeSet<NodeId>,
) -> Option<NodeId> {
    let mut broken: BTreeMap<NodeId, usize> = BTreeMap::new();
    for (reporter, report) in reports.iter().filter(|(reporter, _)| !dropped.contains(reporter)) {
        for other in report.unreachable.iter().filter(|other| !dropped.contains(other)) {
            match reports.get(other) {
                Some(Report { woke: true, .. }) => continue,
                // When each misses the other, the fault may be at either end.
                Some(theirs) if theirs.unreachable.contains(reporter) => {
                    *broken.entry(*reporter).or_default() += 1
                }
                _ => {}
            }
            *broken.entry(*other).or_default() += 1;
        }
    }
    // Those who remain must be able to go on.
    let remaining = view.ids().filter(|id| !dropped.contains(id)).count();
    let stays = |id: NodeId| reports.contains_key(&id) && !dropped.contains(&id);
    let leaves_a_quorum = |&id: &NodeId| {
        2 * reports.keys().filter(|&&other| other != id && stays(other)).count() >= remaining
    };
    let is_spare = |&id: &NodeId| {
        let mut held = view.placements.iter().filter(|placement| placement.replicas.contains(&id));
        held.all(|placement| placement.replicas.iter().any(|&other| other != id && stays(other)))
    };
    view.ids()
        .filter(|id| broken.contains_key(id))
        .filter(leaves_a_quorum)
        .filter(is_spare)
        .max_by_key(|id| broken[id])
}
