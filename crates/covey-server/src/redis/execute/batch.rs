//! Runs `EXEC`, a script or a command on several keys as one transaction.

use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use covey::Error;
use covey::raw::{
    Action, Condition, Effects, Mode, Raw, Step, Steps, Transaction, Version, atomically,
};
use indexmap::IndexMap;
use parking_lot::Mutex;

use super::executor::{Executor, guarded};
use super::plan::{Finish, Plan, Scope};
use super::work::Work;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::push::outbox::Outbox;
use crate::redis::push::topics::Message;
use crate::redis::resp::value::Value;
use crate::redis::script::{Script, Scripts};

/// The version that each watched key had.
pub(crate) type Watched = IndexMap<Bytes, Version, ahash::RandomState>;

/// One command of a batch.
pub(crate) enum Item {
    Work(Work),
    Script(Arc<Script>),
    /// A command whose reply does not depend on any key.
    Settled(Outcome),
}

/// A transaction that has committed: its reply, and what it has published.
pub(crate) type Committed = (Outcome, Vec<Message>);

pub(crate) struct Batch {
    pub(crate) items: Vec<Item>,
    /// The watched keys, if this is `EXEC`.
    pub(crate) watched: Option<Watched>,
    /// Whether its commands have taken effect.
    pub(crate) has_run: AtomicBool,
    /// What they have published, once they have.
    pub(crate) outbox: Mutex<Option<Outbox>>,
}

/// One attempt's replies. Commands that need no result but their own gather, and go in one round.
#[derive(Default)]
struct Replies<'a> {
    done: Vec<Outcome>,
    size: usize,
    steps: Steps,
    /// Each gathered command's arguments and number of steps, and how it ends.
    gathered: Vec<(&'a [Bytes], usize, Outcome<Finish>)>,
}

impl<'a> Replies<'a> {
    fn gather(&mut self, args: &'a [Bytes], plan: Outcome<Plan>, watched: Option<&Watched>) {
        let (steps, finish) = match plan {
            Ok(Plan { steps, finish }) => (steps, Ok(finish)),
            Err(error) => (Steps::new(), Err(error)),
        };
        self.gathered.push((args, steps.len(), finish));
        self.steps.extend(steps.into_iter().map(|step| {
            let is_watched = watched.is_some_and(|watched| watched.contains_key(&step.key));
            Step { stateful: step.stateful || is_watched, ..step }
        }));
    }

    /// Takes the effects of the gathered steps, and of any checks before them.
    fn finish(&mut self, scope: Scope, effects: Effects) {
        let checks = effects.len().saturating_sub(self.gathered.iter().map(|it| it.1).sum());
        let mut effects = effects.into_iter().skip(checks);
        for (args, steps, finish) in mem::take(&mut self.gathered) {
            let effects = effects.by_ref().take(steps).collect();
            self.add(finish.and_then(|finish| finish.format(scope, args, effects)));
        }
    }

    fn add(&mut self, outcome: Outcome) {
        self.size += outcome.as_ref().map_or(0, Value::size);
        self.done.push(outcome);
    }
}

impl Batch {
    pub(crate) fn new(items: Vec<Item>, watched: Option<Watched>) -> Arc<Self> {
        Arc::new(Self { items, watched, has_run: AtomicBool::new(false), outbox: Mutex::default() })
    }

    pub(crate) fn one(item: Item) -> Arc<Self> {
        Self::new(vec![item], None)
    }

    pub(crate) fn may_publish(&self) -> bool {
        self.items.iter().any(|item| matches!(item, Item::Script(_) | Item::Work(Work::Publish(_))))
    }

    pub(crate) fn scripts(&self) -> impl Iterator<Item = &Arc<Script>> {
        self.items
            .iter()
            .filter_map(|item| if let Item::Script(it) = item { Some(it) } else { None })
    }

    /// Whether one of its scripts has ever touched a key that it did not declare.
    pub(crate) fn has_stray_script(&self) -> bool {
        self.scripts().any(|script| script.has_strayed())
    }

