//! The data plane: it owns the shards and the links, and runs every call.
//!
//! It decides nothing about membership. It is given views, and a lease's deadline or the reason for
//! none. [`Shards`] is the part that callers' threads share. The rest is in [`DataPlane`], which
//! only the driver's thread has.

pub(crate) mod api;
mod apply_view;
mod counts;
mod disk;
mod eviction;
pub(crate) mod health;
mod logging;
pub(crate) mod prefetch;
mod receive;
mod shard;
mod signals;
mod tick;
pub(crate) mod top;
mod transactions;
mod uses;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};

use ahash::RandomState;
use fastrand::Rng;
use parking_lot::RwLock;

use self::api::Shards;
pub(crate) use self::receive::Misbehaved;
use self::shard::Common;
use crate::client::declarations::PendingDeclarations;
use crate::client::near::{NearCache, NearTable};
use crate::host::{Notices, Setup, Waiter};
use crate::link::Link;
use crate::partition::subscribers::Subscribers;
use crate::partition::trackers::Trackers;
use crate::partition::transaction::errands::Errands;
use crate::partition::{LocalView, Shared};
use crate::protocol::change::CallerId;
use crate::protocol::id::{Epoch, NodeId};
use crate::protocol::settings::{AskSet, CacheSettings};
use crate::store::catalog::Catalog;
use crate::store::counters::Gauge;
use crate::store::disk::saved::Saved;
use crate::store::disk::{DiskSetup, Tier};
use crate::store::sampler::Sampler;
use crate::time::{Instant, SharedInstant};

pub(crate) struct DataPlane<W> {
    pub(crate) shards: Arc<Shards<W>>,
    /// The view that the shards hold data by, while this process is a member.
    local: Option<Arc<LocalView>>,
    catalog: Arc<Catalog>,
    /// The first view that had the declarations in the catalog.
    settings_epoch: Epoch,
    /// The shard that the next tick begins with, so that each gets its turn.
    first_to_tick: usize,
    /// The last shard whose uses its backups were told.
    last_reported: usize,
    has_more_uses: bool,
    /// When a client next tells a node its counts.
    counts_at: Instant,
    state_evictions: logging::StateEvictions,
    /// When the view was installed.
    installed: Instant,
    /// What the last process saved, until the first view decides its fate.
    saved: Option<Saved>,
    expects_no_others: bool,
}

impl<W: Waiter> DataPlane<W> {
    pub(crate) fn new(
        now: Instant,
        setup: &Setup,
        near_table: Box<dyn NearTable>,
        disk: Option<DiskSetup>,
        rng: &mut Rng,
    ) -> Self {
        let (tier, saved) = disk.map(Tier::open).unzip();
        let [_, a, b, c] = setup.entropy;
        let hasher = RandomState::with_seeds(a, b, c, a ^ b ^ c);
        let reader_budget = setup.memory / 16;
        let catalog = Arc::new(Catalog::new(
            (setup.memory - setup.near_memory()).saturating_sub(reader_budget),
            hasher.clone(),
            tier,
        ));
        let shared = Shared {
            lease: SharedInstant::default(),
            uncommitted: Gauge::default(),
            eviction_lags: AtomicBool::new(false),
            has_slices: AtomicBool::new(false),
            reader_bytes: Gauge::default(),
            reader_budget,
            last_chunk: SharedInstant::default(),
            suspicion: setup.suspicion,
            links: RwLock::default(),
            clients: RwLock::default(),
            subscribers: Subscribers::default(),
            trackers: Trackers::default(),
            notices: Notices::default(),
            errands: Errands::default(),
            sampler: Sampler::default(),
            jobs: OnceLock::new(),
            clock: setup.clock,
            wall_clock: SharedInstant::default(),
        };
        shared.set_wall_clock(now, setup.wall_clock);
        let common = Common {
            shared,
            caller: CallerId(hasher.hash_one("caller").to_le_bytes()),
            timeout: setup.timeout,
            near: NearCache::new(near_table, setup.partitions, setup.near_memory(), hasher),
            asks: PendingDeclarations::new(setup.profile.as_ref().map(|profile| profile.role)),
            availability: RwLock::default(),
            closing: AtomicBool::new(false),
            view: RwLock::default(),
        };
        Self {
            shards: Arc::new(Shards::new(setup, common, &catalog, rng)),
            local: None,
            catalog,
            settings_epoch: Epoch::default(),
            first_to_tick: 0,
            last_reported: 0,
            has_more_uses: false,
            counts_at: if setup.profile.is_some() { Instant::NEVER } else { now },
            state_evictions: logging::StateEvictions::default(),
            installed: Instant::ZERO,
            saved: saved.flatten(),
            expects_no_others: setup.expected_members == 1,
        }
    }

    fn shared(&self) -> &Shared {
        &self.shards.common.shared
    }

    pub(crate) fn notices(&self) -> &Notices {
        &self.shared().notices
    }

    /// The settings that this process asks for.
    pub(crate) fn asks(&self) -> AskSet {
        self.shards.common.asks.all()
    }

    /// The caches that the last process saved.
    pub(crate) fn saved_caches(&self) -> Option<Vec<(String, CacheSettings)>> {
        self.saved.as_ref().map(|saved| saved.caches.clone())
    }

    pub(crate) fn link(&self, id: NodeId) -> Option<Arc<Link>> {
        self.shared().link(id)
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        let Shared { links, clients, .. } = self.shared();
        links.read().values().chain(clients.read().values()).cloned().collect()
    }
}
