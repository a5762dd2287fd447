//! What callers did and saw, and whether each key behaved as one register. The search for an
//! order is Porcupine's.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::time::Duration;

use porcupine_rs::{Model, Operation};

/// What a caller asked of a key that holds an integer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Act {
    /// Answered by [`Outcome::Value`].
    Get,
    /// Answered by [`Outcome::Done`].
    Put(i64),
    /// Answered by [`Outcome::Applied`].
    PutIfAbsent(i64),
    /// From the first value to the second. Answered by [`Outcome::Applied`].
    CompareAndSet(i64, i64),
    /// Adds one. Answered by [`Outcome::Value`], with the sum.
    Incr,
    /// Answered by [`Outcome::Applied`], which tells whether there was an entry, or by `Done`.
    Remove,
    /// Nobody's call: the key may hold anything, as when a cluster begins with another's copies.
    Inherit,
}

/// What the caller was told. A call that certainly did nothing is left out of the history.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    /// The key's value.
    Value(Option<i64>),
    /// The write happened.
    Done,
    /// Whether the write's condition held.
    Applied(bool),
    /// The write may take effect at any time after it began, or never.
    Unknown,
}

/// One call.
#[derive(Clone, Debug)]
pub struct Call {
    /// Who made it, for the report.
    pub caller: usize,
    /// The key.
    pub key: String,
    /// When it began, on a clock that all callers share.
    pub began: Duration,
    /// When it ended.
    pub ended: Duration,
    /// What it asked.
    pub act: Act,
    /// What it was told.
    pub outcome: Outcome,
}

/// `FLEETING` registers may lose their value at any time, as entries that expire or are evicted.
#[derive(Clone)]
struct Register<const FLEETING: bool>;

/// What a key holds, or `None` while no call has shown that.
type Held = Option<Option<i64>>;

fn step(value: Option<i64>, act: Act, outcome: Outcome) -> Option<Held> {
    let conditional =
        |holds: bool, next| (if holds { next } else { value }, Outcome::Applied(holds));
    let (next, expected) = match act {
        Act::Get => (value, Outcome::Value(value)),
        Act::Put(new) => (Some(new), Outcome::Done),
        Act::PutIfAbsent(new) => conditional(value.is_none(), Some(new)),
        Act::CompareAndSet(old, new) => conditional(value == Some(old), Some(new)),
        Act::Incr => (Some(value.unwrap_or(0) + 1), Outcome::Value(Some(value.unwrap_or(0) + 1))),
        Act::Remove if outcome == Outcome::Done => (None, outcome),
        Act::Remove => conditional(value.is_some(), None),
        Act::Inherit => return Some(None),
    };
    [expected, Outcome::Unknown].contains(&outcome).then_some(Some(next))
}

/// What a call shows of a key that could have held anything.
fn reveal(act: Act, outcome: Outcome) -> Held {
    match (act, outcome) {
        (_, Outcome::Value(value)) => Some(value),
        (Act::Put(new), _) => Some(Some(new)),
        (Act::PutIfAbsent(new) | Act::CompareAndSet(_, new), Outcome::Applied(true)) => {
            Some(Some(new))
        }
        (Act::Remove, _) => Some(None),
        _ => None,
    }
}

impl<const FLEETING: bool> Model for Register<FLEETING> {
    type State = Held;
    type Op = (Act, Outcome);
    type Metadata = ();

    fn init() -> Held {
        Some(None)
    }

    fn step(&held: &Held, &(act, outcome): &Self::Op) -> (bool, Held) {
        let Some(value) = held else { return (true, reveal(act, outcome)) };
        let after_loss = || step(None, act, outcome).filter(|_| FLEETING);
        // If this one took effect at all, it found the key missing.
        let next = match (act, outcome) {
            (Act::PutIfAbsent(_), Outcome::Unknown) => {
                after_loss().or_else(|| step(value, act, outcome))
            }
            _ => step(value, act, outcome).or_else(after_loss),
        };
        (next.is_some(), next.flatten())
    }
}

fn is_linearizable<const FLEETING: bool>(calls: &[&Call]) -> bool {
    let operation = |call: &&Call| Operation::<Register<FLEETING>> {
        client_id: None,
        call_time: call.began.as_nanos() as i64,
        return_time: if call.outcome == Outcome::Unknown {
            i64::MAX
        } else {
            call.ended.as_nanos() as i64
        },
        op: (call.act, call.outcome),
        metadata: None,
    };
    porcupine_rs::check_operations(&Vec::from_iter(calls.iter().map(operation)))
}

