//! One connection's unfinished commands. They run in parallel and are answered in order.
//!
//! The cluster does not order calls that are in flight together, so a command waits here for the
//! earlier ones that touch what it touches. A write that follows just one other write sets out at once,
//! and the owner runs it only if that one has been applied.

use std::collections::VecDeque;
use std::mem;
use std::ops::Range;
use std::sync::Arc;

use covey::Error;
use covey::raw::{Call, Op, Order, Raw, Reply};
use futures_util::FutureExt as _;
use futures_util::future::BoxFuture;
use tokio::task::JoinHandle;

use super::reply_sizes::ReplySizes;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::{Batch, Item};
use crate::redis::execute::footprint::Footprint;
use crate::redis::execute::plan::{Finish, Plan, Scope, as_op, effects_of};
use crate::redis::execute::survey::Survey;
use crate::redis::execute::work::{Keyed, Work};
use crate::redis::resp::value::Value;
use crate::redis::script::Scripts;

/// The most commands that a connection has in flight.
const WINDOW: usize = u128::BITS as usize;

/// How often a write is sent behind an unfinished one, before it waits for that to finish instead.
const CHANCES: u8 = 3;

pub(crate) enum Task {
    Work(Work),
    Batch(Arc<Batch>),
    Settled(Outcome),
}

pub(crate) struct Pipeline {
    scripts: Arc<Scripts>,
    /// It has the room of the task that is being started.
    raw: Raw,
    entries: VecDeque<Entry>,
    /// The sum of their rooms.
    rooms: usize,
    sizes: ReplySizes,
    /// How many entries have left, which is also the number of the first that remains.
    answered: u64,
    blocked: usize,
    /// The last that a call was given. It starts at random, so that no other connection's match.
    label: u64,
}

struct Entry {
    footprint: Footprint,
    /// The most bytes that its reply may have.
    room: usize,
    state: State,
    /// How many more times it may set out behind another write. Each refusal before it wastes one.
    chances: u8,
}

enum State {
    /// Until the entry with this number has finished.
    Blocked(u64, Task),
    Calling(Keyed, Finish, Call, Sent),
    Running(Task, JoinHandle<Outcome>),
    /// It has done nothing, and needs this much room.
    Oversized(Task, usize),
    Done(Outcome),
}

/// A call's label, and the number of the entry that it has set out behind.
#[derive(Clone, Copy)]
struct Sent {
    label: u64,
    behind: Option<u64>,
}

