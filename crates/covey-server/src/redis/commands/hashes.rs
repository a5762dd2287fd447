//! Commands on ordinary hashes, each of which is one entry.

use ahash::AHashMap;
use bytes::Bytes;
use covey::raw::{Action, Content, Effect, Effects, FieldAction, Float, Life, Query, Skip, Step};

use super::strings::{found_value, has_run, number};
use crate::redis::error::{CommandError, Outcome, SYNTAX, TOO_LARGE, WRONG_TYPE};
use crate::redis::execute::plan::{Plan, Scope, read, suited};
use crate::redis::resp::argument::{ScanOptions, integer, lower, scan_cursor};
use crate::redis::resp::value::{MAX_REPLY, Value};

/// The most fields that `HRANDFIELD` picks with repeats.
const MAX_PICKS: u64 = 1 << 20;

pub(super) type Fields = Vec<(Bytes, Bytes)>;

/// What a read found. A missing hash is an empty one.
#[derive(Default)]
struct Read {
    len: u64,
    fields: Fields,
    cursor: u64,
}

impl Read {
    fn of(effect: Effect) -> Outcome<Self> {
        match effect.found.map(|found| found.content) {
            None => Ok(Self::default()),
            Some(Content::Hash { len, fields, cursor }) => Ok(Self { len, fields, cursor }),
            Some(Content::Plain { .. }) => Err(WRONG_TYPE),
        }
    }

    /// The value of the one field that was asked for.
    fn value(effect: Effect) -> Outcome<Option<Bytes>> {
        Ok(Self::of(effect)?.fields.pop().map(|(_, value)| value))
    }

    fn by_name(effect: Effect) -> Outcome<AHashMap<Bytes, Bytes>> {
        Ok(Self::of(effect)?.fields.into_iter().collect())
    }
}

fn look_up(key: &Bytes, names: &[Bytes]) -> Step {
    read(key, Query::Fields(names.to_vec()))
}

fn edit(key: &Bytes, edits: impl Iterator<Item = (Bytes, Option<Bytes>)>) -> Step {
    Step::new(
        key.clone(),
        Action::Fields { edits: edits.collect(), replace: false, life: Life::KEEP },
    )
}

fn set_fields(args: &[Bytes], command: &str) -> Outcome<Step> {
    let (pairs, []) = args[1..].as_chunks() else { return Err(CommandError::arity(command)) };
    Ok(edit(&args[0], pairs.iter().cloned().map(|[name, value]| (name, Some(value)))))
}

fn remove_fields(key: &Bytes, names: &[Bytes]) -> Step {
    edit(key, names.iter().map(|name| (name.clone(), None)))
}

/// Changes the field that the second argument names.
fn change(args: &[Bytes], action: FieldAction) -> Step {
    Step::new(args[0].clone(), Action::Field { name: args[1].clone(), action })
}

fn bounded(reply: Value) -> Outcome {
    if reply.size() > MAX_REPLY { Err(TOO_LARGE) } else { Ok(reply) }
}

pub(crate) fn hget(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, _, it| Ok(Read::value(it)?.into()))
}

pub(crate) fn hmget(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, args, it| {
        let found = Read::by_name(it)?;
        bounded(Value::array(args[1..].iter().map(|name| found.get(name).cloned())))
    })
}

pub(crate) fn hexists(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, _, it| Ok(Read::value(it)?.is_some().into()))
}

pub(crate) fn hstrlen(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(look_up(&args[0], &args[1..]), |_, _, it| {
        Ok(Read::value(it)?.unwrap_or_default().len().into())
    })
}

pub(crate) fn hlen(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |_, _, it| Ok(Read::of(it)?.len.into()))
}

pub(crate) fn hgetall(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::All), |_, _, it| Ok(Value::map(Read::of(it)?.fields)))
}

pub(crate) fn hkeys(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::All), |_, _, it| {
        Ok(Value::array(Read::of(it)?.fields.into_iter().map(|(name, _)| name)))
    })
}

pub(crate) fn hvals(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::All), |_, _, it| {
        Ok(Value::array(Read::of(it)?.fields.into_iter().map(|(_, value)| value)))
    })
}

pub(crate) fn hrandfield(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Sample::parse(&args[1..])?;
    Plan::one(read(&args[0], Query::All), |_, args, it| {
        Sample::parse(&args[1..])?.draw(Read::of(it)?.fields)
    })
}

pub(crate) fn hscan(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let options = ScanOptions::parse(scan_cursor(&args[1])?, &args[2..], true);
    let query =
        options.map_or(Query::Head, |it| Query::Page { cursor: it.cursor, limit: it.count });
    Plan::one(read(&args[0], query), |_, args, it| match Read::of(it)? {
        // Valkey looks at the key before the options.
        Read { len: 0, .. } => Ok(Value::array(["0".into(), Value::Array(Vec::new())])),
        Read { fields, cursor, .. } => {
            Ok(scanned(&ScanOptions::parse(0, &args[2..], true)?, fields, cursor))
        }
    })
}

/// The reply of `HSCAN`.
pub(super) fn scanned(options: &ScanOptions, fields: Fields, cursor: u64) -> Value {
    let matching = fields.into_iter().filter(|(name, _)| options.pattern.matches(name));
    let words = matching.flat_map(|(name, value)| [Some(name), options.values.then_some(value)]);
    Value::array([cursor.to_string().into(), Value::array(words.flatten())])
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
    Plan::one(remove_fields(&args[0], &args[1..]), |_, _, it| Ok((-it.number).into()))
}

pub(crate) fn hgetdel(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let names = counted_fields(&args[1..])?;
    Plan::all([look_up(&args[0], names), remove_fields(&args[0], names)], |args, effects| {
        let mut found = Read::by_name(effects.into_iter().next().unwrap_or_default())?;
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

/// What `HRANDFIELD` asks for.
pub(super) struct Sample {
    /// Below 0, fields may repeat.
    count: Option<i64>,
    values: bool,
}

impl Sample {
    pub(super) fn parse(args: &[Bytes]) -> Outcome<Self> {
        let count = args.first().map(|count| integer(count)).transpose()?;
        if count.is_some_and(|count| count < 0 && count.unsigned_abs() > MAX_PICKS) {
            return Err(CommandError::err("value is out of range"));
        }
        match args {
            [] | [_] => Ok(Self { count, values: false }),
            [_, option] if &*lower(option) == b"withvalues" => Ok(Self { count, values: true }),
            _ => Err(SYNTAX),
        }
    }

    pub(super) fn draw(self, mut fields: Fields) -> Outcome {
        let any = || fastrand::choice(&fields).cloned();
        let picks: Fields = match self.count {
            None => return Ok(any().map(|(name, _)| name).into()),
            Some(count @ ..0) => (count..0).map_while(|_| any()).collect(),
            Some(count) => {
                fastrand::shuffle(&mut fields);
                fields.into_iter().take(count.try_into().unwrap_or(usize::MAX)).collect()
            }
        };
        let picks = picks.into_iter();
        bounded(if self.values {
            Value::Pairs(picks.map(|(name, value)| (name.into(), value.into())).collect())
        } else {
            Value::array(picks.map(|(name, _)| name))
        })
    }
}
