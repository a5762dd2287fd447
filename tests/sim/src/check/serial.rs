//! Whether transactions on append-only lists are strictly serializable.
//!
//! As in Elle, each list that was read shows the order of its writes. That orders the transactions,
//! as does real time, and the two together must have no cycle. A list that is removed begins again
//! as another *generation*, which its first element names.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::graph::Graph;

/// What a transaction's caller was told.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Fate {
    Committed,
    /// It has certainly changed nothing.
    Failed,
    /// It may take effect at any time after it began, or never.
    Unknown,
}

/// A read of a list, perhaps followed by an append of the transaction's id.
#[derive(Clone, Debug)]
pub(crate) struct Access {
    pub(crate) key: &'static str,
    pub(crate) appends: bool,
    /// What the list held before, if the transaction committed.
    pub(crate) saw: Vec<u32>,
}

/// Nothing follows its append to a list, in that list.
#[derive(Clone, Debug)]
pub(crate) struct Txn {
    pub(crate) id: u32,
    pub(crate) began: Duration,
    pub(crate) ended: Duration,
    pub(crate) fate: Fate,
    pub(crate) accesses: Vec<Access>,
}

impl Txn {
    pub(crate) fn appends_to(&self, key: &str) -> bool {
        self.accesses.iter().any(|access| access.key == key && access.appends)
    }

    /// When it has taken effect at the latest.
    fn done_by(&self) -> Duration {
        if self.fate == Fate::Committed { self.ended } else { Duration::MAX }
    }
}

impl fmt::Display for Txn {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} {:?}, {:.4?} to {:.4?}:", self.id, self.fate, self.began, self.ended)?;
        self.accesses.iter().try_for_each(|Access { key, appends, saw }| {
            let (sign, last) =
                (if *appends { "+" } else { "" }, &saw[saw.len().saturating_sub(3)..]);
            write!(f, " {key}{sign} {} ending {last:?};", saw.len())
        })
    }
}

/// For each list, the times at which it may have been removed.
pub(crate) type Removals = BTreeMap<&'static str, Vec<RangeInclusive<Duration>>>;

/// A generation of a list, or a read that found none.
#[derive(Clone, Copy)]
struct Span {
    first: usize,
    last: usize,
    /// It had begun by this time, and lasted at least until that one.
    begun_by: Duration,
    lasts_until: Duration,
}

impl Span {
    fn include(&mut self, txn: &Txn) {
        self.begun_by = self.begun_by.min(txn.done_by());
        self.lasts_until = self.lasts_until.max(txn.began);
    }
}

/// Transaction `n` is the graph's node `n`.
struct Checker<'a> {
    txns: &'a [Txn],
    graph: Graph,
    /// The transactions whose effects somebody saw.
    seen: BTreeSet<usize>,
    /// The lists in which each was seen.
    seen_in: BTreeSet<(usize, &'static str)>,
}

/// Checks that the transactions fit one order that respects real time. That rules out a torn or
/// stale read, a lost, partial or doubled write, and any effect of one that failed.
pub(crate) fn check(txns: &[Txn], removals: &Removals) -> Result<(), String> {
    let (graph, seen, seen_in) = Default::default();
    let mut checker = Checker { txns, graph, seen, seen_in };
    txns.iter().for_each(|_| _ = checker.graph.add_node());
    let keys = BTreeSet::from_iter(txns.iter().flat_map(|txn| &txn.accesses).map(|it| it.key));
    let may_go = |key| {
        let times = removals.get(key).map_or(&[][..], Vec::as_slice);
        move |from, to| from <= to && times.iter().any(|it| *it.start() <= to && from <= *it.end())
    };
    keys.iter().try_for_each(|key| checker.order_by_list(key, may_go(*key)))?;
    keys.iter().for_each(|key| checker.order_unseen_appends(key, may_go(*key)));
    checker.order_by_time();
    let Some(cycle) = checker.graph.cycle() else { return Ok(()) };
    let line =
        |(node, why)| Some(format!("  {}\n    precedes, by {why},\n", txns.get::<usize>(node)?));
    let lines = String::from_iter(cycle.into_iter().filter_map(line));
    Err(format!("transactions are not strictly serializable:\n{lines}  the first of these"))
}

