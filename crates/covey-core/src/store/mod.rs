//! One replica of one partition's entries. An owner and a backup change it with the same code.

pub(crate) mod catalog;
pub(crate) mod collection;
pub(crate) mod counters;
pub(crate) mod disk;
pub(crate) mod eviction;
pub(crate) mod garbage;
pub(crate) mod reserved;
pub(crate) mod room;
pub(crate) mod sampler;
pub(crate) mod shedding;
mod sorting;
mod table;
mod tags;
#[cfg(test)]
mod tests;
mod uses;
mod versions;
pub(crate) mod walk;
pub(crate) mod watermark;

use std::borrow::Cow;
use std::sync::Arc;

use bytes::Bytes;
use fastrand::Rng;

use self::catalog::{Catalog, UNDECLARED};
use self::collection::Collection;
use self::counters::Usage;
use self::eviction::ghosts::Ghosts;
pub(crate) use self::table::entry::Entry;
use self::table::overflow::Payload;
use self::table::record::Head;
use self::table::{Table, hash_of};
use self::tags::Tags;
use self::versions::Versions;
use self::watermark::Watermark;
use crate::prefetch::{Depth, prefetch};
use crate::protocol::call::op::MAX_KEY;
use crate::protocol::call::reply::EventKind;
use crate::protocol::change::Change;
use crate::protocol::class::{Class, Retention};
use crate::protocol::collection::{Kind, Packed};
use crate::protocol::database::covers;
use crate::protocol::slot::cache_of;
use crate::time::Instant;

pub(crate) struct Store {
    catalog: Arc<Catalog>,
    /// For each cache that has entries here, in the catalog's order.
    tables: Vec<Table>,
    tags: Tags,
    versions: Versions,
    watermark: Watermark,
    /// No entry expires earlier.
    next_expiry: Instant,
    ghosts: Ghosts,
    has_evicted: bool,
    /// What the last reads have to tell the backups.
    touches: Vec<Change>,
}

impl Store {
    pub(crate) fn new(now: Instant, catalog: Arc<Catalog>, rng: &mut Rng) -> Self {
        Self {
            tags: Tags::new(catalog.used.clone()),
            catalog,
            tables: Vec::new(),
            versions: Versions::new(rng),
            watermark: Watermark::new(now),
            next_expiry: Instant::NEVER,
            ghosts: Ghosts::default(),
            has_evicted: false,
            touches: Vec::new(),
        }
    }

    pub(crate) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    fn hash(&self, key: &[u8]) -> u32 {
        hash_of(&self.catalog.hasher, key)
    }

    fn table_at(&self, cache: usize) -> Result<usize, usize> {
        self.tables.binary_search_by_key(&cache, |table| table.cache)
    }

    /// The table of the cache `id`, which is made if need be.
    fn table_for(&mut self, id: usize) -> usize {
        self.table_at(id).unwrap_or_else(|at| {
            self.tables.reserve_exact(1);
            self.tables.insert(at, Table::new(id, &self.catalog));
            at
        })
    }

    /// Stores an entry as it was taken from another key or table.
    fn insert(&mut self, key: &[u8], head: Head, value: Payload) {
        let (table, hash) = (self.table_for(self.catalog.id_of(key)), self.hash(key));
        let bucket = self.tables[table].find(hash, key);
        self.tables[table].put(hash, bucket, key, head, value);
    }

    fn table(&self, cache: usize) -> Option<&Table> {
        self.table_at(cache).ok().map(|at| &self.tables[at])
    }

    /// Whether a table can have keys that start with `prefix`.
    fn is_under(catalog: &Catalog, prefix: &[u8]) -> impl Fn(&Table) -> bool + use<> {
        let only = cache_of(prefix).map(|_| catalog.id_of(prefix));
        let prefix = Bytes::copy_from_slice(prefix);
        move |table| {
            Catalog::database_of(table.cache).is_under(&prefix).unwrap_or_else(|| {
                only.is_none_or(|only| only == table.cache) || table.is_sorting()
            })
        }
    }

    /// Whether every key of a table that is under `prefix` starts with it.
    fn is_wholly_under(prefix: &[u8], table: &Table) -> bool {
        let is_a_cache = cache_of(prefix).is_some_and(|name| name.len() + 1 == prefix.len());
        let whole_database = Catalog::database_of(table.cache).is_under(prefix);
        whole_database.unwrap_or(is_a_cache && table.cache != UNDECLARED)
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
        let hash = self.hash(key);
        let within = |table: usize| Some((table, self.tables[table].find(hash, key)?));
        let own = self.table_at(self.catalog.id_of(key)).ok();
        own.and_then(within).or_else(|| self.is_sorting().then(|| within(0))?)
    }

