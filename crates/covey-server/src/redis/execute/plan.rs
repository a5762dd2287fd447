//! What a command is translated to: steps for its keys' owners, and how to make a reply of them.

use std::time::Duration;

use bytes::Bytes;
use covey::raw::{
    Action, Effect, Effects, Limit, Op, Query, Raw, Reply, Selection, Skip, Step, Steps, Tell,
    Transaction,
};
use smallvec::smallvec;

use crate::redis::error::{CommandError, Outcome};
use crate::redis::resp::argument::Clock;
use crate::redis::resp::value::Value;

/// Translates a command. Its arguments have the arity that the table gives it, and its keys are
/// those that are stored.
pub(crate) type Handler = fn(Scope, &[Bytes]) -> Outcome<Plan>;

/// All that a command may know beside its arguments.
#[derive(Clone, Copy)]
pub(crate) enum Scope<'a> {
    Alone(&'a Raw),
    Within(&'a Transaction),
}

impl<'a> Scope<'a> {
    pub(crate) fn raw(self) -> &'a Raw {
        match self {
            Self::Alone(raw) => raw,
            Self::Within(txn) => txn.caller(),
        }
    }

    /// A lifetime that ends `ttl` from now, however long the command then waits.
    pub(crate) fn due(self, ttl: Duration) -> Limit {
        match self {
            Self::Alone(raw) => Limit::due(ttl, raw.timeout()),
            Self::Within(txn) => Limit::due(ttl, txn.time_left()),
        }
    }

    /// The lifetime that a command gives in the terms of `clock`, when it has `ttl` to run.
    pub(crate) fn limit(self, clock: Clock, ttl: Duration) -> Limit {
        if clock.absolute { self.due(ttl) } else { Limit::After(ttl) }
    }

    /// The time since 1970. It only translates the times that clients name into lifetimes, and back.
    pub(crate) fn now(self) -> Duration {
        match self {
            Self::Alone(_) => std::time::UNIX_EPOCH.elapsed().unwrap_or_default(),
            Self::Within(txn) => txn.wall_clock(),
        }
    }
}

pub(crate) struct Plan {
    pub(crate) steps: Steps,
    pub(crate) finish: Finish,
}

/// What follows a plan's steps. Each function is given the command's arguments again.
pub(crate) enum Finish {
    /// The reply does not depend on the steps.
    Reply(Box<Value>),
    /// Formats the one step's effect. If the key's value did not suit the step, that is the error.
    One(fn(Scope, &[Bytes], Effect) -> Outcome),
    All(fn(&[Bytes], Effects) -> Outcome),
    /// Makes further steps, which run under the same locks.
    Next(Box<Next>),
}

type Next = dyn FnOnce(Scope, &[Bytes], Effects) -> Outcome<Plan> + Send;

impl Plan {
    pub(crate) fn reply(reply: impl Into<Value>) -> Outcome<Self> {
        Self::then_reply([], reply)
    }

    /// For the last steps of a chain, which are known to suit their keys.
    pub(crate) fn then_reply(
        steps: impl IntoIterator<Item = Step>,
        reply: impl Into<Value>,
    ) -> Outcome<Self> {
        Ok(Self::new(steps, Finish::Reply(Box::new(reply.into()))))
    }

    pub(crate) fn one(step: Step, format: fn(Scope, &[Bytes], Effect) -> Outcome) -> Outcome<Self> {
        Ok(Self { steps: smallvec![Step { optional: true, ..step }], finish: Finish::One(format) })
    }

    pub(crate) fn all(
        steps: impl IntoIterator<Item = Step>,
        format: fn(&[Bytes], Effects) -> Outcome,
    ) -> Outcome<Self> {
        Ok(Self::new(steps, Finish::All(format)))
    }

    pub(crate) fn chain(
        steps: impl IntoIterator<Item = Step>,
        next: impl FnOnce(Scope, &[Bytes], Effects) -> Outcome<Self> + Send + 'static,
    ) -> Outcome<Self> {
        Ok(Self::new(steps, Finish::Next(Box::new(next))))
    }

