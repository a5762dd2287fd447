//! The checks that a call passes before it is sent, and again before it is run.

use std::collections::BTreeSet;

use super::call::error::Error;
use super::call::op::{Action, Condition, MAX_KEY, Op, Query, Step};
use super::change::{OVERHEAD, size_of_edits};
use super::id::PartitionId;
use super::slot::{partition_of, slot_of};

/// The most bytes in one call: a value, the value that it is compared with, and their keys.
pub(crate) fn max_call(max_value: u64) -> u64 {
    max_value.saturating_mul(2).saturating_add(1 << 20)
}

/// The most bytes in one message: a call's changes, its recorded reply, and a chunk's slack.
pub(crate) fn max_message(max_value: u64) -> u64 {
    max_call(max_value).saturating_mul(2).saturating_add(4 << 20)
}

/// The partition that runs `op`.
pub(crate) fn partition_for(op: &Op, partitions: u16) -> Result<PartitionId, Error> {
    match op {
        Op::Clear { partition, .. } | Op::Count { partition, .. } | Op::Scan { partition, .. } => {
            (partition.0 < partitions)
                .then_some(*partition)
                .ok_or_else(|| invalid("there is no such partition"))
        }
        _ => op
            .keys()
            .next()
            .map(|key| partition_of(key, partitions))
            .ok_or_else(|| invalid("a write needs at least one step")),
    }
}

pub(crate) fn check(op: &Op, max_value: u64) -> Result<(), Error> {
    if let Some(key) = op.keys().find(|key| key.len() > MAX_KEY) {
        return Err(Error::KeyTooLarge { size: key.len() as u64, limit: MAX_KEY as u64 });
    }
    if let Op::Write(steps) = op {
        steps.iter().try_for_each(|step| check_step(step, max_value))?;
        if steps.len() > 1 {
            check_batch(steps)?;
        }
        check_moves(steps)?;
    }
    fits(size_of_op(op), max_call(max_value), "max_value")
}

fn check_step(step: &Step, max_value: u64) -> Result<(), Error> {
    match &step.action {
        Action::Put { value, .. } => fits(value.len(), max_value, "max_value"),
        Action::Fields { edits, .. } | Action::MoveHash { edits, .. } => {
            if edits.len() > 1 && !distinct(edits.iter().map(|(field, _)| &field[..])) {
                return Err(invalid("a write names one field twice"));
            }
            edits.iter().try_for_each(|(field, value)| {
                fits(
                    field.len() + value.as_ref().map_or(0, |value| value.len()),
                    max_value,
                    "max_value",
                )
            })
        }
        _ => Ok(()),
    }
}

fn check_batch(steps: &[Step]) -> Result<(), Error> {
    if steps.windows(2).any(|pair| slot_of(&pair[0].key) != slot_of(&pair[1].key)) {
        return Err(invalid("the keys of one write must share a slot; give them one {tag}"));
    }
    if !distinct(steps.iter().map(|step| &step.key[..])) {
        return Err(invalid("a write names one key twice"));
    }
    Ok(())
}

/// Each hash that moves must leave a key that the write replaces, for one other.
fn check_moves(steps: &[Step]) -> Result<(), Error> {
    let mut replaced = None;
    for step in steps {
        let Action::MoveHash { from, .. } = &step.action else { continue };
        let replaced = replaced.get_or_insert_with(|| {
            BTreeSet::from_iter(steps.iter().filter(|it| it.action.replaces()).map(|it| &it.key))
        });
        if !replaced.remove(from) {
            return Err(invalid("a write moves a hash without replacing the key that it leaves"));
        }
    }
    Ok(())
}

/// At least the bytes that `op` takes in a message.
pub(crate) fn size_of_op(op: &Op) -> usize {
    let step_size = |step: &Step| {
        let compared = if let Condition::Equals(value) = &step.when { value.len() } else { 0 };
        compared
            + match &step.action {
                Action::Put { value, .. } => value.len(),
                Action::Fields { edits, .. } => size_of_edits(edits),
                Action::MoveHash { from, edits, .. } => {
                    from.len() + OVERHEAD + size_of_edits(edits)
                }
                _ => 0,
            }
    };
    let payload = match op {
        Op::Write(steps) => steps.iter().map(step_size).sum(),
        Op::Inspect { query: Query::Fields(fields), .. } => {
            fields.iter().map(|field| field.len() + 5).sum()
        }
        _ => 0,
    };
    payload + op.keys().map(|key| key.len() + OVERHEAD).sum::<usize>()
}

/// Refuses a size that is over the limit which `setting` sets.
pub(crate) fn fits(size: usize, limit: u64, setting: &str) -> Result<(), Error> {
    match size as u64 {
        size if size > limit => Err(Error::ValueTooLarge { size, limit, setting: setting.into() }),
        _ => Ok(()),
    }
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a [u8]>) -> bool {
    let mut seen = BTreeSet::new();
    names.all(|name| seen.insert(name))
}

fn invalid(why: &str) -> Error {
    Error::Invalid(why.into())
}
