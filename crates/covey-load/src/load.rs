//! The load loop.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use fastrand::Rng;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;
use tokio::task::{JoinSet, coop};

use crate::keys::{Keys, spell};
use crate::report::{Report, Tally, gather};

/// A cache of text, as one caller sees it.
#[allow(clippy::ptr_arg, reason = "a typed cache takes a reference to its own key and value types")]
pub trait Target: Send + Sync + 'static {
    /// Reads a key, and returns the length of its value.
    fn get(&self, key: &String) -> impl Future<Output = Result<Option<usize>>> + Send;

    /// Writes a key.
    fn put(&self, key: &String, value: &String) -> impl Future<Output = Result<()>> + Send;

    /// Carries out any other operation, named in the target's own terms, on the [key](crate::key)
    /// with this number. Tells whether it had its effect.
    fn perform(
        &self,
        operation: &str,
        _number: u32,
        _value: &String,
    ) -> impl Future<Output = Result<bool>> + Send {
        async move { bail!("there is no operation {operation:?}") }
    }

    /// Whether the caller's own process holds the key, near copies aside.
    fn holds(&self, _key: &String) -> bool {
        false
    }
}

/// The calls to make.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Load {
    /// How many keys there are. Each has 16 bytes.
    pub keys: u32,
    /// Whether to leave out the keys that the target [holds](Target::holds).
    pub remote_only: bool,
    /// The exponent of the keys' popularity, or `None` to use all alike.
    pub zipf: Option<f64>,
    /// The bytes in each value.
    pub value_size: usize,
    /// The percentage of calls that write. The others read.
    pub writes: u8,
    /// The most calls under way at once.
    pub in_flight: u32,
    /// How many calls fall due each second. A call's time then counts from when it was due, so a
    /// stall shows in every call that it holds up. With `None`, a call starts when another ends.
    pub rate: Option<NonZeroU32>,
    /// One call in this many is timed, for loads whose calls cost little more than the clock.
    pub time_every: NonZeroU32,
}

/// A load that is ready to run on a target. Its callers are tasks on the current runtime.
pub struct Plan<T> {
    target: T,
    load: Load,
    keys: Keys,
    value: String,
    progress: AtomicU64,
}

impl<T: Target> Plan<T> {
    /// Does the work that must not be timed.
    pub fn new(target: T, load: Load) -> Result<Arc<Self>> {
        let mut key = String::new();
        let wanted = |number: &u32| {
            !load.remote_only || {
                spell(*number, &mut key);
                !target.holds(&key)
            }
        };
        let keys = Keys::new((0..load.keys).filter(wanted).collect(), load.zipf)
            .context("there is no key to call")?;
        let value = "v".repeat(load.value_size);
        Ok(Arc::new(Self { target, load, keys, value, progress: AtomicU64::new(0) }))
    }

    /// The calls made so far by the latest fill or run.
    pub fn progress(&self) -> u64 {
        self.progress.load(Relaxed)
    }

    /// Writes every key once.
    pub async fn fill(self: &Arc<Self>) -> Result<()> {
        // Enough writes at once to fill quickly, but few megabytes of them.
        let writers = ((4 << 20) / self.load.value_size.max(1)).clamp(1, 128);
        self.progress.store(0, Relaxed);
        let mut tasks = JoinSet::new();
        for first in 0..writers as u32 {
            let plan = self.clone();
            tasks.spawn(async move {
                let mut key = String::new();
                for number in (first..plan.load.keys).step_by(writers) {
                    spell(number, &mut key);
                    plan.target.put(&key, &plan.value).await?;
                    plan.progress.fetch_add(1, Relaxed);
                    coop::consume_budget().await;
                }
                anyhow::Ok(())
            });
        }
        while let Some(writer) = tasks.join_next().await {
            writer??;
        }
        Ok(())
    }

