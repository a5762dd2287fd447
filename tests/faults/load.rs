//! Callers on every node's Redis port, and the record of what each was told.
//!
//! Each caller keeps to one key on one node. So while some wait for a failed owner, the others go
//! on probing what a cut-off node owns or has near copies of. The bank's callers are the
//! exception: each of their calls spans nodes.

use std::mem;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use covey_sim::history::{Act, Call, Outcome};
use covey_tests::processes::{Caller, register};
use fastrand::Rng;

use crate::bank::{Finding, JOBS, Job};

const KEYS: usize = 18;
const READ_PAUSE: Duration = Duration::from_millis(10);
/// By key. Near copies are kept only of keys that are read more than written.
const WRITE_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(300)];
const TRANSFER_PAUSE: Duration = Duration::from_millis(30);

/// One call, which unlike a history's may have been refused.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    work: Work,
    pub(crate) error: Option<String>,
    pub(crate) began: Instant,
    pub(crate) ended: Instant,
}

#[derive(Clone, Debug)]
enum Work {
    /// The outcome is `None` if it certainly did nothing.
    Register { key: usize, act: Act, outcome: Option<Outcome> },
    /// There is no finding if it failed.
    Bank { job: Job, finding: Option<Finding> },
}

/// Each caller's node and calls. A caller holds its lock during a call, so whoever reads the record
/// waits for that call, and it ends when its record is dropped.
#[derive(Default)]
pub(crate) struct Load(Vec<(usize, Arc<Mutex<Vec<Attempt>>>)>);

impl Load {
    /// Starts a reader and a writer for each key, and a caller for each of the bank's jobs, at
    /// `slower` times below the usual pace.
    pub(crate) fn add(&mut self, node: usize, caller: &Caller, slower: u32) {
        for (key, writes) in (0..KEYS).flat_map(|key| [(key, false), (key, true)]) {
            let pause = slower * if writes { WRITE_PAUSES[key % 2] } else { READ_PAUSE };
            let mut caller = caller.clone();
            self.repeat(node, pause, move |rng| {
                let act = if writes { a_write(key, rng) } else { Act::Get };
                let reply = caller.ask(&register::command(act, &format!("load:{key}")));
                let outcome = register::outcome(act, &reply);
                (Work::Register { key, act, outcome }, reply.err().map(|failure| failure.text))
            });
        }
        for job in JOBS {
            let pause = slower * if job == Job::Audit { READ_PAUSE } else { TRANSFER_PAUSE };
            let mut caller = caller.clone();
            self.repeat(node, pause, move |rng| {
                let result = job.run(&mut caller, rng);
                (Work::Bank { job, finding: result.clone().ok() }, result.err())
            });
        }
    }

    /// Starts a caller. Each `call` returns what it did, and its error if it had one.
    fn repeat(
        &mut self,
        node: usize,
        pause: Duration,
        mut call: impl FnMut(&mut Rng) -> (Work, Option<String>) + Send + 'static,
    ) {
        let mut rng = Rng::with_seed(self.0.len() as u64);
        let calls = Arc::new(Mutex::new(Vec::new()));
        let record = Arc::downgrade(&calls);
        self.0.push((node, calls));
        thread::spawn(move || {
            while let Some(calls) = record.upgrade() {
                let mut held = calls.lock().unwrap();
                let began = Instant::now();
                let (work, error) = call(&mut rng);
                held.push(Attempt { work, error, began, ended: Instant::now() });
                drop(held);
                drop(calls);
                sleep(pause.mul_f64(0.5 + rng.f64()));
            }
        });
    }

    /// Ends the callers of `node` after their running calls, and keeps their record.
    pub(crate) fn retire(&mut self, node: usize) {
        for (_, calls) in self.0.iter_mut().filter(|(through, _)| *through == node) {
            let mut shared = mem::take(calls);
            *calls = loop {
                match Arc::try_unwrap(shared) {
                    Ok(record) => break Arc::new(record),
                    Err(still) => shared = still,
                }
                sleep(Duration::from_millis(1));
            };
        }
    }

    /// The calls through `nodes` that ended after `time`, with those that are running now.
    pub(crate) fn calls_since(&self, time: Instant, nodes: &[usize]) -> Vec<Attempt> {
        let records = self.0.iter().filter(|(node, _)| nodes.contains(node));
        let recent =
            |calls: &[Attempt]| calls[calls.partition_point(|c| c.ended < time)..].to_vec();
        records.flat_map(|(_, calls)| recent(&calls.lock().unwrap())).collect()
    }

    /// What the bank's callers found in the calls that began after `time`.
    pub(crate) fn findings_since(&self, time: Instant) -> Vec<(Job, Finding)> {
        let nodes = Vec::from_iter(self.0.iter().map(|(node, _)| *node));
        let calls = self.calls_since(time, &nodes).into_iter().filter(|call| call.began >= time);
        let findings = calls.filter_map(|call| match call.work {
            Work::Bank { job, finding } => Some((job, finding?)),
            Work::Register { .. } => None,
        });
        findings.collect()
    }

    /// Stops the callers, and returns the registers' calls that did or may have done something.
    pub(crate) fn history(&mut self, origin: Instant) -> Vec<Call> {
        // While every lock is held no call runs, so no read can have seen an unrecorded write.
        let callers = mem::take(&mut self.0);
        let records: Vec<_> = callers.iter().map(|(_, calls)| calls.lock().unwrap()).collect();
        let mut history = Vec::new();
        for (caller, record) in records.iter().enumerate() {
            for &Attempt { ref work, began, ended, .. } in record.iter() {
                let &Work::Register { key, act, outcome } = work else { continue };
                let (key, began, ended) = (key.to_string(), began - origin, ended - origin);
                history.extend(outcome.map(|outcome| Call {
                    caller,
                    key,
                    began,
                    ended,
                    act,
                    outcome,
                }));
            }
        }
        history
    }
}

/// Every third key is only ever incremented, so no later write can hide a lost or doubled one.
fn a_write(key: usize, rng: &mut Rng) -> Act {
    if key.is_multiple_of(3) { Act::Incr } else { register::any_write(rng) }
}
