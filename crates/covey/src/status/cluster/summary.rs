//! What each member tells the others of itself, and the form in which gossip carries that.

use std::collections::BTreeMap;
use std::time::Duration;

use covey_core::{CacheStats, NodeId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Figures, Rates};
use crate::status::latency::Latency;

/// The key of a member's own figures. The others are numbers, each with a run of caches.
const MEMBER: &str = "member";
const CACHES_PER_KEY: usize = 32;

/// Trouble that comes back within this many seconds is the same episode.
const PAUSE: u64 = 60;
const MAX_EPISODES: usize = 4;

#[derive(Clone, Default)]
pub(crate) struct Summary {
    pub(crate) member: MemberSummary,
    pub(crate) caches: Vec<(String, Figures)>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct MemberSummary {
    pub(crate) id: Option<NodeId>,
    pub(crate) version: String,
    pub(crate) memory_used: u64,
    pub(crate) clients: usize,
    pub(crate) rates: Rates,
    /// Of the last period only.
    pub(crate) latency: Latency,
    pub(crate) state_evictions: Episodes,
    pub(crate) refused_writes: Episodes,
    /// How many runs its caches take. Gossip keeps later ones, from when there were more caches.
    pub(crate) runs: usize,
}

/// The last few stretches of time in which a count rose.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Episodes {
    total: u64,
    pub(crate) all: Vec<Episode>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Episode {
    /// In seconds since 1970.
    pub(crate) began: u64,
    pub(crate) ended: u64,
    pub(crate) count: u64,
    /// The cache that it mostly concerns.
    pub(crate) cache: String,
}

impl Episodes {
    fn follow(&mut self, now: u64, total: u64, cache: Option<&String>) {
        let count = total.saturating_sub(std::mem::replace(&mut self.total, total));
        if count == 0 {
            return;
        }
        let last = self.all.pop_if(|last| now < last.ended + PAUSE);
        let (began, before) = last.map_or((now, 0), |last| (last.began, last.count));
        let cache = cache.cloned().unwrap_or_default();
        self.all.push(Episode { began, ended: now, count: before + count, cache });
        self.all.drain(..self.all.len().saturating_sub(MAX_EPISODES));
    }
}

/// What a member has counted at one moment.
pub(crate) struct Reading {
    pub(crate) caches: Vec<CacheStats>,
    pub(crate) served_entries: BTreeMap<String, u64>,
    pub(crate) state_evictions: u64,
    pub(crate) latency: Latency,
}

impl Reading {
    /// Each cache's figures, with the rates that `last` has for it.
    pub(crate) fn figures(&self, last: &Summary) -> Vec<(String, Figures)> {
        let last = BTreeMap::from_iter(last.caches.iter().map(|(name, it)| (name, it.rates)));
        let figures = |cache: &CacheStats| Figures {
            entries: self.served_entries.get(&cache.name).copied().unwrap_or_default(),
            bytes: cache.bytes,
            hits: cache.hits,
            misses: cache.misses,
            near_hits: cache.near_hits,
            writes: cache.writes,
            errors: cache.errors,
            evictions: cache.evictions,
            expirations: cache.expirations,
            refused_writes: cache.refused_writes,
            rates: last.get(&cache.name).copied().unwrap_or_default(),
        };
        self.caches.iter().map(|cache| (cache.name.clone(), figures(cache))).collect()
    }
}

impl Summary {
    /// Takes in a `reading` that was made `period` after the last, whose latencies were `before`.
    pub(crate) fn follow(
        &mut self,
        now: u64,
        period: Duration,
        reading: &Reading,
        before: &Latency,
    ) {
        let mut caches = reading.figures(self);
        let last = BTreeMap::from_iter(std::mem::take(&mut self.caches));
        let was = |name: &String| last.get(name).copied().unwrap_or_default();
        caches.iter_mut().for_each(|(name, it)| it.rates = it.rates_since(&was(name), period));

        let member = &mut self.member;
        let total = caches.iter().fold(Figures::default(), |sum, (_, it)| sum + *it);
        (member.rates, member.latency) = (total.rates, reading.latency.since(before));
        let refusing = caches
            .iter()
            .max_by_key(|(name, it)| it.refused_writes.saturating_sub(was(name).refused_writes));
        member.refused_writes.follow(now, total.refused_writes, refusing.map(|(name, _)| name));
        let most_state = reading.caches.iter().max_by_key(|cache| cache.state_bytes);
        member.state_evictions.follow(now, reading.state_evictions, most_state.map(|it| &it.name));
        self.caches = caches;
    }

