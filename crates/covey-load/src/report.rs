//! What a run counted and timed.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The outcome of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// How long it took, in seconds.
    pub seconds: f64,
    /// The calls that succeeded, misses included.
    pub calls: u64,
    /// The reads that found no value of the expected size.
    pub misses: u64,
    /// The calls that failed.
    pub errors: u64,
    /// Why one of them failed.
    pub error: Option<String>,
    /// How many of the timed calls took each number of nanoseconds, rounded up by at most 1%.
    pub latencies: BTreeMap<u64, u64>,
}

impl Report {
    /// Successful calls a second.
    pub fn rate(&self) -> f64 {
        self.calls as f64 / self.seconds
    }

    /// The time within which this share, from 0 to 1, of the timed calls ended.
    pub fn latency(&self, share: f64) -> Option<Duration> {
        let wanted = share * self.latencies.values().sum::<u64>() as f64;
        let mut seen = 0;
        self.latencies.iter().find_map(|(nanos, count)| {
            seen += count;
            (seen as f64 >= wanted).then(|| Duration::from_nanos(*nanos))
        })
    }

    /// Adds a run that took place at the same time.
    pub fn merge(&mut self, other: Self) {
        self.seconds = self.seconds.max(other.seconds);
        self.calls += other.calls;
        self.misses += other.misses;
        self.errors += other.errors;
        self.error = self.error.take().or(other.error);
        for (nanos, count) in other.latencies {
            *self.latencies.entry(nanos).or_default() += count;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merged_runs_add_their_rates_and_share_their_percentiles() {
        let run = |nanos, calls| Report {
            seconds: 2.0,
            calls,
            latencies: [(nanos, calls)].into(),
            ..Report::default()
        };
        let mut both = run(900, 2);
        both.merge(run(10, 98));
        assert_eq!(both.rate(), 50.0);
        assert_eq!(both.latency(0.98), Some(Duration::from_nanos(10)));
        assert_eq!(both.latency(0.99), Some(Duration::from_nanos(900)));
        assert_eq!(Report::default().latency(0.5), None);
    }
}
