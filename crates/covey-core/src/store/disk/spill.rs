//! Moving values to the disk and back, and saving a store for a restart.

use bytes::Bytes;
use fastrand::Rng;

use super::Wanted;
use super::saved::{SavedEntry, SavedValue};
use crate::protocol::change::{Change, Remaining};
use crate::protocol::id::Version;
use crate::store::Store;
use crate::store::catalog::Excess;
use crate::store::table::entry::Entry;
use crate::store::table::overflow::Payload;
use crate::time::Instant;

/// How many entries of each cache are compared for one spill.
const SAMPLE: usize = 16;

fn wanted(entry: Entry) -> Option<Wanted> {
    let value = entry.spilled()?;
    Some(Wanted { key: Bytes::copy_from_slice(entry.key()), version: entry.version(), value })
}

impl Store {
    /// Moves about `excess` to the disk, but nothing written after `spare_after`. Tells whether
    /// anything went.
    pub(crate) fn spill(&mut self, excess: Excess, spare_after: Version, rng: &mut Rng) -> bool {
        let mut freed = 0;
        while freed < excess.bytes
            && let Some((table, bucket)) = self.least_used(excess.cache, spare_after, rng)
        {
            freed += self.tables[table].spill(bucket);
        }
        freed > 0
    }

    fn least_used(
        &self,
        cache: Option<usize>,
        spare_after: Version,
        rng: &mut Rng,
    ) -> Option<(usize, usize)> {
        let tables = self.tables.iter().filter(|table| {
            table.usage.spillable > 0 && cache.is_none_or(|cache| cache == table.cache)
        });
        let sample = tables.flat_map(|table| {
            let may_go = |entry: &Entry| {
                entry.can_spill(table.largest_spilled) && entry.version().0 <= spare_after.0
            };
            table.skim(rng).filter(may_go).take(SAMPLE)
        });
        self.find(sample.min_by_key(|entry| (entry.head().uses, entry.version().0))?.key())
    }

    /// The value of `key`, if it is on the disk.
    pub(crate) fn wanted(&self, key: &[u8]) -> Option<Wanted> {
        self.get(key).and_then(wanted)
    }

    /// Nothing, if a walk from `cursor` can begin without the disk. Otherwise the spilled values
    /// among its first `entries`, or its first `bytes`.
    pub(crate) fn wanted_ahead(
        &self,
        term: u64,
        prefix: &[u8],
        cursor: u64,
        mut entries: usize,
        mut bytes: usize,
    ) -> Vec<Wanted> {
        let mut all = Vec::new();
        self.walk(term, prefix, cursor, |entry| {
            all.extend(wanted(entry));
            entries = entries.saturating_sub(1);
            bytes = bytes.saturating_sub(entry.weight() as usize + entry.value_len());
            !all.is_empty() && entries > 0 && bytes > 0
        });
        all
    }

    /// Brings a value back into memory, unless its entry has changed. Tells whether the entry
    /// is left without its value for good.
    pub(crate) fn bring_back(&mut self, wanted: &Wanted, value: Option<Bytes>) -> bool {
        let Some((table, bucket)) = self.find(&wanted.key) else { return false };
        let entry = self.tables[table].entry(bucket);
        let Some(value) = value.filter(|value| value.len() == wanted.value.len as usize) else {
            return entry.spilled() == Some(wanted.value);
        };
        // It may have come back for another call meanwhile, and gone again under a new id. To
        // fetch it once more would let only one of its readers through each time.
        if entry.is_spilled() && entry.version() == wanted.version {
            self.tables[table].swap_value(bucket, Payload::Plain(&value));
        }
        false
    }

    /// The living entries of its disk caches.
    pub(crate) fn save(&self, now: Instant) -> Vec<SavedEntry> {
        let tables = self.tables.iter().filter(|table| self.catalog.at(table.cache).uses_disk());
        let entries =
            tables.flat_map(|table| table.entries()).filter(|entry| !entry.has_expired(now));
        let save = |entry: Entry| {
            let value = match (entry.spilled(), entry.fields()) {
                (Some(spilled), _) => SavedValue::Spilled(spilled),
                (_, Some(fields)) => SavedValue::Hash(
                    fields
                        .map
                        .iter()
                        .map(|(field, value)| (Bytes::copy_from_slice(field), value.clone()))
                        .collect(),
                ),
                _ => SavedValue::Plain {
                    value: entry.value().unwrap_or_default(),
                    pinned: entry.is_pinned(),
                },
            };
            let (Remaining { ttl, idle }, left) =
                (entry.life(now), entry.head().expires.remaining(now));
            SavedEntry { key: Bytes::copy_from_slice(entry.key()), value, ttl, idle, left }
        };
        entries.map(save).collect()
    }

    /// Adds an entry that was saved `age` ago.
    pub(crate) fn restore(&mut self, now: Instant, entry: SavedEntry) {
        let (spilled, key) = (entry.spilled(), entry.key.clone());
        let life = Remaining { ttl: entry.ttl, idle: entry.idle };
        let change = match entry.value {
            SavedValue::Plain { value, pinned } => Change::Put { key, value, life, pinned },
            SavedValue::Spilled(_) => Change::Put { key, value: Bytes::new(), life, pinned: false },
            SavedValue::Hash(fields) => {
                let edits = fields.into_iter().map(|(field, value)| (field, Some(value))).collect();
                Change::Fields { key, edits, replace: true, life }
            }
        };
        self.apply(now, &change);
        if let Some(spilled) = spilled
            && let Some((table, bucket)) = self.find(&entry.key)
        {
            self.tables[table].swap_value(bucket, Payload::Spilled(spilled));
        }
    }
}
