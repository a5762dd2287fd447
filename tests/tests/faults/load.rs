//! Callers on every node's Redis port, and the record of what each was told.
//!
//! Each caller keeps to one key on one node. So while some wait for a failed owner, the others go
//! on probing what a cut-off node owns or has near copies of.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};
use std::{io, mem};

use covey_sim::history::{Act, Call, Outcome};
use covey_tests::processes::{Answer, Redis};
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
    pub(crate) fn add(&mut self, node: usize, address: SocketAddr, password: &str, slower: u32) {
        for (key, writes) in (0..KEYS).flat_map(|key| [(key, false), (key, true)]) {
            let pause = slower * if writes { WRITE_PAUSES[key % 2] } else { READ_PAUSE };
            let mut caller = Caller { address, password: password.into(), redis: None };
            let mut rng = Rng::with_seed(self.0.len() as u64);
            let calls = Arc::new(Mutex::new(Vec::new()));
            let record = Arc::downgrade(&calls);
            self.0.push((node, calls));
            thread::spawn(move || {
                while let Some(calls) = record.upgrade() {
                    let act = if writes { a_write(key, &mut rng) } else { Act::Get };
                    calls.lock().unwrap().push(caller.call(key, act));
                    sleep(pause.mul_f64(0.5 + rng.f64()));
                }
            });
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
    // Far enough apart that increments never lead from one value to another.
    static UNUSED: AtomicI64 = AtomicI64::new(1_000_000);
    let unique = UNUSED.fetch_add(1_000_000, Ordering::Relaxed);
    let any = [Act::Put(unique), Act::PutIfAbsent(unique), Act::Incr, Act::Remove];
    if key.is_multiple_of(3) { Act::Incr } else { any[rng.usize(..any.len())] }
}

struct Caller {
    address: SocketAddr,
    password: String,
    redis: Option<Redis>,
}

impl Caller {
    fn call(&mut self, key: usize, act: Act) -> Attempt {
        let command = match act {
            Act::Get => format!("GET load:{key}"),
            Act::Put(value) => format!("SET load:{key} {value}"),
            Act::PutIfAbsent(value) => format!("SET load:{key} {value} NX"),
            Act::Incr => format!("INCR load:{key}"),
            Act::Remove => format!("DEL load:{key}"),
            Act::CompareAndSet(..) => unreachable!("the load has none"),
        };
        let unknown = (act != Act::Get).then_some(Outcome::Unknown);
        let began = Instant::now();
        let answer = self.connect().map(|redis| redis.call(&Vec::from_iter(command.split(' '))));
        let ended = Instant::now();
        let (outcome, error) = match answer {
            Err(error) => (None, Some(error.to_string())),
            Ok(Err(error)) => {
                self.redis = None;
                (unknown, Some(error.to_string()))
            }
            Ok(Ok(Answer::Error(text))) if text.starts_with("UNCERTAIN") => (unknown, Some(text)),
            Ok(Ok(Answer::Error(text))) => (None, Some(text)),
            Ok(Ok(answer)) => (Some(outcome(act, answer)), None),
        };
        Attempt { key, act, outcome, error, began, ended }
    }

    fn connect(&mut self) -> io::Result<&mut Redis> {
        let log_in = || {
            let mut redis = Redis::connect(self.address)?;
            redis.call(&["AUTH", &self.password]).map(|_| redis)
        };
        let redis = self.redis.take().map_or_else(log_in, Ok)?;
        Ok(self.redis.insert(redis))
    }
}

fn outcome(act: Act, answer: Answer) -> Outcome {
    match (act, answer) {
        (Act::Put(_), _) => Outcome::Done,
        (Act::PutIfAbsent(_), answer) => Outcome::Applied(answer != Answer::Nil),
        (Act::Remove, answer) => Outcome::Applied(answer == "1".into()),
        (_, Answer::Value(digits)) => {
            Outcome::Value(Some(String::from_utf8(digits).unwrap().parse().unwrap()))
        }
        _ => Outcome::Value(None),
    }
}
