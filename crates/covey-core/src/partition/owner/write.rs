//! Works out what a write would change, without changing anything.

use std::time::Duration;

use bytes::Bytes;
use smallvec::SmallVec;

use super::loads::Loads;
use super::read;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::{Action, Condition, Life, Limit, Step};
use crate::protocol::call::reply::{Effect, EventKind, Reply};
use crate::protocol::change::{Change, Changes, Edit, Remaining};
use crate::protocol::limits::fits;
use crate::store::catalog::CacheInfo;
use crate::store::{Entry, Fields, Store};
use crate::time::{Instant, at_least};

/// How far a hash may outgrow `max_value`. A snapshot queues it whole, so a lane must hold it.
const HASH_ALLOWANCE: u64 = 112 << 20;

/// The state in which a write is judged. Nothing that it touches has expired.
pub(crate) struct Planner<'a> {
    pub(crate) now: Instant,
    /// When the call began.
    pub(crate) began: Instant,
    pub(crate) store: &'a Store,
    pub(crate) loads: &'a Loads,
    pub(crate) max_value: u64,
    /// Whether a backup has no room for more entries that may not be evicted.
    pub(crate) backup_full: bool,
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
        if !met {
            return Ok(Reply::Unmet(effects));
        }
        let mut growth = 0;
        for ((step, entry), effect) in steps.iter().zip(entries).zip(&mut effects) {
            if let Some(change) = self.change(step, entry, effect)? {
                self.check_room(&change, entry, &mut growth)?;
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

    fn change(
        &self,
        step: &Step,
        entry: Option<Entry>,
        effect: &mut Effect,
    ) -> Result<Option<Change>, Error> {
        let key = step.key.clone();
        let resolve =
            |life: Life, entry| self.resolve(self.store.catalog().of(&step.key), life, entry);
        Ok(Some(match &step.action {
            Action::Check => return Ok(None),
            Action::Put { value, life, pinned } => Change::Put {
                key,
                value: value.clone(),
                life: resolve(*life, entry),
                pinned: *pinned,
            },
            // Removing a missing key still voids a load of it.
            Action::Remove if entry.is_none() && !self.loads.is_loading(&key) => return Ok(None),
            Action::Remove => Change::Remove { key, cause: EventKind::Removed },
            Action::Incr { by, life } => {
                effect.number =
                    entry.map_or(Ok(0), integer)?.checked_add(*by).ok_or(Error::Overflow)?;
                let value =
                    Bytes::copy_from_slice(itoa::Buffer::new().format(effect.number).as_bytes());
                let life = resolve(if entry.is_some() { Life::KEEP } else { *life }, entry);
                Change::Put { key, value, life, pinned: entry.is_some_and(Entry::is_pinned) }
            }
            Action::SetLife(_) if entry.is_none() => return Ok(None),
            Action::SetLife(life) => Change::Life { key, life: resolve(*life, entry) },
            Action::Fields { edits, replace, life } => {
                let old = entry
                    .filter(|_| !replace)
                    .map(|entry| entry.fields().ok_or(Error::WrongKind))
                    .transpose()?;
                let had = |field: &[u8]| old.is_some_and(|old| old.map.contains_key(field));
                effect.number = edits
                    .iter()
                    .map(|(field, value)| i64::from(value.is_some()) - i64::from(had(field)))
                    .sum();
                match old.map_or(0, |old| old.map.len() as i64) + effect.number {
                    0 if entry.is_none() => return Ok(None),
                    0 => Change::Remove { key, cause: EventKind::Removed },
                    _ => Change::Fields {
                        key,
                        edits: edits.clone(),
                        replace: old.is_none(),
                        life: resolve(*life, entry),
                    },
                }
            }
        }))
    }

    fn resolve(&self, cache: &CacheInfo, life: Life, entry: Option<Entry>) -> Remaining {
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
            (cache, entry.map(|entry| entry.life(self.now)));
        Remaining {
            ttl: one(life.ttl, settings.ttl, from_files.ttl, kept.map(|kept| kept.ttl)),
            idle: one(life.idle, settings.idle, from_files.idle, kept.map(|kept| kept.idle)),
        }
    }

    /// Refuses an entry that could never fit, and one for which no eviction could make room.
    fn check_room(
        &self,
        change: &Change,
        old: Option<Entry>,
        growth: &mut u64,
    ) -> Result<(), Error> {
        let (key, weight, pinned) = match change {
            Change::Put { key, value, pinned, .. } => {
                (key, Entry::weight_of(key.len(), value.len()), *pinned)
            }
            Change::Fields { key, edits, replace, .. } => {
                (key, weight_after(key, old.filter(|_| !replace), edits), false)
            }
            _ => return Ok(()),
        };
        let catalog = self.store.catalog();
        let cache = catalog.of(key);
        fits(weight as usize, cache.settings.max_size.unwrap_or(u64::MAX), "max_size")?;
        fits(weight as usize, catalog.budget, "memory")?;
        fits(weight as usize, self.max_value.saturating_add(HASH_ALLOWANCE), "max_value")?;
        if pinned || cache.rejects() {
            *growth += weight.saturating_sub(
                old.filter(|old| old.is_pinned() || cache.rejects()).map_or(0, Entry::weight),
            );
            if *growth > 0 && (self.backup_full || !catalog.has_room(cache, *growth)) {
                return Err(Error::Full);
            }
        }
        Ok(())
    }
}

fn weight_after(key: &[u8], old: Option<Entry>, edits: &[Edit]) -> u64 {
    let weight = |field: &[u8], value: Option<&Bytes>| {
        value.map_or(0, |value| Fields::weight_of(field, value))
    };
    let fields = old.and_then(Entry::fields);
    edits.iter().fold(
        old.map_or(Entry::weight_of(key.len(), 0), Entry::weight),
        |total, (field, value)| {
            total + weight(field, value.as_ref())
                - weight(field, fields.and_then(|fields| fields.map.get(&field[..])))
        },
    )
}

/// Only a number's one plain spelling counts, as in Redis: no sign but `-`, and no leading zero.
fn integer(entry: Entry) -> Result<i64, Error> {
    let digits = entry.value().ok_or(Error::WrongKind)?;
    let number = str::from_utf8(&digits).ok().and_then(|text| text.parse::<i64>().ok());
    number
        .filter(|&number| itoa::Buffer::new().format(number).as_bytes() == digits)
        .ok_or(Error::NotAnInteger)
}
