//! Commands on ordinary hashes, each of which is one entry.

use ahash::AHashMap;
use bytes::Bytes;
use covey::raw::{Action, Content, Life, Query, Step};
use indexmap::IndexMap;

use super::strings::float::Float;
use crate::redis::error::{CommandError, OVERFLOW, Outcome, SYNTAX, TOO_LARGE, WRONG_TYPE};
use crate::redis::execute::keyspace::Keyspace;
use crate::redis::resp::argument::{
    ScanOptions, digits, integer, lower, parse_integer, scan_cursor,
};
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

fn read(keys: &mut dyn Keyspace, key: &Bytes, query: Query) -> Outcome<Read> {
    match keys.inspect(key, query)?.map(|found| found.content) {
        None => Ok(Read::default()),
        Some(Content::Hash { len, fields, cursor }) => Ok(Read { len, fields, cursor }),
        Some(Content::Plain { .. }) => Err(WRONG_TYPE),
    }
}

/// The field that the second argument names.
fn field(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome<Option<Bytes>> {
    let mut read = read(keys, &args[0], Query::Fields(vec![args[1].clone()]))?;
    Ok(read.fields.pop().map(|(_, value)| value))
}

/// Every field, as of one moment.
fn whole(keys: &mut dyn Keyspace, key: &Bytes) -> Outcome<Fields> {
    let read = read(keys, key, Query::Page { cursor: 0, limit: u32::MAX })?;
    if read.cursor != 0 {
        // A transaction reads all pages, and checks that the hash did not change between them.
        keys.atomically()?;
    }
    Ok(read.fields)
}

/// Applies the last edit of each field, and returns how many fields the hash gained.
fn edit<'a>(
    keys: &mut dyn Keyspace,
    key: &Bytes,
    edits: impl ExactSizeIterator<Item = (&'a Bytes, Option<&'a Bytes>)>,
) -> Outcome<i64> {
    let edits = edits.map(|(name, value)| (name.clone(), value.cloned()));
    let edits = if edits.len() == 1 {
        edits.collect()
    } else {
        let last_of_each: IndexMap<_, _, ahash::RandomState> = edits.collect();
        last_of_each.into_iter().collect()
    };
    let action = Action::Fields { edits, replace: false, life: Life::KEEP };
    Ok(keys.write(Step::new(key.clone(), action))?.effect.number)
}

fn set_field(keys: &mut dyn Keyspace, args: &[Bytes], value: &Bytes) -> Outcome<i64> {
    edit(keys, &args[0], [(&args[1], Some(value))].into_iter())
}

fn set_fields(keys: &mut dyn Keyspace, args: &[Bytes], command: &str) -> Outcome<i64> {
    let (pairs, []) = args[1..].as_chunks() else { return Err(CommandError::arity(command)) };
    edit(keys, &args[0], pairs.iter().map(|[name, value]| (name, Some(value))))
}

fn remove_fields(keys: &mut dyn Keyspace, key: &Bytes, names: &[Bytes]) -> Outcome<i64> {
    Ok(-edit(keys, key, names.iter().map(|name| (name, None)))?)
}

fn look_up(
    keys: &mut dyn Keyspace,
    key: &Bytes,
    names: &[Bytes],
) -> Outcome<AHashMap<Bytes, Bytes>> {
    Ok(read(keys, key, Query::Fields(names.to_vec()))?.fields.into_iter().collect())
}

fn bounded(reply: Value) -> Outcome {
    if reply.size() > MAX_REPLY { Err(TOO_LARGE) } else { Ok(reply) }
}

pub(crate) fn hget(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(field(keys, args)?.into())
}

pub(crate) fn hmget(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let found = look_up(keys, &args[0], &args[1..])?;
    bounded(Value::array(args[1..].iter().map(|name| found.get(name).cloned())))
}

pub(crate) fn hexists(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(field(keys, args)?.is_some().into())
}

pub(crate) fn hstrlen(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(field(keys, args)?.unwrap_or_default().len().into())
}

pub(crate) fn hlen(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(read(keys, &args[0], Query::Head)?.len.into())
}

pub(crate) fn hgetall(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    whole(keys, &args[0]).map(Value::map)
}

pub(crate) fn hkeys(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(Value::array(whole(keys, &args[0])?.into_iter().map(|(name, _)| name)))
}

pub(crate) fn hvals(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(Value::array(whole(keys, &args[0])?.into_iter().map(|(_, value)| value)))
}

pub(crate) fn hrandfield(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Sample::parse(&args[1..])?.draw(whole(keys, &args[0])?)
}

pub(crate) fn hscan(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let options = match ScanOptions::parse(scan_cursor(&args[1])?, &args[2..], true) {
        // Valkey looks at the key before the options.
        Err(_) if read(keys, &args[0], Query::Head)?.len == 0 => {
            return Ok(Value::array(["0".into(), Value::Array(Vec::new())]));
        }
        options => options?,
    };
    let query = Query::Page { cursor: options.cursor, limit: options.count };
    let Read { fields, cursor, .. } = read(keys, &args[0], query)?;
    Ok(scanned(&options, fields, cursor))
}

/// The reply of `HSCAN`.
pub(super) fn scanned(options: &ScanOptions, fields: Fields, cursor: u64) -> Value {
    let matching = fields.into_iter().filter(|(name, _)| options.pattern.matches(name));
    let words = matching.flat_map(|(name, value)| [Some(name), options.values.then_some(value)]);
    Value::array([cursor.to_string().into(), Value::array(words.flatten())])
}

pub(crate) fn hset(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(set_fields(keys, args, "hset")?.into())
}

pub(crate) fn hmset(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    set_fields(keys, args, "hmset").map(|_| Value::OK)
}

pub(crate) fn hsetnx(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    keys.atomically()?;
    match field(keys, args)? {
        Some(_) => Ok(false.into()),
        None => Ok(set_field(keys, args, &args[2])?.into()),
    }
}

pub(crate) fn hdel(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(remove_fields(keys, &args[0], &args[1..])?.into())
}

pub(crate) fn hgetdel(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let names = counted_fields(&args[1..])?;
    keys.atomically()?;
    let mut found = look_up(keys, &args[0], names)?;
    remove_fields(keys, &args[0], names)?;
    Ok(Value::array(names.iter().map(|name| found.remove(name))))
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

pub(crate) fn hincrby(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let by = integer(&args[2])?;
    keys.atomically()?;
    let old = field(keys, args)?.map_or(Some(0), |old| parse_integer(&old));
    let old = old.ok_or(CommandError::refused("ERR hash value is not an integer"))?;
    let sum = old.checked_add(by).ok_or(OVERFLOW)?;
    set_field(keys, args, &digits(sum))?;
    Ok(sum.into())
}

pub(crate) fn hincrbyfloat(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let by = Float::parse(&args[2])?;
    if !by.is_finite() {
        return Err(CommandError::err("value is NaN or Infinity"));
    }
    keys.atomically()?;
    let old = field(keys, args)?.map_or(Ok(Float::ZERO), |old| Float::parse(&old));
    let sum = old.map_err(|_| CommandError::err("hash value is not a float"))?.add(by)?;
    set_field(keys, args, &sum)?;
    Ok(sum.into())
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
