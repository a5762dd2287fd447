//! Writes without end to keys whose values would fill all nodes' memory ten times.

use std::sync::atomic::Ordering::Relaxed;
use std::thread::Scope;
use std::time::Duration;

use fastrand::Rng;

use crate::session::{Session, is_node};
use crate::stories::filler;
use crate::{ENDURING_NODE, MEMORY, NODES, STEADY_CLIENT, STEADY_NODE, Soak};

/// Values take from 100 bytes to this many.
const LARGEST: u64 = 8_000;
/// Each writer's host and cache. There are several, so that slow calls hardly slow the flood.
const WRITERS: [(usize, &str); 4] =
    [(STEADY_NODE, "a"), (STEADY_NODE, "b"), (ENDURING_NODE, "c"), (STEADY_CLIENT, "pages")];
/// For each writer.
const KEYS: u64 = 10 * MEMORY * NODES.len() as u64 / (LARGEST / 2) / WRITERS.len() as u64;
const BATCH: u64 = 24;
const PAUSE: Duration = Duration::from_millis(100);
/// Far enough back that a read finds values in memory, on disk and evicted.
const LOOK_BACK: u64 = 10_000;

pub(crate) fn start<'a>(soak: &'a Soak, scope: &'a Scope<'a, '_>) {
    for (host, cache) in WRITERS {
        let (mut session, mut written) = (Session::new(soak, host), 0);
        soak.repeat(scope, PAUSE, move |rng| {
            if write_batch(&mut session, cache, written) {
                written += BATCH;
                let old = rng.u64(written.saturating_sub(LOOK_BACK)..written);
                // A second read makes a near copy, so the near caches are soon full too.
                for nth in [old, written - 1, written - 1] {
                    session.expect(&format!("GET {cache}:{}", nth % KEYS), &[&value(nth), "nil"]);
                }
            }
        });
    }
}

/// What the `nth` write stores. It differs from every earlier value of its key.
fn value(nth: u64) -> String {
    filler(&nth.to_string(), Rng::with_seed(nth).u64(100..LARGEST) as usize)
}

fn write_batch(session: &mut Session, cache: &str, first: u64) -> bool {
    let entries = (first..first + BATCH).map(|nth| format!("{} {}", nth % KEYS, value(nth)));
    let request = match is_node(session.host) {
        true => Vec::from_iter(entries.map(|entry| format!("SET {cache}:{entry}"))).join("\n"),
        false => format!("put_many {cache}: {}", Vec::from_iter(entries).join(" ")),
    };
    session.soak.record.flooded.fetch_add(request.len() as u64, Relaxed);
    session.expect(&request, &["OK"])
}
