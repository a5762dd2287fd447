//! The acts of a [history](covey_sim::history) as Redis commands, and their replies as outcomes.

use std::sync::atomic::{AtomicI64, Ordering};

use covey_sim::history::{Act, Outcome};
use fastrand::Rng;

use super::caller::Failure;

/// A new value, so far from the others that increments never lead from one to another.
pub fn unused_value() -> i64 {
    static UNUSED: AtomicI64 = AtomicI64::new(1_000_000);
    UNUSED.fetch_add(1_000_000, Ordering::Relaxed)
}

/// Any write that needs no knowledge of what the key holds.
pub fn any_write(rng: &mut Rng) -> Act {
    let value = unused_value();
    rng.choice([Act::Put(value), Act::PutIfAbsent(value), Act::Incr, Act::Remove]).unwrap()
}

/// The command that does `act`.
pub fn command(act: Act, key: &str) -> String {
    match act {
        Act::Get => format!("GET {key}"),
        Act::Put(value) => format!("SET {key} {value}"),
        Act::PutIfAbsent(value) => format!("SET {key} {value} NX"),
        Act::CompareAndSet(old, new) => format!("SET {key} {new} IFEQ {old}"),
        Act::Incr => format!("INCR {key}"),
        Act::Remove => format!("DEL {key}"),
        Act::Inherit => unreachable!("no caller does that"),
    }
}

/// What the reply to that command, alone or in a transaction, tells. `None` means that the call
/// certainly did nothing.
pub fn outcome(act: Act, reply: &Result<String, Failure>) -> Option<Outcome> {
    let reply = match reply {
        Ok(reply) => reply.trim_matches(['[', ']']),
        Err(failure) => {
            return (failure.is_uncertain && act != Act::Get).then_some(Outcome::Unknown);
        }
    };
    Some(match act {
        Act::Put(_) => Outcome::Done,
        Act::Get | Act::Incr => Outcome::Value((reply != "nil").then(|| reply.parse().unwrap())),
        _ => Outcome::Applied(!matches!(reply, "nil" | "0")),
    })
}
