//! The heat of keys that were lately evicted or missed. A key that keeps coming back therefore
//! outranks one that a scan brought in.

use std::cmp::Reverse;
use std::sync::Arc;

use super::heat::{Clock, Kind, TURNOVER};
use crate::protocol::class::{Class, Retention};
use crate::store::counters::Totals;

const GHOSTS_PER_ENTRY: usize = 3;

/// A ghost's stamp counts in steps of this many ticks.
const STAMP_STEP: u32 = TURNOVER / 4;

#[derive(Clone, Copy, Default)]
struct Ghost {
    /// Its key's fingerprint, above two bits for what it was evicted as.
    tag: u16,
    heat: u8,
    stamp: u8,
}

/// A two-way set-associative table, by the hash of a key. Empty until its store's first eviction.
#[derive(Default)]
pub(crate) struct Ghosts {
    sets: Box<[[Ghost; 2]]>,
    /// Where its bytes are counted.
    totals: Option<Arc<Totals>>,
}

fn fingerprint(hash: u32) -> u16 {
    (hash >> 16) as u16 & !0b11
}

fn stamp(clock: &Clock) -> u8 {
    (clock.turnover / STAMP_STEP) as u8
}

impl Ghosts {
    pub(crate) fn is_empty(&self) -> bool {
        self.sets.is_empty()
    }

    /// Starts afresh if it is far from the right size for a store with this many entries.
    pub(super) fn make_room(&mut self, entries: usize, totals: &Arc<Totals>) {
        let wanted = (entries + 4) * GHOSTS_PER_ENTRY / 2;
        if !(wanted / 2..wanted * 2).contains(&self.sets.len()) {
            *self = Self {
                sets: vec![Default::default(); wanted].into(),
                totals: Some(totals.clone()),
            };
            totals.overhead.add(size_of_val(&*self.sets) as u64);
        }
    }

    /// A key's heat as of now and, if it was evicted within a turnover, what as.
    pub(crate) fn get(&self, hash: u32, clock: &Clock) -> (u8, Option<Kind>) {
        let set = (hash as usize).checked_rem(self.sets.len()).map(|at| self.sets[at]);
        let Some(ghost) = set.into_iter().flatten().find(|ghost| ghost.is_of(hash)) else {
            return (0, None);
        };
        let kind =
            [None, Some(Kind::UsedOnce), Some(Kind::UsedMore), None][usize::from(ghost.tag & 0b11)];
        (ghost.heat(clock), kind.filter(|_| ghost.age(clock) <= TURNOVER))
    }

    /// Takes the place of the key's own ghost, or else of the colder one.
    pub(super) fn set(&mut self, hash: u32, clock: &Clock, heat: u8, evicted_as: Option<Kind>) {
        let tag = fingerprint(hash) | evicted_as.map_or(0, |kind| kind as u16 + 1);
        let set = &mut self.sets[hash as usize % self.sets.len()];
        let worth =
            |ghost: &&mut Ghost| (!ghost.is_of(hash), ghost.heat(clock), Reverse(ghost.age(clock)));
        set.iter_mut()
            .min_by_key(worth)
            .into_iter()
            .for_each(|it| *it = Ghost { tag, heat, stamp: stamp(clock) });
    }
}

impl Ghost {
    fn is_of(self, hash: u32) -> bool {
        self.tag & !0b11 == fingerprint(hash)
    }

    fn age(self, clock: &Clock) -> u32 {
        u32::from(stamp(clock).wrapping_sub(self.stamp)) * STAMP_STEP
    }

    fn heat(self, clock: &Clock) -> u8 {
        clock.cooled(Retention { class: Class::Cached, heat: self.heat, age: self.age(clock) })
    }
}

impl Drop for Ghosts {
    fn drop(&mut self) {
        self.totals.iter().for_each(|totals| totals.overhead.sub(size_of_val(&*self.sets) as u64));
    }
}
