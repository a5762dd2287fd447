//! One connection's unfinished commands. They run in parallel and are answered in order.
//!
//! The cluster does not order calls that are in flight together, so a command waits here for the
//! earlier ones that touch what it touches.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use covey::Error;
use covey::raw::{Call, Reply, slot_of};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use crate::redis::commands::table::Keys;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::{Batch, Item, Runner};
use crate::redis::execute::keyspace::{Direct, poll_once};
use crate::redis::execute::merge::{Merge, Parts};
use crate::redis::execute::plan::{Job, Plan, Work};
use crate::redis::resp::value::Value;

/// The most commands, or keys of one command, that a connection has in flight.
const WINDOW: usize = 128;

pub(crate) enum Task {
    Work(Work),
    Batch(Box<Batch>),
    Settled(Outcome),
}

/// What a task's outcome is to its command's reply.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    Whole,
    Part(Merge),
    LastPart(Merge),
}

pub(crate) struct Pipeline {
    runner: Arc<Runner>,
    entries: VecDeque<Entry>,
    /// How many entries have left, which is also the number of the first that remains.
    answered: u64,
    blocked: usize,
    parts: Parts,
    hasher: ahash::RandomState,
}

struct Entry {
    footprint: Option<Footprint>,
    share: Share,
    state: State,
}

enum State {
    /// Until the entry with this number has finished.
    Blocked(u64, Task),
    Calling(Job, Call),
    Running(JoinHandle<Outcome>),
    Done(Outcome),
}

/// The slot, key and field that a task touches, where `None` stands for any.
#[derive(Clone, Copy)]
struct Footprint([Option<u32>; 3]);

impl Footprint {
    fn overlaps(self, other: Self) -> bool {
        self.0
            .iter()
            .zip(other.0)
            .all(|(ours, theirs)| ours.zip(theirs).is_none_or(|(a, b)| a == b))
    }
}

