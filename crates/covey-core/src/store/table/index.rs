//! From a key's hash to the address of its record, in one memory read.
//!
//! Slots are kept in the order of their ranks, each at or soon after its home: the place that its
//! rank scales to. That order survives insertion, removal and resizing, so a rank makes a cursor
//! for a walk.
//!
//! A caller that adds or removes keys in the order of a walk leaves the ranks uneven. Once slots
//! crowd, the ranks are therefore shuffled, and walks start again.

use std::ops::Range;

use fastrand::Rng;

use super::pages::Address;
use crate::prefetch::prefetch;

/// How many of a hash's top bits a slot keeps. The rest of it is an address.
pub(crate) const RANK_BITS: u32 = 25;
const ADDRESS_BITS: u32 = u64::BITS - RANK_BITS;

const EMPTY: u64 = u64::MAX;

/// Even ranks never put a slot this far from its home.
const CROWDED: usize = 128;

/// To multiply by this, which is odd, spreads any run of ranks evenly over all of them.
const SHUFFLE: u32 = 20_737_779;

/// What orders slots. Keys may share a rank.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rank(pub(crate) u32);

impl Rank {
    fn times(self, factor: u32) -> Self {
        Self(self.0.wrapping_mul(factor) % (1 << RANK_BITS))
    }

    fn of_slot(slot: u64) -> Self {
        Self((slot >> ADDRESS_BITS) as u32)
    }

    fn slot(self, address: Address) -> u64 {
        u64::from(self.0) << ADDRESS_BITS | address.0
    }
}

#[derive(Default)]
pub(crate) struct Index {
    /// Longer than `homes` when the last run spills over.
    slots: Vec<u64>,
    homes: usize,
    len: usize,
    shuffles: u32,
}

impl Index {
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn shuffles(&self) -> u32 {
        self.shuffles
    }

    pub(crate) fn rank_of(&self, hash: u32) -> Rank {
        Rank(hash >> (u32::BITS - RANK_BITS)).times(SHUFFLE.wrapping_pow(self.shuffles))
    }

    /// One more than the last place.
    pub(crate) fn end(&self) -> usize {
        self.slots.len()
    }

    fn home(&self, rank: Rank) -> usize {
        ((u64::from(rank.0) * self.homes as u64) >> RANK_BITS) as usize
    }

    /// The places of the slots with this rank. If there are none, it starts where one would go.
    pub(crate) fn places_of(&self, rank: Rank) -> Range<usize> {
        let (home, least) = (self.home(rank), rank.slot(Address(0)));
        let start = home + self.slots[home..].iter().take_while(|&&slot| slot < least).count();
        let same = |&&slot: &&u64| slot != EMPTY && Rank::of_slot(slot) == rank;
        start..start + self.slots[start..].iter().take_while(same).count()
    }

    /// The places that are taken, from a random one on and round. Each is as likely to be first,
    /// or else evictions would leave the ranks ever more uneven.
    pub(crate) fn sample(&self, rng: &mut Rng) -> impl Iterator<Item = usize> + use<'_> {
        let first = loop {
            if self.len == 0 {
                break 0;
            }
            let place = rng.usize(..self.end());
            if self.slots[place] != EMPTY {
                break place;
            }
        };
        self.taken(first..self.end()).chain(self.taken(0..first))
    }

    /// The places in `range` that are taken.
    pub(crate) fn taken(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        range.filter(|&place| self.slots[place] != EMPTY)
    }

    pub(crate) fn rank(&self, place: usize) -> Rank {
        Rank::of_slot(self.slots[place])
    }

    /// How far a slot is from its home.
    fn distance(&self, place: usize) -> usize {
        place - self.home(self.rank(place))
    }

    pub(crate) fn longest_distance(&self) -> usize {
        self.taken(0..self.end()).map(|place| self.distance(place)).max().unwrap_or(0)
    }

    pub(crate) fn address(&self, place: usize) -> Address {
        Address(self.slots[place] % (1 << ADDRESS_BITS))
    }

    pub(crate) fn place_of(&self, hash: u32, address: Address) -> usize {
        let mut places = self.places_of(self.rank_of(hash));
        places.find(|&place| self.address(place) == address).expect("every record is indexed")
    }

    pub(crate) fn repoint(&mut self, place: usize, address: Address) {
        self.slots[place] = self.rank(place).slot(address);
    }

    /// Adds a slot in front of any others of its rank.
    pub(crate) fn insert(&mut self, hash: u32, address: Address) {
        if self.len >= self.homes * 6 / 7 {
            self.resize();
        }
        let rank = self.rank_of(hash);
        let place = self.places_of(rank).start;
        let gap = place + self.slots[place..].iter().take_while(|&&slot| slot != EMPTY).count();
        if gap == self.slots.len() {
            self.slots.reserve_exact(1);
            self.slots.push(EMPTY);
        }
        self.slots.copy_within(place..gap, place + 1);
        self.slots[place] = rank.slot(address);
        self.len += 1;
        if self.distance(place).max(self.distance(gap)) > CROWDED {
            self.shuffle();
        }
    }

    pub(crate) fn remove(&mut self, place: usize) {
        let displaced = |&at: &usize| self.slots[at] != EMPTY && self.distance(at) > 0;
        let last = place + (place + 1..self.slots.len()).take_while(displaced).count();
        self.slots.copy_within(place + 1..last + 1, place);
        self.slots[last] = EMPTY;
        self.len -= 1;
        if self.len + 4 < self.homes / 3 {
            self.resize();
        }
    }

    fn resize(&mut self) {
        self.lay_out();
        if self.longest_distance() > CROWDED {
            self.shuffle();
        }
    }

    fn shuffle(&mut self) {
        self.shuffles = self.shuffles.wrapping_add(1);
        let shuffled = |place| self.rank(place).times(SHUFFLE).slot(self.address(place));
        self.slots = self.taken(0..self.end()).map(shuffled).collect();
        self.slots.sort_unstable();
        self.lay_out();
    }

    /// Leaves it three fifths full.
    fn lay_out(&mut self) {
        self.homes = self.len * 5 / 3 + 4;
        let room = Vec::with_capacity(self.homes + self.homes.ilog2() as usize);
        for slot in std::mem::replace(&mut self.slots, room) {
            if slot != EMPTY {
                let place = self.home(Rank::of_slot(slot)).max(self.slots.len());
                self.slots.resize(place, EMPTY);
                self.slots.push(slot);
            }
        }
        self.slots.resize(self.homes.max(self.slots.len()), EMPTY);
    }

    pub(crate) fn prefetch(&self, hash: u32) {
        prefetch(self.slots.as_ptr().wrapping_add(self.home(self.rank_of(hash))), 64);
    }
}
