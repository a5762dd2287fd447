//! Commands on ordinary hashes, each of which is one entry.

use bytes::Bytes;
use covey::raw::Kind::Hash;
use covey::raw::{Action, Effect, Effects, FieldAction, Float, Packed, Query, Skip, Step};

use super::{each_named, edit, elements, found, look_up, read_all, remove, scan, scanned, value};
use crate::redis::commands::strings::{found_value, has_run, in_pairs, number};
use crate::redis::error::{CommandError, Outcome, SYNTAX};
use crate::redis::execute::plan::{Plan, Scope, effects, read, suited};
use crate::redis::resp::argument::{integer, lower};
use crate::redis::resp::value::Value;

fn set_fields(args: &[Bytes], command: &str) -> Outcome<Step> {
    let pairs = in_pairs(&args[1..], command)?;
    Ok(edit(&args[0], Hash, pairs.iter().map(|[name, value]| (name, value)).collect()))
}

/// Changes the field that the second argument names.
fn change(args: &[Bytes], action: FieldAction) -> Step {
    Step::new(args[0].clone(), Action::Field { name: args[1].clone(), action })
}

pub(crate) fn hget(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, _, it| Ok(value(Hash, it)?.into()))
}

pub(crate) fn hmget(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, args, it| {
        each_named(Hash, &args[1..], it, |found| found.cloned().into())
    })
}

pub(crate) fn hexists(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, _, it| Ok(value(Hash, it)?.is_some().into()))
}

pub(crate) fn hstrlen(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let step = look_up(&args[0], &args[1..]);
    Plan::one(step, |_, _, it| Ok(value(Hash, it)?.unwrap_or_default().len().into()))
}

pub(crate) fn hlen(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |_, _, it| Ok(found(Hash, it)?.len.into()))
}

pub(crate) fn hgetall(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read_all(&args[0], Hash), |_, _, it| Ok(Value::map(elements(Hash, it)?.iter())))
}

pub(crate) fn hkeys(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read_all(&args[0], Hash), |_, _, it| Ok(Value::array(elements(Hash, it)?.names())))
}

pub(crate) fn hvals(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read_all(&args[0], Hash), |_, _, it| Ok(Value::array(elements(Hash, it)?.values())))
}

pub(crate) fn hscan(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(scan(Hash, args)?, |_, args, it| scanned(Hash, args, it))
}

pub(crate) fn hset(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(set_fields(args, "hset")?, number)
}

pub(crate) fn hmset(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(set_fields(args, "hmset")?, |_, _, _| Ok(Value::OK))
}

pub(crate) fn hsetnx(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(change(args, FieldAction::SetNew(args[2].clone())), has_run)
}

pub(crate) fn hdel(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(remove(Hash, args), |_, _, it| Ok((-it.number).into()))
}

pub(crate) fn hgetdel(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let names = counted_fields(&args[1..])?;
    let removal = edit(&args[0], Hash, Packed::removing(names));
    Plan::all([look_up(&args[0], names), removal], |args, all| {
        let [read, _] = effects(all)?;
        let mut found = ahash::AHashMap::from_iter(elements(Hash, read)?.iter());
        Ok(Value::array(counted_fields(&args[1..])?.iter().map(|name| found.remove(name))))
    })
}

/// The names in `FIELDS count name...`.
pub(crate) fn counted_fields(args: &[Bytes]) -> Outcome<&[Bytes]> {
    match args {
        [word, count, names @ ..] if &*lower(word) == b"fields" => {
            let mismatch =
                "ERR numfields should be greater than 0 and match the provided number of fields";
            (integer(count)? == names.len() as i64)
                .then_some(names)
                .ok_or(CommandError::refused(mismatch))
        }
        _ => Err(SYNTAX),
    }
}

pub(crate) fn hincrby(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let step = change(args, FieldAction::Incr(integer(&args[2])?));
    Plan::all([step], |_, effects| Ok(sum(effects)?.number.into()))
}

pub(crate) fn hincrbyfloat(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    if !Float::parse(&args[2])?.is_finite() {
        return Err(CommandError::err("value is NaN or Infinity"));
    }
    let step = change(args, FieldAction::AddFloat(args[2].clone()));
    Plan::all([step], |_, effects| Ok(found_value(sum(effects)?).into()))
}

/// The effect of adding to a field.
fn sum(mut effects: Effects) -> Outcome<Effect> {
    let effect = effects.pop().unwrap_or_default();
    match effect.skipped {
        Some(Skip::NotAnInteger) => Err(CommandError::err("hash value is not an integer")),
        Some(Skip::NotAFloat) => Err(CommandError::err("hash value is not a float")),
        _ => suited(effect),
    }
}
