//! Where a table's records lie: end to end, in pages of one size.
//!
//! New records go to the end of the open page. A page that is a quarter dead has its living
//! records moved there too, and is freed. So an allocator sees mostly one size, whatever the
//! values' sizes, and no step moves more than a page.

use std::collections::VecDeque;
use std::mem;

use smallvec::SmallVec;

use super::record::{Draft, Form, Record, RecordMut};
use crate::prefetch::prefetch;
use crate::time::Instant;

const OFFSET_BITS: u32 = 14;

/// A record that is longer gets a page of its own.
pub(crate) const PAGE: usize = 1 << OFFSET_BITS;

/// What `len` bytes of records take, with the dead ones that lie among them on average.
pub(crate) fn with_dead_share(len: usize) -> u64 {
    (len + len / 8) as u64
}

/// A page's number, above an offset in it.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Address(pub(crate) u64);

impl Address {
    fn new(page: usize, offset: usize) -> Self {
        Self((page << OFFSET_BITS | offset) as u64)
    }

    fn page(self) -> usize {
        (self.0 >> OFFSET_BITS) as usize
    }

    fn offset(self) -> usize {
        self.0 as usize % PAGE
    }
}

/// Work that a page's records are waiting for. It is done a page at a time.
#[derive(Clone, Copy)]
pub(crate) enum Chore {
    /// To tell the backups of their uses.
    Report,
    /// To go to a cache that has been declared since they were written.
    Sort,
}

struct Page {
    bytes: Vec<u8>,
    dead: u32,
    /// For each [`Chore`], whether it is listed for it.
    listed: [bool; 2],
    /// No record in it expires earlier.
    next_expiry: Instant,
}

impl Page {
    const EMPTY: Self =
        Self { bytes: Vec::new(), dead: 0, listed: [false; 2], next_expiry: Instant::NEVER };

    /// The living records, if this is page `number`.
    fn records(&self, number: usize) -> impl Iterator<Item = (Address, Record<'_>)> {
        let mut offset = 0;
        let next = move || {
            let record = (offset < self.bytes.len()).then(|| Record::new(&self.bytes[offset..]))?;
            let address = Address::new(number, offset);
            offset += record.len();
            Some((address, record))
        };
        std::iter::from_fn(next).filter(|(_, record)| record.is_alive())
    }
}

#[derive(Default)]
pub(crate) struct Pages {
    all: Vec<Page>,
    /// The numbers of the pages that were freed.
    free: Vec<usize>,
    open: Option<usize>,
    /// Those in which records have died since the last [`Self::tidy`].
    untidy: SmallVec<[usize; 2]>,
    /// For each [`Chore`], the pages that wait for it.
    chores: [VecDeque<u32>; 2],
}

