//! Going through a store a piece at a time, while it changes.

use bytes::Bytes;

use super::Store;
use super::table::entry::Entry;
use super::table::index::{RANK_BITS, Rank};
use super::table::{Mark, Table};
use crate::protocol::change::{CHUNK, Change, in_chunks, size_of_field};
use crate::time::Instant;

/// The cursor's bits for `Mark::left`. No table is so large that more keys share a rank.
const LEFT_BITS: u32 = 5;
const CACHE_BITS: u32 = 11;
const LAYOUT_BITS: u32 = 12;

/// Where a walk stands: at `mark` in the table of `cache`, and before the later tables. It holds
/// only for the layout that it was made for, and otherwise starts again.
#[derive(Clone, Copy)]
struct Cursor {
    layout: u64,
    cache: usize,
    mark: Mark,
}

impl Cursor {
    fn decode(mut bits: u64) -> Self {
        let mut take = |count: u32| {
            let low = bits % (1 << count);
            bits >>= count;
            low
        };
        let (left, rank, cache) = (take(LEFT_BITS), take(RANK_BITS), take(CACHE_BITS));
        let mark = Mark { rank: Rank(rank as u32), left: left as usize };
        Self { layout: bits, cache: cache as usize, mark }
    }

    /// Never 0, because a walk stops only in front of an entry.
    fn encode(self) -> u64 {
        let table = self.layout << CACHE_BITS | self.cache as u64;
        let left = self.mark.left.min((1 << LEFT_BITS) - 1);
        (table << RANK_BITS | u64::from(self.mark.rank.0)) << LEFT_BITS | left as u64
    }
}

impl Store {
    /// Shows `visit` the entries under `prefix` from `cursor` on, until it declines one. Returns
    /// the cursor that goes on with that entry, or 0 at the end.
    ///
    /// `term` must grow whenever the walk may have been made on another store.
    pub(crate) fn walk(
        &self,
        term: u64,
        prefix: &[u8],
        cursor: u64,
        mut visit: impl FnMut(Entry) -> bool,
    ) -> u64 {
        let layout = |table: Option<&Table>| {
            // The large factor keeps a change of term from cancelling a shuffle in the sum.
            let shuffles = u64::from(table.map_or(0, Table::shuffles)) * 1237;
            term.wrapping_add(self.catalog.len() as u64 + shuffles) % (1 << LAYOUT_BITS)
        };
        let holds = |from: &Cursor| cursor != 0 && from.layout == layout(self.table(from.cache));
        let from = Some(Cursor::decode(cursor)).filter(holds);
        for table in self.tables_under(prefix) {
            let mark = match from {
                Some(from) if table.cache < from.cache => continue,
                Some(from) if table.cache == from.cache => Some(from.mark),
                _ => None,
            };
            let passes = |entry: Entry| !entry.key().starts_with(prefix) || visit(entry);
            if let Some(mark) = table.walk(mark, passes) {
                return Cursor { layout: layout(Some(table)), cache: table.cache, mark }.encode();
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
                changes.extend(entry.as_touch(now));
            }
            room
        });
        if cursor == 0 {
            changes.extend(self.watermark.snapshot(now));
        }
        (changes, cursor)
    }
}

fn rebuild(now: Instant, entry: Entry, changes: &mut Vec<Change>) {
    let (key, life) = (Bytes::copy_from_slice(entry.key()), entry.life(now));
    let Some(fields) = entry.fields() else {
        changes.push(Change::Put {
            key,
            value: entry.value().unwrap_or_default(),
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
