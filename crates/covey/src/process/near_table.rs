//! The table of near copies, bounded by their size.

use std::sync::Arc;

use ahash::RandomState;
use covey_core::{NearCopy, NearTable};
use quick_cache::Weighter;
use quick_cache::sync::{Cache, DefaultLifecycle};

/// What the table and the `NearCopy` take for each entry, beside the key and the value.
const OVERHEAD: usize = 220;
/// The table is sized for copies with this many bytes of key and value.
const USUAL_SIZE: usize = 512;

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
pub(super) struct NearCopies(Arc<Table>);

impl NearCopies {
    pub(super) fn new(bytes: u64, [a, b, c, d]: [u64; 4]) -> Self {
        let hasher = RandomState::with_seeds(a, b, c, d);
        let count = bytes as usize / (OVERHEAD + USUAL_SIZE);
        Self(Arc::new(Table::with(count, bytes, BySize, hasher, DefaultLifecycle::default())))
    }

    pub(super) fn bytes(&self) -> u64 {
        self.0.weight()
    }
}

impl NearTable for NearCopies {
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.get(key)
    }

    fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.0.insert(key.into(), copy);
    }

    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.remove(key).map(|(_, copy)| copy)
    }
}
