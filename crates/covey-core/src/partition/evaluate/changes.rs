//! Turns a draft into the changes that every replica applies, if there is room for them.

use super::Evaluator;
use super::draft::{Draft, Held, Staged};
use crate::protocol::call::error::Error;
use crate::protocol::call::reply::EventKind;
use crate::protocol::change::{Change, Changes};
use crate::protocol::class::{Class, Headroom};
use crate::protocol::limits::fits;
use crate::store::Entry;
use crate::store::catalog::CacheInfo;

/// The most memory that a collection may take. A search of a whole list must stay a short step.
const MAX_COLLECTION: u64 = 512 << 20;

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
            let Held::Collection(edited) = held else { return None };
            let (base, _) = edited.base.as_ref().filter(|(base, _)| base != key)?;
            Some((base.clone(), key.clone()))
        }));
        changes.extend((!moves.is_empty()).then_some(Change::Move(moves)));
        let mut room = Room { backups, protected: 0 };
        for (at, mut staged) in draft.keys.into_iter().enumerate() {
            let old = self.stored(at, &staged.key);
            let tags = staged.tags.take().filter(|_| !matches!(staged.held, Held::Nothing));
            let tag = tags.map(|tags| Change::Tag { key: staged.key.clone(), tags });
            changes.extend(self.change(staged, old, &mut room)?);
            changes.extend(tag);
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
            self.check_room(self.store.catalog().at(cache), &key, old, class, weight, room)?;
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
            Held::Collection(edited) => {
                let (kind, size) = (edited.kind(), edited.size);
                // Measured from the stored entry, so that to remove elements never counts as growth.
                let weight = match &edited.base {
                    Some((base, was)) => {
                        let entry = if *base == key { old } else { self.store.get(base) };
                        (entry.map_or(0, Entry::weight) + size.weight(kind))
                            .saturating_sub(was.weight(kind))
                    }
                    None => Entry::weight_of(key.len(), 0) + size.weight(kind),
                };
                if weight > MAX_COLLECTION.max(self.max_value.saturating_mul(4)) {
                    return Err(Error::Invalid("a collection may take at most 512 MiB".into()));
                }
                let retention = admit(Class::of(edited.stateful, size.bytes), weight)?;
                let (replace, life) = (edited.base.is_none(), life.unwrap_or_default());
                Some(Change::Edit {
                    key,
                    kind,
                    edits: edited.edits.finish(),
                    replace,
                    life,
                    retention,
                })
            }
        })
    }

    /// Refuses an entry that could never fit, and one for which there is no room now.
    fn check_room(
        &self,
        cache: &CacheInfo,
        key: &[u8],
        old: Option<Entry>,
        class: Class,
        weight: u64,
        room: &mut Room,
    ) -> Result<(), Error> {
        let catalog = self.store.catalog();
        fits(weight as usize, cache.settings.max_size.unwrap_or(u64::MAX), "max_size")?;
        fits(weight as usize, catalog.budget, "memory")?;
        let old = old.filter(|old| cache.protects(old.class()) == cache.protects(class));
        match weight.saturating_sub(old.map_or(0, Entry::weight)) {
            0 => Ok(()),
            growth if cache.protects(class) => {
                room.protected += growth;
                catalog.admit(cache, key, Class::Protected, room.protected, room.backups)
            }
            _ if class == Class::State && old.is_some_and(|old| old.class() == class) => Ok(()),
            _ => catalog.admit(cache, key, class, weight, room.backups),
        }
    }
}
