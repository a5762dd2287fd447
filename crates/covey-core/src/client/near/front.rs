//! The lock-free front of the near cache: each thread's most recent small copies.
//!
//! A read of the table takes a lock and counts a reference, which threads that share a hot key
//! would fight over. A read of the front writes nothing that is shared. It checks a sequence number that
//! every change to the table advances, as the reader of a seqlock does.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use ahash::RandomState;

use super::{NearCopy, NearTable};
use crate::atomics::{AtomicU64, thread_local};
use crate::time::Instant;

/// A thread's front is set-associative: this many sets, of two copies each.
const SETS: usize = if cfg!(test) { 2 } else { 2048 };

/// The most bytes of key and value in a copy that a thread keeps.
const SMALL: usize = 512;

struct Recent {
    /// The front that it is from. A thread may read through several.
    front: u64,
    /// Its set's sequence number before the table was read. It counts only while that sequence number stands.
    sequence: u64,
    key: Box<[u8]>,
    copy: Arc<NearCopy>,
}

/// How often a thread drops the copies that no longer count. Otherwise each would stay until its place
/// is needed, and a process with many threads would grow for hours.
const SWEEP_EVERY: Duration = Duration::from_secs(10);

#[derive(Default)]
struct Sets {
    all: Vec<[Option<Recent>; 2]>,
    swept: Instant,
}

thread_local! {
    #[allow(clippy::missing_const_for_thread_local, reason = "loom's macro takes no `const`")]
    static RECENT: RefCell<Sets> = RefCell::default();
}

pub(super) struct Front {
    id: u64,
    table: Box<dyn NearTable>,
    hasher: RandomState,
    /// For each set, how many times a key that belongs in it has changed.
    sequences: Box<[AtomicU64]>,
}

impl Front {
    pub(super) fn new(table: Box<dyn NearTable>, hasher: RandomState) -> Self {
        static MADE: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
        let sequences = (0..SETS).map(|_| AtomicU64::new(0)).collect();
        Self { id: MADE.fetch_add(1, Relaxed), table, hasher, sequences }
    }

    fn set_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize & (SETS - 1)
    }

    /// Shows `read` the copy of `key`, if there is one.
    pub(super) fn read(&self, now: Instant, key: &[u8], read: impl FnOnce(&NearCopy)) {
        let set = self.set_of(key);
        // † The sequence number is read before the table, and advanced after it is changed.
        let (front, sequence) = (self.id, self.sequences[set].load(SeqCst));
        // A thread's copies are gone if a thread-local's destructor is the caller. That is a miss.
        _ = RECENT.try_with(|recent| {
            let recent = &mut *recent.borrow_mut();
            let is_current =
                |one: &&Recent| (one.front, one.sequence) == (front, sequence) && *one.key == *key;
            if let Some(one) = recent.all.get(set).into_iter().flatten().flatten().find(is_current)
            {
                return read(&one.copy);
            }
            if now - recent.swept >= SWEEP_EVERY {
                self.sweep(now, recent);
            }
            let Some(copy) = self.table.get(key) else { return };
            read(&copy);
            if key.len() + copy.size() <= SMALL {
                recent.all.resize_with(SETS, Default::default);
                let [newer, older] = &mut recent.all[set];
                *older = newer.replace(Recent { front, sequence, key: key.into(), copy });
            }
        });
    }

    #[cold]
    fn sweep(&self, now: Instant, recent: &mut Sets) {
        recent.swept = now;
        for (set, sequence) in recent.all.iter_mut().zip(&self.sequences) {
            let current = (self.id, sequence.load(Relaxed));
            set.iter_mut().for_each(|it| _ = it.take_if(|it| (it.front, it.sequence) != current));
        }
    }

    pub(super) fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.table.insert(key, copy);
        self.sequences[self.set_of(key)].fetch_add(1, SeqCst);
    }

    pub(super) fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        let copy = self.table.remove(key);
        self.sequences[self.set_of(key)].fetch_add(1, SeqCst);
        copy
    }
}
