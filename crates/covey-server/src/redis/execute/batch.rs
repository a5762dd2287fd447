//! Runs `EXEC`, a script or a command that reads before it writes, as a transaction that is tried
//! until it commits.

use std::sync::Arc;

use bytes::Bytes;
use covey::raw::{Raw, Version, slot_of};
use indexmap::IndexSet;
use tokio::time::{Instant, timeout_at};

use super::keyspace::is_cache;
use super::merge::{Merge, Parts};
use super::plan::Plan;
use super::transaction::Transaction;
use super::turns::Turns;
use crate::redis::error::{CROSS_SLOT, CommandError, Outcome};
use crate::redis::resp::value::Value;
use crate::redis::script::{Script, Scripts};

/// One command of a batch.
pub(crate) enum Item {
    Plan(Plan),
    Script(Arc<Script>),
    /// A command whose reply does not depend on any key.
    Settled(Outcome),
}

pub(crate) struct Batch {
    items: Vec<Item>,
    /// The watched keys, if this is `EXEC`.
    watched: Option<Vec<(Bytes, Version)>>,
    /// The distinct keys that are known beforehand.
    keys: Vec<Bytes>,
}

/// What a node's batches share.
pub(crate) struct Runner {
    pub(crate) raw: Raw,
    pub(crate) scripts: Scripts,
    turns: Turns,
}

impl Batch {
    pub(crate) fn one(item: Item) -> Outcome<Self> {
        Self::new(vec![item], None)
    }

    pub(crate) fn exec(items: Vec<Item>, watched: Vec<(Bytes, Version)>) -> Outcome<Self> {
        Self::new(items, Some(watched))
    }

    fn new(items: Vec<Item>, watched: Option<Vec<(Bytes, Version)>>) -> Outcome<Self> {
        let mut keys = IndexSet::with_hasher(ahash::RandomState::new());
        keys.extend(watched.iter().flatten().map(|(key, _)| key.clone()));
        for item in &items {
            match item {
                Item::Plan(plan) => keys.extend(plan.keys().cloned()),
                Item::Script(script) => keys.extend(script.keys().iter().cloned()),
                Item::Settled(_) => {}
            }
        }
        let keys = Vec::from_iter(keys);
        if keys.windows(2).any(|pair| slot_of(&pair[0]) != slot_of(&pair[1])) {
            return Err(CROSS_SLOT);
        }
        Ok(Self { items, watched, keys })
    }

    /// Its slot, unless it names no key, or names a cache, whose entries are in every slot.
    pub(crate) fn slot(&self, raw: &Raw) -> Option<u16> {
        let first = self.keys.first()?;
        (!self.keys.iter().any(|key| is_cache(raw, key))).then(|| slot_of(first))
    }
}

impl Runner {
    pub(crate) fn new(raw: Raw) -> Self {
        Self { raw, scripts: Scripts::new(), turns: Turns::new() }
    }

    /// `raw` says how much room the batch has.
    pub(crate) async fn run(self: Arc<Self>, raw: Raw, batch: Arc<Batch>) -> Outcome {
        let deadline = Instant::now() + self.raw.timeout();
        let alone = self.raw.view().is_some_and(|view| view.members.len() == 1);
        let mut turn = match batch.keys.first() {
            Some(key) => {
                let turn = timeout_at(deadline, self.turns.take(key, alone)).await;
                Some(turn.map_err(|_| CommandError::Conflict)?)
            }
            None => None,
        };
        loop {
            match self.attempt(&raw, &batch, deadline).await {
                Err(CommandError::Conflict) if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            turn.iter_mut().for_each(|turn| turn.lost());
            tokio::task::yield_now().await;
        }
    }

    async fn attempt(&self, raw: &Raw, batch: &Batch, deadline: Instant) -> Outcome {
        // The commit is outside the deadline: only its own answer tells whether it ran.
        let prepared = timeout_at(deadline, self.prepare(raw, batch)).await;
        let Some((transaction, outcome)) = prepared.unwrap_or(Err(covey::Error::Timeout.into()))?
        else {
            return Ok(Value::NilArray);
        };
        let size = outcome.as_ref().map_or(0, Value::size);
        if raw.room.is_some_and(|room| size > room as usize) {
            return Err(CommandError::Oversized(size));
        }
        transaction.commit().await?;
        outcome
    }

    /// Runs the commands, unless a watched key has changed.
    async fn prepare(&self, raw: &Raw, batch: &Batch) -> Outcome<Option<(Transaction, Outcome)>> {
        let mut transaction = Transaction::new(raw.clone());
        let watched = batch.watched.as_deref().unwrap_or_default();
        // A script may name keys that it never touches, and those must not cause a conflict.
        let is_script = matches!(batch.items[..], [Item::Script(_)]);
        if !watched.is_empty() || (batch.keys.len() > 1 && !is_script) {
            transaction.look_at(&batch.keys).await?;
        }
        if !watched.iter().all(|(key, version)| transaction.watch(key, *version)) {
            return Ok(None);
        }
        let mut replies = Parts::default();
        for item in &batch.items {
            transaction.in_script = matches!(item, Item::Script(_));
            let outcome = match item {
                Item::Plan(plan) => plan.run_in(&mut transaction).await,
                Item::Script(script) => {
                    let outcome;
                    (transaction, outcome) = self.scripts.run(script, transaction).await?;
                    outcome
                }
                Item::Settled(outcome) => outcome.clone(),
            };
            match outcome {
                Ok(_) | Err(CommandError::Refused(_)) if batch.watched.is_none() => {
                    return Ok(Some((transaction, outcome)));
                }
                Ok(_) | Err(CommandError::Refused(_)) => {
                    replies.add(Merge::List, Ok(outcome.into()))
                }
                Err(error) => return Err(error),
            }
        }
        Ok(Some((transaction, Ok(replies.finish(Merge::List)?))))
    }
}
