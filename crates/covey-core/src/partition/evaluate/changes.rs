//! Turns a draft into the changes that every replica applies, if there is room for them.

use bytes::Bytes;

use super::Evaluator;
use super::draft::{Draft, Held, Staged};
use crate::protocol::call::error::Error;
use crate::protocol::call::reply::EventKind;
use crate::protocol::change::{Change, Changes};
use crate::protocol::class::{Class, Headroom};
use crate::protocol::limits::fits;
use crate::store::catalog::CacheInfo;
use crate::store::{Entry, Fields};

/// How far a hash may outgrow `max_value`. Its table of fields grows in one step, which must stay short.
const HASH_ALLOWANCE: u64 = 112 << 20;

/// What a write can still add.
struct Room {
    backups: Headroom,
    /// What it has added to the protected entries so far.
    protected: u64,
}

impl<'a> Evaluator<'a> {
    /// Adds the draft's changes to `changes`, which must be discarded if that fails.
    pub(crate) fn finish(
        &self,
        draft: Draft,
        backups: Headroom,
        changes: &mut Changes,
    ) -> Result<(), Error> {
        let moves = Vec::from_iter(draft.keys.iter().filter_map(|Staged { key, held, .. }| {
            let Held::Hash(hash) = held else { return None };
            Some((hash.base.as_ref().filter(|&base| base != key)?.clone(), key.clone()))
        }));
        changes.extend((!moves.is_empty()).then_some(Change::Move(moves)));
        let mut room = Room { backups, protected: 0 };
        for (at, staged) in draft.keys.into_iter().enumerate() {
            let old = self.stored(at, &staged.key);
            changes.extend(self.change(staged, old, &mut room)?);
        }
        Ok(())
    }

    fn change(
        &self,
        staged: Staged,
        old: Option<Entry<'a>>,
        room: &mut Room,
    ) -> Result<Option<Change>, Error> {
        let (life, Staged { key, held, .. }) = (staged.new_life(self.now), staged);
        let mut admit = |class, weight| {
            let cache = self.store.catalog().id_of(&key);
            self.check_room(self.store.catalog().at(cache), old, class, weight, room)?;
            Ok(self.store.retention_after_write(self.now, cache, &key, old, class))
        };
        Ok(match held {
            Held::Stored => life.map(|life| Change::Life { key, life }),
            // Removing a missing key still voids a load of it.
            Held::Nothing if old.is_none() && !self.loads.is_loading(&key) => None,
            Held::Nothing => Some(Change::Remove { key, cause: EventKind::Removed }),
            Held::Plain(value, class) => {
                let retention = admit(class, Entry::weight_of(key.len(), value.len()))?;
                Some(Change::Put { key, value, life: life.unwrap_or_default(), retention })
            }
            Held::Hash(hash) => {
                let entry = |base: Bytes| if base == key { old } else { self.store.get(&base) };
                let (base, edits) = (hash.base.and_then(entry), Vec::from_iter(hash.edits));
                let fields = base.and_then(Entry::fields);
                let growth = |size| Fields::growth(fields, &edits, size);
                let added = growth(|field, value| (field.len() + value.len()) as u64);
                let len = fields.map_or(0, |old| old.len).saturating_add_signed(added as isize);
                let weight = base.map_or(Entry::weight_of(key.len(), 0), Entry::weight);
                let weight = weight.saturating_add_signed(growth(Fields::weight_of));
                let retention = admit(Class::of(hash.stateful, len), weight)?;
                let (replace, life) = (base.is_none(), life.unwrap_or_default());
                Some(Change::Fields { key, edits, replace, life, retention })
            }
        })
    }

    /// Refuses an entry that could never fit, and one for which there is no room now.
    fn check_room(
        &self,
        cache: &CacheInfo,
        old: Option<Entry>,
        class: Class,
        weight: u64,
        room: &mut Room,
    ) -> Result<(), Error> {
        let catalog = self.store.catalog();
        fits(weight as usize, cache.settings.max_size.unwrap_or(u64::MAX), "max_size")?;
        fits(weight as usize, catalog.budget, "memory")?;
        fits(weight as usize, self.max_value.saturating_add(HASH_ALLOWANCE), "max_value")?;
        let is_protected = |class| class == Class::Protected || cache.rejects();
        let old = old.filter(|old| is_protected(old.class()) == is_protected(class));
        match weight.saturating_sub(old.map_or(0, Entry::weight)) {
            0 => Ok(()),
            growth if is_protected(class) => {
                room.protected += growth;
                catalog.admit(cache, Class::Protected, room.protected, room.backups)
            }
            _ if class == Class::State && old.is_some_and(|old| old.class() == class) => Ok(()),
            _ => catalog.admit(cache, class, weight, room.backups),
        }
    }
}
