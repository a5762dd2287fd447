//! What a process can tell about itself and its caches.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::api::Shards;
use crate::host::{ControlStatus, Waiter};
use crate::protocol::class::ByClass;
use crate::protocol::database::DATABASES;
use crate::protocol::id::{NodeId, PartitionId};
use crate::protocol::view::View;
use crate::store::Store;
use crate::store::catalog::Catalog;
use crate::store::counters::{CacheStats, ClassStats};
use crate::time::Instant;

/// A snapshot of one process's state.
#[derive(Clone, Debug)]
pub struct Health {
    /// Its id.
    pub id: NodeId,
    /// The view by which it routes calls.
    pub view: Option<Arc<View>>,
    /// Why it cannot serve, or `None` when it can.
    pub trouble: Option<String>,
    /// Whether it can serve, no partition is moving, and each has all its replicas.
    pub settled: bool,
    /// The members that it has not heard from for too long.
    pub silent: Vec<NodeId>,
    /// Says so if another living process advertises its address.
    pub shared_address: Option<String>,
    /// The bytes that its partitions take.
    pub memory_used: u64,
    /// What each class of entry takes of that, and has lost.
    pub classes: ByClass<ClassStats>,
    /// The bytes that their values take on the disk.
    pub disk_used: u64,
    /// Each declared cache, after one with an empty name for all other keys.
    pub caches: Vec<CacheStats>,
}

/// The entries of one database that a node serves.
#[derive(Clone, Copy, Debug, Default)]
pub struct Keyspace {
    /// How many there are.
    pub keys: u64,
    /// How many of them have a lifetime.
    pub expiring: u64,
}

impl<W: Waiter> Shards<W> {
    /// The entries that this node serves, by database.
    pub fn keyspaces(&self) -> [Keyspace; DATABASES as usize] {
        let mut all = [Keyspace::default(); _];
        for shard in self.all.iter().map(|shard| shard.lock()) {
            for (id, usage) in shard.partition.served().into_iter().flat_map(Store::usages) {
                if let Some(keyspace) = all.get_mut(usize::from(Catalog::database_of(id).number()))
                {
                    keyspace.keys += usage.entries;
                    keyspace.expiring += usage.expiring;
                }
            }
        }
        all
    }

    /// The entries that this node serves, by the name that [`Health::caches`] has for their cache.
    pub fn served_entries(&self) -> BTreeMap<String, u64> {
        let (catalog, mut by_id) = (self.all[0].lock().partition.catalog.clone(), Vec::new());
        by_id.resize(catalog.len(), 0);
        for shard in self.all.iter().map(|shard| shard.lock()) {
            for (id, usage) in shard.partition.served().into_iter().flat_map(Store::usages) {
                by_id.get_mut(id).into_iter().for_each(|sum| *sum += usage.entries);
            }
        }
        catalog.caches().map(|cache| cache.name.clone()).zip(by_id).collect()
    }

    /// The partitions whose calls this node would run at `now`.
    pub fn serving(&self, now: Instant) -> Vec<PartitionId> {
        let leased = now < self.common.shared.lease.get();
        let serves =
            |index: &u16| leased && self.all[usize::from(*index)].lock().partition.is_serving();
        (0..self.partitions()).filter(serves).map(PartitionId).collect()
    }

    /// How this process is doing.
    pub fn health(&self, now: Instant, control: ControlStatus) -> Health {
        let ControlStatus { id, trouble, silent, shared_address } = control;
        let (view, catalog) = (self.view(), self.all[0].lock().partition.catalog.clone());
        let placements = view.iter().flat_map(|view| &view.placements);
        let owned = placements.filter(|placement| placement.owner() == Some(id)).count();
        let serving = self.serving(now).len();
        let taking_over =
            || (serving == 0 && owned > 0).then(|| "waiting out one lease before it serves".into());
        let trouble = trouble.or_else(taking_over);
        let linked = |other| other == id || self.common.shared.link(other).is_some();
        let in_place =
            view.as_ref().is_some_and(|view| view.is_settled() && view.ids().all(linked));
        Health {
            id,
            settled: in_place && trouble.is_none() && silent.is_empty() && serving == owned,
            view,
            trouble,
            silent,
            shared_address,
            memory_used: catalog.used.bytes(),
            classes: catalog.used.classes(),
            disk_used: catalog.tier.as_ref().map_or(0, |tier| tier.used.get()),
            caches: catalog.stats(),
        }
    }
}
