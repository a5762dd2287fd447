//! Going through a store a piece at a time, while it changes.

use bytes::Bytes;

use super::Store;
use super::entry::Entry;
use crate::change::{CHUNK, Change, in_chunks, size_of_field};
use crate::slot::cache_of;
use crate::time::Instant;

const INDEX_BITS: u32 = 28;
const CACHE_BITS: u32 = 11;
const LAYOUT_BITS: u32 = 14;

/// Where a walk stands: what is left is each table before `cache`, and that one's first `index`
/// entries. It holds only for the layout that it was made for, and otherwise starts again.
#[derive(Clone, Copy)]
struct Cursor {
    layout: u64,
    cache: usize,
    index: usize,
}

impl Cursor {
    fn decode(bits: u64) -> Self {
        let index = (bits % (1 << INDEX_BITS)) as usize;
        let cache = ((bits >> INDEX_BITS) % (1 << CACHE_BITS)) as usize;
        Self { layout: bits >> (INDEX_BITS + CACHE_BITS), cache, index }
    }

    /// Never 0, because a walk stops only in front of an entry.
    fn encode(self) -> u64 {
        (self.layout << CACHE_BITS | self.cache as u64) << INDEX_BITS | self.index as u64
    }
}

impl Store {
    /// Shows `visit` the entries under `prefix` from `cursor` on, until it declines one. Returns
    /// the cursor that goes on with that entry, or 0 at the end.
    ///
    /// `tenure` must grow whenever the walk may have been made on another store.
    pub(crate) fn walk(
        &self,
        tenure: u64,
        prefix: &[u8],
        cursor: u64,
        mut visit: impl FnMut(&Entry) -> bool,
    ) -> u64 {
        let layout = tenure.wrapping_add(self.catalog.len() as u64) % (1 << LAYOUT_BITS);
        let from = Some(Cursor::decode(cursor)).filter(|from| cursor != 0 && from.layout == layout);
        let only = cache_of(prefix).map(|_| self.catalog.place_of(prefix));
        for table in
            self.tables.iter().rev().filter(|table| only.is_none_or(|only| only == table.cache))
        {
            let left = match from {
                Some(from) if table.cache > from.cache => 0,
                Some(from) if table.cache == from.cache => from.index.min(table.entries.len()),
                _ => table.entries.len(),
            };
            let declined = table.entries[..left]
                .iter()
                .rposition(|entry| entry.key().starts_with(prefix) && !visit(entry));
            if let Some(at) = declined {
                return Cursor { layout, cache: table.cache, index: at + 1 }.encode();
            }
        }
        0
    }

    /// The changes that rebuild the next entries from `cursor` on, and the cursor after them.
    /// They end before a value that is on the disk.
    pub(crate) fn snapshot(&self, now: Instant, cursor: u64) -> (Vec<Change>, u64) {
        let (mut changes, mut bytes) = (Vec::new(), 0);
        let cursor = self.walk(0, b"", cursor, |entry| {
            let room = bytes < CHUNK && !entry.is_spilled();
            if room {
                bytes += entry.weight() as usize;
                rebuild(now, entry, &mut changes);
            }
            room
        });
        if cursor == 0 {
            changes.extend(self.recall.snapshot(now));
        }
        (changes, cursor)
    }
}

fn rebuild(now: Instant, entry: &Entry, changes: &mut Vec<Change>) {
    let (key, life) = (Bytes::copy_from_slice(entry.key()), entry.life(now));
    let Some(fields) = entry.fields() else {
        changes.push(Change::Put {
            key,
            value: entry.to_bytes().unwrap_or_default(),
            life,
            pinned: entry.is_pinned(),
        });
        return;
    };
    for (part, fields) in
        in_chunks(&fields.map, |(field, value)| size_of_field(field, value)).enumerate()
    {
        let edits = fields
            .into_iter()
            .map(|(field, value)| (Bytes::copy_from_slice(field), Some(value.clone())))
            .collect();
        changes.push(Change::Fields { key: key.clone(), edits, replace: part == 0, life });
    }
}
