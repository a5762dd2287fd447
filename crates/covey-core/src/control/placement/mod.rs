//! Where each partition should be: a consistent-hash ring with bounded loads.
//!
//! A member's share of the replicas follows its memory. Within a limit on that share, a partition's
//! replicas go to different zones, or failing that to different hosts.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use hashring::HashRing;
use smallvec::SmallVec;

use crate::protocol::view::{Member, Nodes};

/// The points on the ring of a member with the mean memory.
const POINTS_PER_MEMBER: u128 = 64;

/// A member takes this many hundredths of its share, at most, when it makes no difference to spread.
const EVEN: u128 = 102;

/// † No member takes more than this percentage of its share, even if replicas then share a zone.
const MOST: u128 = 125;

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

/// The owner and backups of each partition.
pub(crate) fn targets(holders: &[&Member], partitions: usize, backups: usize) -> Vec<Nodes> {
    let mut layout = Layout::new(holders, partitions);
    for replicas in 1..=holders.len().min(1 + backups) {
        let [even, most] = [EVEN, MOST].map(|limit| limits(holders, partitions, replicas, limit));
        for apart in Apart::ALL {
            layout.fill(replicas, apart, Bounds { counts: &even, kept: &Apart::ALL });
            layout.fill(replicas, apart, Bounds { counts: &most, kept: &Apart::ALL });
        }
        let kept = &[Apart::Members];
        layout.fill(replicas, Apart::Members, Bounds { counts: &most, kept });
        // A few partitions cannot always be shared out exactly.
        layout.fill(
            replicas,
            Apart::Members,
            Bounds { counts: &vec![partitions; holders.len()], kept },
        );
    }
    let ids = |replicas: &Holders| replicas.iter().map(|&holder| holders[holder].id).collect();
    layout.replicas.iter().map(ids).collect()
}

fn weight(member: &Member) -> u128 {
    member.profile.memory.max(1).into()
}

/// For each holder, `hundredths` of its share of all replicas. None can have two of one partition,
/// so the others share what a large one cannot take.
fn limits(holders: &[&Member], partitions: usize, replicas: usize, hundredths: u128) -> Vec<usize> {
    let mut weights = Vec::from_iter(holders.iter().map(|member| weight(member)));
    weights.sort_unstable();
    let (mut total, mut replicas) = (weights.iter().sum::<u128>(), replicas as u128);
    while let Some(largest) = weights.pop().filter(|&one| replicas > 1 && one * replicas > total) {
        (total, replicas) = (total - largest, replicas - 1);
    }
    let limit = |member: &&Member| {
        let share = partitions as u128 * replicas * weight(member) * hundredths;
        let (down, up) = (share / (100 * total), share.div_ceil(100 * total));
        // Rounding down keeps to the limit, as long as that leaves room for the share itself.
        let limit = down.max((share / hundredths).div_ceil(total)).min(up);
        limit.min(partitions as u128) as usize
    };
    holders.iter().map(limit).collect()
}

/// What a new replica must not share with a partition's others.
#[derive(Clone, Copy)]
enum Apart {
    Zones,
    Hosts,
    Members,
}

impl Apart {
    const ALL: [Self; 3] = [Self::Zones, Self::Hosts, Self::Members];
}

#[derive(Clone, Copy)]
struct Bounds<'a> {
    /// The most replicas for each holder.
    counts: &'a [usize],
    /// The ways in which replicas that are apart must stay so when one of them is moved.
    kept: &'a [Apart],
}

/// The holders of one partition, by their places in the list of holders.
type Holders = SmallVec<[usize; 4]>;

struct Layout {
    /// For each holder, numbers that stand for its zone, its host and itself.
    domains: Vec<[usize; 3]>,
    /// The holder of each point on the ring, and the point at which each partition's walk starts.
    clockwise: Vec<usize>,
    starts: Vec<usize>,
    replicas: Vec<Holders>,
    counts: Vec<usize>,
}