    /// The entry of `key`, even if it has expired: only a committed removal makes it missing.
    pub(crate) fn get(&self, key: &[u8]) -> Option<Entry<'_>> {
        self.find(key).map(|(table, bucket)| self.tables[table].entry(bucket))
    }

    /// Since when an entry for `key` could not have gone missing by loss or by `clear`.
    pub(crate) fn complete_since(&self, key: &[u8]) -> Instant {
        self.watermark.since(key)
    }

    pub(crate) fn tags_of(&self, key: &[u8]) -> &[Bytes] {
        self.tags.of(key)
    }

    /// The keys that have `tag`, in their order.
    pub(crate) fn tagged(&self, tag: &Bytes) -> impl Iterator<Item = &Bytes> {
        self.tags.keys(tag)
    }

    pub(crate) fn count(&self, prefix: &[u8]) -> u64 {
        let count = |table: &Table| match Self::is_wholly_under(prefix, table) {
            true => table.len(),
            false => table.entries().filter(|entry| covers(prefix, entry.key())).count(),
        };
        let is_under = Self::is_under(&self.catalog, prefix);
        self.tables.iter().filter(|table| is_under(table)).map(count).sum::<usize>() as u64
    }

    /// Each table's cache, and what its entries take.
    pub(crate) fn usages(&self) -> impl Iterator<Item = (usize, Usage)> {
        self.tables.iter().map(|table| (table.cache, table.usage))
    }

    /// How many entries must be looked at to remove those under `prefix`.
    pub(crate) fn cost_of_clearing(&self, prefix: &[u8]) -> usize {
        let is_under = Self::is_under(&self.catalog, prefix);
        let mixed =
            self.tables.iter().filter(|it| is_under(it) && !Self::is_wholly_under(prefix, it));
        // To take a key's tags out costs as much as to look at dozens of entries.
        mixed.map(Table::len).sum::<usize>() + 32 * self.tags.some_under(prefix).take(4096).count()
    }

    pub(crate) fn apply(&mut self, now: Instant, change: &Change) {
        let version = self.version_after(change);
        change.key().into_iter().for_each(|key| self.sort(key));
        match change {
            // Only a faulty member sends so long a key, and a record has no room for its length.
            _ if change.key().is_some_and(|key| key.len() > MAX_KEY) => {}
            Change::Put { key, value, life, retention } => {
                let (head, weight) =
                    (Head::new(now, version, *life), Entry::weight_of(key.len(), value.len()));
                self.put(now, key, head, *retention, weight, Payload::Plain(Cow::Borrowed(value)));
            }
            Change::Edit { key, kind, edits, replace, life, retention } => self.edit(
                now,
                key,
                (Head::new(now, version, *life), *retention),
                *kind,
                *replace,
                edits,
            ),
            Change::Move(pairs) => self.move_collections(pairs),
            Change::Life { key, life } => self.set_life(now, key, Head::new(now, version, *life)),
            Change::Remove { key, cause } => {
                self.has_evicted |= *cause == EventKind::Evicted;
                self.remove(key)
            }
            Change::Clear { prefix } => {
                self.watermark.restart(cache_of(prefix), now);
                self.clear(prefix);
            }
            Change::Void { prefix } => self.watermark.restart(cache_of(prefix), now),
            Change::Touch { key, left, rounded } => {
                if let Some((table, bucket)) = self.find(key) {
                    self.tables[table].end_at(bucket, now + *left, *rounded);
                    self.next_expiry = self.next_expiry.min(now + *left);
                }
            }
            Change::Tag { key, tags } => self.tag(key, tags),
            Change::Used { key, retention } => self.merge_retention(now, key, *retention),
            Change::Watermark { cache, age } => {
                self.watermark.restart(cache.as_deref(), now - *age)
            }
            Change::Dedup { .. }
            | Change::Prepare(..)
            | Change::Resolved(_)
            | Change::Applied(..)
            | Change::Decide(..)
            | Change::Forget(_) => {}
        }
    }

    /// Gives `head` the `retention` of a write that adds `growth` to the cache `id`.
    fn stamp(
        &mut self,
        now: Instant,
        id: usize,
        head: Head,
        retention: Retention,
        growth: u64,
    ) -> Head {
        // A snapshot's entries have an age, and are nothing new.
        if growth > 0
            && (retention.class, retention.age) == (Class::Cached, 0)
            && !self.catalog.at(id).rejects()
        {
            self.catalog.note_growth(id, growth);
        }
        self.next_expiry = self.next_expiry.min(head.expires);
        Head { class: retention.class, uses: self.catalog.clock(now, id).pack(retention), ..head }
    }

    fn put(
        &mut self,
        now: Instant,
        key: &[u8],
        head: Head,
        retention: Retention,
        weight: u64,
        value: Payload,
    ) {
        let (id, hash) = (self.catalog.id_of(key), self.hash(key));
        let table = self.table_for(id);
        let bucket = self.tables[table].find(hash, key);
        let old = bucket.map_or(0, |bucket| self.tables[table].entry(bucket).weight());
        let head = self.stamp(now, id, head, retention, weight.saturating_sub(old));
        self.tables[table].put(hash, bucket, key, head, value);
        // Its class may have changed.
        if let tags @ [_, ..] = self.tags.of(key) {
            self.tag(key, &Box::<[Bytes]>::from(tags));
        }
    }

    fn tag(&mut self, key: &[u8], tags: &[Bytes]) {
        let Some(class) = self.get(key).map(Entry::class) else { return };
        let cache = self.catalog.of(key);
        let class = if cache.rejects() { Class::Protected } else { class };
        self.tags.set(key, tags, &cache.counters, class);
    }

    fn edit(
        &mut self,
        now: Instant,
        key: &[u8],
        (head, retention): (Head, Retention),
        kind: Kind,
        replace: bool,
        edits: &Packed,
    ) {
        let place = self.find(key).filter(|_| !replace);
        if let Some((table, bucket)) = place
            && let Some(growth) = self.tables[table].edit_in_place(bucket, kind, edits)
        {
            let head = self.stamp(now, self.tables[table].cache, head, retention, growth);
            return self.tables[table].revise(bucket, head);
        }
        let old = place.and_then(|(table, bucket)| self.tables[table].entry(bucket).collection());
        let mut collection = old
            .filter(|old| old.kind == kind)
            .map_or_else(|| Collection::new(kind), Cow::into_owned);
        collection.apply(edits.edits());
        let len = collection.packed().map_or(collection.weight() as usize, <[u8]>::len);
        let weight = Entry::weight_of(key.len(), len);
        self.put(now, key, head, retention, weight, Payload::Collection(collection));
    }

    /// The entry keeps its class, and gains a use.
    fn set_life(&mut self, now: Instant, key: &[u8], head: Head) {
        let Some((table, bucket)) = self.find(key) else { return };
        let (id, entry) = (self.tables[table].cache, self.tables[table].entry(bucket));
        let head = Head { unreported: entry.is_unreported(), ..head };
        let clock = self.catalog.clock(now, id);
        let head = self.stamp(now, id, head, clock.used(clock.retention(entry), 1), 0);
        self.tables[table].revise(bucket, head);
    }

    fn move_collections(&mut self, pairs: &[(Bytes, Bytes)]) {
        let mut take = |key| self.find(key).map(|(table, bucket)| self.tables[table].take(bucket));
        let taken = Vec::from_iter(pairs.iter().map(|(from, _)| take(from)));
        for ((_, to), taken) in pairs.iter().zip(taken).filter(|((_, to), _)| to.len() <= MAX_KEY) {
            self.remove(to);
            taken.into_iter().for_each(|(head, value)| self.insert(to, head, value));
        }
        self.drop_empty_tables();
    }

    fn remove(&mut self, key: &[u8]) {
        self.tags.remove(key);
        if let Some((table, bucket)) = self.find(key) {
            self.tables[table].remove(bucket);
            if self.tables[table].len() == 0 {
                self.drop_empty_tables();
            }
        }
    }

    fn clear(&mut self, prefix: &[u8]) {
        self.tags.clear(prefix);
        let is_under = Self::is_under(&self.catalog, prefix);
        self.tables.retain(|table| !(is_under(table) && Self::is_wholly_under(prefix, table)));
        for table in self.tables.iter_mut().filter(|table| is_under(table)) {
            table.remove_matching(|key| covers(prefix, key));
        }
        self.drop_empty_tables();
    }

    /// Backups hear of only some reads, so a new owner allows for the others.
    pub(crate) fn round_idle_clocks_up(&mut self) {
        if self.next_expiry != Instant::NEVER {
            self.tables.iter_mut().for_each(Table::round_idle_clocks_up);
        }
    }

    /// Has [`Self::expired`] list a key again, which was not removed after all.
    pub(crate) fn expire_later(&mut self, key: &[u8]) {
        if let Some((table, bucket)) = self.find(key) {
            self.tables[table].note_expiry(bucket);
            self.next_expiry = Instant::ZERO;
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
