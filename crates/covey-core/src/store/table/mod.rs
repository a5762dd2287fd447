//! One cache's entries in one partition: their records, an index of them, and what they weigh.

pub(crate) mod entry;
pub(crate) mod fields;
pub(crate) mod index;
pub(crate) mod overflow;
pub(crate) mod pages;
pub(crate) mod record;

use std::sync::Arc;

use ahash::RandomState;
use fastrand::Rng;

use self::entry::Entry;
use self::index::{Index, Rank};
use self::overflow::{Large, Overflow, Payload, Pointer};
use self::pages::{Address, Pages};
use self::record::{Draft, Form, Head, Record, RecordMut};
use super::catalog::Catalog;
use super::counters::{Counters, Usage};
use super::disk::Tier;
use super::eviction::{Ghosts, used_again};
use crate::prefetch::Depth;
use crate::protocol::change::Edit;
use crate::time::Instant;

/// About what a table takes beside its entries. It counts against the node's memory alone.
const TABLE_WEIGHT: u64 = 400;

/// A `bucket` here is one in the index. It holds until the next insertion or removal.
pub(crate) struct Table {
    /// Its cache's id in the catalog.
    pub(crate) cache: usize,
    index: Index,
    pages: Pages,
    /// The largest value that may go to the disk, or 0.
    pub(crate) largest_spilled: usize,
    counters: Arc<Counters>,
    pub(crate) usage: Usage,
    pub(crate) ghosts: Ghosts,
    overflow: Overflow,
    hasher: RandomState,
    tier: Option<Arc<Tier>>,
}

/// Where a walk stands: before the last `left` entries of `rank`, and all higher ranks. New
/// entries go in front of their rank's others, so no change can move an entry behind it.
#[derive(Clone, Copy)]
pub(crate) struct Mark {
    pub(crate) rank: Rank,
    pub(crate) left: usize,
}

pub(crate) fn hash_of(hasher: &RandomState, key: &[u8]) -> u32 {
    hasher.hash_one(key) as u32
}

impl Table {
    pub(crate) fn new(cache: usize, catalog: &Catalog) -> Self {
        catalog.used.bytes.add(TABLE_WEIGHT);
        Self {
            cache,
            index: Index::default(),
            pages: Pages::default(),
            largest_spilled: catalog.largest_spilled(cache),
            counters: catalog.at(cache).counters.clone(),
            usage: Usage::default(),
            ghosts: Ghosts::default(),
            overflow: Overflow::default(),
            hasher: catalog.hasher.clone(),
            tier: catalog.tier.clone(),
        }
    }

    /// Takes note of its cache's new settings.
    pub(crate) fn adopt(&mut self, catalog: &Catalog) {
        let largest = catalog.largest_spilled(self.cache);
        if largest != self.largest_spilled {
            let spillable = self.entries().map(|entry| entry.usage(largest).spillable).sum();
            self.largest_spilled = largest;
            self.account(self.usage, Usage { spillable, ..self.usage });
        }
    }

    fn account(&mut self, old: Usage, new: Usage) {
        if old != new {
            self.usage.shift(old, new);
            self.counters.shift(old, new);
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.index.len()
    }

    pub(crate) fn find(&self, hash: u32, key: &[u8]) -> Option<usize> {
        self.index
            .buckets_of(self.index.rank_of(hash))
            .find(|&bucket| self.entry(bucket).key() == key)
    }

    pub(crate) fn entry(&self, bucket: usize) -> Entry<'_> {
        self.entry_at(self.index.address(bucket))
    }

