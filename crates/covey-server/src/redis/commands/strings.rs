//! Commands on plain values and counters.

use bytes::Bytes;
use covey::Error;
use covey::raw::{Action, Condition, Content, Effect, Life, Limit, Query, Step};

use super::keys::remove;
use crate::redis::error::{CommandError, Outcome, SYNTAX, WRONG_TYPE};
use crate::redis::execute::plan::{Plan, Scope, max_value, read, suited};
use crate::redis::resp::argument::{Clock, integer, lower, parse_integer};
use crate::redis::resp::value::Value;

pub(super) fn fetch(key: &Bytes) -> Step {
    Step::new(key.clone(), Action::Get)
}

fn previous(_: Scope, _: &[Bytes], effect: Effect) -> Outcome {
    Ok(effect.previous.into())
}

pub(super) fn number(_: Scope, _: &[Bytes], effect: Effect) -> Outcome {
    Ok(effect.number.into())
}

pub(super) fn has_run(_: Scope, _: &[Bytes], effect: Effect) -> Outcome {
    Ok(effect.skipped.is_none().into())
}

/// The plain value that a step has returned with its entry.
pub(super) fn found_value(effect: Effect) -> Option<Bytes> {
    if let Content::Plain { value, .. } = effect.found?.content { value } else { None }
}

pub(crate) fn get(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(fetch(&args[0]), previous)
}

/// A collection counts as missing.
pub(crate) fn mget(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args.iter().map(fetch), |_, effects| {
        Ok(Value::array(effects.into_iter().map(|it| it.previous)))
    })
}

pub(crate) fn strlen(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(read(&args[0], Query::Head), |_, _, effect| match effect.found.map(|it| it.content) {
        None => Ok(Value::Integer(0)),
        Some(Content::Plain { len, .. }) => Ok(len.into()),
        Some(Content::Collection(_)) => Err(WRONG_TYPE),
    })
}

pub(crate) fn getrange(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    integer(&args[1]).and(integer(&args[2]))?;
    Plan::one(fetch(&args[0]), |_, args, effect| {
        let (start, end) = (integer(&args[1])?, integer(&args[2])?);
        let value = effect.previous.unwrap_or_default();
        let len = value.len() as i64;
        let position = |index: i64| if index < 0 { (len + index).max(0) } else { index };
        let (first, last) = (position(start), position(end).min(len - 1));
        let is_empty = first > last || (end < start && start < 0);
        Ok(if is_empty { Bytes::new() } else { value.slice(first as usize..=last as usize) }.into())
    })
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
    fn limit(self, scope: Scope, command: &str) -> Outcome<Option<Limit>> {
        Ok(match self {
            Self::Unsaid => Some(Limit::Default),
            Self::Keep => Some(Limit::Keep),
            Self::Persist => Some(Limit::Never),
            Self::Until(clock, time) => {
                clock.until_positive(scope.now(), time, command)?.map(|ttl| scope.limit(clock, ttl))
            }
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

pub(crate) fn set(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let Options { when, get, lifetime } =
        Options::parse(&args[2..], &[b"nx", b"xx", b"ifeq", b"get", b"keepttl"])?;
    // Fetching is also what makes a comparison with a hash an error.
    let fetch = get || matches!(when, Condition::Equals(_));
    let step = store(&args[0], &args[1], lifetime.limit(scope, "set")?).when(when);
    Plan::one(if fetch { step.fetch() } else { step }, if get { previous } else { ok_if_run })
}

fn ok_if_run(_: Scope, _: &[Bytes], effect: Effect) -> Outcome {
    Ok(effect.skipped.is_none().then_some(Value::OK).into())
}

pub(crate) fn setnx(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(overwrite(args).when(Condition::Missing), has_run)
}

pub(crate) fn setex(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let ttl = Lifetime::Until(Clock::EX, &args[1]).limit(scope, "setex")?;
    Plan::one(store(&args[0], &args[2], ttl), ok_if_run)
}

pub(crate) fn psetex(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let ttl = Lifetime::Until(Clock::PX, &args[1]).limit(scope, "psetex")?;
    Plan::one(store(&args[0], &args[2], ttl), ok_if_run)
}

pub(crate) fn getset(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(overwrite(args).fetch(), previous)
}

fn take(key: &Bytes) -> Step {
    remove(key).fetch()
}

pub(crate) fn getdel(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(take(&args[0]), previous)
}

/// `HGETDEL` on a declared cache.
pub(crate) fn take_each(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args.iter().map(take), |_, effects| {
        let values = effects.into_iter().map(|effect| Ok(suited(effect)?.previous.into()));
        values.collect::<Outcome<_>>().map(Value::Array)
    })
}

pub(crate) fn getex(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let action = match Options::parse(&args[1..], &[b"persist"])?.lifetime.limit(scope, "getex")? {
        None => Action::Remove,
        Some(Limit::Default) => return get(scope, args),
        Some(ttl) => Action::SetLife(Life { ttl, ..Life::KEEP }),
    };
    Plan::one(Step::new(args[0].clone(), action).fetch(), previous)
}

pub(crate) fn delifeq(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(take(&args[0]).when(Condition::Equals(args[1].clone())), has_run)
}

pub(super) fn in_pairs<'a>(args: &'a [Bytes], command: &str) -> Outcome<&'a [[Bytes; 2]]> {
    let (pairs, []) = args.as_chunks() else { return Err(CommandError::arity(command)) };
    Ok(pairs)
}

pub(crate) fn mset(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(in_pairs(args, "mset")?.iter().map(|pair| overwrite(pair)), |_, _| Ok(Value::OK))
}

/// `HSET` on a declared cache, which counts the new entries.
pub(crate) fn put_each(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::all(args.chunks(2).map(overwrite), |_, effects| {
        Ok(effects.iter().filter(|effect| !effect.existed).count().into())
    })
}

pub(crate) fn msetnx(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::chain(in_pairs(args, "msetnx")?.iter().map(look_at), |_, args, found| {
        set_all_if(found.iter().all(|it| !it.existed), args, Some(Limit::Default), true)
    })
}

pub(crate) fn msetex(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    match msetex_arguments(scope, args)? {
        (pairs, Condition::Always, ttl) => set_all_if(true, pairs, ttl, false),
        (pairs, ..) => {
            Plan::chain(pairs.as_chunks().0.iter().map(look_at), |scope, args, found| {
                let (pairs, when, ttl) = msetex_arguments(scope, args)?;
                set_all_if(
                    found.iter().all(|it| it.existed == (when == Condition::Present)),
                    pairs,
                    ttl,
                    true,
                )
            })
        }
    }
}

fn msetex_arguments<'a>(
    scope: Scope,
    args: &'a [Bytes],
) -> Outcome<(&'a [Bytes], Condition, Option<Limit>)> {
    let count = parse_integer(&args[0]).filter(|count| (1..=i32::MAX.into()).contains(count));
    let count = count.ok_or(CommandError::refused("ERR invalid numkeys value or out of range"))?;
    let (pairs, options) = args[1..].split_at_checked(2 * count as usize).ok_or(SYNTAX)?;
    let options = Options::parse(options, &[b"nx", b"xx", b"keepttl"])?;
    Ok((pairs, options.when, options.lifetime.limit(scope, "msetex")?))
}

