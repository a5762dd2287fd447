//! A hash's fields.

use ahash::RandomState;
use bytes::Bytes;
use indexmap::IndexMap;

use crate::protocol::attachment::owned;
use crate::protocol::change::Edit;

/// What a field takes in its hash's list and index, with their spare room.
const FIELD_SHARE: usize = 96;

pub(crate) struct Fields {
    pub(crate) map: IndexMap<Box<[u8]>, Bytes, RandomState>,
    bytes: u64,
    /// The lengths of all its fields and values.
    pub(crate) len: usize,
}

impl Fields {
    pub(crate) fn new(hasher: RandomState) -> Box<Self> {
        Box::new(Self { map: IndexMap::with_hasher(hasher), bytes: 0, len: 0 })
    }

    /// Moves its fields to a new hash.
    pub(crate) fn take(&mut self) -> Box<Self> {
        let mut taken = Self::new(self.map.hasher().clone());
        std::mem::swap(self, &mut taken);
        taken
    }

    pub(crate) fn weight_of(field: &[u8], value: &[u8]) -> u64 {
        FIELD_SHARE as u64 + allocation(field.len()) + allocation(value.len())
    }

    /// What `edits` add to the hash `old`, when `size` measures each field.
    pub(crate) fn growth(old: Option<&Self>, edits: &[Edit], size: fn(&[u8], &[u8]) -> u64) -> i64 {
        let size =
            |field: &[u8], value: Option<&Bytes>| value.map_or(0, |it| size(field, it) as i64);
        let had = |field: &[u8]| size(field, old.and_then(|old| old.map.get(field)));
        edits.iter().map(|(field, value)| size(field, value.as_ref()) - had(field)).sum()
    }

    pub(crate) fn weight(&self) -> u64 {
        size_of::<Self>() as u64 + self.bytes
    }

    pub(crate) fn edit(&mut self, (field, value): &Edit) {
        let old = match value {
            Some(value) => {
                self.bytes += Self::weight_of(field, value);
                self.len += field.len() + value.len();
                self.map.insert(field[..].into(), owned(value))
            }
            None => self.map.swap_remove(&field[..]),
        };
        if let Some(old) = old {
            self.bytes -= Self::weight_of(field, &old);
            self.len -= field.len() + old.len();
        }
        if value.is_none() && self.map.len() < self.map.capacity() / 4 {
            self.map.shrink_to_fit();
        }
    }
}

/// What an allocator sets aside for `len` bytes: it has four sizes for each power of two.
fn allocation(len: usize) -> u64 {
    len.next_multiple_of((len.next_power_of_two() / 8).clamp(16, 4096)) as u64
}
