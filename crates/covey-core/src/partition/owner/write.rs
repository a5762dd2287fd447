//! Works out what a write would change, without changing anything.

use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::read;
use super::single_flight::Loads;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::{Action, Condition, Life, Limit, Step};
use crate::protocol::call::reply::{Effect, EventKind, Reply};
use crate::protocol::change::{Change, Changes, Remaining};
use crate::protocol::class::{Class, Headroom, MAX_STATE, Retention};
use crate::protocol::limits::fits;
use crate::store::catalog::CacheInfo;
use crate::store::{Entry, Fields, Store};
use crate::time::{Instant, at_least};

/// How far a hash may outgrow `max_value`. Its table of fields grows in one step, which must stay short.
const HASH_ALLOWANCE: u64 = 112 << 20;

/// The state in which a write is judged. Nothing that it touches has expired.
pub(crate) struct Planner<'a> {
    pub(crate) now: Instant,
    /// When the call began.
    pub(crate) began: Instant,
    pub(crate) store: &'a Store,
    pub(crate) loads: &'a Loads,
    pub(crate) max_value: u64,
    /// The most bytes that the reply may have.
    pub(crate) room: Option<u32>,
    pub(crate) backups: Headroom,
}

/// A step, with its key's entry and the id of its cache.
struct Target<'a> {
    step: &'a Step,
    entry: Option<Entry<'a>>,
    cache: usize,
}

