//! What a process can tell about itself and its caches.

use std::sync::Arc;

use crate::protocol::id::NodeId;
use crate::protocol::view::View;
use crate::store::counters::CacheStats;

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