fn look_at([key, _]: &[Bytes; 2]) -> Step {
    read(key, Query::Head)
}

fn set_all_if(is_met: bool, pairs: &[Bytes], ttl: Option<Limit>, stateful: bool) -> Outcome<Plan> {
    if !is_met {
        return Plan::reply(false);
    }
    let steps = pairs.chunks(2).map(|pair| Step { stateful, ..store(&pair[0], &pair[1], ttl) });
    Plan::all(steps, |_, _| Ok(true.into()))
}

pub(crate) fn append(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    Plan::one(
        Step::new(args[0].clone(), Action::Splice { offset: None, part: args[1].clone() }),
        number,
    )
}

pub(crate) fn setrange(scope: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let offset: u64 =
        integer(&args[1])?.try_into().map_err(|_| CommandError::err("offset is out of range"))?;
    let (size, limit) = (offset + args[2].len() as u64, max_value(scope.raw()));
    if args[2].is_empty() {
        return strlen(scope, args);
    } else if size > limit {
        let setting = "max_value".into();
        return Err(CommandError::err(Error::ValueTooLarge { size, limit, setting }));
    }
    let splice = Action::Splice { offset: Some(offset), part: args[2].clone() };
    Plan::one(Step::new(args[0].clone(), splice), number)
}

fn add(key: &Bytes, by: i64) -> Outcome<Plan> {
    Plan::one(Step::new(key.clone(), Action::Incr { by, life: Life::default() }), number)
}

pub(crate) fn incr(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    add(&args[0], 1)
}

pub(crate) fn decr(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    add(&args[0], -1)
}

pub(crate) fn incrby(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    add(&args[0], integer(&args[1])?)
}

pub(crate) fn decrby(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let by = integer(&args[1])?.checked_neg();
    add(&args[0], by.ok_or(CommandError::refused("ERR decrement would overflow"))?)
}

pub(crate) fn incrbyfloat(_: Scope, args: &[Bytes]) -> Outcome<Plan> {
    let step = Step::new(args[0].clone(), Action::AddFloat(args[1].clone()));
    Plan::one(step, |_, _, effect| Ok(found_value(effect).into()))
}