    /// `raw` says how much room the batch has.
    pub(crate) async fn run(self: Arc<Self>, raw: Raw, scripts: Arc<Scripts>) -> Outcome {
        let ran = match &self.items[..] {
            [Item::Script(script)] if self.watched.is_none() => scripts.eval(raw, script).await,
            _ => match self.at_once(&raw, &scripts).await {
                // What is too much for one call may not be for several.
                Some(Err(CommandError::Failed(error)))
                    if matches!(*error, Error::ValueTooLarge { .. }) =>
                {
                    Box::pin(self.in_rounds(raw, &scripts, true)).await
                }
                Some(ran) => ran,
                None => Box::pin(self.in_rounds(raw, &scripts, false)).await,
            },
        };
        self.has_run.store(ran.is_ok(), Relaxed);
        match ran {
            Ok((reply, messages)) => {
                *self.outbox.lock() = Outbox::new(&scripts.hub, messages);
                reply
            }
            Err(CommandError::WatchedKeyChanged) => Ok(Value::NilArray),
            Err(error) if error.is_uncertain() && self.may_publish() => {
                scripts.hub.tell_gap();
                Err(error)
            }
            Err(error) => Err(error),
        }
    }

    fn reply(&self, mut replies: Vec<Outcome>) -> Outcome {
        if self.watched.is_some() {
            Ok(Value::array(replies))
        } else {
            replies.pop().unwrap_or(Ok(Value::Nil))
        }
    }

    fn replies(&self) -> Replies<'_> {
        let check = |(key, &version): (&Bytes, _)| {
            Step::new(key.clone(), Action::Check).when(Condition::Version(version))
        };
        Replies { steps: self.watched.iter().flatten().map(check).collect(), ..Replies::default() }
    }

    /// Runs it as one list of steps, unless some of those depend on the results of others.
    async fn at_once(&self, raw: &Raw, scripts: &Scripts) -> Option<Outcome<Committed>> {
        let (mut replies, mut messages) = (self.replies(), Vec::new());
        for item in &self.items {
            let (args, plan) = match item {
                Item::Work(Work::Keyed(keyed)) => (&keyed.args[..], keyed.plan(Scope::Alone(raw))),
                Item::Settled(outcome) => (&[][..], outcome.clone().and_then(Plan::reply)),
                Item::Work(Work::Publish(message)) => {
                    messages.push(message.clone());
                    (&[][..], Plan::reply(scripts.hub.receivers(message)))
                }
                Item::Work(Work::Wide(..)) | Item::Script(_) => return None,
            };
            if plan.as_ref().is_ok_and(Plan::is_chain) {
                return None;
            }
            replies.gather(args, plan, self.watched.as_ref());
        }
        let effects = guarded(atomically(raw.clone(), mem::take(&mut replies.steps)).await);
        Some(effects.map(|effects| {
            replies.finish(Scope::Alone(raw), effects);
            (self.reply(replies.done), messages)
        }))
    }

    async fn in_rounds(
        &self,
        raw: Raw,
        scripts: &Scripts,
        is_stepwise: bool,
    ) -> Outcome<Committed> {
        let writes = self.items.iter().any(|item| match item {
            Item::Work(Work::Keyed(keyed)) => keyed.writes,
            Item::Script(script) => script.writes(),
            Item::Work(_) | Item::Settled(_) => false,
        });
        let mode = if writes { Mode::Exclusive } else { Mode::Shared };
        let mut executor = Executor::new(Transaction::new(raw, mode), &scripts.hub);
        executor.is_stepwise = is_stepwise;
        loop {
            match self.attempt(&mut executor, scripts).await {
                Err(error) if error.is_conflict() => executor.retry()?,
                replies => return Ok((self.reply(replies?), executor.messages)),
            }
        }
    }

    async fn attempt(&self, executor: &mut Executor, scripts: &Scripts) -> Outcome<Vec<Outcome>> {
        let mut replies = self.replies();
        for item in &self.items {
            if let Item::Work(Work::Keyed(keyed)) = item {
                let plan = keyed.plan(Scope::Within(&executor.txn));
                if !executor.is_stepwise
                    && !plan.as_ref().is_ok_and(|it| it.is_chain() || it.may_take_pages())
                {
                    replies.gather(&keyed.args, plan, self.watched.as_ref());
                    continue;
                }
            }
            let effects = executor.evaluate(mem::take(&mut replies.steps)).await?;
            replies.finish(Scope::Within(&executor.txn), effects);
            match match item {
                Item::Work(work) => executor.run(work).await,
                Item::Script(script) => scripts.run(executor, script).await,
                Item::Settled(outcome) => outcome.clone(),
            } {
                outcome @ (Ok(_) | Err(CommandError::Refused(_))) => replies.add(outcome),
                Err(error) => return Err(error),
            }
            CommandError::check_room(executor.txn.caller(), replies.size)?;
        }
        let effects = guarded(executor.txn.commit(mem::take(&mut replies.steps), None).await)?;
        replies.finish(Scope::Within(&executor.txn), effects);
        Ok(replies.done)
    }
}