impl Pipeline {
    pub(crate) fn new(runner: Arc<Runner>) -> Self {
        Self {
            runner,
            entries: VecDeque::new(),
            answered: 0,
            blocked: 0,
            parts: Parts::default(),
            hasher: ahash::RandomState::new(),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.entries.len() >= WINDOW
    }

    /// Starts `task` as soon as its order allows. Returns a reply that is due at once.
    pub(crate) fn push(&mut self, task: Task, share: Share) -> Option<Value> {
        match task {
            Task::Work(Work::Job(job)) => return self.push_job(job, share),
            task => self.enqueue(task, share),
        }
        None
    }

    /// Like [`Self::push`]. Most jobs on local keys end here, at no cost for keeping order.
    #[inline]
    pub(crate) fn push_job(&mut self, job: Job, share: Share) -> Option<Value> {
        if !self.is_empty() {
            self.enqueue(Task::Work(Work::Job(job)), share);
            return None;
        }
        let mut direct = Direct::new(&self.runner.raw, None);
        let outcome = job.run(&mut direct);
        if !matches!(outcome, Err(CommandError::Pending | CommandError::NeedsTransaction)) {
            return self.reply(share, outcome);
        }
        let footprint = self.claim_of(&job);
        let state = self.after_run(job, direct, outcome);
        self.entries.push_back(Entry { footprint, share, state });
        None
    }

    fn enqueue(&mut self, task: Task, share: Share) {
        let footprint = match &task {
            Task::Work(Work::Job(job)) => self.claim_of(job),
            Task::Work(Work::Wide(..)) => Some(Footprint([None; 3])),
            Task::Batch(batch) => {
                Some(Footprint([batch.slot(&self.runner.raw).map(u32::from), None, None]))
            }
            Task::Settled(_) => None,
        };
        let state = match footprint.and_then(|footprint| self.last_overlap(footprint)) {
            Some(earlier) => {
                self.blocked += 1;
                State::Blocked(earlier, task)
            }
            None => self.start(task),
        };
        self.entries.push_back(Entry { footprint, share, state });
    }

    /// Waits for the oldest task. Returns its command's reply, unless more parts are to come.
    pub(crate) async fn pop(&mut self) -> Option<Value> {
        let Entry { share, mut state, .. } = self.entries.pop_front()?;
        let outcome = loop {
            state = match state {
                State::Blocked(_, task) => self.start(task),
                State::Calling(job, call) => self.run(job, Some(call.await)),
                State::Running(task) => {
                    break task.await.unwrap_or(Err(Error::OutcomeUnknown.into()));
                }
                State::Done(outcome) => break outcome,
            };
        };
        if self.blocked > 0 {
            self.unblock();
        }
        self.answered += 1;
        self.reply(share, outcome)
    }

    /// Starts the tasks that waited for the entry that has just finished.
    fn unblock(&mut self) {
        for index in 0..self.entries.len() {
            let state = &mut self.entries[index].state;
            if matches!(state, State::Blocked(earlier, _) if *earlier == self.answered)
                && let State::Blocked(_, task) = mem::replace(state, State::Done(Ok(Value::Nil)))
            {
                self.blocked -= 1;
                self.entries[index].state = self.start(task);
            }
        }
    }

    fn reply(&mut self, share: Share, outcome: Outcome) -> Option<Value> {
        match share {
            Share::Whole => Some(outcome.into()),
            Share::Part(merge) => {
                self.parts.add(merge, outcome);
                None
            }
            Share::LastPart(merge) => {
                self.parts.add(merge, outcome);
                Some(mem::take(&mut self.parts).finish(merge).into())
            }
        }
    }

    fn claim_of(&self, job: &Job) -> Option<Footprint> {
        let key = job.keys().next()?;
        let hash = |bytes: &[u8]| self.hasher.hash_one(bytes) as u32;
        Some(Footprint([
            Some(slot_of(key).into()),
            (job.keys == Keys::First(1)).then(|| hash(key)),
            job.one_field.then(|| hash(&job.args[1])),
        ]))
    }

    /// The number of the last unfinished entry that `footprint` must follow.
    fn last_overlap(&self, footprint: Footprint) -> Option<u64> {
        let index = self.entries.iter().rposition(|entry| {
            entry.footprint.is_some_and(|earlier| earlier.overlaps(footprint))
                && !matches!(entry.state, State::Done(_))
        })?;
        Some(self.answered + index as u64)
    }

    fn start(&self, task: Task) -> State {
        match task {
            Task::Work(Work::Job(job)) => self.run(job, None),
            Task::Work(Work::Wide(handler, args)) => launch(handler(self.runner.raw.clone(), args)),
            Task::Batch(batch) => launch(Box::pin(self.runner.clone().run(*batch))),
            Task::Settled(outcome) => State::Done(outcome),
        }
    }

    fn run(&self, job: Job, answer: Option<Result<Reply, Error>>) -> State {
        let mut direct = Direct::new(&self.runner.raw, answer);
        let outcome = job.run(&mut direct);
        self.after_run(job, direct, outcome)
    }

    fn after_run(&self, job: Job, direct: Direct, outcome: Outcome) -> State {
        match (direct.waiting, outcome) {
            (Some(call), _) => State::Calling(job, call),
            (None, Err(CommandError::NeedsTransaction)) => {
                self.start(Batch::one(Item::Plan(Plan::One(Work::Job(job)))).into())
            }
            (None, outcome) => State::Done(outcome),
        }
    }
}

/// Work that has to wait gets a task of its own. It may hold a turn that other clients need, so
/// it must not stand still while this connection waits for its client.
fn launch(mut work: BoxFuture<'static, Outcome>) -> State {
    match poll_once(&mut work) {
        Poll::Ready(outcome) => State::Done(outcome),
        Poll::Pending => State::Running(tokio::spawn(work)),
    }
}

impl From<Outcome<Batch>> for Task {
    fn from(batch: Outcome<Batch>) -> Self {
        batch.map_or_else(|error| Self::Settled(Err(error)), |batch| Self::Batch(Box::new(batch)))
    }
}
