//! Commands on keys of any kind, and on their lifetimes.

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use covey::raw::{
    Action, Condition, Content, Database, Effect, Effects, Life, Limit, PAGE_FIELDS, PARTITIONS,
    Query, Step, partition_of,
};

use super::server::client::database;
use super::strings::has_run;
use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::execute::plan::{Plan, Scope, is_cache, read};
use crate::redis::resp::argument::{Clock, integer, lower};
use crate::redis::resp::value::Value;

const TICK: Duration = Duration::from_nanos(1);

/// The times left that an entry with a lifetime can have.
const ANY_LIMIT: RangeInclusive<Duration> = Duration::ZERO..=Duration::MAX.saturating_sub(TICK);

fn count_existing(_: &[Bytes], effects: Effects) -> Outcome {
    Ok(effects.iter().filter(|effect| effect.existed).count().into())
}

pub(super) fn remove(key: &Bytes) -> Step {
    Step::new(key.clone(), Action::Remove)
}

pub(crate) fn del(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args.iter().map(remove), count_existing)
}

pub(crate) fn exists(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args.iter().map(|key| read(key, Query::Head)), count_existing)
}

pub(crate) fn touch(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    // This query counts as a use of the entry, and carries none of it.
    Plan::all(args.iter().map(|key| read(key, Query::Fields(Vec::new()))), count_existing)
}

pub(crate) fn kind(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |_, _, effect| Ok(kind_of(effect)))
}

pub(super) fn kind_of(effect: Effect) -> Value {
    Value::status(match effect.found.map(|found| found.content) {
        None => "none",
        Some(Content::Plain { .. }) => "string",
        Some(Content::Hash { .. }) => "hash",
    })
}

pub(crate) fn rename(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::chain(look_at(&args[0], &args[1]), |scope, args, found| match existing(found)? {
        _ if args[0] == args[1] => Plan::reply(Value::OK),
        [source, _] => relocate(scope, &args[0], &args[1], source, |_, _| Ok(Value::OK)),
    })
}

pub(crate) fn renamenx(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::chain(look_at(&args[0], &args[1]), |scope, args, found| match existing(found)? {
        [_, taken] if taken.existed => Plan::reply(false),
        [source, _] => relocate(scope, &args[0], &args[1], source, |_, _| Ok(true.into())),
    })
}

/// `MOVE`.
pub(crate) fn transfer(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    fn destination(args: &[Bytes]) -> Outcome<Bytes> {
        let mut key = args[0].slice_ref(Database::split(&args[0]).1);
        database(&args[1])?.qualify(&mut key);
        let same = CommandError::refused("ERR source and destination objects are the same");
        (key != args[0]).then_some(key).ok_or(same)
    }
    Plan::chain(look_at(&args[0], &destination(args)?), |scope, args, found| {
        match existing(found) {
            Ok([source, taken]) if !taken.existed => {
                relocate(scope, &args[0], &destination(args)?, source, |_, _| Ok(true.into()))
            }
            _ => Plan::reply(false),
        }
    })
}

/// A hash that stays in its partition is not copied.
fn stays(from: &Bytes, to: &Bytes) -> bool {
    partition_of(from, PARTITIONS) == partition_of(to, PARTITIONS)
}

/// The entry that is to move, its fields if they must be copied, and its destination.
fn look_at(from: &Bytes, to: &Bytes) -> [Step; 3] {
    let page =
        if stays(from, to) { Query::Head } else { Query::Page { cursor: 0, limit: u32::MAX } };
    [read(from, Query::Value), read(from, page), read(to, Query::Head)]
}

/// The entry that is to move, and its destination.
fn existing(found: Effects) -> Outcome<[Effect; 2]> {
    match <[_; 3]>::try_from(found.into_vec()) {
        Ok([entry, page, to]) => match entry.found.as_ref().map(|found| &found.content) {
            Some(Content::Plain { .. }) => Ok([entry, to]),
            Some(Content::Hash { .. }) => Ok([page, to]),
            None => Err(CommandError::refused("ERR no such key")),
        },
        Err(_) => Err(CommandError::UNEXPECTED),
    }
}

