//! The caches that a process knows, with their settings in force and their share of its memory.

use std::collections::HashMap;
use std::sync::Arc;

use ahash::RandomState;

use super::counters::CacheStats;
use super::counters::{Counters, Gauge, Totals};
use super::disk::Tier;
use crate::protocol::settings::{CacheSettings, Declarations, Source, WhenFull};
use crate::protocol::slot::cache_of;

/// The id of the one cache that stands for every undeclared prefix.
pub(crate) const UNDECLARED: usize = 0;

pub(crate) struct CacheInfo {
    name: String,
    pub(crate) settings: CacheSettings,
    /// Those of them that the members' files set.
    pub(crate) from_files: CacheSettings,
    pub(crate) counters: Arc<Counters>,
}

impl CacheInfo {
    pub(crate) fn rejects(&self) -> bool {
        self.settings.when_full == Some(WhenFull::Reject)
    }

    pub(crate) fn uses_disk(&self) -> bool {
        self.settings.disk == Some(true)
    }

    /// The bytes that nothing may evict.
    fn protected(&self) -> u64 {
        if self.rejects() { self.counters.bytes.get() } else { self.counters.pinned_bytes.get() }
    }
}

/// Bytes that should go, from one cache or from any.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Excess {
    pub(crate) cache: Option<usize>,
    pub(crate) bytes: u64,
    pub(crate) relief: Relief,
}

/// How to be rid of an excess.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Relief {
    /// Evict, to free memory.
    Evict,
    /// Move values from memory to the disk.
    Spill,
    /// Evict from the caches that use the disk.
    FreeDisk,
}

/// A view's declarations, made quick to look up. Each new set of them gets a new catalog.
pub(crate) struct Catalog {
    /// [`UNDECLARED`], and then the declared caches in the view's order.
    caches: Vec<CacheInfo>,
    ids: HashMap<Box<[u8]>, usize, RandomState>,
    pub(crate) hasher: RandomState,
    /// The bytes that partitions take, and may take.
    pub(crate) used: Arc<Totals>,
    pub(crate) budget: u64,
    pub(crate) tier: Option<Arc<Tier>>,
}

impl Catalog {
    pub(crate) fn new(budget: u64, hasher: RandomState, tier: Option<Arc<Tier>>) -> Self {
        let ids = HashMap::with_hasher(hasher.clone());
        Self { caches: Vec::new(), ids, hasher, used: Arc::default(), budget, tier }
            .with(&Declarations::default())
    }

    /// The catalog for `declarations`. Existing caches keep their counters.
    pub(crate) fn with(&self, declarations: &Declarations) -> Self {
        let cache = |name: &str, id: Option<usize>, settings, from_files| {
            let known = id.and_then(|id| self.caches.get(id)).map(|cache| cache.counters.clone());
            let counters = known.unwrap_or_else(|| Arc::new(Counters::new(self.used.clone())));
            CacheInfo { name: name.into(), settings, from_files, counters }
        };
        let mut caches =
            vec![cache("", Some(UNDECLARED), declarations.defaults(), CacheSettings::default())];
        let mut ids = HashMap::with_hasher(self.hasher.clone());
        for declared in &declarations.caches {
            let name = declared.name.as_bytes();
            ids.insert(name.into(), caches.len());
            caches.push(cache(
                &declared.name,
                self.ids.get(name).copied(),
                declarations.in_force(declared),
                declared.set_by(Source::File),
            ));
        }
        Self {
            caches,
            ids,
            hasher: self.hasher.clone(),
            used: self.used.clone(),
            budget: self.budget,
            tier: self.tier.clone(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.caches.len()
    }

    /// How many caches, from the first on, have the same id in `other`.
    pub(crate) fn agrees_with(&self, other: &Self) -> usize {
        self.caches
            .iter()
            .zip(&other.caches)
            .take_while(|(ours, theirs)| ours.name == theirs.name)
            .count()
    }

    pub(crate) fn knows(&self, name: &[u8]) -> bool {
        self.ids.contains_key(name)
    }

    pub(crate) fn id_of(&self, key: &[u8]) -> usize {
        if self.ids.is_empty() {
            return UNDECLARED;
        }
        cache_of(key).and_then(|name| self.ids.get(name)).copied().unwrap_or(UNDECLARED)
    }

    pub(crate) fn at(&self, id: usize) -> &CacheInfo {
        &self.caches[id]
    }

    pub(crate) fn of(&self, key: &[u8]) -> &CacheInfo {
        self.at(self.id_of(key))
    }

    /// What must go for the cache `id`, and then for the node, to be within its limit.
    pub(crate) fn excess(&self, id: usize) -> Option<Excess> {
        let cache = self.at(id);
        let over = |cache, used: &Gauge, spillable: &Gauge, limit: u64| {
            let bytes = used.get().checked_sub(limit).filter(|&bytes| bytes > 0)?;
            // The values that are used most keep an eighth of the room, whatever else wants it.
            let spills = spillable.get() > limit / 8
                && self.tier.as_ref().is_some_and(|tier| tier.takes_values());
            Some(Excess {
                cache,
                bytes,
                relief: if spills { Relief::Spill } else { Relief::Evict },
            })
        };
        let own = cache.settings.max_size.filter(|_| !cache.rejects());
        own.and_then(|limit| {
            over(Some(id), &cache.counters.bytes, &cache.counters.spillable, limit)
        })
        .or_else(|| over(None, &self.used.bytes, &self.used.spillable, self.budget))
        .or_else(|| self.disk_excess(cache))
    }

    /// What must go for the disk to be within its limit, if `cache` adds to it.
    pub(crate) fn disk_excess(&self, cache: &CacheInfo) -> Option<Excess> {
        let bytes = self.tier.as_ref().filter(|_| cache.uses_disk())?.excess();
        (bytes > 0).then_some(Excess { cache: None, bytes, relief: Relief::FreeDisk })
    }

    /// The largest value that the cache `id` spills, or 0. A disk can lose a value, so
    /// entries that may not be evicted stay in memory.
    pub(crate) fn largest_spilled(&self, id: usize) -> usize {
        let spills = self.at(id).uses_disk() && !self.at(id).rejects();
        self.tier.as_ref().filter(|_| spills).map_or(0, |tier| tier.largest_value())
    }

    /// Whether other caches give way before this one. To evict a spilled entry frees very little,
    /// so a busy neighbour would otherwise empty the disk.
    pub(crate) fn shelters(&self, id: usize) -> bool {
        self.largest_spilled(id) > 0 && self.at(id).counters.bytes.get() < self.budget / 2
    }

    /// Whether `cache` may gain this many bytes that cannot be evicted.
    pub(crate) fn has_room(&self, cache: &CacheInfo, growth: u64) -> bool {
        cache.settings.max_size.is_none_or(|limit| cache.protected() + growth <= limit)
            && self.node_has_room(growth)
    }

    /// Entries that cannot be evicted leave an eighth of the budget to those that can.
    pub(crate) fn node_has_room(&self, growth: u64) -> bool {
        let fits = |bytes: u64| bytes + growth <= self.budget - self.budget / 8;
        fits(self.used.bytes.get()) || fits(self.caches.iter().map(CacheInfo::protected).sum())
    }

    pub(crate) fn stats(&self) -> Vec<CacheStats> {
        let stats = |cache: &CacheInfo| CacheStats {
            name: cache.name.clone(),
            settings: cache.settings,
            ..cache.counters.stats()
        };
        self.caches.iter().map(stats).collect()
    }
}
