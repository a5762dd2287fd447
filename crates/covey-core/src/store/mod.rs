//! One replica of one partition's entries. An owner and a backup change it with the same code.

pub(crate) mod catalog;
pub(crate) mod counters;
pub(crate) mod disk;
mod eviction;
mod table;
#[cfg(test)]
mod tests;
mod walk;
pub(crate) mod watermark;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use self::catalog::{Catalog, UNDECLARED};
pub(crate) use self::table::entry::Entry;
pub(crate) use self::table::fields::Fields;
use self::table::overflow::Payload;
use self::table::record::Head;
use self::table::{Table, hash_of};
use self::watermark::Watermark;
use crate::prefetch::{Depth, prefetch};
use crate::protocol::call::op::MAX_KEY;
use crate::protocol::call::reply::EventKind;
use crate::protocol::change::{Change, Edit};
use crate::protocol::id::Version;
use crate::protocol::slot::cache_of;
use crate::time::Instant;

/// Missing keys share their versions in this many groups.
const REMOVAL_GROUPS: usize = 8;

pub(crate) struct Store {
    catalog: Arc<Catalog>,
    /// For each cache that has had entries here, in the catalog's order.
    tables: Vec<Table>,
    /// The latest version. It starts at random, so that no other replica's versions match this one's.
    latest: Version,
    /// The version of each group's last removal.
    removed: [Version; REMOVAL_GROUPS],
    watermark: Watermark,
    /// No entry expires earlier.
    next_expiry: Instant,
    uses_until_halving: usize,
    /// What the last reads have to tell the backups.
    touches: Vec<Change>,
}

impl Store {
    pub(crate) fn new(now: Instant, catalog: Arc<Catalog>, rng: &mut Rng) -> Self {
        let latest = Version(rng.u64(..1 << 62));
        Self {
            catalog,
            tables: Vec::new(),
            latest,
            removed: [latest; REMOVAL_GROUPS],
            watermark: Watermark::new(now),
            next_expiry: Instant::NEVER,
            uses_until_halving: 0,
            touches: Vec::new(),
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Moves entries to the tables that `catalog` gives them.
    pub(crate) fn adopt(&mut self, catalog: &Arc<Catalog>) {
        let agreed = self.catalog.agrees_with(catalog);
        let gains_caches = catalog.len() > agreed;
        let unsettled = |table: &mut Table| {
            table.cache >= agreed || (table.cache == UNDECLARED && gains_caches)
        };
        let unsettled = Vec::from_iter(self.tables.extract_if(.., unsettled));
        self.catalog = catalog.clone();
        // The undeclared table is back in its place before any other's entries look for it.
        for mut table in unsettled {
            let stays = table.cache == UNDECLARED;
            table.move_matching(
                |key| !stays || catalog.id_of(key) != UNDECLARED,
                |key, head, value| self.put(key, head, value),
            );
            if stays {
                self.tables.insert(0, table);
            }
        }
        self.drop_empty_tables();
        self.tables.iter_mut().for_each(|table| table.adopt(catalog));
    }

    fn hash(&self, key: &[u8]) -> u32 {
        hash_of(&self.catalog.hasher, key)
    }

    fn table_at(&self, cache: usize) -> Result<usize, usize> {
        self.tables.binary_search_by_key(&cache, |table| table.cache)
    }

    fn put(&mut self, key: &[u8], head: Head, value: Payload) {
        let (cache, hash) = (self.catalog.id_of(key), self.hash(key));
        let at = self.table_at(cache).unwrap_or_else(|at| {
            self.tables.reserve_exact(1);
            self.tables.insert(at, Table::new(cache, &self.catalog));
            at
        });
        self.next_expiry = self.next_expiry.min(head.expires);
        self.tables[at].put(hash, key, head, value);
    }

    fn table(&self, cache: usize) -> Option<&Table> {
        self.table_at(cache).ok().map(|at| &self.tables[at])
    }

    /// The tables that can have keys which start with `prefix`.
    fn tables_under(&self, prefix: &[u8]) -> impl Iterator<Item = &Table> {
        let only = cache_of(prefix).map(|_| self.catalog.id_of(prefix));
        self.tables.iter().filter(move |table| only.is_none_or(|only| only == table.cache))
    }

    fn drop_empty_tables(&mut self) {
        self.tables.retain(|table| table.len() > 0);
        self.tables.shrink_to(self.tables.len() + 1);
    }

    pub(crate) fn prefetch(&self, depth: Depth, key: &[u8]) {
        if depth == Depth::Lists {
            prefetch(self.tables.as_ptr(), size_of::<Table>() * self.tables.len().min(2));
        } else if let Some(table) = self.table(self.catalog.id_of(key)) {
            table.prefetch(depth, self.hash(key));
        }
    }

    /// A table, and a bucket in it.
    fn find(&self, key: &[u8]) -> Option<(usize, usize)> {
        let table = self.table_at(self.catalog.id_of(key)).ok()?;
        Some((table, self.tables[table].find(self.hash(key), key)?))
    }

    /// The entry of `key`, even if it has expired: only a committed removal makes it missing.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.find(key).map(|(table, bucket)| self.tables[table].entry(bucket))
    }

    /// Like `get`, and counts as a use unless the entry has expired.
    pub(crate) fn read(&mut self, now: Instant, key: &[u8]) -> Option<Entry<'_>> {
        self.age();
        let (table, bucket) = self.find(key)?;
        let mut record = self.tables[table].record_mut(bucket);
        if !record.has_expired(now) {
            *record.uses() = eviction::used_again(*record.uses());
            if record.touch(now, false) {
                self.touches.extend(self.tables[table].entry(bucket).as_touch(now));
            }
        }
        Some(self.tables[table].entry(bucket))
    }