    /// Makes calls for this long. The seed decides which.
    pub async fn run(self: &Arc<Self>, duration: Duration, seed: u64) -> Result<Report> {
        self.progress.store(0, Relaxed);
        let start = Instant::now();
        let end = start.checked_add(duration).context("the duration is too long")?;
        let arrivals = self.load.rate.map(|rate| Arrivals::start(rate, start, end));
        let mut rng = Rng::with_seed(seed);
        let mut callers = JoinSet::new();
        for _ in 0..self.load.in_flight {
            callers.spawn(self.clone().call_until(end, arrivals.clone(), rng.fork()));
        }
        gather(start, callers).await
    }

    /// [Performs](Target::perform) an operation once for each number below `calls`, so that one
    /// which uses its key up, as a removal does, never finds it used.
    pub async fn perform(self: &Arc<Self>, operation: &str, calls: u32) -> Result<Report> {
        let (start, taken) = (Instant::now(), Arc::new(AtomicU32::new(0)));
        let mut callers = JoinSet::new();
        for _ in 0..self.load.in_flight {
            let (plan, taken, operation) = (self.clone(), taken.clone(), operation.to_owned());
            callers.spawn(async move {
                let mut tally = Tally::new()?;
                while let number = taken.fetch_add(1, Relaxed)
                    && number < calls
                {
                    let began = Instant::now();
                    tally.count(plan.target.perform(&operation, number, &plan.value).await);
                    tally.time(began)?;
                    coop::consume_budget().await;
                }
                Ok(tally)
            });
        }
        gather(start, callers).await
    }

    /// One caller, who makes one call at a time.
    async fn call_until(
        self: Arc<Self>,
        end: Instant,
        arrivals: Option<Arc<Arrivals>>,
        mut rng: Rng,
    ) -> Result<Tally> {
        let mut tally = Tally::new()?;
        let mut key = String::new();
        let batch = if arrivals.is_some() { 1 } else { self.load.time_every.get() };
        loop {
            let began = match &arrivals {
                Some(arrivals) => arrivals.next().await,
                None => Some(Instant::now()),
            };
            let Some(began) = began.filter(|began| *began < end) else { break };
            for nth in 0..batch {
                spell(self.keys.draw(&mut rng), &mut key);
                tally.count(self.call(&key, rng.u8(..100) < self.load.writes).await);
                if nth == 0 {
                    tally.time(began)?;
                }
            }
            self.progress.fetch_add(batch.into(), Relaxed);
            // Calls that are answered locally never wait, and would starve the runtime.
            coop::consume_budget().await;
        }
        Ok(tally)
    }

    /// Returns false for a read that missed.
    async fn call(&self, key: &String, write: bool) -> Result<bool> {
        if write {
            self.target.put(key, &self.value).await.map(|()| true)
        } else {
            Ok(self.target.get(key).await? == Some(self.value.len()))
        }
    }
}

/// Hands out calls as they fall due.
struct Arrivals {
    start: Instant,
    rate: NonZeroU32,
    due: Semaphore,
    taken: AtomicU32,
}

impl Arrivals {
    /// Keeps time on a thread, because the runtime's timers round to a millisecond.
    fn start(rate: NonZeroU32, start: Instant, end: Instant) -> Arc<Self> {
        let arrivals = Arc::new(Self { start, rate, due: Semaphore::new(0), taken: 0.into() });
        let clock = arrivals.clone();
        std::thread::spawn(move || {
            for due in (0..u32::MAX).map(|nth| clock.time_of(nth)) {
                let now = Instant::now();
                std::thread::sleep(due.min(end).saturating_duration_since(now));
                if due.max(now) >= end {
                    break;
                }
                clock.due.add_permits(1);
            }
            clock.due.close();
        });
        arrivals
    }

    fn time_of(&self, nth: u32) -> Instant {
        self.start + Duration::from_secs(nth.into()) / self.rate.get()
    }

