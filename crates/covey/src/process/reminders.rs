//! A time for each of the most used keys. It only saves calls, so it may forget any.

use std::sync::OnceLock;

use ahash::RandomState;
use covey_core::Instant;
use quick_cache::sync::Cache;

const MAX_KEYS: usize = 16_384;

pub(crate) struct Reminders<T = Instant> {
    /// By two hashes of each key, so a long one takes no more room.
    times: OnceLock<Cache<[u64; 2], T>>,
    hashers: [RandomState; 2],
}

impl<T> Default for Reminders<T> {
    fn default() -> Self {
        Self { times: OnceLock::new(), hashers: Default::default() }
    }
}

impl<T: Clone> Reminders<T> {
    fn hash(&self, key: &[u8]) -> [u64; 2] {
        self.hashers.each_ref().map(|hasher| hasher.hash_one(key))
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<T> {
        self.times.get()?.get(&self.hash(key))
    }

    pub(crate) fn set(&self, key: &[u8], time: T) {
        self.times.get_or_init(|| Cache::new(MAX_KEYS)).insert(self.hash(key), time);
    }
}
