//! Runs commands one after another in a transaction, each on the results of the last.

use std::sync::Arc;

use bytes::Bytes;
use covey::raw::{
    Content, Effect, Effects, Mode, Packed, Query, Reply, Selection, Step, Steps, Tell,
    Transaction, cache_of,
};

use super::plan::{Finish, Plan, Scope, effects_of, long_read, read};
use super::survey::{Staged, Survey};
use super::work::Work;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::push::Hub;
use crate::redis::push::topics::Message;

pub(crate) struct Executor {
    pub(crate) txn: Transaction,
    /// Whether steps go one at a time, because together they were too large.
    pub(crate) is_stepwise: bool,
    /// Whether its writes count as depending on what their keys held, as a script's do.
    pub(crate) is_stateful: bool,
    /// The keys of its steps since the last survey, each with whether it had an entry.
    touched: Vec<(Bytes, bool)>,
    staged: Option<Arc<Staged>>,
    hub: Arc<Hub>,
    /// What it will have published if it commits, and the bytes of that.
    pub(crate) messages: Vec<Message>,
    pub(crate) published: usize,
}

impl Executor {
    pub(crate) fn new(txn: Transaction, hub: &Arc<Hub>) -> Self {
        let (is_stepwise, is_stateful, touched, staged, messages, published) = Default::default();
        Self {
            txn,
            is_stepwise,
            is_stateful,
            touched,
            staged,
            hub: hub.clone(),
            messages,
            published,
        }
    }

    /// Moves its transaction to a new executor, and leaves an empty one here.
    pub(crate) fn take(&mut self) -> Self {
        let empty = Self::new(Transaction::new(self.txn.caller().clone(), Mode::Shared), &self.hub);
        std::mem::replace(self, empty)
    }

    /// Begins another attempt.
    pub(crate) fn retry(&mut self) -> Outcome<()> {
        (self.touched, self.staged, self.messages, self.published) = Default::default();
        Ok(self.txn.retry()?)
    }

    pub(crate) async fn run(&mut self, work: &Work) -> Outcome {
        match work {
            Work::Keyed(keyed) => {
                self.follow(keyed.plan(Scope::Within(&self.txn))?, &keyed.args).await
            }
            Work::Publish(message) => {
                self.published += message.size();
                CommandError::check_room(self.txn.caller(), self.published)?;
                self.messages.push(message.clone());
                Ok(self.hub.receivers(message).into())
            }
            Work::Wide(handler, database, args) => {
                Box::pin(self.note_staged()).await?;
                let (raw, staged) =
                    (self.txn.caller().clone(), Some(self.staged.clone().unwrap_or_default()));
                handler(Survey { raw, database: *database, staged }, args.clone()).await
            }
        }
    }

    pub(crate) async fn follow(&mut self, mut plan: Plan, args: &[Bytes]) -> Outcome {
        loop {
            let effects = if self.is_stepwise || plan.may_take_pages() {
                Box::pin(self.one_by_one(plan.steps)).await?
            } else {
                self.evaluate(plan.steps).await?
            };
            plan = match plan.finish {
                Finish::Next(next) => next(Scope::Within(&self.txn), args, effects)?,
                finish => return finish.format(Scope::Within(&self.txn), args, effects),
            };
        }
    }

    pub(crate) async fn evaluate(&mut self, mut steps: Steps) -> Outcome<Effects> {
        let first = self.touched.len();
        for step in &mut steps {
            step.stateful |= self.is_stateful;
            self.touched.push((step.key.clone(), false));
        }
        let effects = guarded(self.txn.run(steps).await)?;
        self.touched[first..]
            .iter_mut()
            .zip(&effects)
            .for_each(|(it, effect)| it.1 = effect.existed);
        Ok(effects)
    }

    async fn one_by_one(&mut self, steps: Steps) -> Outcome<Effects> {
        let (mut effects, mut size) = (Effects::new(), 0);
        for step in steps {
            let effect = match long_read(&step) {
                Some(selection) => self.read_pages(&step.key, selection).await?,
                None => self.evaluate_one(step).await?,
            };
            size += effect.size();
            CommandError::check_room(self.txn.caller(), size)?;
            effects.push(effect);
        }
        Ok(effects)
    }

    async fn evaluate_one(&mut self, step: Step) -> Outcome<Effect> {
        Ok(self.evaluate([step].into()).await?.pop().unwrap_or_default())
    }

    /// The selected elements, however many pages they take. The key's lock keeps them still.
    async fn read_pages(&mut self, key: &Bytes, selection: &Selection) -> Outcome<Effect> {
        let (mut rest, mut pages, mut size) =
            (Selection { tell: Tell::Page, ..selection.clone() }, Vec::new(), 0);
        loop {
            let mut page = self.evaluate_one(read(key, Query::Select(rest.clone().into()))).await?;
            size += page.size();
            CommandError::check_room(self.txn.caller(), size)?;
            let Some(Content::Collection(found)) = page.found.as_mut().map(|it| &mut it.content)
            else {
                return Ok(page);
            };
            let count = found.elements.len() as u64;
            if count < found.selected {
                (rest.offset, rest.limit) = (rest.offset + count, rest.limit - count);
                pages.push(std::mem::take(&mut found.elements));
            } else if pages.is_empty() {
                return Ok(page);
            } else {
                pages.push(std::mem::take(&mut found.elements));
                found.elements = Packed::concat(&pages);
                return Ok(page);
            }
        }
    }

    /// Learns what it has made of its keys, since a scan sees only what is committed.
    async fn note_staged(&mut self) -> Outcome<()> {
        let touched = std::mem::take(&mut self.touched);
        let raw = self.txn.caller();
        // Only the entries of a declared cache are ever listed with their values.
        let is_declared = |key: &Bytes| cache_of(key).is_some_and(|name| raw.is_declared(name));
        let query = |key| if is_declared(key) { Query::Value } else { Query::Head };
        let reads = touched.iter().map(|(key, _)| read(key, query(key))).collect();
        let effects = effects_of(self.txn.run(reads).await)?;
        for ((key, existed), effect) in touched.into_iter().zip(effects) {
            Arc::make_mut(self.staged.get_or_insert_default()).note(
                key,
                existed,
                effect.found.map(|it| it.content),
            );
        }
        Ok(())
    }
}

/// The effects of a transaction's steps. Only the check of a watched key can stop the others.
pub(crate) fn guarded(answer: Result<Reply, covey::Error>) -> Outcome<Effects> {
    match answer {
        Ok(Reply::Unmet(_)) => Err(CommandError::WatchedKeyChanged),
        answer => effects_of(answer),
    }
}
