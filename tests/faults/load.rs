//! Callers on every node's Redis port, and the record of what each was told.
//!
//! Each caller keeps to one key on one node. So while some wait for a failed owner, the others go
//! on probing what a cut-off node owns or has near copies of.

use std::mem;
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use covey_sim::history::{Act, Call, Outcome};
use covey_tests::processes::{Caller, register};
use fastrand::Rng;

const KEYS: usize = 18;
const READ_PAUSE: Duration = Duration::from_millis(10);
/// By key. Near copies are kept only of keys that are read more than written.
const WRITE_PAUSES: [Duration; 2] = [Duration::from_millis(10), Duration::from_millis(300)];

/// One call, which unlike a history's may have been refused.
#[derive(Clone, Debug)]
pub(crate) struct Attempt {
    key: usize,
    act: Act,
    /// `None` if it certainly did nothing.
    outcome: Option<Outcome>,
    pub(crate) error: Option<String>,
    pub(crate) began: Instant,
    pub(crate) ended: Instant,
}

/// Each caller's node and calls. A caller holds its lock during a call, so whoever reads the record
/// waits for that call, and it ends when its record is dropped.
#[derive(Default)]
pub(crate) struct Load(Vec<(usize, Arc<Mutex<Vec<Attempt>>>)>);

impl Load {
    /// Starts a reader and a writer for each key, at `slower` times below the usual pace.
    pub(crate) fn add(&mut self, node: usize, caller: &Caller, slower: u32) {
        for (key, writes) in (0..KEYS).flat_map(|key| [(key, false), (key, true)]) {
            let pause = slower * if writes { WRITE_PAUSES[key % 2] } else { READ_PAUSE };
            let mut caller = caller.clone();
            let mut rng = Rng::with_seed(self.0.len() as u64);
            let calls = Arc::new(Mutex::new(Vec::new()));
            let record = Arc::downgrade(&calls);
            self.0.push((node, calls));
            thread::spawn(move || {
                while let Some(calls) = record.upgrade() {
                    let act = if writes { a_write(key, &mut rng) } else { Act::Get };
                    calls.lock().unwrap().push(attempt(&mut caller, key, act));
                    drop(calls);
                    sleep(pause.mul_f64(0.5 + rng.f64()));
                }
            });
        }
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

    /// Stops the callers, and returns the calls that did or may have done something.
    pub(crate) fn history(&mut self, origin: Instant) -> Vec<Call> {
        // While every lock is held no call runs, so no read can have seen an unrecorded write.
        let callers = mem::take(&mut self.0);
        let records: Vec<_> = callers.iter().map(|(_, calls)| calls.lock().unwrap()).collect();
        let mut history = Vec::new();
        for (caller, record) in records.iter().enumerate() {
            for &Attempt { key, act, outcome, began, ended, .. } in record.iter() {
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

fn attempt(caller: &mut Caller, key: usize, act: Act) -> Attempt {
    let began = Instant::now();
    let reply = caller.ask(&register::command(act, &format!("load:{key}")));
    let ended = Instant::now();
    let outcome = register::outcome(act, &reply);
    Attempt { key, act, outcome, error: reply.err().map(|failure| failure.text), began, ended }
}