    fn entry_at(&self, address: Address) -> Entry<'_> {
        self.entry_of(self.pages.get(address))
    }

    fn entry_of<'a>(&'a self, record: Record<'a>) -> Entry<'a> {
        Entry { record, overflow: &self.overflow, pages: &self.pages }
    }

    pub(crate) fn record_mut(&mut self, bucket: usize) -> RecordMut<'_> {
        self.pages.get_mut(self.index.address(bucket))
    }

    /// In no order that a key's hash would tell.
    pub(crate) fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        self.entries_from(0)
    }

    fn entries_from(&self, page: usize) -> impl Iterator<Item = Entry<'_>> {
        self.pages.records(page).map(|(_, record)| self.entry_of(record))
    }

    /// Every entry, from a random one on. Neighbours have nothing in common.
    pub(crate) fn sample(&self, rng: &mut Rng) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        self.index.sample(rng).map(|bucket| self.entry(bucket))
    }

    /// Every entry, from a random page on. Neighbours are of one age, and far cheaper to pass over.
    pub(crate) fn skim(&self, rng: &mut Rng) -> impl Iterator<Item = Entry<'_>> + use<'_> {
        self.entries_from(rng.usize(..=self.pages.count()))
    }

    /// Shows `visit` the entries from `from` on, until it declines one. Returns that one's mark.
    pub(crate) fn walk(
        &self,
        from: Option<Mark>,
        mut visit: impl FnMut(Entry) -> bool,
    ) -> Option<Mark> {
        let start = from.map_or(0, |Mark { rank, left }| {
            let buckets = self.index.buckets_of(rank);
            buckets.end - left.min(buckets.len())
        });
        let bucket =
            self.index.taken(start..self.index.end()).find(|&at| !visit(self.entry(at)))?;
        let rank = self.index.rank(bucket);
        Some(Mark { rank, left: self.index.buckets_of(rank).end - bucket })
    }

    /// A mark holds only while this stays the same.
    pub(crate) fn shuffles(&self) -> u32 {
        self.index.shuffles()
    }

    #[cfg(test)]
    pub(crate) fn longest_search(&self) -> usize {
        self.index.longest_distance()
    }

    /// Shows `take` the expired keys until it declines one. Tells a time before which no other
    /// entry expires.
    pub(crate) fn expired(&mut self, now: Instant, mut take: impl FnMut(&[u8]) -> bool) -> Instant {
        self.pages.expired(now, |record| take(record.key()))
    }

    pub(crate) fn round_idle_clocks_up(&mut self) {
        self.pages.change_all(|mut record| record.round_up());
    }

    pub(crate) fn prefetch(&self, depth: Depth, hash: u32) {
        if depth == Depth::Index {
            self.index.prefetch(hash);
            self.pages.prefetch_list();
        } else {
            let buckets = self.index.buckets_of(self.index.rank_of(hash));
            buckets.for_each(|bucket| self.pages.prefetch(self.index.address(bucket)));
        }
    }

    pub(crate) fn halve_uses(&mut self) {
        self.pages.change_all(|mut record| *record.uses() /= 2);
        self.ghosts.halve();
    }

    /// Stores an entry in place of any other with its key. That counts as a use.
    pub(crate) fn put(&mut self, hash: u32, key: &[u8], head: Head, value: Payload) {
        let bucket = self.find(hash, key);
        let uses = match bucket {
            Some(bucket) => self.entry(bucket).head().uses,
            None => head.uses.max(self.ghosts.remembered(hash)),
        };
        let head = Head { uses: used_again(uses), ..head };
        if let Some(bucket) = bucket {
            return self.replace(bucket, key, head, value);
        }
        let room = &mut Pointer::default();
        let (form, body) = self.overflow.lodge(value, &mut self.pages, room);
        let address = self.pages.add(&Draft { head, key, form, body });
        self.index.insert(hash, address);
        self.account(Usage::default(), self.entry_at(address).usage(self.largest_spilled));
    }

    fn replace(&mut self, bucket: usize, key: &[u8], head: Head, value: Payload) {
        let old = self.entry(bucket).usage(self.largest_spilled);
        self.release(self.index.address(bucket));
        let room = &mut Pointer::default();
        let (form, body) = self.overflow.lodge(value, &mut self.pages, room);
        self.rewrite(bucket, old, &Draft { head, key, form, body });
    }

    /// Gives an entry another value, and leaves its version and its lifetime alone.
    pub(crate) fn swap_value(&mut self, bucket: usize, value: Payload) {
        let (key, head) = (self.entry(bucket).key().to_vec(), self.entry(bucket).head());
        self.replace(bucket, &key, head, value);
    }

    /// Gives an entry a new version and lifetime and, if it is a hash, edits its fields.
    pub(crate) fn revise(&mut self, bucket: usize, head: Head, edits: &[Edit]) {
        let entry = self.entry(bucket);
        let (old, was) = (entry.usage(self.largest_spilled), entry.record.draft());
        let head = Head { uses: used_again(was.head.uses), pinned: was.head.pinned, ..head };
        let (form, key_len, bytes) = (was.form, was.key.len(), [was.key, was.body].concat());
        if let Some(number) = overflow::number_of(entry.record)
            && let Some(fields) = self.overflow.fields_mut(number)
        {
            edits.iter().for_each(|edit| fields.edit(edit));
        }
        let (key, body) = bytes.split_at(key_len);
        self.rewrite(bucket, old, &Draft { head, key, form, body });
    }

    /// Sets the end of an entry's idle time.
    pub(crate) fn end_at(&mut self, bucket: usize, end: Instant, rounded: bool) {
        self.record_mut(bucket).end_at(end, rounded);
        self.pages.note_expiry(self.index.address(bucket));
    }

    fn rewrite(&mut self, bucket: usize, old: Usage, draft: &Draft) {
        let address = self.index.address(bucket);
        if self.pages.get(address).len() == draft.len() {
            self.pages.overwrite(address, draft);
        } else {
            self.pages.kill(address);
            self.index.repoint(bucket, self.pages.add(draft));
        }
        self.tidy();
        self.account(old, self.entry(bucket).usage(self.largest_spilled));
    }

    /// Moves a value to the disk, and tells how much memory that freed.
    pub(crate) fn spill(&mut self, bucket: usize) -> u64 {
        let weight = self.entry(bucket).weight();
        if let Some((tier, value)) = self.tier.as_ref().zip(self.entry(bucket).value()) {
            self.swap_value(bucket, Payload::Spilled(tier.write(value)));
        }
        // The caller counts on progress.
        weight.saturating_sub(self.entry(bucket).weight()).max(1)
    }

    pub(crate) fn remove(&mut self, bucket: usize) {
        self.unlink(bucket, Self::release);
        self.tidy();
    }

    pub(crate) fn remove_matching(&mut self, matches: impl Fn(&[u8]) -> bool) {
        self.unlink_matching(matches, Self::release);
    }

    /// Takes out every entry whose key `matches`, for `put` to store elsewhere.
    pub(crate) fn move_matching(
        &mut self,
        matches: impl Fn(&[u8]) -> bool,
        mut put: impl FnMut(&[u8], Head, Payload),
    ) {
        self.unlink_matching(matches, |table, address| {
            let plain = table.entry_at(address).value().unwrap_or_default();
            let value = match (table.take_overflow(address), table.entry_at(address).spilled()) {
                (Some(Large::Hash(fields)), _) => Payload::Hash(fields),
                (_, Some(spilled)) => Payload::Spilled(spilled),
                _ => Payload::Plain(&plain),
            };
            let record = table.pages.get(address);
            put(record.key(), record.head(), value);
        });
    }

    fn unlink_matching(
        &mut self,
        matches: impl Fn(&[u8]) -> bool,
        mut dispose: impl FnMut(&mut Self, Address),
    ) {
        let matching = self.pages.records(0).filter(|(_, record)| matches(record.key()));
        for address in Vec::from_iter(matching.map(|(address, _)| address)) {
            let hash = hash_of(&self.hasher, self.pages.get(address).key());
            self.unlink(self.index.bucket_of(hash, address), &mut dispose);
        }
        self.tidy();
    }

    /// Ends an entry, and leaves what its record points to for `dispose`. No record moves.
    fn unlink(&mut self, bucket: usize, dispose: impl FnOnce(&mut Self, Address)) {
        let address = self.index.address(bucket);
        self.account(self.entry(bucket).usage(self.largest_spilled), Usage::default());
        dispose(self, address);
        self.index.remove(bucket);
        self.pages.kill(address);
    }

    /// Lets go of what a record points to.
    fn release(&mut self, address: Address) {
        if let Some((value, tier)) = self.entry_at(address).spilled().zip(self.tier.as_ref()) {
            tier.forget(value);
        }
        self.take_overflow(address);
    }

    fn take_overflow(&mut self, address: Address) -> Option<Large> {
        let number = overflow::number_of(self.pages.get(address))?;
        Some(self.overflow.remove(number, &mut self.pages))
    }

    /// Gives back the room of dead records, where that is worth the work.
    fn tidy(&mut self) {
        self.pages.tidy(|record, from, to| match record.form() {
            Form::Piece => self.overflow.piece_moved(record, to),
            _ => {
                let bucket = self.index.bucket_of(hash_of(&self.hasher, record.key()), from);
                self.index.repoint(bucket, to);
            }
        });
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.counters.shift(self.usage, Usage::default());
        self.counters.node.bytes.sub(TABLE_WEIGHT);
        if let Some(tier) = &self.tier {
            self.entries().filter_map(Entry::spilled).for_each(|value| tier.forget(value));
        }
    }
}
