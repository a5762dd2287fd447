//! What a connection has gathered for its next `EXEC`.

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use covey::raw::{Database, Op, Query, Raw, Reply};

use crate::redis::commands::command::LocalHandler;
use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::execute::batch::{Batch, Item, Watched};
use crate::redis::execute::plan::is_cache;
use crate::redis::resp::request::{Args, BUFFER, COPY_FROM};
use crate::redis::resp::value::Value;
use crate::redis::state::Session;

/// The most that the queued commands and the watched keys may take.
const MAX_SIZE: usize = 128 << 20;

/// About what a word takes beside its bytes, once it is part of a plan.
const WORD: usize = 128;

/// How many keys `WATCH` looks at together.
const WATCH_AT_ONCE: usize = 256;

const TOO_MUCH: CommandError =
    CommandError::refused("ERR a transaction may queue and watch at most 128 MiB");

pub(crate) enum Queued {
    Item(Item),
    Local(LocalHandler, Args),
}

#[derive(Default)]
pub(crate) struct Multi {
    /// The commands since `MULTI`.
    queue: Option<Vec<Queued>>,
    /// Whether a command was refused since `MULTI`, or a `WATCH` has failed.
    spoiled: bool,
    watched: Watched,
    /// The database that a queued `SELECT` has chosen.
    pub(crate) selected: Option<Database>,
    /// Whether a `CLIENT` command is queued. It runs at `EXEC`, too late for the reads after it to be registered.
    pub(crate) may_change_tracking: bool,
    pub(crate) size: usize,
}

impl Multi {
    pub(crate) fn is_open(&self) -> bool {
        self.queue.is_some()
    }

    pub(crate) fn open(&mut self) -> Outcome {
        self.queue = Some(Vec::new());
        Ok(Value::OK)
    }

    /// Whether it is open, and its `EXEC` will run nothing.
    pub(crate) fn is_doomed(&self) -> bool {
        self.spoiled && self.is_open()
    }

    pub(crate) fn spoil(&mut self) {
        self.spoiled |= self.is_open();
    }

    /// Counts `words` against the transaction's limit. A short word is a slice, which keeps the whole
    /// buffer that it was read into, so all but a small transaction get copies.
    pub(crate) fn make_room(&mut self, words: &mut [Bytes]) -> Outcome<()> {
        if self.size > BUFFER {
            let slices = words.iter_mut().filter(|word| word.len() < COPY_FROM);
            slices.for_each(|word| *word = Bytes::copy_from_slice(word));
        }
        self.grow(WORD + words.iter().map(|word| WORD + word.len()).sum::<usize>())
    }

    pub(crate) fn grow(&mut self, bytes: usize) -> Outcome<()> {
        self.size = Some(self.size + bytes).filter(|&size| size <= MAX_SIZE).ok_or(TOO_MUCH)?;
        Ok(())
    }

    pub(crate) fn queue(&mut self, command: Queued) -> Outcome {
        self.queue.get_or_insert_default().push(command);
        Ok(Value::status("QUEUED"))
    }

    /// † If it fails, the `EXEC` that may be on its way already must not run unguarded.
    pub(crate) async fn watch(&mut self, raw: &Raw, database: Database, mut keys: Args) -> Outcome {
        let was_spoiled = mem::replace(&mut self.spoiled, true);
        self.make_room(&mut keys)?;
        keys.iter_mut().for_each(|key| database.qualify(key));
        for keys in keys.chunks(WATCH_AT_ONCE) {
            let look =
                |key: &Bytes| raw.call(Op::Inspect { key: key.clone(), query: Query::Watch });
            for (key, call) in keys.iter().zip(Vec::from_iter(keys.iter().map(look))) {
                let reply = call.await?;
                let Reply::Entry(lookup) = reply else { return Err(CommandError::instead(&reply)) };
                // † A cache's entries have no common version, so nothing would guard them.
                if is_cache(raw, key) {
                    return Err(CommandError::err(format_args!(
                        "'{0}' is a declared cache; watch its entries, as in WATCH {0}:field",
                        quote(key)
                    )));
                }
                self.watched.entry(key.clone()).or_insert(lookup.version);
            }
        }
        self.spoiled = was_spoiled;
        Ok(Value::OK)
    }

    pub(crate) fn discard(&mut self) -> Outcome {
        if !self.is_open() {
            return Err(CommandError::err("DISCARD without MULTI"));
        }
        *self = Self::default();
        Ok(Value::OK)
    }

    pub(crate) fn exec(&mut self, session: &mut Session) -> Outcome<Arc<Batch>> {
        let queue = self.queue.take().ok_or(CommandError::refused("ERR EXEC without MULTI"))?;
        let Self { spoiled, watched, .. } = mem::take(self);
        if spoiled {
            return Err(CommandError::refused(
                "EXECABORT Transaction discarded because of previous errors.",
            ));
        }
        let items = queue.into_iter().map(|queued| match queued {
            Queued::Item(item) => item,
            Queued::Local(handler, args) => Item::Settled(handler(session, &args)),
        });
        Ok(Batch::new(items.collect(), Some(watched)))
    }
}