    /// As gossip's keys and values. Caches that were never used here are left out.
    pub(crate) fn encode(&self) -> Vec<(String, String)> {
        let runs = self.caches.chunks(CACHES_PER_KEY).enumerate().map(|(number, run)| {
            let used = Vec::from_iter(run.iter().filter(|(_, it)| *it != Figures::default()));
            (number.to_string(), encode(&used))
        });
        let member = MemberSummary { runs: runs.len(), ..self.member.clone() };
        [(MEMBER.into(), encode(&member))].into_iter().chain(runs).collect()
    }

    /// Leaves out what it cannot read, which a later release may have written.
    pub(crate) fn decode<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let pairs = BTreeMap::from_iter(pairs);
        let member: MemberSummary = pairs.get(MEMBER).and_then(|it| decode(it)).unwrap_or_default();
        let runs =
            pairs.iter().filter(|(key, _)| key.parse().is_ok_and(|at: usize| at < member.runs));
        let caches = runs.filter_map(|(_, run)| decode::<Vec<(String, Figures)>>(run)).flatten();
        // A cache is in two runs for a moment, when it has moved from one to the next.
        let caches = Vec::from_iter(BTreeMap::from_iter(caches));
        Self { member, caches }
    }
}

/// Gossip carries only text, and compresses it.
fn encode(value: &impl Serialize) -> String {
    hex::encode(rmp_serde::to_vec(value).unwrap_or_default())
}

fn decode<T: DeserializeOwned>(text: &str) -> Option<T> {
    rmp_serde::from_slice(&hex::decode(text).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use covey_core::{MAX_CACHE_NAME, MAX_CACHES};

    use super::*;

    #[test]
    fn the_largest_summary_survives_gossip_in_values_that_fit_a_message() {
        let most = Figures { entries: u64::MAX, hits: u64::MAX, ..Figures::default() };
        let caches = (0..MAX_CACHES).map(|n| (format!("{n:0>MAX_CACHE_NAME$}"), most));
        let summary = Summary { caches: caches.collect(), ..Summary::default() };
        let pairs = summary.encode();
        assert!(pairs.iter().all(|(_, value)| value.len() < 32_000));
        let decoded = Summary::decode(pairs.iter().map(|(key, value)| (&key[..], &value[..])));
        assert_eq!(decoded.caches, summary.caches);
    }

    #[test]
    fn caches_that_have_gone_leave_no_figures_behind() {
        let used = Figures { hits: 1, ..Figures::default() };
        let with = |count| Summary {
            caches: (0..count).map(|n| (format!("{n:03}"), used)).collect(),
            ..Summary::default()
        };
        let gossip = BTreeMap::from_iter([with(100).encode(), with(1).encode()].concat());
        let decoded = Summary::decode(gossip.iter().map(|(key, value)| (&key[..], &value[..])));
        assert_eq!(decoded.caches, with(1).caches);
    }

    #[test]
    fn lasting_trouble_is_one_episode_and_only_the_last_few_are_kept() {
        let mut episodes = Episodes::default();
        (1..=100).for_each(|second| episodes.follow(second, second, None));
        episodes.follow(101, 100, None);
        assert!(matches!(episodes.all[..], [Episode { began: 1, ended: 100, count: 100, .. }]));
        (1..=10).for_each(|n| episodes.follow(1000 * n, 100 + n, None));
        assert_eq!(episodes.all.len(), MAX_EPISODES);
    }
}
