//! What a process can tell about itself and its caches.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::id::NodeId;
use crate::settings::Settings;
use crate::view::View;

/// A snapshot of one process's state.
#[derive(Clone, Debug)]
pub struct Health {
    /// Its id.
    pub id: NodeId,
    /// The view by which it routes calls.
    pub view: Option<Arc<View>>,
    /// Why it cannot serve, or `None` when it can.
    pub trouble: Option<String>,
    /// Whether it can serve, no partition is moving, and each has all its copies.
    pub settled: bool,
    /// The members that it has not heard from for too long.
    pub silent: Vec<NodeId>,
    /// Says so if another living process advertises its address.
    pub shared_address: Option<String>,
    /// The bytes that its partitions take.
    pub memory_used: u64,
    /// The bytes that their values take on the disk.
    pub disk_used: u64,
    /// Each declared cache, after one with an empty name for all other keys.
    pub caches: Vec<CacheStats>,
}

/// One cache's figures in one process.
///
/// Calls count in the process that made them. Those of remote clients count at the owner too.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CacheStats {
    /// The cache's name.
    pub name: String,
    /// The settings in force.
    pub settings: Settings,
    /// The entries stored here, backups included.
    pub entries: u64,
    /// The bytes that they take.
    pub bytes: u64,
    /// Reads that found a value, near hits included.
    pub hits: u64,
    /// Reads that found none.
    pub misses: u64,
    /// Reads that a near copy answered.
    pub near_hits: u64,
    /// Writes that were applied.
    pub writes: u64,
    /// Entries that this node evicted.
    pub evictions: u64,
    /// Entries that this node removed at the end of their life.
    pub expirations: u64,
}
