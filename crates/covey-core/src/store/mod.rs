//! One copy of one partition's entries. An owner and a backup change it with the same code.

mod entry;
mod eviction;
mod recall;
mod spill;
mod table;
mod walk;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

pub(crate) use self::entry::{Entry, Fields};
use self::recall::Recall;
use self::table::Table;
use crate::catalog::{Catalog, Excess, Relief, UNDECLARED};
use crate::change::Change;
use crate::id::Version;
use crate::reply::EventKind;
use crate::slot::cache_of;
use crate::time::Instant;

/// Missing keys share their versions in this many groups.
const REMOVAL_GROUPS: usize = 8;

/// How many caches offer a victim for one eviction.
const TABLES_COMPARED: usize = 4;

pub(crate) struct Store {
    catalog: Arc<Catalog>,
    /// For each cache that has had entries here, in the catalog's order.
    tables: Vec<Table>,
    /// The latest version. It starts at random, so that no other copy's versions match this one's.
    latest: Version,
    /// The version of each group's last removal.
    removed: [Version; REMOVAL_GROUPS],
    recall: Recall,
    /// No entry expires earlier.
    next_expiry: Instant,
    uses_until_halving: usize,
}

impl Store {
    pub(crate) fn new(now: Instant, catalog: Arc<Catalog>, rng: &mut Rng) -> Self {
        let latest = Version(rng.u64(..1 << 62));
        Self {
            catalog,
            tables: Vec::new(),
            latest,
            removed: [latest; REMOVAL_GROUPS],
            recall: Recall::new(now),
            next_expiry: Instant::NEVER,
            uses_until_halving: 0,
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    /// Moves entries to the tables that `catalog` gives them.
    pub(crate) fn adopt(&mut self, catalog: &Arc<Catalog>) {
        let agreed = self.catalog.agrees_with(catalog);
        let mut moving = Vec::new();
        for table in &mut self.tables {
            if table.cache >= agreed {
                moving.extend(table.extract(|_| true));
            } else if table.cache == UNDECLARED && catalog.len() > agreed {
                moving.extend(table.extract(|key| catalog.place_of(key) != UNDECLARED));
            }
        }
        self.tables.retain(|table| table.cache < agreed);
        self.tables.iter_mut().for_each(|table| table.adopt(catalog));
        self.catalog = catalog.clone();
        for entry in moving {
            self.table_for(entry.key()).insert(entry.hash, entry);
        }
    }

    fn hash(&self, key: &[u8]) -> u32 {
        self.catalog.hasher.hash_one(key) as u32
    }

    fn table_at(&self, cache: usize) -> Result<usize, usize> {
        self.tables.binary_search_by_key(&cache, |table| table.cache)
    }

    fn table_for(&mut self, key: &[u8]) -> &mut Table {
        let cache = self.catalog.place_of(key);
        let at = self.table_at(cache).unwrap_or_else(|at| {
            self.tables.reserve_exact(1);
            self.tables.insert(at, Table::new(cache, &self.catalog));
            at
        });
        &mut self.tables[at]
    }

    fn find(&self, key: &[u8]) -> Option<(usize, usize)> {
        let table = self.table_at(self.catalog.place_of(key)).ok()?;
        Some((table, self.tables[table].find(self.hash(key), key)?))
    }

    /// The entry of `key`, even if it has expired: only a committed removal makes it missing.
    pub(crate) fn get(&self, key: &[u8]) -> Option<&Entry> {
        self.find(key).map(|(table, at)| &self.tables[table].entries[at])
    }

    /// Like `get`, and counts as a use unless the entry has expired.
    pub(crate) fn read(&mut self, now: Instant, key: &[u8]) -> Option<&mut Entry> {
        self.age();
        let (table, at) = self.find(key)?;
        let entry = self.tables[table].used(at);
        if !entry.has_expired(now) {
            entry.touch(now, false);
        }
        Some(entry)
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
        let (table, at) = self.find(key)?;
        let entry = &mut self.tables[table].entries[at];
        if entry.has_expired(now) {
            return Some(Duration::ZERO);
        }
        entry.touch(now, true);
        let life = entry.life(now);
        life.ttl.into_iter().chain(life.idle.map(|idle| idle / 4)).min()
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

    /// Since when an entry for `key` could not have gone missing by loss or by `clear`.
    pub(crate) fn complete_since(&self, key: &[u8]) -> Instant {
        self.recall.since(key)
    }

    pub(crate) fn count(&self, prefix: &[u8]) -> u64 {
        let cache = self.catalog.place_of(prefix);
        let whole_cache = cache != UNDECLARED
            && cache_of(prefix).is_some_and(|name| name.len() + 1 == prefix.len());
        if whole_cache || prefix.is_empty() {
            let tables =
                self.tables.iter().filter(|table| prefix.is_empty() || table.cache == cache);
            return tables.map(|table| table.entries.len() as u64).sum();
        }
        let mut count = 0;
        self.walk(0, prefix, 0, |_| {
            count += 1;
            true
        });
        count
    }

    pub(crate) fn apply(&mut self, now: Instant, change: &Change) {
        self.latest.0 += u64::from(!matches!(change, Change::Receipt { .. }));
        let version = self.latest;
        match change {
            Change::Put { key, value, life, pinned } => {
                self.age();
                let (hash, entry) =
                    (self.hash(key), Entry::plain(now, key, value, version, *life, *pinned));
                self.next_expiry = self.next_expiry.min(entry.expires);
                self.table_for(key).insert(hash, entry);
            }
            Change::Fields { key, edits, replace, life } => {
                if *replace || self.get(key).is_none_or(|entry| entry.fields().is_none()) {
                    let (hash, entry) =
                        (self.hash(key), Entry::empty_hash(now, key, self.catalog.hasher.clone()));
                    self.table_for(key).insert(hash, entry);
                }
                self.update(key, |entry| entry.revise(now, version, *life, edits));
            }
            Change::Life { key, life } => {
                self.update(key, |entry| entry.revise(now, version, *life, &[]))
            }
            Change::Remove { key, cause } => {
                self.removed[self.removal_group(key)] = version;
                if let Some((table, at)) = self.find(key) {
                    let table = &mut self.tables[table];
                    let entry = table.remove(at);
                    table.forget(entry.spilled());
                    if *cause == EventKind::Evicted {
                        table.ghosts.remember(&entry, table.entries.len());
                    }
                }
            }
            Change::Clear { prefix } => {
                self.removed.fill(version);
                self.recall.restart(cache_of(prefix), now);
                let only = cache_of(prefix).map(|_| self.catalog.place_of(prefix));
                for table in self
                    .tables
                    .iter_mut()
                    .filter(|table| only.is_none_or(|only| only == table.cache))
                {
                    for entry in table.extract(|key| key.starts_with(prefix)) {
                        table.forget(entry.spilled());
                    }
                }
            }
            Change::Recall { cache, age } => self.recall.restart(cache.as_deref(), now - *age),
            Change::Receipt { .. } => {}
        }
    }

    fn update(&mut self, key: &[u8], change: impl FnOnce(&mut Entry)) {
        if let Some((table, at)) = self.find(key) {
            self.tables[table].update(at, change);
            self.next_expiry = self.next_expiry.min(self.tables[table].entries[at].expires);
        }
    }

    /// Backups see no reads, so a new owner takes every entry to have just been read.
    pub(crate) fn restart_idle_clocks(&mut self, now: Instant) {
        if self.next_expiry != Instant::NEVER {
            self.tables
                .iter_mut()
                .flat_map(|table| &mut table.entries)
                .for_each(|entry| entry.touch(now, true));
        }
    }

    pub(crate) fn next_expiry(&self) -> Instant {
        self.next_expiry
    }

    pub(crate) fn len(&self) -> usize {
        self.tables.iter().map(|table| table.entries.len()).sum()
    }

    /// The keys of up to `most` expired entries, which the caller must remove.
    pub(crate) fn expired(&mut self, now: Instant, most: usize) -> Vec<Bytes> {
        let mut keys = Vec::new();
        if now < self.next_expiry {
            return keys;
        }
        let mut next = Instant::NEVER;
        for entry in self.tables.iter().flat_map(|table| table.entries.iter().rev()) {
            if !entry.has_expired(now) {
                next = next.min(entry.expires);
            } else if keys.len() < most {
                keys.push(Bytes::copy_from_slice(entry.key()));
            } else {
                return keys;
            }
        }
        self.next_expiry = next;
        keys
    }

    /// The entry that should give way next to relieve `excess`. Entries written after
    /// `spare_after` are left alone.
    pub(crate) fn victim(
        &self,
        now: Instant,
        excess: Excess,
        spare_after: Version,
        rng: &mut Rng,
    ) -> Option<&Entry> {
        let (before, after) = self.tables.split_at(rng.usize(..=self.tables.len()));
        let tables = after.iter().chain(before).filter(|table| {
            excess.cache.is_none_or(|cache| cache == table.cache)
                && (excess.relief != Relief::FreeDisk || self.catalog.at(table.cache).uses_disk())
                && !table.entries.is_empty()
                && !self.catalog.at(table.cache).rejects()
        });
        let offers = tables.filter_map(|table| {
            let start = rng.usize(..table.entries.len());
            let entry = eviction::victim(now, &table.entries, start, |entry| {
                entry.version().0 <= spare_after.0
            })?;
            Some((excess.relief == Relief::Evict && self.catalog.shelters(table.cache), entry))
        });
        offers
            .take(TABLES_COMPARED)
            .min_by_key(|(sheltered, entry)| {
                (!entry.has_expired(now), *sheltered, entry.uses, entry.version().0)
            })
            .map(|(_, entry)| entry)
    }
}