impl<'a> Checker<'a> {
    /// The accesses to `key` whose results are known.
    fn reads(&self, key: &'static str) -> impl Iterator<Item = (usize, &'a Access)> + use<'a> {
        let committed = self.txns.iter().enumerate().filter(|(_, txn)| txn.fate == Fate::Committed);
        let all = committed.flat_map(|(node, txn)| txn.accesses.iter().map(move |it| (node, it)));
        all.filter(move |(_, access)| access.key == key)
    }

    /// The longest list of each generation. All others must be prefixes of those.
    fn generations(&self, key: &'static str) -> Result<BTreeMap<u32, Vec<u32>>, String> {
        let mut generations = BTreeMap::<u32, Vec<u32>>::new();
        for (node, access) in self.reads(key) {
            let (txn, mut list) = (&self.txns[node], access.saw.clone());
            if list.contains(&txn.id) {
                return Err(format!("{key} already had the append of {txn}"));
            }
            list.extend(access.appends.then_some(txn.id));
            let Some(&first) = list.first() else { continue };
            let longest = generations.entry(first).or_default();
            if list.starts_with(longest) {
                *longest = list;
            } else if !longest.starts_with(&list) {
                return Err(format!("{key} has forked: it was {longest:?}, but not for {txn}"));
            }
        }
        Ok(generations)
    }

    fn order_by_list(
        &mut self,
        key: &'static str,
        may_go: impl Fn(Duration, Duration) -> bool,
    ) -> Result<(), String> {
        let appenders = self.txns.iter().enumerate().filter(|(_, txn)| txn.appends_to(key));
        let appenders = appenders.filter(|(_, txn)| txn.fate != Fate::Failed);
        let appenders = BTreeMap::from_iter(appenders.map(|(node, txn)| (txn.id, node)));
        let mut generations = BTreeMap::new();
        for (name, list) in self.generations(key)? {
            let (first, last) = (self.graph.add_node(), self.graph.add_node());
            let mut span =
                Span { first, last, begun_by: Duration::MAX, lasts_until: Duration::ZERO };
            let mut writers = vec![first];
            for id in list {
                let Some(&node) = appenders.get(&id) else {
                    return Err(format!("{key} has an append of {id}, which never committed one"));
                };
                if !self.seen_in.insert((node, key)) {
                    return Err(format!("{key} has the append of {id} twice"));
                }
                self.seen.insert(node);
                span.include(&self.txns[node]);
                writers.push(node);
            }
            writers.push(last);
            writers.windows(2).for_each(|it| self.graph.add_edge(it[0], it[1], "write-write"));
            generations.insert(name, (span, writers));
        }
        let mut absences = Vec::new();
        for (node, Access { saw, .. }) in self.reads(key) {
            let txn = &self.txns[node];
            if let Some((span, writers)) = saw.first().and_then(|it| generations.get_mut(it)) {
                self.graph.add_edge(writers[saw.len()], node, "write-read");
                self.graph.add_edge(node, writers[saw.len() + 1], "read-write");
                span.include(txn);
            } else if !txn.appends_to(key) {
                let (begun_by, lasts_until) = (txn.ended, txn.began);
                absences.push(Span { first: node, last: node, begun_by, lasts_until });
            }
        }
        let generations = Vec::from_iter(generations.into_values().map(|(span, _)| span));
        for one in &generations {
            for other in generations.iter().chain(&absences).filter(|it| it.first != one.first) {
                if !may_go(one.lasts_until, other.begun_by) {
                    self.graph.add_edge(other.last, one.first, "finding no list");
                } else if one.begun_by < other.lasts_until {
                    self.graph.add_edge(one.last, other.first, "a removal");
                }
            }
        }
        Ok(())
    }

    /// A transaction that was seen in one list has appended to all its others. So it follows
    /// whoever did not find it there, unless that list may have been removed in between.
    fn order_unseen_appends(
        &mut self,
        key: &'static str,
        may_go: impl Fn(Duration, Duration) -> bool,
    ) {
        for &writer in &self.seen {
            let txn = &self.txns[writer];
            if txn.appends_to(key) && !self.seen_in.contains(&(writer, key)) {
                let reads = self.reads(key);
                for (node, _) in reads.filter(|it| !may_go(txn.began, self.txns[it.0].ended)) {
                    self.graph.add_edge(node, writer, "missing an append");
                }
            }
        }
    }

    /// A chain of one node for each end stands for the edges between all pairs.
    fn order_by_time(&mut self) {
        let mut ends = Vec::from_iter(self.txns.iter().map(Txn::done_by).zip(0..));
        ends.sort_unstable();
        let chain = Vec::from_iter(ends.iter().map(|_| self.graph.add_node()));
        chain.windows(2).for_each(|it| self.graph.add_edge(it[0], it[1], "real time"));
        for (&(_, node), &end) in ends.iter().zip(&chain) {
            self.graph.add_edge(node, end, "real time");
            let earlier = ends.partition_point(|&(ended, _)| ended < self.txns[node].began);
            chain[..earlier]
                .last()
                .into_iter()
                .for_each(|&it| self.graph.add_edge(it, node, "real time"));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Fate::*;
    use super::*;
    use crate::ms;

    /// When it began and ended, its fate, and what it saw of each list. `+` marks an append.
    type Brief = (u64, u64, Fate, &'static [(&'static str, &'static [u32])]);

    /// Ids count from 1.
    fn judge(briefs: &[Brief], removals: &Removals) -> Result<(), String> {
        let access = |&(key, saw): &(&'static str, &[u32])| Access {
            key: key.trim_end_matches('+'),
            appends: key.ends_with('+'),
            saw: saw.into(),
        };
        let txn = |(id, &(began, ended, fate, accesses)): (u32, &Brief)| {
            let accesses = accesses.iter().map(access).collect();
            Txn { id, began: ms(began), ended: ms(ended), fate, accesses }
        };
        check(&Vec::from_iter((1..).zip(briefs).map(txn)), removals)
    }

    #[track_caller]
    fn assert_caught(briefs: &[Brief], report: &str) {
        assert_eq!(judge(&briefs[..briefs.len() - 1], &Removals::new()), Ok(()));
        let found = judge(briefs, &Removals::new()).unwrap_err();
        assert!(found.contains(report), "{found}");
    }

    const BOTH: &[(&str, &[u32])] = &[("a+", &[]), ("b+", &[])];

    #[test]
    fn a_torn_read_a_stale_read_and_write_skew_are_caught() {
        assert_caught(
            &[(0, 9, Committed, BOTH), (1, 2, Committed, &[("a", &[1]), ("b", &[])])],
            "write-read",
        );
        assert_caught(&[(0, 1, Committed, BOTH), (2, 3, Committed, &[("a", &[])])], "real time");
        assert_caught(
            &[
                (0, 1, Committed, BOTH),
                (2, 9, Committed, &[("a+", &[1]), ("b", &[1])]),
                (2, 9, Committed, &[("a", &[1]), ("b+", &[1])]),
            ],
            "read-write",
        );
    }

    #[test]
    fn a_lost_a_doubled_a_failed_and_a_partial_write_are_caught() {
        let second: Brief = (2, 9, Committed, &[("a+", &[1])]);
        assert_caught(&[(0, 1, Committed, BOTH), second, second], "forked");
        assert_caught(&[(0, 1, Unknown, BOTH), (2, 3, Committed, &[("a", &[1, 1])])], "twice");
        assert_caught(
            &[(0, 1, Failed, BOTH), (2, 3, Committed, &[("a", &[1])])],
            "never committed",
        );
        assert_caught(
            &[
                (0, 1, Unknown, BOTH),
                (2, 3, Committed, &[("a", &[1])]),
                (4, 5, Committed, &[("b", &[])]),
            ],
            "missing an append",
        );
    }

    #[test]
    fn a_list_may_go_only_when_it_is_lost_and_does_not_come_back() {
        let history: [Brief; 3] = [
            (0, 1, Committed, BOTH),
            (4, 5, Committed, &[("a", &[]), ("b", &[1])]),
            (6, 7, Committed, &[("a", &[1])]),
        ];
        let lost = |key, from, to| Removals::from([(key, vec![ms(from)..=ms(to)])]);
        assert!(judge(&history[..2], &lost("a", 2, 3)).is_ok());
        assert!(judge(&history[..2], &lost("b", 2, 3)).is_err());
        assert!(judge(&history[..2], &lost("a", 6, 7)).is_err());
        assert!(judge(&history, &lost("a", 0, 9)).is_err());
    }
}
