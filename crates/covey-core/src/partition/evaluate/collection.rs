//! Editing a collection of any kind. A draft has its own clone, and the edits that lead to it.

use std::borrow::Cow;

use bytes::Bytes;

use super::Stop;
use super::draft::{Held, Operand};
use crate::protocol::call::reply::Skip;
use crate::protocol::call::step::Life;
use crate::protocol::class::Class;
use crate::protocol::collection::{Kind, Packed, Packer, SLICE, edit_len, unpack_edits};
use crate::store::Entry;
use crate::store::collection::{Collection, Size};
use crate::time::Instant;

pub(super) struct Edited {
    /// The key under which the store has the collection that this is made from, and that one's size.
    pub(super) base: Option<(Bytes, Size)>,
    pub(super) edits: Packer,
    /// The collection with only the first `applied` edits, counted as edits and as bytes. Applying an
    /// edit copies a path of the tree, so it is put off until a later step reads the collection.
    clone: Collection,
    applied: (usize, usize),
    pub(super) size: Size,
    /// A write to some elements leaves the others, which may be a quota. So state stays state.
    pub(super) stateful: bool,
}

impl Edited {
    fn new(base: Option<&Bytes>, clone: Collection, stateful: bool) -> Self {
        let (size, base) = (clone.size, base.map(|key| (key.clone(), clone.size)));
        Self { base, edits: Packer::default(), clone, applied: (0, 0), size, stateful }
    }

    /// Opens what the store has for a key that no step has changed.
    fn of_stored(it: &Operand) -> Result<Option<Self>, Skip> {
        let stateful = it.stored.map(Entry::class) == Some(Class::State);
        let open = |stored: Cow<Collection>| {
            Self::new(Some(&it.staged.key), stored.into_owned(), stateful)
        };
        Ok(stored(it)?.map(open))
    }

    pub(super) fn kind(&self) -> Kind {
        self.clone.kind
    }

    /// The collection as the edits so far leave it.
    pub(super) fn current(&mut self) -> &Collection {
        self.catch_up(usize::MAX);
        &self.clone
    }

    /// Whether to look at it would take more than a slice of work.
    pub(super) fn lags(&self) -> bool {
        self.edits.count - self.applied.0 > SLICE
    }

    /// Applies up to `most` of the edits that its clone has not had.
    pub(super) fn catch_up(&mut self, most: usize) {
        let (count, len) = &mut self.applied;
        let edits = unpack_edits(&self.edits.bytes[*len..]).take(most);
        self.clone
            .apply(edits.inspect(|&edit| (*count, *len) = (*count + 1, *len + edit_len(edit))));
    }

    /// Changes an element whose value is known to be `old`.
    pub(super) fn change(&mut self, name: &[u8], old: Option<&[u8]>, new: Option<&[u8]>) {
        self.size.note(name, old, new);
        self.edits.push((name, new));
    }

    /// Gives an element a value, or removes it.
    pub(super) fn set(&mut self, name: &[u8], new: Option<&[u8]>) {
        let (kind, mut size) = (self.kind(), self.size);
        let old = self.current().get(name);
        // As in Redis, a field counts as written even if its value stays.
        if old != new || (kind == Kind::Hash && old.is_some()) {
            size.note(name, old, new);
            self.size = size;
            self.edits.push((name, new));
        }
    }

    /// Starts again from nothing.
    pub(super) fn clear(&mut self) {
        *self = Self::new(None, Collection::new(self.kind()), self.stateful);
    }
}

/// The store's collection, for a key that no step has given another.
fn stored<'a>(it: &Operand<'a>) -> Result<Option<Cow<'a, Collection>>, Skip> {
    match (&it.staged.held, it.stored) {
        (Held::Nothing, _) | (Held::Stored, None) => Ok(None),
        (Held::Stored, Some(entry)) => entry.collection().ok_or(Skip::WrongKind).map(Some),
        _ => Err(Skip::WrongKind),
    }
}

/// The key's collection, if it has one.
pub(super) fn view<'a>(it: &'a mut Operand) -> Option<Cow<'a, Collection>> {
    if !matches!(it.staged.held, Held::Collection(_)) {
        return stored(it).ok()?;
    }
    let Held::Collection(edited) = &mut it.staged.held else { return None };
    Some(Cow::Borrowed(edited.current()))
}

/// Takes the collection for another key.
pub(super) fn take(it: &mut Operand) -> Result<Box<Edited>, Skip> {
    let taken = match &mut it.staged.held {
        Held::Collection(edited) => {
            let empty = Edited::new(None, Collection::new(edited.kind()), false);
            std::mem::replace(&mut **edited, empty)
        }
        _ => Edited::of_stored(it)?.ok_or(Skip::Unmet)?,
    };
    it.remove();
    Ok(taken.into())
}

/// What is the same for every edit that a step makes.
#[derive(Clone, Copy)]
pub(super) struct Editing {
    pub(super) now: Instant,
    pub(super) life: Life,
    pub(super) stateful: bool,
}

impl Editing {
    /// Lets `work` edit the key's collection. A missing one is empty, and an empty one goes. If `work`
    /// skips its step, it must do so before it edits.
    pub(super) fn edit<T>(
        self,
        it: &mut Operand,
        kind: Kind,
        work: impl FnOnce(&mut Edited) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let run = |edited: &mut Edited| {
            (edited.kind() == kind).then_some(()).ok_or(Skip::WrongKind)?;
            edited.stateful |= self.stateful;
            work(edited)
        };
        let result = if let Held::Collection(edited) = &mut it.staged.held {
            run(edited)?
        } else {
            let empty = || Edited::new(None, Collection::new(kind), false);
            let mut edited = Edited::of_stored(it)?.unwrap_or_else(empty);
            let (before, result) = (edited.size, run(&mut edited)?);
            if edited.edits.count > 0 || edited.size != before {
                it.replace(self.now, Held::Collection(edited.into()), self.life);
            }
            result
        };
        if matches!(&it.staged.held, Held::Collection(edited) if edited.size.len == 0) {
            it.remove();
        }
        Ok(result)
    }
}

/// Makes edits by name, and tells how many elements the collection gained.
pub(super) fn set_all(edited: &mut Edited, edits: &Packed) -> i64 {
    let before = edited.size.len as i64;
    edited.edits.bytes.reserve(edits.byte_len());
    edits.edits().for_each(|(name, value)| edited.set(name, value));
    edited.size.len as i64 - before
}