impl Planner<'_> {
    /// Adds the write's changes to `changes`, which must be discarded unless it says `Written`.
    pub(crate) fn plan(&self, steps: &[Step], changes: &mut Changes) -> Result<Reply, Error> {
        let (mut effects, mut met, mut fetched) = (SmallVec::<[Effect; 1]>::new(), true, 0);
        let entries: SmallVec<[_; 1]> =
            steps.iter().map(|step| self.store.get(&step.key)).collect();
        for (step, &entry) in steps.iter().zip(&entries) {
            met &= self.holds(step, entry);
            let previous = read::value(entry.filter(|_| step.fetch))?;
            fetched += previous.as_ref().map_or(0, Bytes::len);
            effects.push(Effect { existed: entry.is_some(), previous, number: 0 });
        }
        fits(fetched, self.max_value, "max_value")?;
        if self.room.is_some_and(|room| fetched > room as usize) {
            return Ok(Reply::Oversized(fetched as u64));
        }
        if !met {
            return Ok(Reply::Unmet(effects));
        }
        let moves = steps.iter().filter_map(|step| match &step.action {
            Action::MoveHash { from, .. } => Some((from.clone(), step.key.clone())),
            _ => None,
        });
        let (moves, mut protected) = (Vec::from_iter(moves), 0);
        changes.extend((!moves.is_empty()).then_some(Change::Move(moves)));
        for ((step, entry), effect) in steps.iter().zip(entries).zip(&mut effects) {
            let target = Target { step, entry, cache: self.store.catalog().id_of(&step.key) };
            if let Some(change) = self.change(&target, effect)? {
                self.check_room(&target, &change, &mut protected)?;
                changes.push(change);
            }
        }
        Ok(Reply::Written(effects))
    }

    fn holds(&self, Step { key, when, .. }: &Step, entry: Option<Entry>) -> bool {
        match when {
            Condition::Always => true,
            Condition::Missing => entry.is_none(),
            Condition::Unseen(age) => {
                entry.is_none() && self.store.complete_since(key) + at_least(*age) <= self.began
            }
            Condition::Present => entry.is_some(),
            Condition::Version(version) => self.store.version_of(key) == *version,
            Condition::Equals(value) => entry.and_then(Entry::value).as_ref() == Some(value),
            Condition::Loading(ticket) => self.loads.stands(key, *ticket),
        }
    }

    fn change(&self, target: &Target, effect: &mut Effect) -> Result<Option<Change>, Error> {
        let &Target { step, entry, .. } = target;
        let key = step.key.clone();
        let put = |value: Bytes, life, pinned| {
            let class =
                if pinned { Class::Protected } else { class_of(step.stateful, value.len()) };
            let (life, retention) = (self.resolve(target, life), self.retention(target, class));
            Change::Put { key: step.key.clone(), value, life, retention }
        };
        Ok(Some(match &step.action {
            Action::Check => return Ok(None),
            Action::Put { value, life, pinned } => put(value.clone(), *life, *pinned),
            // Removing a missing key still voids a load of it.
            Action::Remove if entry.is_none() && !self.loads.is_loading(&key) => return Ok(None),
            Action::Remove => Change::Remove { key, cause: EventKind::Removed },
            Action::Incr { by, life } => {
                effect.number =
                    entry.map_or(Ok(0), integer)?.checked_add(*by).ok_or(Error::Overflow)?;
                let value =
                    Bytes::copy_from_slice(itoa::Buffer::new().format(effect.number).as_bytes());
                let pinned = entry.is_some_and(|entry| entry.class() == Class::Protected);
                put(value, if entry.is_some() { Life::KEEP } else { *life }, pinned)
            }
            Action::SetLife(_) if entry.is_none() => return Ok(None),
            Action::SetLife(life) => Change::Life { key, life: self.resolve(target, *life) },
            Action::Fields { edits, life, .. } | Action::MoveHash { edits, life, .. } => {
                let base = self.base(target);
                let old = base.map(|base| base.fields().ok_or(Error::WrongKind)).transpose()?;
                effect.number = Fields::growth(old, edits, |_, _| 1);
                if old.map_or(0, |old| old.map.len() as i64) + effect.number == 0 {
                    return Ok(entry
                        .or(base)
                        .map(|_| Change::Remove { key, cause: EventKind::Removed }));
                }
                let growth =
                    Fields::growth(old, edits, |field, value| (field.len() + value.len()) as u64);
                let len = old.map_or(0, |old| old.len).saturating_add_signed(growth as isize);
                // A write to some fields leaves the others, which may be a quota.
                let stateful =
                    step.stateful || base.is_some_and(|base| base.class() == Class::State);
                let (life, retention) =
                    (self.resolve(target, *life), self.retention(target, class_of(stateful, len)));
                Change::Fields {
                    key,
                    edits: edits.clone(),
                    replace: old.is_none(),
                    life,
                    retention,
                }
            }
        }))
    }

    /// The entry whose fields a step edits.
    fn base<'a>(&'a self, target: &Target<'a>) -> Option<Entry<'a>> {
        match &target.step.action {
            Action::MoveHash { from, .. } => self.store.get(from),
            action => target.entry.filter(|_| !action.replaces()),
        }
    }

    fn retention(&self, target: &Target, class: Class) -> Retention {
        self.store.retention_after_write(
            self.now,
            target.cache,
            &target.step.key,
            target.entry,
            class,
        )
    }

    fn resolve(&self, target: &Target, life: Life) -> Remaining {
        let one = |limit, setting: Option<Duration>, from_files: Option<Duration>, kept| {
            let limit = match (limit, kept) {
                (Limit::Keep, Some(kept)) => kept,
                (Limit::Keep | Limit::Default, _) => setting,
                (Limit::Preferred(duration), _) => from_files.or(Some(duration)),
                (Limit::Never, _) => None,
                (Limit::After(duration), _) => Some(duration),
            };
            limit.filter(|&limit| limit != Duration::MAX)
        };
        let (CacheInfo { settings, from_files, .. }, kept) =
            (self.store.catalog().at(target.cache), target.entry.map(|entry| entry.life(self.now)));
        Remaining {
            ttl: one(life.ttl, settings.ttl, from_files.ttl, kept.map(|kept| kept.ttl)),
            idle: one(life.idle, settings.idle, from_files.idle, kept.map(|kept| kept.idle)),
        }
    }

    /// Refuses an entry that could never fit, and one for which there is no room now. `protected`
    /// counts what the write adds to the protected entries.
    fn check_room(
        &self,
        target: &Target,
        change: &Change,
        protected: &mut u64,
    ) -> Result<(), Error> {
        let (weight, class) = match change {
            Change::Put { key, value, retention, .. } => {
                (Entry::weight_of(key.len(), value.len()), retention.class)
            }
            Change::Fields { key, edits, retention, .. } => {
                let base = self.base(target);
                let growth = Fields::growth(base.and_then(Entry::fields), edits, Fields::weight_of);
                let weight = base.map_or(Entry::weight_of(key.len(), 0), Entry::weight);
                (weight.saturating_add_signed(growth), retention.class)
            }
            _ => return Ok(()),
        };
        let catalog = self.store.catalog();
        let cache = catalog.at(target.cache);
        fits(weight as usize, cache.settings.max_size.unwrap_or(u64::MAX), "max_size")?;
        fits(weight as usize, catalog.budget, "memory")?;
        fits(weight as usize, self.max_value.saturating_add(HASH_ALLOWANCE), "max_value")?;
        let is_protected = |class| class == Class::Protected || cache.rejects();
        let old = target.entry.filter(|old| is_protected(old.class()) == is_protected(class));
        match weight.saturating_sub(old.map_or(0, Entry::weight)) {
            0 => Ok(()),
            growth if is_protected(class) => {
                *protected += growth;
                catalog.admit(cache, Class::Protected, *protected, self.backups)
            }
            _ if class == Class::State && old.is_some_and(|old| old.class() == class) => Ok(()),
            _ => catalog.admit(cache, class, weight, self.backups),
        }
    }
}

/// The class of an entry with `len` bytes that is not protected.
fn class_of(stateful: bool, len: usize) -> Class {
    if stateful && len <= MAX_STATE { Class::State } else { Class::Cached }
}

/// Only a number's one plain spelling counts, as in Redis: no sign but `-`, and no leading zero.
fn integer(entry: Entry) -> Result<i64, Error> {
    let digits = entry.value().ok_or(Error::WrongKind)?;
    let number = str::from_utf8(&digits).ok().and_then(|text| text.parse::<i64>().ok());
    number
        .filter(|&number| itoa::Buffer::new().format(number).as_bytes() == digits)
        .ok_or(Error::NotAnInteger)
}
