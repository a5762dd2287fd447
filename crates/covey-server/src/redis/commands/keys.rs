//! Commands on keys of any kind, and on their lifetimes.

use std::time::Duration;

use bytes::Bytes;
use covey::raw::{Action, Content, Life, Limit, Query, Step};

use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::execute::keyspace::{Keyspace, is_cache};
use crate::redis::resp::argument::{Clock, integer, lower, unix_time};
use crate::redis::resp::value::Value;

pub(crate) fn del(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(keys.write(Step::new(args[0].clone(), Action::Remove))?.effect.existed.into())
}

pub(crate) fn exists(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(keys.inspect(&args[0], Query::Head)?.is_some().into())
}

pub(crate) fn touch(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    // This query counts as a use of the entry, and carries none of it.
    Ok(keys.inspect(&args[0], Query::Fields(Vec::new()))?.is_some().into())
}

pub(crate) fn kind(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(Value::status(match keys.inspect(&args[0], Query::Head)?.map(|found| found.content) {
        None => "none",
        Some(Content::Plain { .. }) => "string",
        Some(Content::Hash { .. }) => "hash",
    }))
}

pub(crate) fn rename(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    relocate(keys, &args[0], &args[1], true).map(|_| Value::OK)
}

pub(crate) fn renamenx(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    Ok(relocate(keys, &args[0], &args[1], false)?.into())
}

fn relocate(keys: &mut dyn Keyspace, from: &Bytes, to: &Bytes, overwrite: bool) -> Outcome<bool> {
    keys.atomically()?;
    let found =
        keys.inspect(from, Query::Value)?.ok_or(CommandError::refused("ERR no such key"))?;
    let taken = keys.inspect(to, Query::Head)?.is_some();
    if from == to || (taken && !overwrite) {
        return Ok(false);
    }
    let life = Life { ttl: found.ttl.map_or(Limit::Never, Limit::After), idle: Limit::Default };
    let action = match found.content {
        Content::Plain { value, .. } => Action::put(value.unwrap_or_default(), life),
        Content::Hash { .. } if is_cache(keys.raw(), to) => {
            return Err(CommandError::err(format_args!("'{}' is a declared cache", quote(to))));
        }
        Content::Hash { .. } => return keys.move_hash(from, to, life).map(|()| true),
    };
    keys.write(Step::new(to.clone(), action))?;
    keys.write(Step::new(from.clone(), Action::Remove))?;
    Ok(true)
}

pub(crate) fn expire(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    set_expiry(keys, args, Clock::EX, "expire")
}

pub(crate) fn pexpire(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    set_expiry(keys, args, Clock::PX, "pexpire")
}

pub(crate) fn expireat(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    set_expiry(keys, args, Clock::EXAT, "expireat")
}

pub(crate) fn pexpireat(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    set_expiry(keys, args, Clock::PXAT, "pexpireat")
}

fn set_expiry(keys: &mut dyn Keyspace, args: &[Bytes], clock: Clock, command: &str) -> Outcome {
    let only = Only::parse(&args[2..])?;
    let ttl = clock.until(integer(&args[1])?, command)?;
    let names_a_cache = is_cache(keys.raw(), &args[0]);
    if only != Only::default() || names_a_cache {
        keys.atomically()?;
        let found = keys.inspect(&args[0], Query::Head)?;
        if found.is_none() && names_a_cache {
            return Err(CommandError::err(format_args!(
                "'{}' is a declared cache; set its `ttl`, or the lifetime of single entries",
                quote(&args[0])
            )));
        }
        if !found.is_some_and(|found| only.allows(found.ttl, ttl.unwrap_or_default())) {
            return Ok(false.into());
        }
    }
    let action = ttl.map_or(Action::Remove, |ttl| set_ttl(Limit::After(ttl)));
    Ok(keys.write(Step::new(args[0].clone(), action))?.effect.existed.into())
}

fn set_ttl(ttl: Limit) -> Action {
    Action::SetLife(Life { ttl, ..Life::KEEP })
}

/// The options of `EXPIRE`.
#[derive(Default, PartialEq)]
struct Only {
    if_none: bool,
    if_some: bool,
    if_longer: bool,
    if_shorter: bool,
}

impl Only {
    fn parse(options: &[Bytes]) -> Outcome<Self> {
        let mut only = Self::default();
        for option in options {
            match &*lower(option) {
                b"nx" => only.if_none = true,
                b"xx" => only.if_some = true,
                b"gt" => only.if_longer = true,
                b"lt" => only.if_shorter = true,
                _ => {
                    return Err(CommandError::err(format_args!(
                        "Unsupported option {}",
                        quote(option)
                    )));
                }
            }
        }
        if only.if_none && (only.if_some || only.if_longer || only.if_shorter) {
            Err(CommandError::err(
                "NX and XX, GT or LT options at the same time are not compatible",
            ))
        } else if only.if_longer && only.if_shorter {
            Err(CommandError::err("GT and LT options at the same time are not compatible"))
        } else {
            Ok(only)
        }
    }

    fn allows(&self, old: Option<Duration>, new: Duration) -> bool {
        match old {
            // No limit is longer than any.
            None => !self.if_some && !self.if_longer,
            Some(_) if self.if_none => false,
            Some(old) if self.if_longer => new > old,
            Some(old) if self.if_shorter => new < old,
            Some(_) => true,
        }
    }
}

pub(crate) fn persist(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    keys.atomically()?;
    let has_ttl = keys.inspect(&args[0], Query::Head)?.is_some_and(|found| found.ttl.is_some());
    if has_ttl {
        keys.write(Step::new(args[0].clone(), set_ttl(Limit::Never)))?;
    }
    Ok(has_ttl.into())
}

pub(crate) fn ttl(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    expiry(keys, &args[0], Clock::EX)
}

pub(crate) fn pttl(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    expiry(keys, &args[0], Clock::PX)
}

pub(crate) fn expiretime(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    expiry(keys, &args[0], Clock::EXAT)
}

pub(crate) fn pexpiretime(keys: &mut dyn Keyspace, args: &[Bytes]) -> Outcome {
    expiry(keys, &args[0], Clock::PXAT)
}

fn expiry(keys: &mut dyn Keyspace, key: &Bytes, clock: Clock) -> Outcome {
    let Some(found) = keys.inspect(key, Query::Head)? else { return Ok(Value::Integer(-2)) };
    let Some(ttl) = found.ttl else { return Ok(Value::Integer(-1)) };
    let millis = if clock.absolute {
        ttl.saturating_add(unix_time()).as_millis()
    } else {
        ttl.as_micros().div_ceil(1000)
    };
    let millis = i64::try_from(millis).unwrap_or(i64::MAX);
    Ok((millis.saturating_add(clock.unit / 2) / clock.unit).into())
}
