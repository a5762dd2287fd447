//! The one evaluator: what each step means. It serves lone calls and transactions alike.
//!
//! Steps are evaluated into a [`Draft`], which lies over the store and changes nothing in it. What is
//! particular to one kind of value has a file of its own here.

mod changes;
mod collection;
mod draft;
pub(crate) mod float;
mod hash;
mod limiter;
mod list;
pub(crate) mod lock;
mod plain;
pub(crate) mod select;
mod sorted_set;

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;

use self::collection::Editing;
pub(crate) use self::draft::Draft;
use self::draft::{Held, Operand, Staged};
use super::owner::single_flight::Loads;
use crate::protocol::call::error::Error;
use crate::protocol::call::reply::{
    Content, Effect, Effects, Elements, Found, Lookup, Reply, Skip,
};
use crate::protocol::call::step::{Action, Condition, Life, Query, Step};
use crate::protocol::collection::Kind;
use crate::protocol::limits::{IN_ONE_PARTITION, check_count, fits, max_call};
use crate::store::{Entry, Store};
use crate::time::{Instant, at_least};

/// The state in which steps are judged. No value that they need is on the disk, and no key of
/// theirs has expired unless it is locked.
pub(crate) struct Evaluator<'a> {
    pub(crate) now: Instant,
    /// When the call began.
    pub(crate) began: Instant,
    /// The time since 1970.
    pub(crate) wall_clock: Duration,
    /// The time until its deadline.
    pub(crate) left: Duration,
    pub(crate) store: &'a Store,
    pub(crate) loads: &'a Loads,
    pub(crate) max_value: u64,
    /// The most bytes that the reply may have.
    pub(crate) room: Option<u32>,
    /// The last entry that was looked up, by its place in the draft.
    pub(crate) last: Cell<Option<(usize, Option<Entry<'a>>)>>,
}

/// Why a step stopped short.
enum Stop {
    Skip(Skip),
    Fail(Error),
}

impl From<Skip> for Stop {
    fn from(skip: Skip) -> Self {
        Self::Skip(skip)
    }
}

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Fail(error)
    }
}

impl<'a> Evaluator<'a> {
    /// Evaluates `steps` into `draft`, which must be discarded unless that gives `Written`.
    pub(crate) fn evaluate(&self, draft: &mut Draft, steps: &[Step]) -> Result<Reply, Error> {
        let (mut effects, mut size) = (Effects::with_capacity(steps.len()), 0);
        for step in steps {
            let mut effect = Effect::default();
            match self.step(draft, step, &mut effect) {
                Ok(()) => {}
                Err(Stop::Fail(error)) => return Err(error),
                Err(Stop::Skip(skip)) => match skip.error().filter(|_| !step.optional) {
                    Some(error) => return Err(error),
                    None => effect.skipped = Some(skip),
                },
            }
            size += effect.size();
            fits(size, self.max_value.saturating_mul(2), IN_ONE_PARTITION)?;
            fits(draft.size(), max_call(self.max_value), IN_ONE_PARTITION)?;
            check_count(draft.elements)?;
            let stops = effect.skipped.is_some() && !step.optional;
            effects.push(effect);
            if stops {
                return Ok(self.within_room(size).unwrap_or(Reply::Unmet(effects)));
            }
        }
        Ok(self.within_room(size).unwrap_or(Reply::Written(effects)))
    }

    fn within_room(&self, size: usize) -> Option<Reply> {
        self.room.filter(|&room| size > room as usize).map(|_| Reply::Oversized(size as u64))
    }

    pub(crate) fn inspect(&self, key: &Bytes, query: &Query) -> Result<Reply, Error> {
        let staged = &mut Staged::new(key.clone());
        let operand = &mut Operand {
            staged,
            stored: self.store.get(key),
            store: self.store,
            left: self.left,
        };
        let (version, found) = (self.store.version_of(key), self.find(operand, query)?);
        Ok(Reply::Entry(Box::new(Lookup { version, found })))
    }

