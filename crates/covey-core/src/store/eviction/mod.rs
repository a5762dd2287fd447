//! Which entries give way: the lowest in priority of the whole node.
//!
//! A hand goes round all the node's pages, as in the CLOCK algorithm. It takes the entries whose
//! priority is below a [cutoff], which is a low quantile of the priorities that it has passed. A cached
//! entry's [priority] comes from its [heat], and the [ghosts] of missing keys keep theirs.

pub(crate) mod cutoff;
pub(super) mod ghosts;
pub(crate) mod heat;
mod priority;

use bytes::Bytes;

use self::cutoff::Cutoff;
use self::priority::Priority;
use super::Store;
use super::room::{Pool, Relief};
use super::table::Table;
use super::table::entry::Entry;
use super::table::pages::Address;
use crate::protocol::change::CHUNK;
use crate::protocol::class::Class;
use crate::time::Instant;

/// To take a victim costs about as much as to pass this many entries.
const VICTIM_EFFORT: usize = 32;

/// Where a hand stands in a store.
#[derive(Clone, Copy, Default)]
pub(crate) struct HandAt {
    cache: usize,
    address: Address,
}

/// What a hand is looking for, and how much more it may do.
pub(crate) struct Sweep<'a> {
    pub(crate) pool: Pool,
    pub(crate) at: &'a mut HandAt,
    pub(crate) cutoff: &'a mut Cutoff,
    /// The bytes that are still to go.
    pub(crate) wanted: u64,
    /// How many more entries it may pass.
    pub(crate) effort: usize,
}

pub(crate) struct Victim {
    pub(crate) key: Bytes,
    pub(crate) class: Class,
    /// The bytes that it frees.
    pub(crate) bytes: u64,
}

impl Store {
    /// Moves the hand on, and gives the victims that it has passed, which are all of one cache.
    /// `None` means that the hand is at the store's end.
    pub(crate) fn sweep(&self, now: Instant, sweep: &mut Sweep) -> Option<Vec<Victim>> {
        let HandAt { cache, address } = *sweep.at;
        let is_next = |table: &&Table| {
            table.cache >= cache
                && sweep.pool.cache.is_none_or(|only| only == table.cache)
                && table.has_relief(sweep.pool.relief)
        };
        let table = self.tables.iter().find(is_next)?;
        let from = if table.cache == cache { address } else { Address::default() };
        let (priority, mut victims, mut size) =
            (self.prioritize(now, table, sweep.pool), Vec::new(), 0);
        *sweep.at = HandAt { cache: table.cache + 1, address: Address::default() };
        for (address, entry) in table.entries_from(from) {
            if sweep.wanted == 0 || sweep.effort == 0 || size >= CHUNK {
                *sweep.at = HandAt { cache: table.cache, address };
                break;
            }
            sweep.effort -= 1;
            let Some((priority, bytes)) = priority(entry) else { continue };
            if sweep.cutoff.takes(priority, bytes) && self.is_sorted(table, entry) {
                sweep.wanted = sweep.wanted.saturating_sub(bytes);
                sweep.effort = sweep.effort.saturating_sub(VICTIM_EFFORT);
                size += entry.key().len() + VICTIM_EFFORT;
                let key = Bytes::copy_from_slice(entry.key());
                victims.push(Victim { key, class: entry.class(), bytes });
            }
        }
        Some(victims)
    }

    /// Gives the priority of each of a table's entries that could relieve `pool`, and what it frees.
    fn prioritize(
        &self,
        now: Instant,
        table: &Table,
        pool: Pool,
    ) -> impl Fn(Entry) -> Option<(Priority, u64)> {
        let (catalog, largest) = (&*self.catalog, table.largest_spilled());
        let (clock, room) = (catalog.clock(now, table.cache), catalog.room_for_cached(table.cache));
        let is_sheltered = pool.relief == Relief::EvictCached && catalog.shelters(table.cache);
        move |entry| {
            let (retention, weight) = (clock.retention(entry), entry.weight());
            let priority = Priority::of(entry, retention, &clock, is_sheltered)?;
            // † The newest entry is never a victim, so no write is acknowledged only to vanish.
            let is_spared =
                retention.age == 0 && (retention.class == Class::State || weight <= room);
            let bytes = match pool.relief {
                Relief::Spill => entry.can_spill(largest).then_some(weight)?,
                Relief::FreeDisk => catalog.tier.as_ref()?.room_of(entry.spilled()?),
                _ if is_spared => return None,
                Relief::EvictCached => {
                    (!matches!(priority, Priority::State(_))).then_some(weight)?
                }
                Relief::EvictState => (retention.class == Class::State).then_some(weight)?,
            };
            Some((priority, bytes))
        }
    }

    /// Remembers the uses of an entry that its owner is about to evict.
    pub(crate) fn note_eviction(&mut self, now: Instant, key: &[u8]) {
        let Some((table, bucket)) = self.find(key) else { return };
        let (cache, entry) = (self.tables[table].cache, self.tables[table].entry(bucket));
        if entry.class() == Class::Cached {
            let clock = self.catalog.clock(now, cache);
            let (retention, turnover) =
                (clock.retention(entry), self.catalog.turnover_of(cache, entry.weight()));
            let kind = self.catalog.used.aging.note_victim(retention, turnover);
            let (hash, entries) = (self.hash(key), self.len());
            self.ghosts.make_room(entries, &self.catalog.used);
            self.ghosts.set(hash, &clock, clock.cooled(retention), Some(kind));
        }
    }

    /// Counts a read of a missing key towards the heat that it starts with.
    pub(super) fn note_miss(&mut self, now: Instant, key: &[u8]) {
        if !self.ghosts.is_empty() {
            let (hash, clock) = (self.hash(key), self.catalog.clock(now, self.catalog.id_of(key)));
            let (heat, evicted_as) = self.ghosts.get(hash, &clock);
            evicted_as.into_iter().for_each(|kind| self.catalog.used.aging.note_return(kind));
            self.ghosts.set(hash, &clock, heat::used(heat, 1), None);
        }
    }
}
