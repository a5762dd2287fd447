//! Which entry gives way: the least used of a sample.
//!
//! Each entry counts its uses, and the counts are halved as time goes by. An evicted key's count
//! is remembered for a while, so a key that keeps coming back outranks one that a scan brought in.

use fastrand::Rng;

use super::Store;
use super::catalog::{Excess, Relief};
use super::table::entry::Entry;
use super::table::record::Head;
use crate::protocol::id::Version;
use crate::time::Instant;

/// How many entries are compared.
const SAMPLE: usize = 32;

/// How many caches offer a victim for one eviction.
const TABLES_COMPARED: usize = 4;

/// Counts are halved after this many uses for each entry.
pub(super) const USES_PER_HALVING: usize = 32;

/// A count takes the low four bits of a ghost, and a fingerprint of its key the rest.
const MAX_USES: u8 = 15;

const GHOSTS_PER_ENTRY: usize = 4;

pub(super) fn used_again(uses: u8) -> u8 {
    MAX_USES.min(uses + 1)
}

/// A table's evicted keys, by hash. Empty until its first eviction.
#[derive(Default)]
pub(super) struct Ghosts {
    ghosts: Box<[u16]>,
}

impl Ghosts {
    pub(super) fn halve(&mut self) {
        for ghost in &mut self.ghosts {
            *ghost = (*ghost & !u16::from(MAX_USES)) | ((*ghost & u16::from(MAX_USES)) / 2);
        }
    }

    /// The uses that the key with this hash had when it was evicted.
    pub(super) fn remembered(&self, hash: u32) -> u8 {
        let ghost = (hash as usize).checked_rem(self.ghosts.len()).map_or(0, |at| self.ghosts[at]);
        if ghost & !u16::from(MAX_USES) == fingerprint(hash) { ghost as u8 & MAX_USES } else { 0 }
    }

    pub(super) fn remember(&mut self, hash: u32, uses: u8, entries: usize) {
        let wanted = (entries + 1) * GHOSTS_PER_ENTRY;
        if !(wanted / 2..wanted * 2).contains(&self.ghosts.len()) {
            self.ghosts = vec![0; wanted].into();
        }
        self.ghosts[hash as usize % self.ghosts.len()] = fingerprint(hash) | u16::from(uses);
    }
}

fn fingerprint(hash: u32) -> u16 {
    (hash >> 16) as u16 & !u16::from(MAX_USES)
}

impl Store {
    /// The entry that should give way next to relieve `excess`. Entries written after
    /// `spare_after` are left alone.
    pub(crate) fn victim(
        &self,
        now: Instant,
        excess: Excess,
        spare_after: Version,
        rng: &mut Rng,
    ) -> Option<Entry<'_>> {
        let (before, after) = self.tables.split_at(rng.usize(..=self.tables.len()));
        let tables = after.iter().chain(before).filter(|table| {
            excess.cache.is_none_or(|cache| cache == table.cache)
                && (excess.relief != Relief::FreeDisk || self.catalog.at(table.cache).uses_disk())
                && !self.catalog.at(table.cache).rejects()
        });
        let offers = tables.filter_map(|table| {
            let entry = least_used(now, table.sample(rng), spare_after)?;
            Some((excess.relief == Relief::Evict && self.catalog.shelters(table.cache), entry))
        });
        offers
            .take(TABLES_COMPARED)
            .min_by_key(|(sheltered, entry)| {
                (!entry.has_expired(now), *sheltered, entry.head().uses, entry.version().0)
            })
            .map(|(_, entry)| entry)
    }
}

/// The entry to evict from the start of `sample`: an expired one, else the least used, else the
/// oldest. Those written after `spare_after` are left alone.
fn least_used<'a>(
    now: Instant,
    sample: impl Iterator<Item = Entry<'a>>,
    spare_after: Version,
) -> Option<Entry<'a>> {
    let may_go = |head: &Head| !head.pinned && head.version.0 <= spare_after.0;
    let heads = sample.take(SAMPLE).map(|entry| (entry.head(), entry));
    let least = heads
        .filter(|(head, _)| may_go(head))
        .min_by_key(|(head, _)| (now < head.expires, head.uses, head.version.0));
    least.map(|(_, entry)| entry)
}