    /// A command that fails does not stop the others of its transaction, so every step is optional.
    fn new(steps: impl IntoIterator<Item = Step>, finish: Finish) -> Self {
        Self {
            steps: steps.into_iter().map(|step| Step { optional: true, ..step }).collect(),
            finish,
        }
    }

    pub(crate) fn is_chain(&self) -> bool {
        matches!(self.finish, Finish::Next(_))
    }

    /// Whether it reads so much of a collection that it may take several pages.
    pub(crate) fn may_take_pages(&self) -> bool {
        self.steps.iter().any(|step| long_read(step).is_some())
    }
}

impl Finish {
    pub(crate) fn format(self, scope: Scope, args: &[Bytes], mut effects: Effects) -> Outcome {
        match self {
            Self::Reply(reply) => Ok(*reply),
            Self::One(format) => format(scope, args, suited(effects.pop().unwrap_or_default())?),
            Self::All(format) => format(args, effects),
            Self::Next(_) => Err(CommandError::UNEXPECTED),
        }
    }
}

/// What a step selects, if that may be more than a page.
pub(crate) fn long_read(step: &Step) -> Option<&Selection> {
    let Action::Read(Query::Select(selection)) = &step.action else { return None };
    (selection.tell == Tell::Elements && selection.limit > 1).then_some(selection)
}

/// The effects of `N` steps.
pub(crate) fn effects<const N: usize>(effects: Effects) -> Outcome<[Effect; N]> {
    effects.into_vec().try_into().map_err(|_| CommandError::UNEXPECTED)
}

/// Fails if the key's value did not suit the step.
pub(crate) fn suited(effect: Effect) -> Outcome<Effect> {
    match effect.skipped {
        None | Some(Skip::Unmet) => Ok(effect),
        Some(skip) => Err(skip.into()),
    }
}

pub(crate) fn read(key: &Bytes, query: Query) -> Step {
    Step::new(key.clone(), Action::Read(query))
}

/// The call that runs steps on one key.
pub(crate) fn as_op(mut steps: Steps) -> Op {
    match &mut steps[..] {
        [Step { key, action: Action::Get, .. }] => Op::Get { key: std::mem::take(key) },
        all if all.iter().any(|step| step.action.changes()) => Op::Write(steps),
        _ => Op::Read(steps),
    }
}

/// The effects in the answer to such a call, or to a transaction's.
pub(crate) fn effects_of(answer: Result<Reply, covey::Error>) -> Outcome<Effects> {
    let none = Effect::default();
    match answer {
        Ok(Reply::Value(previous)) => {
            Ok(smallvec![Effect { existed: previous.is_some(), previous, ..none }])
        }
        Ok(Reply::Written(effects) | Reply::Unmet(effects) | Reply::Read(effects, _)) => {
            Ok(effects)
        }
        Ok(other) => Err(CommandError::instead(&other)),
        Err(covey::Error::WrongKind) => {
            Ok(smallvec![Effect { skipped: Some(Skip::WrongKind), ..none }])
        }
        Err(error) => Err(error.into()),
    }
}

/// Reads a plain value, without a call if this node has a copy.
pub(crate) async fn get_plain(raw: &Raw, key: Bytes) -> Outcome<Option<Bytes>> {
    match raw.peek(&key) {
        Some(value) => Ok(value),
        None => match raw.call(Op::Get { key }).await? {
            Reply::Value(value) => Ok(value),
            other => Err(CommandError::instead(&other)),
        },
    }
}

/// Whether `name` is a declared cache, whose entries the hash commands then address.
pub(crate) fn is_cache(raw: &Raw, name: &[u8]) -> bool {
    !name.contains(&b':') && raw.is_declared(name)
}

/// The largest value that the cluster takes.
pub(crate) fn max_value(raw: &Raw) -> u64 {
    raw.view().map(|view| view.settings).unwrap_or_default().max_value
}