impl Pipeline {
    pub(crate) fn new(raw: Raw, scripts: Arc<Scripts>) -> Self {
        Self {
            raw,
            scripts,
            rooms: 0,
            sizes: ReplySizes::default(),
            entries: VecDeque::new(),
            answered: 0,
            blocked: 0,
            label: ahash::RandomState::new().hash_one(0) >> 1,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.entries.len() >= WINDOW
    }

    /// The numbers of its oldest entry, and of the next that it takes.
    pub(crate) fn numbers(&self) -> Range<u64> {
        self.answered..self.answered + self.entries.len() as u64
    }

    /// The room of its commands.
    pub(crate) fn size(&self) -> usize {
        self.rooms
    }

    /// The room that the next command is likely to need.
    pub(crate) fn next_room(&self) -> usize {
        self.sizes.room(self.is_empty())
    }

    /// Starts `task` as soon as its order allows, with `room` for its reply. Returns a reply that is
    /// due at once.
    #[inline]
    pub(crate) fn push(&mut self, task: Task, room: usize) -> Option<Value> {
        // Most commands on local keys end here, at no cost for keeping order.
        let (footprint, state) = if self.is_empty() {
            match self.start(task, room) {
                State::Done(outcome) => return Some(self.reply(outcome)),
                state => (state.footprint(), state),
            }
        } else {
            let footprint = task.footprint();
            let state = self.place(task, room, self.last_overlap(self.entries.len(), &footprint));
            (footprint, state)
        };
        self.rooms += room;
        self.entries.push_back(Entry { footprint, room, state, chances: CHANCES });
        None
    }

    /// Starts `task`, unless it must wait for its [last overlap](Self::last_overlap).
    fn place(&mut self, task: Task, room: usize, overlap: Option<(u64, Option<u64>)>) -> State {
        let state = match (overlap, task) {
            (None, task) => self.start(task, room),
            (Some((earlier, Some(label))), Task::Work(Work::Keyed(keyed))) => {
                self.give_room(room);
                self.run(keyed, Some((earlier, label)))
            }
            (Some((earlier, _)), task) => State::Blocked(earlier, task),
        };
        self.blocked += usize::from(matches!(state, State::Blocked(..)));
        state
    }

    fn give_room(&mut self, room: usize) {
        self.raw.room = Some(room.try_into().unwrap_or(u32::MAX));
    }

    /// Waits until the oldest task is done, or tells how much room it needs to be run again.
    pub(crate) async fn await_oldest(&mut self) -> Option<usize> {
        loop {
            let oldest = self.entries.front_mut()?;
            let room = oldest.room;
            self.entries[0].state =
                match mem::replace(&mut oldest.state, State::Done(Ok(Value::Nil))) {
                    State::Blocked(_, task) => self.start(task, room),
                    State::Calling(keyed, finish, call, _) => match call.await {
                        Ok(Reply::Again) => {
                            self.entries[0].state =
                                self.start(Task::Work(Work::Keyed(keyed)), room);
                            self.move_up(true);
                            continue;
                        }
                        answer => {
                            self.give_room(room);
                            self.answered(keyed, finish, answer)
                        }
                    },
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
        if let Some(Entry { mut footprint, state: State::Oversized(task, _), chances, .. }) =
            self.entries.pop_front()
        {
            if let Task::Batch(batch) = &task
                && batch.has_stray_script()
            {
                footprint = Footprint::Everything;
                let started = self.entries.iter().filter(|it| it.state.has_started());
                let started = Arc::from_iter(started.map(|it| it.footprint.clone()));
                batch.scripts().for_each(|script| script.release(Arc::clone(&started)));
            }
            let state = self.start(task, room);
            self.rooms += room;
            self.entries.push_front(Entry { footprint, room, state, chances });
        }
    }

    /// Takes the oldest task, which is done.
    pub(crate) fn pop(&mut self) -> Option<Value> {
        if self.blocked > 0 {
            self.move_up(false);
        }
        let Entry { room, state: State::Done(outcome), .. } = self.entries.pop_front()? else {
            return None;
        };
        self.answered += 1;
        self.rooms -= room;
        Some(self.reply(outcome))
    }

    /// Places again what waits for the oldest entry, and what waits for those in turn. That entry is done,
    /// or it `was_refused` and has set out anew. The writes behind it can then only be refused too.
    fn move_up(&mut self, was_refused: bool) {
        // A bit for each entry, by its place.
        let (mut moved, mut refused) = (1u128, u128::from(was_refused));
        for at in 1..self.entries.len() {
            let is_among = |all: u128, number: u64| {
                number.checked_sub(self.answered).is_some_and(|at| all >> at & 1 == 1)
            };
            let entry = &mut self.entries[at];
            let task = match mem::replace(&mut entry.state, State::Done(Ok(Value::Nil))) {
                State::Blocked(earlier, task) if is_among(moved, earlier) => {
                    self.blocked -= 1;
                    task
                }
                State::Calling(keyed, _, _, Sent { behind: Some(it), .. })
                    if is_among(refused, it) =>
                {
                    (refused, entry.chances) = (refused | 1 << at, entry.chances.saturating_sub(1));
                    Task::Work(Work::Keyed(keyed))
                }
                state => {
                    entry.state = state;
                    continue;
                }
            };
            let Entry { ref footprint, room, chances, .. } = self.entries[at];
            let overlap = self.last_overlap(at, footprint);
            let overlap = overlap.map(|(earlier, label)| (earlier, label.filter(|_| chances > 0)));
            self.entries[at].state = self.place(task, room, overlap);
            moved |= u128::from(!matches!(self.entries[at].state, State::Blocked(..))) << at;
        }
    }

    fn reply(&mut self, outcome: Outcome) -> Value {
        self.sizes.note(outcome.as_ref().map_or(0, Value::size));
        outcome.into()
    }

    /// The number of the last unfinished entry `before` a place that `footprint` must follow. If that is a write, and to
    /// follow it is to follow them all, also the label of its call.
    fn last_overlap(&self, before: usize, footprint: &Footprint) -> Option<(u64, Option<u64>)> {
        let mut overlaps = self.entries.range(..before).enumerate().rev().filter(|(_, entry)| {
            entry.footprint.overlaps(footprint) && !matches!(entry.state, State::Done(_))
        });
        let (index, last) = overlaps.next()?;
        let label = match last.state {
            State::Calling(ref keyed, _, _, sent) if keyed.writes => Some(sent.label),
            _ => None,
        };
        let label = label.filter(|_| last.footprint.covers(footprint) || overlaps.next().is_none());
        Some((self.answered + index as u64, label))
    }

    #[inline]
    fn start(&mut self, task: Task, room: usize) -> State {
        self.give_room(room);
        self.launch(task)
    }

    /// Work that has to wait gets a task of its own. It may hold locks that other clients need, so
    /// it must not stand still while this connection waits for its client.
    #[inline]
    fn launch(&mut self, task: Task) -> State {
        let mut work: BoxFuture<'static, Outcome> = match task {
            Task::Work(Work::Keyed(keyed)) => return self.run(keyed, None),
            Task::Settled(outcome) => return State::Done(outcome),
            Task::Work(Work::Wide(handler, database, ref args, _)) => {
                handler(Survey { raw: self.raw.clone(), database, staged: None }, args.clone())
            }
            Task::Work(Work::Publish(_)) => return State::Done(Err(CommandError::UNEXPECTED)),
            Task::Batch(ref batch) => {
                Box::pin(batch.clone().run(self.raw.clone(), self.scripts.clone()))
            }
        };
        match (&mut work).now_or_never() {
            Some(outcome) => State::after(task, outcome),
            None => State::Running(task, tokio::spawn(work)),
        }
    }

    /// A command on one key is one call to its owner. If it `follows` an entry, whose call has that
    /// label, it may be blocked instead.
    fn run(&mut self, keyed: Keyed, follows: Option<(u64, u64)>) -> State {
        let plan = (keyed.keys().len() <= 1).then(|| keyed.plan(Scope::Alone(&self.raw)));
        let is_a_write =
            |plan: &Plan| !plan.is_chain() && plan.steps.iter().any(|it| it.action.changes());
        let blocked = |earlier, keyed| State::Blocked(earlier, Task::Work(Work::Keyed(keyed)));
        if let Some((earlier, _)) = follows
            && (keyed.may_stray || !matches!(&plan, Some(Ok(plan)) if is_a_write(plan)))
        {
            return blocked(earlier, keyed);
        }
        let Plan { steps, finish } = match plan {
            Some(Ok(Plan { finish: Finish::Reply(reply), .. })) => return State::Done(Ok(*reply)),
            Some(Ok(plan)) if !plan.is_chain() => plan,
            Some(Err(error)) => return State::Done(Err(error)),
            _ => return self.as_batch(keyed),
        };
        let op = as_op(steps);
        if let Op::Get { key } = &op
            && let Some(value) = self.raw.peek(key)
        {
            let len = value.as_ref().map_or(0, |value| value.len() as u64);
            let fits = self.raw.room.is_none_or(|room| len <= room.into());
            return self.answered(
                keyed,
                finish,
                Ok(if fits { Reply::Value(value) } else { Reply::Oversized(len) }),
            );
        }
        self.label += 1;
        let order = Order { label: self.label, after: follows.map(|(_, label)| label) };
        let mut call = self.raw.call_in_order(op, order);
        match ((&mut call).now_or_never(), follows) {
            (Some(Ok(Reply::Again)), Some((earlier, _))) => blocked(earlier, keyed),
            (Some(answer), _) => self.answered(keyed, finish, answer),
            (None, _) => {
                let behind = follows.map(|(earlier, _)| earlier);
                State::Calling(keyed, finish, call, Sent { label: order.label, behind })
            }
        }
    }

    fn as_batch(&mut self, keyed: Keyed) -> State {
        self.launch(Task::Batch(Batch::one(Item::Work(Work::Keyed(keyed)))))
    }

    fn answered(&mut self, keyed: Keyed, finish: Finish, answer: Result<Reply, Error>) -> State {
        // A transaction can read a collection page by page, or search it slice by slice.
        if !keyed.writes && matches!(answer, Err(Error::ValueTooLarge { .. } | Error::Conflict)) {
            return self.as_batch(keyed);
        }
        let format = |effects| finish.format(Scope::Alone(&self.raw), &keyed.args, effects);
        let outcome = effects_of(answer).and_then(format);
        State::after(Task::Work(Work::Keyed(keyed)), outcome)
    }
}

impl Task {
    fn footprint(&self) -> Footprint {
        match self {
            Self::Work(work) => Footprint::of_work(work),
            Self::Batch(batch) => Footprint::of_batch(batch),
            Self::Settled(_) => Footprint::Nothing,
        }
    }
}

impl State {
    fn footprint(&self) -> Footprint {
        match self {
            Self::Calling(keyed, ..) => Footprint::of_command(keyed),
            Self::Blocked(_, task) | Self::Running(task, _) | Self::Oversized(task, _) => {
                task.footprint()
            }
            Self::Done(_) => Footprint::Nothing,
        }
    }

    fn has_started(&self) -> bool {
        !matches!(self, Self::Blocked(..) | Self::Oversized(..))
    }

    fn after(task: Task, outcome: Outcome) -> Self {
        match outcome {
            Err(CommandError::Oversized(size)) => Self::Oversized(task, size),
            outcome => Self::Done(outcome),
        }
    }
}

impl From<Outcome> for Task {
    fn from(outcome: Outcome) -> Self {
        Self::Settled(outcome)
    }
}

impl From<Outcome<Work>> for Task {
    fn from(bound: Outcome<Work>) -> Self {
        bound.map_or_else(|error| Self::Settled(Err(error)), Self::Work)
    }
}
