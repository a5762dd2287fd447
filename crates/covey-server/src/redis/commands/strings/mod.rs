//! Commands on plain values and counters.

pub(crate) mod float;
pub(crate) mod lcs;

use bytes::Bytes;
use covey::Error;
use covey::raw::{Action, Condition, Content, Life, Limit, Query, Step};

use self::float::Float;
use crate::redis::error::{CommandError, Outcome, SYNTAX, WRONG_TYPE};
use crate::redis::execute::keyspace::{Keyspace, max_value};
use crate::redis::resp::argument::{Clock, integer, lower, parse_integer};
use crate::redis::resp::value::Value;

pub(crate) fn get(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(keys.get(&args[0])?.into())
}

/// One key of `MGET`, for which a hash counts as missing.
pub(crate) fn get_or_nil(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    match get(keys, args) {
        Err(CommandError::Refused(_)) => Ok(Value::Nil),
        outcome => outcome,
    }
}

pub(crate) fn strlen(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    match keys.inspect(&args[0], Query::Head)?.map(|found| found.content) {
        None => Ok(Value::Integer(0)),
        Some(Content::Plain { len, .. }) => Ok(len.into()),
        Some(Content::Hash { .. }) => Err(WRONG_TYPE),
    }
}

pub(crate) fn getrange(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let (start, end) = (integer(&args[1])?, integer(&args[2])?);
    let value = keys.get(&args[0])?.unwrap_or_default();
    let len = value.len() as i64;
    let position = |index: i64| if index < 0 { (len + index).max(0) } else { index };
    let (first, last) = (position(start), position(end).min(len - 1));
    let is_empty = first > last || (end < start && start < 0);
    Ok(if is_empty { Bytes::new() } else { value.slice(first as usize..=last as usize) }.into())
}

/// The options of `SET`, `GETEX` and `MSETEX`.
struct Options<'a> {
    when: Condition,
    get: bool,
    lifetime: Lifetime<'a>,
}

#[derive(Clone, Copy, PartialEq)]
enum Lifetime<'a> {
    Unsaid,
    Keep,
    Persist,
    Until(Clock, &'a Bytes),
}

impl<'a> Options<'a> {
    /// Every command takes the times. `allowed` lists its other options.
    fn parse(args: &'a [Bytes], allowed: &[&[u8]]) -> Outcome<Self> {
        let mut options = Self { when: Condition::Always, get: false, lifetime: Lifetime::Unsaid };
        let mut args = args.iter();
        while let Some(option) = args.next() {
            let option = lower(option);
            let mut value = || args.next().ok_or(SYNTAX);
            match (&*option, Clock::named(&option)) {
                (_, Some(clock)) => options.live(Lifetime::Until(clock, value()?))?,
                (option, _) if !allowed.contains(&option) => return Err(SYNTAX),
                (b"nx", _) => options.require(Condition::Missing)?,
                (b"xx", _) => options.require(Condition::Present)?,
                (b"ifeq", _) => options.require(Condition::Equals(value()?.clone()))?,
                (b"keepttl", _) => options.live(Lifetime::Keep)?,
                (b"persist", _) => options.live(Lifetime::Persist)?,
                _ => options.get = true,
            }
        }
        Ok(options)
    }

    fn require(&mut self, when: Condition) -> Outcome<()> {
        let repeats = self.when == when && !matches!(when, Condition::Equals(_));
        if self.when != Condition::Always && !repeats {
            return Err(SYNTAX);
        }
        self.when = when;
        Ok(())
    }

    fn live(&mut self, lifetime: Lifetime<'a>) -> Outcome<()> {
        match (std::mem::replace(&mut self.lifetime, lifetime), lifetime) {
            (Lifetime::Unsaid, _) => Ok(()),
            (Lifetime::Until(old, _), Lifetime::Until(new, _)) if old == new => Ok(()),
            (old, new) if old == new => Ok(()),
            _ => Err(SYNTAX),
        }
    }
}

impl Lifetime<'_> {
    /// The limit that it sets, or `None` if that has passed already.
    fn limit(self, command: &str) -> Outcome<Option<Limit>> {
        Ok(match self {
            Self::Unsaid => Some(Limit::Default),
            Self::Keep => Some(Limit::Keep),
            Self::Persist => Some(Limit::Never),
            Self::Until(clock, time) => clock.until_positive(time, command)?.map(Limit::After),
        })
    }
}

fn store(key: &Bytes, value: &Bytes, ttl: Option<Limit>) -> Step {
    let action = match ttl {
        None => Action::Remove,
        Some(Limit::Keep) => Action::put(value.clone(), Life::KEEP),
        Some(ttl) => Action::put(value.clone(), Life { ttl, idle: Limit::Default }),
    };
    Step::new(key.clone(), action)
}

fn overwrite(args: &[Bytes]) -> Step {
    store(&args[0], &args[1], Some(Limit::Default))
}

pub(crate) fn set(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let Options { when, get, lifetime } =
        Options::parse(&args[2..], &[b"nx", b"xx", b"ifeq", b"get", b"keepttl"])?;
    // Fetching is also what makes a comparison with a hash an error.
    let fetch = get || matches!(when, Condition::Equals(_));
    let step = store(&args[0], &args[1], lifetime.limit("set")?).when(when);
    let written = keys.write(if fetch { step.fetch() } else { step })?;
    Ok(if get {
        written.effect.previous.into()
    } else {
        written.applied.then_some(Value::OK).into()
    })
}