fn relocate(
    scope: Scope,
    from: &Bytes,
    to: &Bytes,
    source: Effect,
    reply: fn(&[Bytes], Effects) -> Outcome,
) -> Outcome<Plan> {
    let found = source.found.ok_or(CommandError::UNEXPECTED)?;
    let life = Life { ttl: found.ttl.map_or(Limit::Never, Limit::After), idle: Limit::Default };
    let action = match found.content {
        Content::Plain { value, .. } => Action::put(value.unwrap_or_default(), life),
        Content::Hash { .. } if is_cache(scope.raw(), to) => {
            return Err(CommandError::err(format_args!("'{}' is a declared cache", quote(to))));
        }
        Content::Hash { .. } if stays(from, to) => Action::MoveHash { from: from.clone(), life },
        Content::Hash { fields, cursor: 0, .. } => {
            let edits = fields.into_iter().map(|(name, value)| (name, Some(value))).collect();
            Action::Fields { edits, replace: true, life }
        }
        Content::Hash { .. } => return Err(too_large_to_copy()),
    };
    Plan::all([Step { stateful: true, ..Step::new(to.clone(), action) }, remove(from)], reply)
}

fn too_large_to_copy() -> CommandError {
    CommandError::err(format_args!(
        "a hash of over {PAGE_FIELDS} fields, or over `max_value` bytes, can be renamed only within \
         its slot; give both names one {{tag}}"
    ))
}

pub(crate) fn expire(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    set_expiry(scope, args, Clock::EX, "expire")
}

pub(crate) fn pexpire(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    set_expiry(scope, args, Clock::PX, "pexpire")
}

pub(crate) fn expireat(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    set_expiry(scope, args, Clock::EXAT, "expireat")
}

pub(crate) fn pexpireat(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    set_expiry(scope, args, Clock::PXAT, "pexpireat")
}

fn set_expiry(scope: Scope, args: &[Bytes], clock: Clock, command: &str) -> Outcome<Plan> {
    let only = Only::parse(&args[2..])?;
    let ttl = clock.until(scope.now(), integer(&args[1])?, command)?;
    let step =
        Step::new(args[0].clone(), ttl.map_or(Action::Remove, |ttl| set_ttl(Limit::After(ttl))));
    Plan::one(step.when(only.condition(ttl.unwrap_or_default())), |scope, args, effect| {
        if !effect.existed && is_cache(scope.raw(), &args[0]) {
            return Err(CommandError::err(format_args!(
                "'{}' is a declared cache; set its `ttl`, or the lifetime of single entries",
                quote(&args[0])
            )));
        }
        has_run(scope, args, effect)
    })
}

fn set_ttl(ttl: Limit) -> Action {
    Action::SetLife(Life { ttl, ..Life::KEEP })
}

/// The options of `EXPIRE`.
#[derive(Default)]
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

    /// No limit is longer than any.
    fn condition(&self, new: Duration) -> Condition {
        let most = if self.if_some { *ANY_LIMIT.end() } else { Duration::MAX };
        Condition::Ttl(Box::new(match self {
            Self { if_none: true, .. } => Duration::MAX..=Duration::MAX,
            Self { if_longer: true, .. } => TICK..=new.saturating_sub(TICK),
            Self { if_shorter: true, .. } => new + TICK..=most,
            Self { if_some: true, .. } => ANY_LIMIT,
            _ => return Condition::Present,
        }))
    }
}

pub(crate) fn persist(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let step = Step::new(args[0].clone(), set_ttl(Limit::Never));
    Plan::one(step.when(Condition::Ttl(Box::new(ANY_LIMIT))), has_run)
}

pub(crate) fn ttl(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |scope, _, effect| expiry(scope, effect, Clock::EX))
}

pub(crate) fn pttl(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |scope, _, effect| expiry(scope, effect, Clock::PX))
}

pub(crate) fn expiretime(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |scope, _, effect| expiry(scope, effect, Clock::EXAT))
}

pub(crate) fn pexpiretime(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |scope, _, effect| expiry(scope, effect, Clock::PXAT))
}

fn expiry(scope: Scope, effect: Effect, clock: Clock) -> Outcome {
    let Some(found) = effect.found else { return Ok(Value::Integer(-2)) };
    let Some(ttl) = found.ttl else { return Ok(Value::Integer(-1)) };
    let millis = if clock.absolute {
        ttl.saturating_add(scope.now()).as_millis()
    } else {
        ttl.as_micros().div_ceil(1000)
    };
    let millis = i64::try_from(millis).unwrap_or(i64::MAX);
    Ok((millis.saturating_add(clock.unit / 2) / clock.unit).into())
}
