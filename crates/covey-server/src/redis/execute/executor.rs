//! Runs commands one after another in a transaction, each on the results of the last.

use std::sync::Arc;

use ahash::AHashSet;
use bytes::Bytes;
use covey::raw::{
    Content, Effect, Effects, Mode, Packed, Query, Reply, Selection, Step, Steps, Tell,
    Transaction, cache_of,
};

use super::plan::{Finish, Plan, Scope, effects_of, long_read, max_value, read};
use super::survey::{Staged, Survey};
use super::work::Work;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::push::Hub;
use crate::redis::push::topics::Message;

/// About what an element takes while it is combined with others, or sorted.
const UNPACKED: u64 = 128;

/// So many repeats are not worth a search.
const FEW_TOUCHES: usize = 64;

const TOO_MANY: CommandError = CommandError::refused(
    "ERR this node has too little memory to combine, sort, copy or rename so many elements; raise `memory`",
);

const TOO_MUCH_PUBLISHED: CommandError =
    CommandError::refused("ERR a script may publish at most twice `max_value`");

pub(crate) struct Executor {
    pub(crate) txn: Transaction,
    /// Whether steps go one at a time, because together they were too large.
    pub(crate) is_stepwise: bool,
    /// Whether its writes count as depending on what their keys held, as a script's do.
    pub(crate) is_stateful: bool,
    /// The keys of its steps since the last survey, each with whether it had an entry.
    touched: Vec<(Bytes, bool)>,
    /// How many of those were left when it last forgot the repeats.
    distinct: usize,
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
            distinct: 0,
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
                let published = self.published + message.size();
                if self.is_stateful
                    && published as u64 > max_value(self.txn.caller()).saturating_mul(2)
                {
                    return Err(TOO_MUCH_PUBLISHED);
                }
                self.published = published;
                CommandError::check_room(self.txn.caller(), self.published)?;
                self.messages.push(message.clone());
                Ok(self.hub.receivers(message).into())
            }
            Work::Wide(handler, database, args, keys) => {
                // The keys that it names are locked and staged like any other command's.
                Box::pin(self.evaluate(keys.iter().map(|key| read(key, Query::Head)).collect()))
                    .await?;
                Box::pin(self.note_staged()).await?;
                let (raw, staged) =
                    (self.txn.caller().clone(), Some(self.staged.clone().unwrap_or_default()));
                handler(Survey { raw, database: *database, staged }, args.clone()).await
            }
        }
    }

    pub(crate) async fn follow(&mut self, mut plan: Plan, args: &[Bytes]) -> Outcome {
        // Elements that go straight into a reply stay packed.
        let room = self.txn.caller().budget().limit() as u64 / UNPACKED;
        let mut elements = if plan.is_chain() { room } else { u64::MAX };
        loop {
            let effects = if self.is_stepwise || plan.may_take_pages() {
                Box::pin(self.one_by_one(plan.steps, &mut elements)).await?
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
        self.forget_repeats();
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

    /// Only a key's first touch counts, and a script may touch one without end.
    fn forget_repeats(&mut self) {
        if self.touched.len() > FEW_TOUCHES + 2 * self.distinct {
            let mut seen = AHashSet::new();
            self.touched.retain(|(key, _)| seen.insert(key.clone()));
            self.distinct = self.touched.len();
        }
    }

    /// `elements` is how many more it may read.
    async fn one_by_one(&mut self, steps: Steps, elements: &mut u64) -> Outcome<Effects> {
        let (mut effects, mut size) = (Effects::new(), 0);
        for step in steps {
            let effect = match long_read(&step) {
                Some(selection) => self.read_pages(&step.key, selection, elements).await?,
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
    async fn read_pages(
        &mut self,
        key: &Bytes,
        selection: &Selection,
        elements: &mut u64,
    ) -> Outcome<Effect> {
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
            *elements = elements
                .checked_sub(count)
                .filter(|_| found.selected <= *elements)
                .ok_or(TOO_MANY)?;
            if count < found.selected {
                (rest.offset, rest.limit) = (rest.offset + count, rest.limit - count);
                pages.push(std::mem::take(&mut found.elements));
                continue;
            }
            if !pages.is_empty() {
                pages.push(std::mem::take(&mut found.elements));
                found.elements = Packed::concat(&pages);
            }
            return Ok(page);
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
