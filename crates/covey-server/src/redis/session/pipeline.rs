//! One connection's unfinished commands. They run in parallel and are answered in order.
//!
//! The cluster does not order calls that are in flight together, so a command waits here for the
//! earlier ones that touch what it touches.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::task::Poll;

use covey::Error;
use covey::raw::{Call, Raw, Reply, slot_of};
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use super::reply_sizes::ReplySizes;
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
    Batch(Arc<Batch>),
    Settled(Outcome),
}

/// What a task's outcome is to its command's reply.
#[derive(Clone, Copy)]
pub(crate) enum Share {
    Whole,
    /// With how many come after it.
    Part(Merge, usize),
    LastPart(Merge),
}

pub(crate) struct Pipeline {
    runner: Arc<Runner>,
    /// It has the room of the task that is being started.
    raw: Raw,
    entries: VecDeque<Entry>,
    /// The sum of their rooms.
    rooms: usize,
    sizes: ReplySizes,
    /// How many entries have left, which is also the number of the first that remains.
    answered: u64,
    blocked: usize,
    parts: Parts,
    hasher: ahash::RandomState,
}

struct Entry {
    footprint: Option<Footprint>,
    share: Share,
    /// The most bytes that its reply may have.
    room: usize,
    state: State,
}

enum State {
    /// Until the entry with this number has finished.
    Blocked(u64, Task),
    Calling(Job, Call),
    Running(Task, JoinHandle<Outcome>),
    /// It has done nothing, and needs this much room.
    Oversized(Task, usize),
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
            raw: runner.raw.clone(),
            runner,
            rooms: 0,
            sizes: ReplySizes::default(),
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

    /// The room of its commands, and the parts of a reply that it has gathered.
    pub(crate) fn size(&self) -> usize {
        self.rooms + self.parts.size
    }

    /// How many parts follow the oldest task in its reply.
    pub(crate) fn later_parts(&self) -> usize {
        match self.entries.front() {
            Some(&Entry { share: Share::Part(_, later), .. }) => later,
            _ => 0,
        }
    }

    /// The room that the next command is likely to need.
    pub(crate) fn next_room(&self) -> usize {
        self.sizes.room(self.is_empty())
    }

    /// Starts `task` as soon as its order allows, with `room` for its reply. Returns a reply that is
    /// due at once.
    pub(crate) fn push(&mut self, task: Task, share: Share, room: usize) -> Option<Value> {
        match task {
            Task::Work(Work::Job(job)) => return self.push_job(job, share, room),
            task => self.enqueue(task, share, room),
        }
        None
    }

    /// Like [`Self::push`]. Most jobs on local keys end here, at no cost for keeping order.
    #[inline]
    pub(crate) fn push_job(&mut self, job: Job, share: Share, room: usize) -> Option<Value> {
        if !self.is_empty() {
            self.enqueue(Task::Work(Work::Job(job)), share, room);
            return None;
        }
        self.give_room(room);
        let mut direct = Direct::new(&self.raw, None);
        let outcome = job.run(&mut direct);
        if !matches!(
            outcome,
            Err(CommandError::Pending
                | CommandError::NeedsTransaction
                | CommandError::Oversized(_))
        ) {
            return self.reply(share, outcome);
        }
        let footprint = self.claim_of(&job);
        let state = self.after_run(job, direct, outcome);
        self.rooms += room;
        self.entries.push_back(Entry { footprint, share, room, state });
        None
    }

    fn give_room(&mut self, room: usize) {
        self.raw.room = Some(room.try_into().unwrap_or(u32::MAX));
    }

