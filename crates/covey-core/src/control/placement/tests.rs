use std::collections::BTreeSet;

use super::*;
use crate::protocol::id::NodeId;
use crate::protocol::settings::ClusterSettings;
use crate::protocol::view::{Profile, Role, spread};

/// Members from their zones, hosts and memory.
fn members(all: impl IntoIterator<Item = (u8, u8, u64)>) -> Vec<Member> {
    let member = |(index, (zone, host, memory)): (u16, (u8, u8, u64))| Member {
        id: NodeId::member(u64::from(index) * 2),
        profile: Profile {
            name: String::new(),
            address: ([10, 0, 0, host], index).into(),
            role: Role::Member,
            redis: None,
            zone: Some(zone.to_string()),
            memory,
        },
        settings: ClusterSettings::default(),
        leaving: false,
    };
    (0..).zip(all).map(member).collect()
}

fn alike(count: usize) -> Vec<Member> {
    members(vec![(0, 0, 256); count])
}

fn placed(members: &[Member], backups: usize) -> Vec<Nodes> {
    targets(&Vec::from_iter(members), 1024, backups)
}

fn copies(targets: &[Nodes], member: &Member) -> usize {
    targets.iter().filter(|replicas| replicas.contains(&member.id)).count()
}

/// How many partitions are in each number of zones and on each number of hosts.
fn spreads(members: &[Member], backups: usize) -> BTreeMap<(usize, usize), usize> {
    let mut counts = BTreeMap::new();
    for replicas in placed(members, backups) {
        let holders = members.iter().filter(|member| replicas.contains(&member.id));
        *counts.entry(spread(holders)).or_default() += 1;
    }
    counts
}

#[test]
fn members_that_are_alike_own_and_hold_little_more_than_an_even_share() {
    for count in [1, 2, 3, 10, 50] {
        let members = alike(count);
        let targets = placed(&members, 2);
        for member in &members {
            let owned = targets.iter().filter(|replicas| replicas[0] == member.id).count();
            assert!(owned <= 1024 * 102 / 100 / count + 1, "{owned} of {count}");
            assert!(copies(&targets, member) <= 1024 * count.min(3) * 102 / 100 / count + 1);
        }
    }
}

#[test]
fn a_new_member_moves_little_more_than_its_share() {
    let (before, after) = (placed(&alike(9), 1), placed(&alike(10), 1));
    let moved = before.iter().zip(after).filter(|(old, new)| old[0] != new[0]).count();
    assert!((90..=170).contains(&moved), "{moved}");
}

#[test]
fn more_backups_move_no_owner() {
    let owners = |backups| Vec::from_iter(placed(&alike(5), backups).iter().map(|all| all[0]));
    assert_eq!(owners(1), owners(2));
}

#[test]
fn a_small_member_takes_a_small_share() {
    let members = members([256, 256, 256, 16].map(|memory| (0, 0, memory)));
    assert!(
        (30..=2048 * 16 * 125 / 100 / 784).contains(&copies(&placed(&members, 1), &members[3]))
    );
}

#[test]
fn copies_lie_in_different_zones_whenever_the_shares_allow_it() {
    for zones in [&[0, 0, 1, 1, 2, 2][..], &[0, 0, 1, 2], &[0, 0, 1, 1], &[0, 0, 0, 1, 1]] {
        let members = members(zones.iter().map(|&zone| (zone, 0, 256)));
        assert_eq!(spreads(&members, 1), BTreeMap::from([((2, 1), 1024)]), "{zones:?}");
    }
    let nine = members((0..9).map(|index| (index % 3, index, 256)));
    assert_eq!(spreads(&nine, 2), BTreeMap::from([((3, 3), 1024)]));
}

#[test]
fn within_one_zone_copies_lie_on_different_hosts() {
    let members = members([0, 0, 1, 1].map(|host| (0, host, 256)));
    assert_eq!(spreads(&members, 1), BTreeMap::from([((1, 2), 1024)]));
}

#[test]
fn memory_outranks_spread() {
    let members = members([0, 0, 1].map(|zone| (zone, 0, 256)));
    let most = 2048 * 125 / 100 / 3;
    assert_eq!(spreads(&members, 1), BTreeMap::from([((1, 1), 1024 - most), ((2, 1), most)]));
}

#[test]
fn any_members_hold_distinct_copies_within_their_limits() {
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let (count, replicas) = (rng.usize(1..10), rng.usize(1..4));
        let shape =
            Vec::from_iter((0..count).map(|_| (rng.u8(..3), rng.u8(..5), 16 << rng.u8(..6))));
        let members = members(shape.clone());
        let (targets, replicas) = (placed(&members, replicas - 1), replicas.min(count));
        assert!(targets.iter().all(|all| BTreeSet::from_iter(all).len() == replicas));

        // Each member's share, by raising a common level until all replicas are shared out.
        let share = |member: &Member, level: f64| (member.profile.memory as f64 * level).min(1024.);
        let held = |level: f64| members.iter().map(|member| share(member, level)).sum::<f64>();
        let mut levels = std::iter::successors(Some(0.01), |level| Some(level * 1.001));
        let level = levels.find(|&level| held(level) >= (1024 * replicas) as f64).unwrap();
        for member in &members {
            let limit = (1.25 * share(member, level)).max(share(member, level).ceil());
            let held = copies(&targets, member);
            assert!(
                held as f64 <= limit,
                "{held} of {replicas} copies, over {limit}, in {shape:?}"
            );
        }
    }
}
