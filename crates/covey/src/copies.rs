//! The table of near copies.

use std::sync::Arc;

use covey_core::{Copies, NearCopy};
use moka::sync::Cache;

/// What moka and the copy's own record take for each entry, beside the key and the value.
const OVERHEAD: usize = 350;

/// Clones share one table.
#[derive(Clone)]
pub(crate) struct NearCopies(Cache<Box<[u8]>, Arc<NearCopy>, ahash::RandomState>);

impl NearCopies {
    pub(crate) fn new(bytes: u64, seed: [u64; 4]) -> Self {
        let [a, b, c, d] = seed;
        let table = Cache::<Box<[u8]>, Arc<NearCopy>>::builder()
            .max_capacity(bytes)
            .weigher(|key, copy| {
                (OVERHEAD + key.len() + copy.size()).try_into().unwrap_or(u32::MAX)
            })
            .build_with_hasher(ahash::RandomState::with_seeds(a, b, c, d));
        Self(table)
    }

    /// Moka has no thread of its own: without this, an idle table stays over its bound.
    pub(crate) fn tidy(&self) {
        self.0.run_pending_tasks();
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.0.weighted_size()
    }
}

impl Copies for NearCopies {
    fn get(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.get(key)
    }

    fn insert(&self, key: &[u8], copy: Arc<NearCopy>) {
        self.0.insert(key.into(), copy);
    }

    fn remove(&self, key: &[u8]) -> Option<Arc<NearCopy>> {
        self.0.remove(key)
    }
}