impl Pages {
    pub(crate) fn get(&self, address: Address) -> Record<'_> {
        Record::new(&self.all[address.page()].bytes[address.offset()..])
    }

    pub(crate) fn get_mut(&mut self, address: Address) -> RecordMut<'_> {
        RecordMut::new(&mut self.all[address.page()].bytes[address.offset()..])
    }

    /// The record of every entry, from `first` on. That need not be where a record starts.
    pub(crate) fn records(&self, first: Address) -> impl Iterator<Item = (Address, Record<'_>)> {
        let numbers = first.page()..self.all.len();
        let records = numbers.flat_map(|number| self.all[number].records(number));
        records.filter(move |(at, record)| at.0 >= first.0 && record.form() != Form::Piece)
    }

    pub(crate) fn count(&self) -> usize {
        self.all.len()
    }

    pub(crate) fn add(&mut self, draft: &Draft) -> Address {
        let address = self.claim(draft.len());
        self.overwrite(address, draft);
        address
    }

    /// Takes the place of a record of the same length.
    pub(crate) fn overwrite(&mut self, address: Address, draft: &Draft) {
        draft.write(&mut self.all[address.page()].bytes[address.offset()..]);
        self.note_expiry(address);
        if draft.head.unreported {
            self.list(Chore::Report, address);
        }
    }

    /// Notes that the page of `address` waits for `chore`.
    pub(crate) fn list(&mut self, chore: Chore, address: Address) {
        if !mem::replace(&mut self.all[address.page()].listed[chore as usize], true) {
            self.chores[chore as usize].push_back(address.page() as u32);
        }
    }

    pub(crate) fn list_all(&mut self, chore: Chore) {
        (0..self.all.len()).for_each(|page| self.list(chore, Address::new(page, 0)));
    }

    pub(crate) fn awaits(&self, chore: Chore) -> bool {
        !self.chores[chore as usize].is_empty()
    }

    /// Takes a page off the list for `chore`, and gives the addresses of its entries.
    pub(crate) fn next_for(&mut self, chore: Chore) -> Option<Vec<Address>> {
        let number = self.chores[chore as usize].pop_front()? as usize;
        self.all[number].listed[chore as usize] = false;
        let entries = self.all[number].records(number).filter(|(_, it)| it.form() != Form::Piece);
        Some(entries.map(|(address, _)| address).collect())
    }

    /// Takes note that a record may now expire earlier.
    pub(crate) fn note_expiry(&mut self, address: Address) {
        let expires = self.get(address).expires();
        let page = &mut self.all[address.page()];
        page.next_expiry = page.next_expiry.min(expires);
    }

    /// The bytes that still fit in the open page.
    pub(crate) fn room(&self) -> usize {
        self.open.map_or(0, |open| PAGE.saturating_sub(self.all[open].bytes.len()))
    }

    fn claim(&mut self, len: usize) -> Address {
        let number = self.open.filter(|_| len <= self.room()).unwrap_or_else(|| self.open_page());
        // A node has a table for each cache in each partition, and most may be tiny.
        let grows_by_steps = self.all.len() - self.free.len() <= 4;
        let bytes = &mut self.all[number].bytes;
        let offset = bytes.len();
        if offset + len > bytes.capacity() {
            let step = if grows_by_steps { offset / 2 } else { PAGE };
            bytes.reserve_exact(len.max(step.min(PAGE - offset)));
        }
        bytes.resize(offset + len, 0);
        Address::new(number, offset)
    }

    fn open_page(&mut self) -> usize {
        if let Some(open) = self.open.filter(|&open| self.all[open].bytes.len() < PAGE * 7 / 8) {
            self.all[open].bytes.shrink_to_fit();
        }
        let number = self.free.pop().unwrap_or_else(|| {
            self.all.reserve_exact(usize::from(self.all.is_empty()));
            self.all.push(Page::EMPTY);
            self.all.len() - 1
        });
        *self.open.insert(number)
    }

    pub(crate) fn kill(&mut self, address: Address) {
        self.all[address.page()].dead += self.get(address).len() as u32;
        self.get_mut(address).kill();
        if self.untidy.last() != Some(&address.page()) {
            self.untidy.push(address.page());
        }
    }

    /// Frees the pages that are dead enough. `moved` is told each survivor's old and new address.
    pub(crate) fn tidy(&mut self, mut moved: impl FnMut(Record, Address, Address)) {
        for number in mem::take(&mut self.untidy) {
            if self.all[number].dead as usize > self.all[number].bytes.len() / 4 {
                let listed = self.all[number].listed;
                let old = mem::replace(&mut self.all[number], Page { listed, ..Page::EMPTY });
                self.open.take_if(|open| *open == number);
                for (from, record) in old.records(number) {
                    let to = self.add(&record.draft());
                    if listed[Chore::Sort as usize] {
                        self.list(Chore::Sort, to);
                    }
                    moved(record, from, to);
                }
                self.free.push(number);
            }
        }
    }

    /// Shows `take` the expired records until it declines one. Tells a time before which no
    /// record expires that it did not take.
    pub(crate) fn expired(
        &mut self,
        now: Instant,
        mut take: impl FnMut(Record) -> bool,
    ) -> Instant {
        let mut earliest = Instant::NEVER;
        for (number, page) in self.all.iter_mut().enumerate() {
            if page.next_expiry <= now {
                let mut next = Instant::NEVER;
                for (_, record) in page.records(number) {
                    if now < record.expires() {
                        next = next.min(record.expires());
                    } else if !take(record) {
                        return Instant::ZERO;
                    }
                }
                page.next_expiry = next;
            }
            earliest = earliest.min(page.next_expiry);
        }
        earliest
    }

    /// Lets `change` work on every living record.
    pub(crate) fn change_all(&mut self, mut change: impl FnMut(RecordMut)) {
        for page in &mut self.all {
            let mut rest = &mut page.bytes[..];
            while !rest.is_empty() {
                let record = Record::new(rest);
                let (len, alive) = (record.len(), record.is_alive());
                if alive {
                    change(RecordMut::new(rest));
                }
                rest = &mut rest[len..];
            }
        }
    }

    pub(crate) fn prefetch_list(&self) {
        prefetch(self.all.as_ptr(), size_of::<Page>() * self.all.len().min(8));
    }

    pub(crate) fn prefetch(&self, address: Address) {
        prefetch(self.all[address.page()].bytes.as_ptr().wrapping_add(address.offset()), 160);
    }
}
