//! The table of near copies, and in front of it each thread's most recent small copies.
//!
//! A read of the table takes a lock and counts a reference, which threads that share a hot key
//! would fight over. A read of the front writes nothing that is shared.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;

use ahash::RandomState;
use covey_core::{NearCopy, NearTable};
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

/// What the table and the copy's own record take for each entry, beside the key and the value.
const OVERHEAD: usize = 220;

/// A thread keeps this many pairs of copies, each with at most this many bytes of key and value.
const PAIRS: usize = 2048;
const SMALL: usize = 512;

/// No two changes, in any table, have the same stamp.
static STAMPS: AtomicU64 = AtomicU64::new(0);

fn stamp() -> u64 {
    STAMPS.fetch_add(1, SeqCst)
}

struct Recent {
    /// Its pair's stamp before the table was read. It counts only while that stamp stands.
    stamp: u64,
    key: Box<[u8]>,
    copy: Arc<NearCopy>,
}

thread_local! {
    static FRONT: RefCell<Vec<[Option<Recent>; 2]>> = const { RefCell::new(Vec::new()) };
}

#[derive(Clone)]
struct BySize;

impl Weighter<Box<[u8]>, Arc<NearCopy>> for BySize {
    fn weight(&self, key: &Box<[u8]>, copy: &Arc<NearCopy>) -> u64 {
        (OVERHEAD + key.len() + copy.size()) as u64
    }
}

type Table = Cache<Box<[u8]>, Arc<NearCopy>, BySize, RandomState>;

/// Clones share one table.
#[derive(Clone)]
pub(crate) struct NearCopies {
    table: Arc<Table>,
    hasher: RandomState,
    /// For each pair, the last change to a key that belongs in it.
    stamps: Arc<[AtomicU64]>,
}

impl NearCopies {
    pub(crate) fn new(bytes: u64, [a, b, c, d]: [u64; 4]) -> Self {
        let hasher = RandomState::with_seeds(a, b, c, d);
        let usual_count = bytes as usize / (OVERHEAD + SMALL);
        let table =
            Table::with(usual_count, bytes, BySize, hasher.clone(), DefaultLifecycle::default());
        let table = Arc::new(table);
        Self { table, hasher, stamps: (0..PAIRS).map(|_| stamp().into()).collect() }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.table.weight()
    }

    fn pair_of(&self, key: &[u8]) -> usize {
        self.hasher.hash_one(key) as usize % PAIRS
    }

    /// Voids what threads read of `key` before the table was changed.
    fn changed(&self, key: &[u8]) {
        self.stamps[self.pair_of(key)].store(stamp(), SeqCst);
    }
}

impl NearTable for NearCopies {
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
        let copy = self.table.remove(key).map(|(_, copy)| copy);
        self.changed(key);
        copy
    }
}