/// One key of `MSET`, or one field of a declared cache. Counts 1 for a new entry.
pub(crate) fn put(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok((!keys.write(overwrite(args))?.effect.existed).into())
}

pub(crate) fn setnx(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(keys.write(overwrite(args).when(Condition::Missing))?.applied.into())
}

pub(crate) fn setex(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let ttl = Lifetime::Until(Clock::EX, &args[1]).limit("setex")?;
    keys.write(store(&args[0], &args[2], ttl)).map(|_| Value::OK)
}

pub(crate) fn psetex(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let ttl = Lifetime::Until(Clock::PX, &args[1]).limit("psetex")?;
    keys.write(store(&args[0], &args[2], ttl)).map(|_| Value::OK)
}

fn exchange(keys: &mut dyn Keyspace, step: Step) -> Outcome {
    Ok(keys.write(step.fetch())?.effect.previous.into())
}

pub(crate) fn getset(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    exchange(keys, overwrite(args))
}

pub(crate) fn getdel(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    exchange(keys, Step::new(args[0].clone(), Action::Remove))
}

pub(crate) fn getex(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let action = match Options::parse(&args[1..], &[b"persist"])?.lifetime.limit("getex")? {
        None => Action::Remove,
        Some(Limit::Default) => return get(keys, args),
        Some(ttl) => Action::SetLife(Life { ttl, ..Life::KEEP }),
    };
    exchange(keys, Step::new(args[0].clone(), action))
}

pub(crate) fn delifeq(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let step = Step::new(args[0].clone(), Action::Remove).when(Condition::Equals(args[1].clone()));
    Ok(keys.write(step.fetch())?.applied.into())
}

pub(crate) fn msetnx(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    if !args.len().is_multiple_of(2) {
        return Err(CommandError::arity("msetnx"));
    }
    set_all(keys, args, &Condition::Missing, Some(Limit::Default))
}

pub(crate) fn msetex(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let count = parse_integer(&args[0]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or(CommandError::refused("ERR invalid numkeys value or out of range"))?;
    let (pairs, options) = args[1..].split_at_checked(2 * count as usize).ok_or(SYNTAX)?;
    let options = Options::parse(options, &[b"nx", b"xx", b"keepttl"])?;
    set_all(keys, pairs, &options.when, options.lifetime.limit("msetex")?)
}

/// Stores every pair, or none if some key does not meet `when`.
fn set_all(
    keys: &mut dyn Keyspace,
    pairs: &[Bytes],
    when: &Condition,
    ttl: Option<Limit>,
) -> Outcome {
    keys.atomically()?;
    for pair in pairs.chunks(2) {
        let exists = keys.inspect(&pair[0], Query::Head)?.is_some();
        let unmet = if exists { Condition::Missing } else { Condition::Present };
        if *when == unmet {
            return Ok(false.into());
        }
    }
    for pair in pairs.chunks(2) {
        keys.write(store(&pair[0], &pair[1], ttl))?;
    }
    Ok(true.into())
}

pub(crate) fn append(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    keys.atomically()?;
    let old = keys.get(&args[0])?.unwrap_or_default();
    splice(keys, &args[0], &old, old.len() as u64, &args[1])
}

pub(crate) fn setrange(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let offset =
        integer(&args[1])?.try_into().map_err(|_| CommandError::err("offset is out of range"))?;
    keys.atomically()?;
    let old = keys.get(&args[0])?.unwrap_or_default();
    if args[2].is_empty() {
        return Ok(old.len().into());
    }
    splice(keys, &args[0], &old, offset, &args[2])
}

/// Stores `old` with `part` written over it at `offset`, and replies with the new length.
fn splice(keys: &mut dyn Keyspace, key: &Bytes, old: &[u8], offset: u64, part: &[u8]) -> Outcome {
    let (end, limit) = (offset + part.len() as u64, max_value(keys.raw()));
    if end > limit {
        let setting = "max_value".into();
        return Err(CommandError::err(Error::ValueTooLarge { size: end, limit, setting }));
    }
    let mut new = vec![0; old.len().max(end as usize)];
    new[..old.len()].copy_from_slice(old);
    new[offset as usize..end as usize].copy_from_slice(part);
    let len = new.len();
    keys.write(store(key, &new.into(), Some(Limit::Keep)))?;
    Ok(len.into())
}

fn add(keys: &mut dyn Keyspace, key: &Bytes, by: i64) -> Outcome {
    let step = Step::new(key.clone(), Action::Incr { by, life: Life::default() });
    Ok(keys.write(step)?.effect.number.into())
}

pub(crate) fn incr(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    add(keys, &args[0], 1)
}

pub(crate) fn decr(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    add(keys, &args[0], -1)
}

pub(crate) fn incrby(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    add(keys, &args[0], integer(&args[1])?)
}

pub(crate) fn decrby(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    let by = integer(&args[1])?.checked_neg();
    add(keys, &args[0], by.ok_or(CommandError::refused("ERR decrement would overflow"))?)
}

pub(crate) fn incrbyfloat(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    keys.atomically()?;
    let old = keys.get(&args[0])?.map_or(Ok(Float::ZERO), |old| Float::parse(&old))?;
    let sum = old.add(Float::parse(&args[1])?)?;
    keys.write(store(&args[0], &sum, Some(Limit::Keep)))?;
    Ok(sum.into())
}