impl Layout {
    fn new(holders: &[&Member], partitions: usize) -> Self {
        let total: u128 = holders.iter().map(|member| weight(member)).sum();
        let points = holders.iter().enumerate().flat_map(|(holder, member)| {
            let count =
                (POINTS_PER_MEMBER * holders.len() as u128 * weight(member)).div_ceil(total);
            (0..count).map(move |point| Point {
                label: Label(format!("{} {point}", member.profile.address)),
                holder,
            })
        });
        let mut ring = HashRing::new();
        ring.batch_add(points.collect());
        let clockwise: Vec<Point> = ring.clone().into_iter().collect();
        let places: BTreeMap<&Label, usize> =
            clockwise.iter().map(|point| &point.label).zip(0..).collect();
        let start = |partition: usize| {
            ring.get(&Label(partition.to_string())).map_or(0, |point| places[&point.label])
        };
        let domains = holders.iter().enumerate().map(|(holder, Member { profile, .. })| {
            let first = |same: &dyn Fn(&Member) -> bool| {
                holders.iter().position(|other| same(other)).unwrap_or(holder)
            };
            let zone = first(&|other| other.profile.zone == profile.zone);
            [zone, first(&|other| other.profile.address.ip() == profile.address.ip()), holder]
        });
        Self {
            domains: domains.collect(),
            starts: (0..partitions).map(start).collect(),
            clockwise: clockwise.iter().map(|point| point.holder).collect(),
            replicas: vec![Holders::new(); partitions],
            counts: vec![0; holders.len()],
        }
    }

    fn is_apart(&self, holder: usize, others: &[usize], apart: Apart) -> bool {
        let domain = |holder: usize| self.domains[holder][apart as usize];
        others.iter().all(|&other| domain(other) != domain(holder))
    }

    /// Brings each partition that it can up to `replicas`, with the first holder clockwise that is
    /// `apart` from the others and under its limit. Where all those are full, it makes room.
    fn fill(&mut self, replicas: usize, apart: Apart, limits: Bounds) {
        // A holder that could not be relieved once will not be later.
        let mut stuck = vec![false; self.counts.len()];
        for partition in 0..self.replicas.len() {
            let others = self.replicas[partition].clone();
            if others.len() >= replicas {
                continue;
            }
            let fit = Vec::from_iter(
                (0..self.counts.len()).filter(|&holder| self.is_apart(holder, &others, apart)),
            );
            if fit.iter().any(|&holder| self.counts[holder] < limits.counts[holder])
                || fit.iter().any(|&holder| self.relieve(holder, limits, &mut stuck))
            {
                let (before, after) = self.clockwise.split_at(self.starts[partition]);
                let takes = |&&holder: &&usize| {
                    self.counts[holder] < limits.counts[holder]
                        && self.is_apart(holder, &others, apart)
                };
                if let Some(&holder) = after.iter().chain(before).find(takes) {
                    self.replicas[partition].push(holder);
                    self.counts[holder] += 1;
                }
            }
        }
    }

    /// Moves one of `holder`'s backups to another holder, making room there in turn if it must.
    /// This is the augmenting path of a bipartite matching.
    fn relieve(&mut self, holder: usize, limits: Bounds, stuck: &mut [bool]) -> bool {
        if std::mem::replace(&mut stuck[holder], true) {
            return false;
        }
        let mut heirs = Vec::from_iter((0..self.counts.len()).filter(|&heir| !stuck[heir]));
        heirs.sort_by_key(|&heir| self.counts[heir] >= limits.counts[heir]);
        for heir in heirs {
            if self.counts[heir] >= limits.counts[heir]
                && self.movable(holder, heir, limits.kept).is_some()
            {
                self.relieve(heir, limits, stuck);
            }
            if self.counts[heir] < limits.counts[heir]
                && let Some((partition, index)) = self.movable(holder, heir, limits.kept)
            {
                self.replicas[partition][index] = heir;
                self.counts[holder] -= 1;
                self.counts[heir] += 1;
                stuck[holder] = false;
                return true;
            }
        }
        false
    }

    /// A partition in which `heir` could take `holder`'s place as a backup, and that place.
    fn movable(&self, holder: usize, heir: usize, kept: &[Apart]) -> Option<(usize, usize)> {
        self.replicas.iter().enumerate().rev().find_map(|(partition, replicas)| {
            let index =
                replicas.iter().position(|&one| one == holder).filter(|&index| index > 0)?;
            let others = Holders::from_iter(replicas.iter().copied().filter(|&one| one != holder));
            let as_far = kept.iter().all(|&apart| {
                self.is_apart(heir, &others, apart) || !self.is_apart(holder, &others, apart)
            });
            as_far.then_some((partition, index))
        })
    }
}

#[cfg(test)]
mod tests;