    /// All tables age together, so a cache that is no longer used gives way to those that are.
    fn age(&mut self) {
        if self.uses_until_halving == 0 {
            self.tables.iter_mut().for_each(Table::halve_uses);
            self.uses_until_halving = (self.len() + 1) * eviction::USES_PER_HALVING;
        }
        self.uses_until_halving -= 1;
    }

    /// Lets a near copy of `key` be made, and tells for how long it may be served.
    pub(crate) fn lend(&mut self, now: Instant, key: &[u8]) -> Option<Duration> {
        let (table, bucket) = self.find(key)?;
        let mut record = self.tables[table].record_mut(bucket);
        if record.has_expired(now) {
            return Some(Duration::ZERO);
        }
        if record.touch(now, true) {
            self.touches.extend(self.tables[table].entry(bucket).as_touch(now));
        }
        let life = self.tables[table].entry(bucket).life(now);
        life.ttl.into_iter().chain(life.idle.map(|idle| idle / 4)).min()
    }

    pub(crate) fn take_touches(&mut self) -> impl Iterator<Item = Change> {
        std::mem::take(&mut self.touches).into_iter()
    }

    pub(crate) fn version_of(&self, key: &[u8]) -> Version {
        self.get(key).map_or_else(|| self.removed[self.removal_group(key)], Entry::version)
    }

    fn removal_group(&self, key: &[u8]) -> usize {
        self.hash(key) as usize % REMOVAL_GROUPS
    }

    /// Every later change gives its entry a higher version.
    pub(crate) fn latest(&self) -> Version {
        self.latest
    }

    /// The last version that may give way: the latest, unless the newest change is spared.
    pub(crate) fn spare_after(&self, spare_newest: bool) -> Version {
        Version(self.latest.0 - u64::from(spare_newest))
    }

    /// Since when an entry for `key` could not have gone missing by loss or by `clear`.
    pub(crate) fn complete_since(&self, key: &[u8]) -> Instant {
        self.watermark.since(key)
    }

