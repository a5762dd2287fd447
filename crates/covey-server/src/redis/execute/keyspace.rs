//! The keys as a command sees them.
//!
//! A command is a plain function of a [`Keyspace`], so one definition serves a lone command, a
//! transaction and a script. It never waits: when an answer is not at hand it stops with
//! [`CommandError::Pending`], and is run again from the top once the answer has come. So a command reads
//! all that it needs before it writes.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use covey::Error;
use covey::raw::{Call, Effect, Found, Life, Op, Query, Raw, Reply, Step};

use crate::redis::error::{CommandError, Outcome};

/// A command on keys of one slot. Its arguments have the arity that the table gives it.
pub(crate) type Handler = fn(&mut dyn Keyspace, &[Bytes]) -> Outcome;

pub(crate) trait Keyspace {
    /// Reads a plain value.
    fn get(&mut self, key: &Bytes) -> Outcome<Option<Bytes>>;

    /// Reads as much of an entry as `query` asks for.
    fn inspect(&mut self, key: &Bytes, query: Query) -> Outcome<Option<Found>>;

    /// Changes one key, if the step's condition holds.
    fn write(&mut self, step: Step) -> Outcome<Written>;

    /// Gives the hash that `from` holds to `to`, without reading it. Both have been inspected.
    fn move_hash(&mut self, from: &Bytes, to: &Bytes, life: Life) -> Outcome<()>;

    /// Comes first in a command that makes more than one of the calls above.
    fn atomically(&mut self) -> Outcome<()>;

    /// For the cluster's settings.
    fn raw(&self) -> &Raw;
}

/// What a write did.
pub(crate) struct Written {
    pub(crate) applied: bool,
    pub(crate) effect: Effect,
}

/// The keyspace of a lone command that needs one call, which goes to the key's owner as it is.
pub(crate) struct Direct<'a> {
    raw: &'a Raw,
    answer: Option<Result<Reply, Error>>,
    /// The call that the command waits for, after [`CommandError::Pending`].
    pub(crate) waiting: Option<Call>,
}

impl<'a> Direct<'a> {
    /// `answer` is that of the call which the command's first run waited for.
    pub(crate) fn new(raw: &'a Raw, answer: Option<Result<Reply, Error>>) -> Self {
        Self { raw, answer, waiting: None }
    }

    fn call(&mut self, op: impl FnOnce() -> Op) -> Outcome<Reply> {
        if let Some(answer) = self.answer.take() {
            return Ok(answer?);
        }
        let mut call = self.raw.call(op());
        let Poll::Ready(answer) = poll_once(&mut call) else {
            self.waiting = Some(call);
            return Err(CommandError::Pending);
        };
        Ok(answer?)
    }
}

impl Keyspace for Direct<'_> {
    fn get(&mut self, key: &Bytes) -> Outcome<Option<Bytes>> {
        if self.answer.is_none()
            && let Some(value) = self.raw.peek(key)
        {
            let len = value.as_ref().map_or(0, Bytes::len);
            let fits = self.raw.room.is_none_or(|room| len <= room as usize);
            return if fits { Ok(value) } else { Err(CommandError::Oversized(len)) };
        }
        match self.call(|| Op::Get { key: key.clone() })? {
            Reply::Value(value) => Ok(value),
            other => Err(CommandError::instead(&other)),
        }
    }

    fn inspect(&mut self, key: &Bytes, query: Query) -> Outcome<Option<Found>> {
        match self.call(|| Op::Inspect { key: key.clone(), query })? {
            Reply::Entry(lookup) => Ok(lookup.found),
            other => Err(CommandError::instead(&other)),
        }
    }

    fn write(&mut self, step: Step) -> Outcome<Written> {
        let (applied, mut effects) = match self.call(|| step.into())? {
            Reply::Written(effects) => (true, effects),
            Reply::Unmet(effects) => (false, effects),
            other => return Err(CommandError::instead(&other)),
        };
        Ok(Written { applied, effect: effects.pop().unwrap_or_default() })
    }

    fn move_hash(&mut self, _: &Bytes, _: &Bytes, _: Life) -> Outcome<()> {
        Err(CommandError::NeedsTransaction)
    }

    fn atomically(&mut self) -> Outcome<()> {
        Err(CommandError::NeedsTransaction)
    }

    fn raw(&self) -> &Raw {
        self.raw
    }
}

/// Lets `future` go as far as it can without waiting.
pub(crate) fn poll_once<F: Future + Unpin>(future: &mut F) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(Waker::noop()))
}

/// Whether `name` is a declared cache, whose entries the hash commands then address.
pub(crate) fn is_cache(raw: &Raw, name: &[u8]) -> bool {
    !name.contains(&b':') && raw.is_declared(name)
}

/// The largest value that the cluster takes.
pub(crate) fn max_value(raw: &Raw) -> u64 {
    raw.view().map(|view| view.settings).unwrap_or_default().max_value
}
