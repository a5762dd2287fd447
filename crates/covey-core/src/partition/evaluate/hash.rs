//! Hashes. A draft has only the fields that it edits, over those that are stored.

use std::mem;

use ahash::RandomState;
use bytes::Bytes;
use indexmap::IndexMap;

use super::draft::{Held, Operand};
use super::float::Float;
use super::plain;
use crate::partition::owner::scan::PAGE_BYTES;
use crate::protocol::call::error::Error;
use crate::protocol::call::reply::{Content, Effect, Skip};
use crate::protocol::call::step::{FieldAction, Life, Query};
use crate::protocol::change::{Edit, size_of_field};
use crate::protocol::class::Class;
use crate::protocol::id::Epoch;
use crate::protocol::limits::fits;
use crate::store::{Entry, Fields};
use crate::time::Instant;

/// The most fields in a page, so that to copy one is a short step.
pub const PAGE_FIELDS: u32 = 128 * 1024;

type Edits = IndexMap<Bytes, Option<Bytes>, RandomState>;

pub(super) struct StagedHash {
    /// The key under which the store has the hash that this is made from.
    pub(super) base: Option<Bytes>,
    pub(super) edits: Edits,
    /// A write to some fields leaves the others, which may be a quota. So state stays state.
    pub(super) stateful: bool,
    count: usize,
    size: usize,
}

impl StagedHash {
    pub(super) fn size(&self) -> usize {
        self.size
    }
}

/// A hash as a step sees it. A missing one is empty.
#[derive(Clone, Copy, Default)]
pub(super) struct View<'a> {
    base: Option<&'a Fields>,
    edits: Option<&'a Edits>,
    count: usize,
}

fn base_of<'a>(it: &Operand<'a>, hash: &StagedHash) -> Option<&'a Fields> {
    let key = hash.base.as_ref()?;
    if *key == it.staged.key { it.stored } else { it.store.get(key) }?.fields()
}

pub(super) fn view<'a>(it: &'a Operand) -> Result<View<'a>, Skip> {
    match (&it.staged.held, it.stored) {
        (Held::Nothing, _) | (Held::Stored, None) => Ok(View::default()),
        (Held::Stored, Some(entry)) => {
            let base = entry.fields().ok_or(Skip::WrongKind)?;
            Ok(View { base: Some(base), edits: None, count: base.map.len() })
        }
        (Held::Hash(hash), _) => {
            Ok(View { base: base_of(it, hash), edits: Some(&hash.edits), count: hash.count })
        }
        (Held::Plain(..), _) => Err(Skip::WrongKind),
    }
}

impl<'a> View<'a> {
    fn get(self, field: &[u8]) -> Option<&'a Bytes> {
        match self.edits.and_then(|edits| edits.get(field)) {
            Some(edited) => edited.as_ref(),
            None => self.base?.map.get(field),
        }
    }

    pub(super) fn read(self, query: &Query, term: Epoch, max_value: u64) -> Result<Content, Error> {
        let (fields, cursor) = match query {
            Query::Head | Query::Watch | Query::Value => (Vec::new(), 0),
            Query::Fields(wanted) => {
                let pair = |field: &Bytes| Some((field.clone(), self.get(field)?.clone()));
                let fields = Vec::from_iter(wanted.iter().filter_map(pair));
                let bytes = fields.iter().map(|(field, value)| size_of_field(field, value)).sum();
                fits(bytes, max_value.saturating_mul(2), "max_value")?;
                (fields, 0)
            }
            Query::Page { cursor, limit } => self.page(*cursor, *limit, term, max_value),
            Query::All => {
                fits(self.count, PAGE_FIELDS.into(), "max_value")?;
                self.page(0, u32::MAX, term, max_value)
            }
        };
        if *query == Query::All {
            fits(self.count, fields.len() as u64, "max_value")?;
        }
        Ok(Content::Hash { len: self.count as u64, fields, cursor })
    }

    /// From the end: a removal moves the last field into the gap, so none that stays is missed.
    fn page(
        self,
        from: u64,
        limit: u32,
        term: Epoch,
        max_value: u64,
    ) -> (Vec<(Bytes, Bytes)>, u64) {
        let page = if limit == u32::MAX { max_value as usize } else { PAGE_BYTES };
        // Each replica has its fields in an order of its own, so a cursor holds for one term.
        let term = term.0 % (1 << 20);
        let goes_on = from != 0 && from >> u32::BITS == term;
        let stored = self.base.map(|base| base.map.as_slice()).unwrap_or_default();
        let mut left = if goes_on { stored.len().min(from as u32 as usize) } else { stored.len() };

        // The fields that a draft adds come after the stored ones.
        let is_added = |field: &Bytes| self.base.is_none_or(|it| !it.map.contains_key(&field[..]));
        let edits = self.edits.filter(|_| !goes_on).into_iter().flatten().rev();
        let added = edits.filter(|(field, _)| is_added(field));
        let mut fields =
            Vec::from_iter(added.filter_map(|(field, it)| Some((field.clone(), it.clone()?))));
        let mut bytes = 0;
        for (field, value) in stored[..left].iter().rev().take(limit.clamp(1, PAGE_FIELDS) as usize)
        {
            if bytes >= page {
                break;
            }
            bytes += size_of_field(field, value);
            let value = if self.edits.is_some() { self.get(field) } else { Some(value) };
            fields.extend(value.map(|value| (Bytes::copy_from_slice(field), value.clone())));
            left -= 1;
        }
        fields.reverse();
        (fields, if left == 0 { 0 } else { term << u32::BITS | left as u64 })
    }
}

