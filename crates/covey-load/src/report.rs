//! What a run counted and timed.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};
use tokio::task::JoinSet;

/// The outcome of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    /// How long it took, in seconds.
    pub seconds: f64,
    /// The calls that succeeded, misses included.
    pub calls: u64,
    /// The reads that found no value of the expected size, and other operations that had no effect.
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

/// One caller's report, while it is being made.
pub(crate) struct Tally {
    report: Report,
    latencies: Histogram<u64>,
}

impl Tally {
    pub(crate) fn new() -> Result<Self> {
        Ok(Self { report: Report::default(), latencies: Histogram::new(2)? })
    }

    /// Counts a call. `Ok(false)` is a miss.
    #[inline]
    pub(crate) fn count(&mut self, outcome: Result<bool>) {
        match outcome {
            Ok(found) => {
                self.report.calls += 1;
                self.report.misses += u64::from(!found);
            }
            Err(error) => {
                self.report.errors += 1;
                self.report.error.get_or_insert_with(|| format!("{error:#}"));
            }
        }
    }

    pub(crate) fn time(&mut self, began: Instant) -> Result<()> {
        Ok(self.latencies.record(began.elapsed().as_nanos() as u64)?)
    }

    fn finish(self) -> Report {
        let buckets = self.latencies.iter_recorded();
        let latencies = buckets.map(|at| (at.value_iterated_to(), at.count_at_value())).collect();
        Report { latencies, ..self.report }
    }
}

/// Waits for callers that began at `start`, and adds up what they did.
pub(crate) async fn gather(start: Instant, callers: JoinSet<Result<Tally>>) -> Result<Report> {
    let tallies = callers.join_all().await;
    let mut all = Report { seconds: start.elapsed().as_secs_f64(), ..Report::default() };
    for tally in tallies {
        all.merge(tally?.finish());
    }
    Ok(all)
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