    /// When the next call was due, or `None` once the run is over.
    async fn next(&self) -> Option<Instant> {
        self.due.acquire().await.ok()?.forget();
        Some(self.time_of(self.taken.fetch_add(1, Relaxed)))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;
    use std::sync::Mutex;

    use super::*;

    const BRIEFLY: Duration = Duration::from_millis(50);
    const READS: Load = Load {
        keys: 300,
        remote_only: false,
        zipf: None,
        value_size: 5,
        writes: 0,
        in_flight: 4,
        rate: None,
        time_every: NonZeroU32::MIN,
    };

    /// Holds the keys that end in 0. Its writes fail once it has 300 entries.
    #[derive(Default)]
    struct Table {
        entries: Mutex<HashMap<String, usize>>,
        read_time: Duration,
    }

    impl Target for Table {
        async fn get(&self, key: &String) -> Result<Option<usize>> {
            tokio::time::sleep(self.read_time).await;
            Ok(self.entries.lock().unwrap().get(key).copied())
        }

        async fn put(&self, key: &String, value: &String) -> Result<()> {
            let mut entries = self.entries.lock().unwrap();
            anyhow::ensure!(entries.len() < 300, "full");
            entries.insert(key.clone(), value.len());
            Ok(())
        }

        async fn perform(&self, _: &str, number: u32, _: &String) -> Result<bool> {
            Ok(self.entries.lock().unwrap().remove(&crate::key(number)).is_some())
        }

        fn holds(&self, key: &String) -> bool {
            key.ends_with('0')
        }
    }

    /// A busy machine can let a whole run go by without a call.
    async fn run_until(plan: &Arc<Plan<Table>>, enough: impl Fn(&Report) -> bool) -> Report {
        for seed in 0..200 {
            let report = plan.run(BRIEFLY, seed).await.unwrap();
            if enough(&report) {
                return report;
            }
        }
        panic!("no run made enough calls");
    }

    #[tokio::test]
    async fn reads_miss_before_a_fill_and_hit_after_it() {
        let plan = Plan::new(Table::default(), READS).unwrap();
        let before = run_until(&plan, |report| report.calls > 0).await;
        assert_eq!(before.misses, before.calls);
        plan.fill().await.unwrap();
        let after = run_until(&plan, |report| report.calls > 0).await;
        assert_eq!((after.misses, after.latencies.values().sum()), (0, after.calls));
    }

    #[tokio::test]
    async fn an_operation_meets_each_key_once_and_misses_where_it_has_no_effect() {
        let plan = Plan::new(Table::default(), READS).unwrap();
        plan.fill().await.unwrap();
        let first = plan.perform("remove", 100).await.unwrap();
        assert_eq!((first.calls, first.misses), (100, 0));
        let second = plan.perform("remove", 300).await.unwrap();
        assert_eq!((second.calls, second.misses), (300, 100));
    }

    #[tokio::test]
    async fn a_failed_call_counts_as_an_error_and_not_towards_the_rate() {
        let plan = Plan::new(Table::default(), Load { writes: 100, ..READS }).unwrap();
        plan.fill().await.unwrap();
        let report = run_until(&plan, |report| report.errors > 0).await;
        assert_eq!((report.calls, report.error.as_deref()), (0, Some("full")));
    }

    #[tokio::test]
    async fn a_remote_load_leaves_out_the_keys_that_the_caller_holds() {
        let load = Load { writes: 100, remote_only: true, ..READS };
        let plan = Plan::new(Table::default(), load).unwrap();
        run_until(&plan, |report| report.calls > 100).await;
        assert!(!plan.target.entries.lock().unwrap().keys().any(|key| key.ends_with('0')));
        assert!(Plan::new(Table::default(), Load { keys: 1, ..load }).is_err());
    }

    #[tokio::test]
    async fn at_a_fixed_rate_a_call_is_timed_from_when_it_was_due() {
        let slow = Table { read_time: Duration::from_millis(10), ..Table::default() };
        let load = Load { in_flight: 1, rate: NonZeroU32::new(1000), ..READS };
        let report = run_until(&Plan::new(slow, load).unwrap(), |report| report.calls >= 3).await;
        // The third call was due after 2 ms, and cannot have ended before 30.
        assert!(report.latency(1.0).unwrap() >= Duration::from_millis(28));
    }
}
