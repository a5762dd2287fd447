//! One cache's entries in one partition.
//!
//! Entries lie in a dense list with a hash index beside it. A removal moves the last entry into
//! the gap, so a walk from the end to the start meets every entry that stays, whatever changes
//! between its steps. Scans, snapshots, expiry and eviction need no other structure.

use std::sync::Arc;

use hashbrown::HashTable;

use super::entry::Entry;
use super::eviction::{Ghosts, MAX_USES};
use crate::catalog::Catalog;
use crate::disk::Tier;
use crate::ledger::{Ledger, Usage};
use crate::saved::Spilled;

pub(super) struct Table {
    /// Its cache's place in the catalog.
    pub(super) cache: usize,
    pub(super) entries: Vec<Entry>,
    index: HashTable<u32>,
    pub(super) ghosts: Ghosts,
    ledger: Arc<Ledger>,
    tier: Option<Arc<Tier>>,
    /// The largest value that may go to the disk, or 0.
    pub(super) largest_spilled: usize,
}

/// The index takes its bucket from a hash's low bits and its tag from the high ones.
fn spread(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl Table {
    pub(super) fn new(cache: usize, catalog: &Catalog) -> Self {
        Self {
            cache,
            entries: Vec::new(),
            index: HashTable::new(),
            ghosts: Ghosts::default(),
            ledger: catalog.at(cache).ledger.clone(),
            tier: catalog.tier.clone(),
            largest_spilled: catalog.largest_spilled(cache),
        }
    }

    /// Takes note of its cache's new settings.
    pub(super) fn adopt(&mut self, catalog: &Catalog) {
        let largest_spilled = catalog.largest_spilled(self.cache);
        if largest_spilled != self.largest_spilled {
            let old = self.usage();
            self.largest_spilled = largest_spilled;
            self.ledger.shift(old, self.usage());
        }
    }

    fn usage(&self) -> Usage {
        let each = self.entries.iter().map(|entry| entry.usage(self.largest_spilled));
        each.fold(Usage::default(), |sum, one| Usage {
            entries: sum.entries + one.entries,
            bytes: sum.bytes + one.bytes,
            pinned_bytes: sum.pinned_bytes + one.pinned_bytes,
            spillable: sum.spillable + one.spillable,
        })
    }

    pub(super) fn find(&self, hash: u32, key: &[u8]) -> Option<usize> {
        let found = self.index.find(spread(hash), |&at| self.entries[at as usize].key() == key);
        found.map(|&at| at as usize)
    }

    /// Counts a use of the entry at `at`.
    pub(super) fn used(&mut self, at: usize) -> &mut Entry {
        let entry = &mut self.entries[at];
        entry.uses = MAX_USES.min(entry.uses + 1);
        entry
    }

    pub(super) fn halve_uses(&mut self) {
        self.entries.iter_mut().for_each(|entry| entry.uses /= 2);
        self.ghosts.halve();
    }

    /// Stores `entry` in place of any other with its key.
    pub(super) fn insert(&mut self, hash: u32, mut entry: Entry) {
        entry.hash = hash;
        if let Some(at) = self.find(hash, entry.key()) {
            self.forget(self.entries[at].spilled());
            return self.update(at, |old| {
                entry.uses = old.uses;
                *old = entry;
            });
        }
        entry.uses = entry.uses.max(self.ghosts.remembered(hash));
        self.ledger.shift(Usage::default(), entry.usage(self.largest_spilled));
        let at = self.entries.len();
        if at == self.entries.capacity() {
            // Doubling would leave a quarter of all lists unused.
            self.entries.reserve_exact(at / 8 + 2);
        }
        self.entries.push(entry);
        self.index
            .insert_unique(spread(hash), at as u32, |&at| spread(self.entries[at as usize].hash));
        self.used(at);
    }

    pub(super) fn update(&mut self, at: usize, change: impl FnOnce(&mut Entry)) {
        self.used(at);
        self.rewrite(at, change);
    }

    /// Like `update`, but does not count as a use.
    pub(super) fn rewrite(&mut self, at: usize, change: impl FnOnce(&mut Entry)) {
        let entry = &mut self.entries[at];
        let old = entry.usage(self.largest_spilled);
        change(entry);
        self.ledger.shift(old, entry.usage(self.largest_spilled));
    }

    /// Moves the value at `at` to the disk, and tells how much memory that freed.
    pub(super) fn spill(&mut self, at: usize) -> u64 {
        let weight = self.entries[at].weight();
        if let Some((tier, value)) = self.tier.as_ref().zip(self.entries[at].to_bytes()) {
            let spilled = tier.write(value);
            self.rewrite(at, |entry| entry.spill(spilled));
        }
        // A long key can hide the difference, and the caller counts on progress.
        weight.saturating_sub(self.entries[at].weight()).max(1)
    }

    /// Lets the disk drop a value that no entry refers to any more.
    pub(super) fn forget(&self, value: Option<Spilled>) {
        if let (Some(value), Some(tier)) = (value, &self.tier) {
            tier.forget(value);
        }
    }

    pub(super) fn remove(&mut self, at: usize) -> Entry {
        let entry = self.entries.swap_remove(at);
        self.ledger.shift(entry.usage(self.largest_spilled), Usage::default());
        if let Ok(found) = self.index.find_entry(spread(entry.hash), |&other| other as usize == at)
        {
            found.remove();
        }
        let last = self.entries.len();
        if let Some(moved) = self.entries.get(at)
            && let Some(place) =
                self.index.find_mut(spread(moved.hash), |&other| other as usize == last)
        {
            *place = at as u32;
        }
        if last + 4 < self.entries.capacity() * 3 / 4 {
            self.entries.shrink_to(last + last / 8);
            self.index.shrink_to(last, |&at| spread(self.entries[at as usize].hash));
        }
        entry
    }

    /// Takes out every entry whose key `matches`.
    pub(super) fn extract(&mut self, matches: impl Fn(&[u8]) -> bool) -> Vec<Entry> {
        let mut taken = Vec::new();
        for at in (0..self.entries.len()).rev() {
            if matches(self.entries[at].key()) {
                taken.push(self.remove(at));
            }
        }
        taken
    }
}

impl Drop for Table {
    fn drop(&mut self) {
        self.ledger.shift(self.usage(), Usage::default());
        self.entries.iter().for_each(|entry| self.forget(entry.spilled()));
    }
}