    /// The entry that the store has for the draft's key `at`.
    fn stored(&self, at: usize, key: &[u8]) -> Option<Entry<'a>> {
        let known = self.last.get().filter(|&(last, _)| last == at);
        let entry = known.map_or_else(|| self.store.get(key), |(_, entry)| entry);
        self.last.set(Some((at, entry)));
        entry
    }

    /// Lets `work` read and change one key of `draft`.
    fn with<T>(&self, draft: &mut Draft, key: &Bytes, work: impl FnOnce(&mut Operand) -> T) -> T {
        draft.edit(key, |at, staged| {
            work(&mut Operand {
                staged,
                stored: self.stored(at, key),
                store: self.store,
                left: self.left,
            })
        })
    }

    fn step(&self, draft: &mut Draft, step: &Step, effect: &mut Effect) -> Result<(), Stop> {
        self.with(draft, &step.key, |it| self.perform(it, step, effect))?;
        if let Action::Move { from, life } = &step.action {
            let held = Held::Collection(self.with(draft, from, collection::take)?);
            self.with(draft, &step.key, |it| it.replace(self.now, held, *life));
        }
        Ok(())
    }

    fn perform(&self, it: &mut Operand, step: &Step, effect: &mut Effect) -> Result<(), Stop> {
        effect.existed = it.exists();
        if step.fetch || matches!(step.action, Action::Get) {
            effect.previous = plain::value(it)?;
        }
        if !self.holds(it, step) {
            return Err(Skip::Unmet.into());
        }
        let (now, stateful) = (self.now, step.stateful);
        let editing = Editing { now, life: Life::KEEP, stateful };
        match &step.action {
            Action::Check | Action::Get | Action::Move { .. } => {}
            Action::Read(query) => effect.found = self.find(it, query)?.map(Box::new),
            Action::Remove => it.remove(),
            Action::SetLife(life) if effect.existed => it.set_life(now, *life),
            Action::SetLife(_) => {}
            Action::Put { value, life, pinned } => {
                plain::put(it, now, value.clone(), *life, (stateful, *pinned))
            }
            Action::Incr { by, life } => effect.number = plain::incr(it, now, *by, *life)?,
            Action::AddFloat(by) => effect.found = Some(plain::add_float(it, now, by)?),
            Action::Splice { offset, part } => {
                effect.number = plain::splice(it, now, *offset, part, self.max_value)?
            }
            &Action::Edit { kind, ref edits, replace, life } => {
                if replace {
                    it.remove();
                }
                let editing = Editing { life, ..editing };
                effect.number = editing.edit(it, kind, |it| Ok(collection::set_all(it, edits)))?
            }
            Action::Field { name, action } => editing
                .edit(it, Kind::Hash, |it| Ok(hash::change_field(it, name, action, effect)?))?,
            Action::Score { members, scoring } => editing.edit(it, Kind::SortedSet, |it| {
                Ok(sorted_set::score(it, members, *scoring, effect)?)
            })?,
            Action::List(action) => {
                effect.number = editing.edit(it, Kind::List, |it| list::change(it, action))?
            }
            &Action::Throttle { cost, capacity } => {
                limiter::throttle(it, now, (cost, capacity), effect)?
            }
            &Action::Lock { by, action } => {
                let times = (now, self.wall_clock, self.store.complete_since(&step.key));
                lock::change(it, times, by, action, effect)?
            }
            Action::Take(selection) => {
                let kind = selection.kind.ok_or(Skip::WrongKind)?;
                let taken = editing
                    .edit(it, kind, |it| Ok(select::take(it, selection, self.max_value)?))?;
                effect.found = Some(Found::bare(Content::Collection(taken)));
            }
        }
        if step.tags.is_some() && step.action.changes() && it.exists() {
            it.staged.tags.clone_from(&step.tags);
        }
        Ok(())
    }

    fn holds(&self, it: &Operand, step: &Step) -> bool {
        let key = &it.staged.key;
        match &step.when {
            Condition::Always => true,
            Condition::Missing => !it.exists(),
            Condition::Unseen(age) => {
                !it.exists() && self.store.complete_since(key) + at_least(*age) <= self.began
            }
            Condition::Present => it.exists(),
            Condition::Version(version) => self.store.version_of(key) == *version,
            Condition::Equals(value) => plain::value(it).is_ok_and(|it| it.as_ref() == Some(value)),
            Condition::Loading(ticket) => self.loads.stands(key, *ticket, step.tags.as_ref()),
            Condition::Ttl(range) => {
                it.life(self.now).is_some_and(|it| range.contains(&it.ttl.unwrap_or(Duration::MAX)))
            }
        }
    }

    fn find(&self, it: &mut Operand, query: &Query) -> Result<Option<Found>, Error> {
        let Some(life) = it.life(self.now) else { return Ok(None) };
        let content = match (&it.staged.held, query) {
            // Its length is known without applying its edits.
            (Held::Collection(edited), Query::Head) => {
                Content::Collection(Elements::new(edited.kind(), edited.size.len))
            }
            _ => match collection::view(it).map(|it| select::read(&it, query, self.max_value)) {
                Some(found) => Content::Collection(found?),
                None => plain::read(it, query),
            },
        };
        Ok(Some(Found { content, ttl: life.ttl, idle: life.idle, weight: it.weight() }))
    }
}
