//! From a key's hash to the address of its record, in one memory read.
//!
//! Cells are kept in the order of their ranks, each at or soon after its home: the bucket that its
//! rank scales to. That order survives insertion, removal and resizing, so a rank makes a cursor
//! for a walk.
//!
//! A caller that adds or removes keys in the order of a walk leaves the ranks uneven. Once cells
//! crowd, the ranks are therefore shuffled, and walks start again.

use std::ops::Range;

use super::pages::Address;
use crate::prefetch::prefetch;

/// How many of a hash's top bits a cell keeps. The rest of it is an address.
pub(crate) const RANK_BITS: u32 = 25;
const ADDRESS_BITS: u32 = u64::BITS - RANK_BITS;

const EMPTY: u64 = u64::MAX;

/// While ranks are evenly spread, no cell is this far from its home.
const CROWDED: usize = 128;

/// To multiply by this, which is odd, spreads any run of ranks evenly over all of them.
const SHUFFLE: u32 = 20_737_779;

/// What orders cells. Keys may share a rank.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Rank(pub(crate) u32);

impl Rank {
    fn times(self, factor: u32) -> Self {
        Self(self.0.wrapping_mul(factor) % (1 << RANK_BITS))
    }

    fn of_cell(cell: u64) -> Self {
        Self((cell >> ADDRESS_BITS) as u32)
    }

    fn cell(self, address: Address) -> u64 {
        u64::from(self.0) << ADDRESS_BITS | address.0
    }
}

#[derive(Default)]
pub(crate) struct Index {
    /// Longer than `homes` when the last run spills over.
    cells: Vec<u64>,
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

    /// One more than the last bucket.
    pub(crate) fn end(&self) -> usize {
        self.cells.len()
    }

    fn home(&self, rank: Rank) -> usize {
        ((u64::from(rank.0) * self.homes as u64) >> RANK_BITS) as usize
    }

    /// The buckets of the cells with this rank. If there are none, it starts where one would go.
    pub(crate) fn buckets_of(&self, rank: Rank) -> Range<usize> {
        let (home, least) = (self.home(rank), rank.cell(Address(0)));
        let start = home + self.cells[home..].iter().take_while(|&&cell| cell < least).count();
        let same = |&&cell: &&u64| cell != EMPTY && Rank::of_cell(cell) == rank;
        start..start + self.cells[start..].iter().take_while(same).count()
    }

    /// The buckets in `range` that are taken.
    pub(crate) fn taken(&self, range: Range<usize>) -> impl Iterator<Item = usize> {
        range.filter(|&bucket| self.cells[bucket] != EMPTY)
    }

    pub(crate) fn rank(&self, bucket: usize) -> Rank {
        Rank::of_cell(self.cells[bucket])
    }

    /// How far a cell is from its home.
    fn distance(&self, bucket: usize) -> usize {
        bucket - self.home(self.rank(bucket))
    }

    pub(crate) fn longest_distance(&self) -> usize {
        self.taken(0..self.end()).map(|bucket| self.distance(bucket)).max().unwrap_or(0)
    }

    pub(crate) fn address(&self, bucket: usize) -> Address {
        Address(self.cells[bucket] % (1 << ADDRESS_BITS))
    }

    pub(crate) fn bucket_of(&self, hash: u32, address: Address) -> usize {
        let mut buckets = self.buckets_of(self.rank_of(hash));
        buckets.find(|&bucket| self.address(bucket) == address).expect("every record is indexed")
    }

    pub(crate) fn repoint(&mut self, bucket: usize, address: Address) {
        self.cells[bucket] = self.rank(bucket).cell(address);
    }

    /// Adds a cell in front of any others of its rank.
    pub(crate) fn insert(&mut self, hash: u32, address: Address) {
        if self.len >= self.homes * 6 / 7 {
            self.resize();
        }
        let rank = self.rank_of(hash);
        let bucket = self.buckets_of(rank).start;
        let gap = bucket + self.cells[bucket..].iter().take_while(|&&cell| cell != EMPTY).count();
        if gap == self.cells.len() {
            self.cells.reserve_exact(1);
            self.cells.push(EMPTY);
        }
        self.cells.copy_within(bucket..gap, bucket + 1);
        self.cells[bucket] = rank.cell(address);
        self.len += 1;
        if self.distance(bucket).max(self.distance(gap)) > CROWDED {
            self.shuffle();
        }
    }

    pub(crate) fn remove(&mut self, bucket: usize) {
        let displaced = |&at: &usize| self.cells[at] != EMPTY && self.distance(at) > 0;
        let last = bucket + (bucket + 1..self.cells.len()).take_while(displaced).count();
        self.cells.copy_within(bucket + 1..last + 1, bucket);
        self.cells[last] = EMPTY;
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
        let shuffled = |bucket| self.rank(bucket).times(SHUFFLE).cell(self.address(bucket));
        self.cells = self.taken(0..self.end()).map(shuffled).collect();
        self.cells.sort_unstable();
        self.lay_out();
    }

    /// Leaves it three fifths full.
    fn lay_out(&mut self) {
        self.homes = self.len * 5 / 3 + 4;
        let room = Vec::with_capacity(self.homes + self.homes.ilog2() as usize);
        for cell in std::mem::replace(&mut self.cells, room) {
            if cell != EMPTY {
                let bucket = self.home(Rank::of_cell(cell)).max(self.cells.len());
                self.cells.resize(bucket, EMPTY);
                self.cells.push(cell);
            }
        }
        self.cells.resize(self.homes.max(self.cells.len()), EMPTY);
    }

    pub(crate) fn prefetch(&self, hash: u32) {
        prefetch(self.cells.as_ptr().wrapping_add(self.home(self.rank_of(hash))), 64);
    }
}
