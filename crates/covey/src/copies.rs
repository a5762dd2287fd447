//! The table of near copies: moka, and in front of it each thread's most recent small copies.
//!
//! A read of moka records itself for the eviction policy, which takes longer than all the rest of
//! a near hit. A read of the front writes nothing that is shared.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ahash::RandomState;
use covey_core::{Copies, NearCopy};
use moka::sync::Cache;

/// What moka and the copy's own record take for each entry, beside the key and the value.
const OVERHEAD: usize = 350;

/// A thread keeps this many pairs of copies, each with at most this many bytes of key and value.
const PAIRS: usize = 2048;
const SMALL: usize = 512;

/// No two changes, in any table, have the same stamp.
static STAMPS: AtomicU64 = AtomicU64::new(0);

fn stamp() -> u64 {
    STAMPS.fetch_add(1, SeqCst)
}

struct Recent {
    /// Its pair's stamp before moka was read. It counts only while that stamp stands.
    stamp: u64,
    key: Box<[u8]>,
    copy: Arc<NearCopy>,
}

thread_local! {
    static FRONT: RefCell<Vec<[Option<Recent>; 2]>> = const { RefCell::new(Vec::new()) };
}

/// Clones share one table.
#[derive(Clone)]
pub(crate) struct NearCopies {
    table: Cache<Box<[u8]>, Arc<NearCopy>, RandomState>,
    hasher: RandomState,
    /// For each pair, the last change to a key that belongs in it.
    stamps: Arc<[AtomicU64]>,
}

impl NearCopies {
    pub(crate) fn new(bytes: u64, [a, b, c, d]: [u64; 4]) -> Self {
        let hasher = RandomState::with_seeds(a, b, c, d);
        let table = Cache::<Box<[u8]>, Arc<NearCopy>>::builder()
            .max_capacity(bytes)
            .weigher(|key, copy| {
                (OVERHEAD + key.len() + copy.size()).try_into().unwrap_or(u32::MAX)
            })
            .build_with_hasher(hasher.clone());
        Self { table, hasher, stamps: (0..PAIRS).map(|_| stamp().into()).collect() }
    }

    /// Moka has no thread of its own: without this, an idle table stays over its bound.
    pub(crate) fn tidy(&self) {
        self.table.run_pending_tasks();
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.table.weighted_size()
    }

    fn pair_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % PAIRS
    }

    /// Voids what threads read of `key` before moka was changed.
    fn changed(&self, key: &[u8]) {
        self.stamps[self.pair_of(key)].store(stamp(), SeqCst);
    }
}

impl Copies for NearCopies {
    fn read(&self, key: &[u8], read: &mut dyn FnMut(&NearCopy)) {
        let pair = self.pair_of(key);
        let stamp = self.stamps[pair].load(SeqCst);
        // The front is gone if a thread-local's destructor is the caller. That read is a miss.
        _ = FRONT.try_with(|front| {
            let front = &mut *front.borrow_mut();
            let mut recent = front.get(pair).into_iter().flatten().flatten();
            if let Some(recent) = recent.find(|recent| recent.stamp == stamp && *recent.key == *key)
            {
                return read(&recent.copy);
            }
            let Some(copy) = self.table.get(key) else { return };
            read(&copy);
            if key.len() + copy.size() <= SMALL {
                front.resize_with(PAIRS, Default::default);
                let [newer, older] = &mut front[pair];
                *older = newer.replace(Recent { stamp, key: key.into(), copy });
            }
        });
    }

    fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.table.insert(key.into(), copy);
        self.changed(key);
    }

    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        let copy = self.table.remove(key);
        self.changed(key);
        copy
    }
}
