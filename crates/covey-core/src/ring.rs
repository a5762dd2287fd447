//! Where each partition should be: a consistent-hash ring with bounded loads.

use std::hash::{Hash, Hasher};

use hashring::HashRing;

use crate::view::{Member, Nodes};

const POINTS_PER_MEMBER: u16 = 64;

/// A member takes at most this many hundredths of an even share.
const LOAD_LIMIT: usize = 102;

/// Text that is hashed as its bytes alone, which std's `Hash` does not promise to do.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Label(String);

impl Hash for Label {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write(self.0.as_bytes());
    }
}

/// One of a member's places on the ring. A restarted node gets its old ones, by its address.
#[derive(Clone)]
struct Point {
    label: Label,
    holder: usize,
}

impl Hash for Point {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.label.hash(state);
    }
}

/// The owner and backups of each partition: the first distinct holders, clockwise from it, that
/// have room.
pub(crate) fn targets(holders: &[&Member], partitions: usize, backups: usize) -> Vec<Nodes> {
    let mut ring = HashRing::new();
    let points = holders.iter().enumerate().flat_map(|(holder, member)| {
        (0..POINTS_PER_MEMBER).map(move |point| Point {
            label: Label(format!("{} {point}", member.profile.address)),
            holder,
        })
    });
    ring.batch_add(points.collect());
    let clockwise: Vec<Point> = ring.clone().into_iter().collect();
    let places: std::collections::BTreeMap<&Label, usize> =
        clockwise.iter().map(|point| &point.label).zip(0..).collect();
    let starts: Vec<usize> = (0..partitions)
        .map(|partition| {
            ring.get(&Label(partition.to_string())).map_or(0, |point| places[&point.label])
        })
        .collect();

    let mut targets = vec![Nodes::new(); partitions];
    for _ in 0..holders.len().min(1 + backups) {
        let limit = (partitions * LOAD_LIMIT).div_ceil(100 * holders.len());
        let mut loads = vec![0; holders.len()];
        for (chosen, &start) in targets.iter_mut().zip(&starts) {
            let walk =
                clockwise[start..].iter().chain(&clockwise[..start]).map(|point| point.holder);
            let mut free = walk.filter(|&holder| !chosen.contains(&holders[holder].id));
            if let Some(holder) =
                free.clone().find(|&holder| loads[holder] < limit).or_else(|| free.next())
            {
                loads[holder] += 1;
                chosen.push(holders[holder].id);
            }
        }
    }
    targets
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::id::NodeId;
    use crate::view::{Profile, Role};

    fn placed(members: u16, backups: usize) -> Vec<Nodes> {
        let member = |index: u16| Member {
            id: NodeId::member(u64::from(index) * 2),
            profile: Profile {
                name: String::new(),
                address: ([10, 0, 0, 1], index).into(),
                role: Role::Member,
                redis: None,
            },
            leaving: false,
        };
        let members: Vec<Member> = (0..members).map(member).collect();
        targets(&Vec::from_iter(&members), 1024, backups)
    }

    #[test]
    fn copies_are_on_distinct_members_and_nobody_owns_much_more_than_a_share() {
        for members in [1, 2, 3, 10, 50] {
            let targets = placed(members, 2);
            for copies in &targets {
                assert_eq!(
                    std::collections::BTreeSet::from_iter(copies).len(),
                    usize::from(members).min(3)
                );
            }
            for id in (0..members).map(|index| NodeId::member(u64::from(index) * 2)) {
                let owned = targets.iter().filter(|copies| copies[0] == id).count();
                assert!(
                    owned <= 1024 * 103 / 100 / usize::from(members) + 1,
                    "{owned} of {members}"
                );
            }
        }
    }

    #[test]
    fn a_new_member_moves_little_more_than_its_share() {
        let moved =
            placed(9, 1).iter().zip(placed(10, 1)).filter(|(old, new)| old[0] != new[0]).count();
        assert!((90..=170).contains(&moved), "{moved}");
    }
}