/// Checks that each key's calls fit one order that respects real time. That rules out a stale
/// read, a lost write and a doubled one. Keys start missing, and those for which `fleeting` is
/// true may also go missing at any time.
///
/// The error shows the calls that lead up to the first one that cannot be explained.
pub fn check(calls: &[Call], fleeting: impl Fn(&str) -> bool) -> Result<(), String> {
    let mut by_key: BTreeMap<&str, Vec<&Call>> = BTreeMap::new();
    calls.iter().for_each(|call| by_key.entry(&call.key).or_default().push(call));
    for (key, mut calls) in by_key {
        let fits = if fleeting(key) { is_linearizable::<true> } else { is_linearizable::<false> };
        if !fits(&calls) {
            calls.sort_by_key(|call| call.ended);
            return Err(explain(key, &calls, fits));
        }
    }
    Ok(())
}

fn explain(key: &str, calls: &[&Call], fits: fn(&[&Call]) -> bool) -> String {
    let as_known_at = |time: Duration| {
        let begun = calls
            .iter()
            .filter(|call| call.began <= time && (call.ended <= time || call.act != Act::Get));
        let open = |call: &&Call| Call {
            outcome: if call.ended <= time { call.outcome } else { Outcome::Unknown },
            ..(*call).clone()
        };
        Vec::from_iter(begun.map(open))
    };
    let first = calls.partition_point(|last| fits(&Vec::from_iter(&as_known_at(last.ended))));
    let mut report =
        format!("key {key:?} is not linearizable; the last call here cannot be explained:\n");
    for Call { caller, began, ended, act, outcome, .. } in
        calls.iter().take(first + 1).skip(first.saturating_sub(14))
    {
        _ = writeln!(
            report,
            "  {began:>12.3?} to {ended:>12.3?}  caller {caller}: {act:?} -> {outcome:?}"
        );
    }
    report
}

#[cfg(test)]
mod tests {
    use super::Act::*;
    use super::Outcome::*;
    use super::*;

    fn in_turn(calls: &[(Act, Outcome)], fleeting: bool) -> Result<(), String> {
        let call = |(at, &(act, outcome)): (u64, _)| Call {
            caller: 0,
            key: "k".into(),
            began: crate::ms(2 * at),
            ended: crate::ms(2 * at + 1),
            act,
            outcome,
        };
        check(&Vec::from_iter((0..).zip(calls).map(call)), |_| fleeting)
    }

    #[test]
    fn a_stale_read_a_lost_write_a_doubled_write_and_two_winners_are_all_caught() {
        assert!(in_turn(&[(Put(1), Done), (Put(2), Done), (Get, Value(Some(1)))], true).is_err());
        assert!(in_turn(&[(Put(1), Done), (Get, Value(None))], false).is_err());
        assert!(in_turn(&[(Incr, Unknown), (Get, Value(Some(2)))], false).is_err());
        assert!(
            in_turn(&[(PutIfAbsent(1), Applied(true)), (PutIfAbsent(2), Applied(true))], false)
                .is_err()
        );
    }

    #[test]
    fn a_fleeting_entry_may_go_but_not_come_back() {
        let gone = [(Put(1), Done), (Get, Value(None)), (Get, Value(Some(1)))];
        assert!(in_turn(&gone[..2], true).is_ok());
        assert!(in_turn(&gone, true).is_err());
    }

    #[test]
    fn an_inherited_key_may_hold_anything_but_only_one_thing() {
        let calls = [(Inherit, Done), (Get, Value(Some(7))), (Get, Value(Some(8)))];
        assert!(in_turn(&calls[..2], false).is_ok());
        assert!(in_turn(&calls, false).is_err());
    }

    #[test]
    fn a_write_of_unknown_fate_may_land_late_or_never() {
        assert!(
            in_turn(&[(Put(1), Unknown), (Get, Value(None)), (Get, Value(Some(1)))], false).is_ok()
        );
        assert!(in_turn(&[(Put(1), Unknown), (Get, Value(None))], false).is_ok());
    }
}