    fn enqueue(&mut self, task: Task, share: Share, room: usize) {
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
            None => self.start(task, room),
        };
        self.rooms += room;
        self.entries.push_back(Entry { footprint, share, room, state });
    }

    /// Waits until the oldest task is done, or tells how much room it needs to be run again.
    pub(crate) async fn await_oldest(&mut self) -> Option<usize> {
        loop {
            let oldest = self.entries.front_mut()?;
            let room = oldest.room;
            self.entries[0].state =
                match mem::replace(&mut oldest.state, State::Done(Ok(Value::Nil))) {
                    State::Blocked(_, task) => self.start(task, room),
                    State::Calling(job, call) => {
                        let answer = call.await;
                        self.give_room(room);
                        self.run(job, Some(answer))
                    }
                    State::Running(task, running) => State::after(
                        task,
                        running.await.unwrap_or(Err(Error::OutcomeUnknown.into())),
                    ),
                    State::Oversized(task, size) => {
                        (oldest.state, oldest.room) = (State::Oversized(task, size), 0);
                        self.rooms -= room;
                        return Some(size.max(room + room / 2));
                    }
                    done @ State::Done(_) => {
                        oldest.state = done;
                        return None;
                    }
                };
        }
    }

    pub(crate) fn retry_oldest(&mut self, room: usize) {
        if let Some(Entry { footprint, share, state: State::Oversized(task, _), .. }) =
            self.entries.pop_front()
        {
            let state = self.start(task, room);
            self.rooms += room;
            self.entries.push_front(Entry { footprint, share, room, state });
        }
    }

    /// Takes the oldest task, which is done. Returns its command's reply, unless more parts are to come.
    pub(crate) fn pop(&mut self) -> Option<Value> {
        let Entry { share, room, state: State::Done(outcome), .. } = self.entries.pop_front()?
        else {
            return None;
        };
        if self.blocked > 0 {
            self.unblock();
        }
        self.answered += 1;
        self.rooms -= room;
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
                self.entries[index].state = self.start(task, self.entries[index].room);
            }
        }
    }

    fn reply(&mut self, share: Share, outcome: Outcome) -> Option<Value> {
        self.sizes.note(outcome.as_ref().map_or(0, Value::size));
        match share {
            Share::Whole => Some(outcome.into()),
            Share::Part(merge, _) => {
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

    fn start(&mut self, task: Task, room: usize) -> State {
        self.give_room(room);
        self.launch(task)
    }

    /// Work that has to wait gets a task of its own. It may hold a turn that other clients need, so
    /// it must not stand still while this connection waits for its client.
    fn launch(&self, task: Task) -> State {
        let mut work: BoxFuture<'static, Outcome> = match task {
            Task::Work(Work::Job(job)) => return self.run(job, None),
            Task::Settled(outcome) => return State::Done(outcome),
            Task::Work(Work::Wide(handler, ref args)) => handler(self.raw.clone(), args.clone()),
            Task::Batch(ref batch) => {
                Box::pin(self.runner.clone().run(self.raw.clone(), batch.clone()))
            }
        };
        match poll_once(&mut work) {
            Poll::Ready(outcome) => State::after(task, outcome),
            Poll::Pending => State::Running(task, tokio::spawn(work)),
        }
    }

    fn run(&self, job: Job, answer: Option<Result<Reply, Error>>) -> State {
        let mut direct = Direct::new(&self.raw, answer);
        let outcome = job.run(&mut direct);
        self.after_run(job, direct, outcome)
    }

    fn after_run(&self, job: Job, direct: Direct, outcome: Outcome) -> State {
        match (direct.waiting, outcome) {
            (Some(call), _) => State::Calling(job, call),
            (None, Err(CommandError::NeedsTransaction)) => {
                self.launch(Batch::one(Item::Plan(Plan::One(Work::Job(job)))).into())
            }
            (None, outcome) => State::after(Task::Work(Work::Job(job)), outcome),
        }
    }
}

impl State {
    fn after(task: Task, outcome: Outcome) -> Self {
        match outcome {
            Err(CommandError::Oversized(size)) => Self::Oversized(task, size),
            outcome => Self::Done(outcome),
        }
    }
}

impl From<Outcome<Batch>> for Task {
    fn from(batch: Outcome<Batch>) -> Self {
        batch.map_or_else(|error| Self::Settled(Err(error)), |batch| Self::Batch(Arc::new(batch)))
    }
}