    pub(crate) fn count(&self, prefix: &[u8]) -> u64 {
        let cache = self.catalog.id_of(prefix);
        let whole_cache = cache != UNDECLARED
            && cache_of(prefix).is_some_and(|name| name.len() + 1 == prefix.len());
        let count = |table: &Table| match whole_cache || prefix.is_empty() {
            true => table.len(),
            false => table.entries().filter(|entry| entry.key().starts_with(prefix)).count(),
        };
        self.tables_under(prefix).map(count).sum::<usize>() as u64
    }

    pub(crate) fn apply(&mut self, now: Instant, change: &Change) {
        self.latest.0 += u64::from(!matches!(change, Change::Dedup { .. } | Change::Touch { .. }));
        let version = self.latest;
        match change {
            // Only a faulty member sends one, and a record has no room for its length.
            _ if change.key().is_some_and(|key| key.len() > MAX_KEY) => {}
            Change::Put { key, value, life, pinned } => {
                self.age();
                self.put(key, Head::new(now, version, *life, *pinned), Payload::Plain(value));
            }
            Change::Fields { key, edits, replace, life } => {
                let head = Head::new(now, version, *life, false);
                if *replace || self.get(key).and_then(Entry::fields).is_none() {
                    let fields = Fields::new(self.catalog.hasher.clone());
                    self.put(key, head, Payload::Hash(fields));
                }
                self.revise(key, head, edits);
            }
            Change::Life { key, life } => {
                self.revise(key, Head::new(now, version, *life, false), &[])
            }
            Change::Remove { key, cause } => {
                self.removed[self.removal_group(key)] = version;
                if let Some((table, bucket)) = self.find(key) {
                    let (hash, table) = (self.hash(key), &mut self.tables[table]);
                    if *cause == EventKind::Evicted {
                        table.ghosts.remember(hash, table.entry(bucket).head().uses, table.len());
                    }
                    table.remove(bucket);
                    if table.len() == 0 {
                        self.drop_empty_tables();
                    }
                }
            }
            Change::Clear { prefix } => {
                self.removed.fill(version);
                self.watermark.restart(cache_of(prefix), now);
                self.clear(prefix);
            }
            Change::Touch { key, left, rounded } => {
                if let Some((table, bucket)) = self.find(key) {
                    self.tables[table].end_at(bucket, now + *left, *rounded);
                    self.next_expiry = self.next_expiry.min(now + *left);
                }
            }
            Change::Watermark { cache, age } => {
                self.watermark.restart(cache.as_deref(), now - *age)
            }
            Change::Dedup { .. } => {}
        }
    }

    fn revise(&mut self, key: &[u8], head: Head, edits: &[Edit]) {
        if let Some((table, bucket)) = self.find(key) {
            self.tables[table].revise(bucket, head, edits);
            self.next_expiry = self.next_expiry.min(head.expires);
        }
    }

    fn clear(&mut self, prefix: &[u8]) {
        let only = cache_of(prefix).map(|_| self.catalog.id_of(prefix));
        for table in &mut self.tables {
            if only.is_none_or(|only| only == table.cache) {
                table.remove_matching(|key| key.starts_with(prefix));
            }
        }
        self.drop_empty_tables();
    }

    /// Backups hear of only some reads, so a new owner allows for the others.
    pub(crate) fn round_idle_clocks_up(&mut self) {
        if self.next_expiry != Instant::NEVER {
            self.tables.iter_mut().for_each(Table::round_idle_clocks_up);
        }
    }

    pub(crate) fn next_expiry(&self) -> Instant {
        self.next_expiry
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.iter().map(Table::len).sum()
    }

    /// The keys of up to `most` expired entries, which the caller must remove.
    pub(crate) fn expired(&mut self, now: Instant, most: usize) -> Vec<Bytes> {
        let mut keys = Vec::new();
        if now < self.next_expiry {
            return keys;
        }
        let mut take = |key: &[u8]| {
            let room = keys.len() < most;
            keys.extend(room.then(|| Bytes::copy_from_slice(key)));
            room
        };
        let left = self.tables.iter_mut().map(|table| table.expired(now, &mut take));
        self.next_expiry = left.min().unwrap_or(Instant::NEVER);
        keys
    }
}
