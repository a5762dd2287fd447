//! The caches that a process knows, with their settings in force and their counts.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;

use ahash::RandomState;

use super::counters::{CacheStats, Counters, Totals};
use super::disk::Tier;
use super::eviction::heat::Clock;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::step::Action;
use crate::protocol::class::Class;
use crate::protocol::database::{DATABASES, Database};
use crate::protocol::settings::{CacheSettings, Declarations, WhenFull};
use crate::protocol::slot::cache_of;
use crate::time::Instant;

/// The id of the one cache that stands for every undeclared prefix.
pub(crate) const UNDECLARED: usize = 0;

/// Each other database counts as one cache, whose id is its number. The declared ones follow.
const FIRST_DECLARED: usize = DATABASES as usize + 1;

pub(crate) struct CacheInfo {
    pub(crate) name: String,
    pub(crate) settings: CacheSettings,
    /// Those of them that the operator or the members' files set.
    pub(crate) imposed: CacheSettings,
    pub(crate) counters: Arc<Counters>,
}

impl CacheInfo {
    pub(crate) fn rejects(&self) -> bool {
        self.settings.when_full == Some(WhenFull::Reject)
    }

    /// Whether its entries of `class` are never evicted.
    pub(crate) fn protects(&self, class: Class) -> bool {
        class == Class::Protected || self.rejects()
    }

    pub(crate) fn uses_disk(&self) -> bool {
        self.settings.disk == Some(true)
    }
}

/// A view's declarations, made quick to look up. Each new set of them gets a new catalog.
pub(crate) struct Catalog {
    /// [`UNDECLARED`], the other databases, and then the declared caches in the view's order.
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
        let used = Arc::<Totals>::default();
        used.safe_budget.set(budget);
        Self { caches: Vec::new(), ids, hasher, used, budget, tier }.with(&Declarations::default())
    }

    /// The catalog for `declarations`. Existing caches keep their counters.
    pub(crate) fn with(&self, declarations: &Declarations) -> Self {
        let cache = |name: &str, id: Option<usize>, settings, imposed| {
            let known = id.and_then(|id| self.caches.get(id)).map(|cache| cache.counters.clone());
            let counters = known.unwrap_or_else(|| Arc::new(Counters::new(self.used.clone())));
            CacheInfo { name: name.into(), settings, imposed, counters }
        };
        let of_database = |database: Database| {
            let unset = CacheSettings::default();
            let settings =
                if database == Database::INTERNAL { unset } else { declarations.defaults() };
            cache(&database.name(), Some(database.number().into()), settings, unset)
        };
        let mut caches = Vec::from_iter(Database::all().map(of_database));
        let mut ids = HashMap::with_hasher(self.hasher.clone());
        for declared in &declarations.caches {
            let name = declared.name.as_bytes();
            ids.insert(name.into(), caches.len());
            caches.push(cache(
                &declared.name,
                self.ids.get(name).copied(),
                declarations.in_force(declared),
                declared.imposed(),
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
        let database = usize::from(Database::split(key).0.number());
        if database != UNDECLARED || self.ids.is_empty() {
            return database;
        }
        // A call asks many times, and to compare one name is far cheaper than to hash it.
        thread_local!(static LAST: Cell<usize> = const { Cell::new(FIRST_DECLARED) });
        let is_in = |cache: &CacheInfo| {
            key.get(cache.name.len()) == Some(&b':')
                && cache.name.bytes().zip(key).all(|(a, b)| a == *b)
        };
        if self.caches.get(LAST.get()).is_some_and(is_in) {
            return LAST.get();
        }
        let declared = cache_of(key).and_then(|name| self.ids.get(name));
        declared.inspect(|&&id| LAST.set(id)).copied().unwrap_or(UNDECLARED)
    }

    pub(crate) fn database_of(id: usize) -> Database {
        Database::all().nth(id).unwrap_or_default()
    }

    pub(crate) fn at(&self, id: usize) -> &CacheInfo {
        &self.caches[id]
    }

    pub(crate) fn of(&self, key: &[u8]) -> &CacheInfo {
        self.at(self.id_of(key))
    }

    pub(crate) fn caches(&self) -> impl Iterator<Item = &CacheInfo> {
        self.caches.iter()
    }

    /// Whether the cache `id` moves values to the disk. A disk can lose a value, so entries that may
    /// not be evicted stay in memory.
    pub(crate) fn spills(&self, id: usize) -> bool {
        self.tier.is_some() && self.at(id).uses_disk() && !self.at(id).rejects()
    }

    pub(crate) fn clock(&self, now: Instant, id: usize) -> Clock {
        self.used.aging.clock(now, &self.at(id).counters.turnover)
    }

    pub(crate) fn stats(&self) -> Vec<CacheStats> {
        let stats = |cache: &CacheInfo| CacheStats {
            name: cache.name.clone(),
            settings: cache.settings,
            ..cache.counters.stats()
        };
        let is_shown = |(id, stats): &(usize, CacheStats)| {
            !(1..FIRST_DECLARED).contains(id) || stats.entries + stats.writes + stats.misses > 0
        };
        self.caches.iter().map(stats).enumerate().filter(is_shown).map(|(_, it)| it).collect()
    }

    /// The declared cache called `name`, or else [`UNDECLARED`].
    pub(crate) fn named(&self, name: &str) -> &CacheInfo {
        self.at(self.ids.get(name.as_bytes()).copied().unwrap_or(UNDECLARED))
    }

    /// Counts an error, unless it only tells a caller what its key holds, or to try another way.
    pub(crate) fn count_error(&self, op: &Op, error: &Error) {
        let is_a_failure = match error {
            Error::KeyTooLarge { .. } | Error::ValueTooLarge { .. } => op.may_change(),
            Error::Full | Error::OutOfMemory { .. } | Error::Denied(_) => true,
            Error::Unavailable(_) | Error::Timeout | Error::OutcomeUnknown | Error::Overloaded => {
                true
            }
            _ => false,
        };
        if let Some(key) = op.keys().next().filter(|_| is_a_failure && !op.is_wide()) {
            self.of(key).counters.errors.add(1);
        }
    }

    /// Counts the reads and writes of a call that has ended.
    pub(crate) fn count(&self, op: &Op, reply: &Reply) {
        let counters = |key: &[u8]| &self.of(key).counters;
        match (op, reply) {
            (Op::Get { key }, Reply::Value(value)) => counters(key).read(value.is_some()),
            (Op::Load { key, .. } | Op::Refresh { key, .. }, Reply::Load(_)) => {
                counters(key).loads.add(1)
            }
            (Op::FailLoad { key, .. }, _) => counters(key).load_failures.add(1),
            (Op::Inspect { key, query }, Reply::Entry(lookup)) if query.is_a_use() => {
                counters(key).read(lookup.found.is_some())
            }
            (
                _,
                Reply::Written(effects)
                | Reply::Unmet(effects)
                | Reply::Read(effects, _)
                | Reply::Held(effects, _),
            ) => {
                for (step, effect) in op.steps().iter().zip(effects) {
                    match &step.action {
                        _ if effect.skipped.is_some() => {}
                        Action::Read(query) if !query.is_a_use() => {}
                        Action::Get | Action::Read(_) => counters(&step.key).read(effect.existed),
                        Action::Check => {}
                        _ => counters(&step.key).wrote(),
                    }
                }
            }
            _ => {}
        }
    }
}
