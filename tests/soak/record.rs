//! What happened in a soak, and the verdict on it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use covey_sim::history::Call;

/// How often each rule's breach is shown. The rest are only counted.
const EXAMPLES: u64 = 5;

pub(crate) struct Record {
    origin: Instant,
    pub(crate) history: Mutex<Vec<Call>>,
    pub(crate) calls: Tally,
    pub(crate) errors: Tally,
    pub(crate) faults: Tally,
    /// In bytes.
    pub(crate) flooded: AtomicU64,
    /// The longest call and what it was, through hosts that a fault spared and that it hit.
    longest: Mutex<[(Duration, String); 2]>,
    breaches: Tally,
}

impl Record {
    pub(crate) fn new() -> Self {
        Self {
            origin: Instant::now(),
            history: Mutex::default(),
            calls: Tally::default(),
            errors: Tally::default(),
            faults: Tally::default(),
            flooded: AtomicU64::new(0),
            longest: Mutex::default(),
            breaches: Tally::default(),
        }
    }

    /// The time since the load began.
    pub(crate) fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    pub(crate) fn say(&self, what: impl Display) {
        println!("{:>7.1} s  {what}", self.now().as_secs_f64());
    }

    pub(crate) fn timed(&self, took: Duration, was_hit: bool, call: impl FnOnce() -> String) {
        let longest = &mut self.longest.lock().unwrap()[usize::from(was_hit)];
        if took > longest.0 {
            *longest = (took, call());
        }
    }

    /// Fails the soak, which goes on all the same.
    pub(crate) fn broken(&self, rule: &str, evidence: impl Display) {
        if self.breaches.add(rule, 1) <= EXAMPLES {
            self.say(format_args!("BROKEN: {rule}: {evidence}"));
        }
    }

    pub(crate) fn print_figures(&self) {
        let [spared, hit] = &*self.longest.lock().unwrap();
        let flooded = self.flooded.load(Relaxed);
        let memories = flooded as f64 / (crate::MEMORY * crate::NODES.len() as u64) as f64;
        println!("calls   {}", self.calls.summary());
        println!("errors  {}", self.errors.summary());
        println!("faults  {}", self.faults.summary());
        println!("flood   {} MiB, {memories:.1} times all nodes' memory", flooded >> 20);
        println!("longest {:.2?} through a host that was spared ({})", spared.0, spared.1);
        println!("        {:.2?} through one that was hit, from its thaw ({})", hit.0, hit.1);
    }

    pub(crate) fn verdict(&self) -> bool {
        let has_passed = self.breaches.total() == 0;
        match has_passed {
            true => println!("verdict passed"),
            false => println!("verdict FAILED; breaches {}", self.breaches.summary()),
        }
        has_passed
    }
}

/// Counts by kind.
#[derive(Default)]
pub(crate) struct Tally(Mutex<BTreeMap<String, u64>>);

impl Tally {
    /// Returns the kind's new count.
    pub(crate) fn add(&self, kind: &str, amount: u64) -> u64 {
        let mut counts = self.0.lock().unwrap();
        *counts.entry(kind.into()).and_modify(|count| *count += amount).or_insert(amount)
    }

    fn total(&self) -> u64 {
        self.0.lock().unwrap().values().sum()
    }

    fn summary(&self) -> String {
        let each = |(kind, count)| format!("{kind} {count}");
        let kinds = Vec::from_iter(self.0.lock().unwrap().iter().map(each));
        format!("{} ({})", self.total(), kinds.join(", "))
    }
}