/// Takes the hash away from its key, or makes an empty one.
fn detach(it: &mut Operand) -> Result<Box<StagedHash>, Skip> {
    let count = view(it)?.count;
    Ok(match mem::replace(&mut it.staged.held, Held::Nothing) {
        Held::Hash(hash) => hash,
        _ => Box::new(StagedHash {
            base: (count > 0).then(|| it.staged.key.clone()),
            edits: Edits::with_hasher(it.store.catalog().hasher.clone()),
            stateful: count > 0 && it.stored.map(Entry::class) == Some(Class::State),
            count,
            size: 0,
        }),
    })
}

/// Takes the hash for another key.
pub(super) fn take(it: &mut Operand) -> Result<Box<StagedHash>, Skip> {
    it.exists().then_some(()).ok_or(Skip::Unmet)?;
    let hash = detach(it)?;
    it.remove();
    Ok(hash)
}

/// Tells how many fields the hash gained.
pub(super) fn edit(
    it: &mut Operand,
    now: Instant,
    edits: &[Edit],
    life: Life,
    stateful: bool,
) -> Result<i64, Skip> {
    let before = view(it)?;
    if edits.iter().all(|(field, value)| value.is_none() && before.get(field).is_none()) {
        return Ok(0);
    }
    let old_count = before.count;
    it.set_life(now, life);
    let mut hash = detach(it)?;
    let base = base_of(it, &hash);
    hash.edits.reserve(edits.len());
    for (field, value) in edits {
        let size =
            |value: &Option<Bytes>| size_of_field(field, value.as_deref().unwrap_or_default());
        let edited = hash.edits.insert(field.clone(), value.clone());
        let is_stored = || base.is_some_and(|base| base.map.contains_key(&field[..]));
        let existed = edited.as_ref().map_or_else(is_stored, Option::is_some);
        hash.count = hash.count + usize::from(value.is_some()) - usize::from(existed);
        hash.size = hash.size + size(value) - edited.as_ref().map_or(0, size);
    }
    hash.stateful |= stateful;
    let gained = hash.count as i64 - old_count as i64;
    if hash.count > 0 {
        it.staged.held = Held::Hash(hash)
    } else {
        it.remove()
    }
    Ok(gained)
}

pub(super) fn change_field(
    it: &mut Operand,
    now: Instant,
    name: &Bytes,
    action: &FieldAction,
    effect: &mut Effect,
) -> Result<(), Skip> {
    let old = view(it)?.get(name).map(|old| &old[..]);
    let new = match action {
        FieldAction::SetNew(_) if old.is_some() => return Err(Skip::Unmet),
        FieldAction::SetNew(value) => value.clone(),
        FieldAction::Incr(by) => {
            let digits;
            (effect.number, digits) = plain::add(old, *by)?;
            digits
        }
        FieldAction::AddFloat(by) => {
            let sum = Float::add(old, by)?;
            effect.found = Some(plain::as_found(sum.clone()));
            sum
        }
    };
    edit(it, now, &[(name.clone(), Some(new))], Life::KEEP, true).map(drop)
}
