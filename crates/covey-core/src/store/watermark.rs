//! The completeness watermark: since when a partition has lost no key. A replay check trusts a
//! key's absence only that far back.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::protocol::call::lock::is_lock;
use crate::protocol::change::Change;
use crate::protocol::slot::cache_of;
use crate::time::Instant;

/// Past this many cleared caches, the oldest clearing counts for every cache.
const MAX_CLEARED: usize = 32;

/// Stands for the named locks. No cache has a colon in its name.
const LOCKS: &[u8] = b":";

pub(crate) struct Watermark {
    all: Instant,
    /// No clear reaches a named lock, so for those only a loss counts.
    locks: Instant,
    /// The caches that were cleared since, in that order.
    cleared: VecDeque<(Bytes, Instant)>,
}

impl Watermark {
    pub(crate) fn new(now: Instant) -> Self {
        Self { all: now, locks: now, cleared: VecDeque::new() }
    }

    pub(crate) fn since(&self, key: &[u8]) -> Instant {
        if is_lock(key) {
            return self.locks;
        }
        let cleared = self.cleared.iter().find(|(cache, _)| Some(&cache[..]) == cache_of(key));
        cleared.map_or(self.all, |&(_, at)| at.max(self.all))
    }

    pub(crate) fn restart(&mut self, cache: Option<&[u8]>, at: Instant) {
        let cache = match cache {
            None => return self.all = at,
            Some(LOCKS) => return self.locks = at,
            Some(cache) => cache,
        };
        self.cleared.retain(|(other, _)| other != cache);
        self.cleared.push_back((Bytes::copy_from_slice(cache), at));
        if self.cleared.len() > MAX_CLEARED
            && let Some((_, oldest)) = self.cleared.pop_front()
        {
            self.all = self.all.max(oldest);
        }
    }

    pub(crate) fn snapshot(&self, now: Instant) -> impl Iterator<Item = Change> {
        let cleared = self.cleared.iter().map(|(cache, at)| (Some(cache.clone()), *at));
        [(None, self.all), (Some(LOCKS.into()), self.locks)]
            .into_iter()
            .chain(cleared)
            .map(move |(cache, at)| Change::Watermark { cache, age: now - at })
    }
}
