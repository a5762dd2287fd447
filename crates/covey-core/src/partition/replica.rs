//! All that a node stores of one partition. An owner and a backup change theirs with the same code.

use std::sync::Arc;

use super::context::Context;
use super::deduplication::DedupTable;
use crate::protocol::change::Change;
use crate::protocol::id::Version;
use crate::protocol::message::Position;
use crate::store::Store;
use crate::store::catalog::{Catalog, Excess, Relief};
use crate::time::Instant;

/// All that is copied with a partition.
pub(crate) struct Replica {
    pub(crate) store: Store,
    pub(crate) dedup: DedupTable,
    /// `None` for a replica that no other is known to equal.
    pub(crate) position: Option<Position>,
    /// When a caller last changed it.
    pub(crate) last_write: Option<Instant>,
}

impl Replica {
    /// An empty replica. Its watermark starts now, since it knows nothing of earlier keys.
    pub(crate) fn new(cx: &mut Context, catalog: &Arc<Catalog>) -> Box<Self> {
        let store = Store::new(cx.now, catalog.clone(), cx.rng);
        Box::new(Self { store, dedup: DedupTable::default(), position: None, last_write: None })
    }

    pub(crate) fn apply(&mut self, now: Instant, changes: &[Change]) {
        for change in changes {
            self.store.apply(now, change);
            self.dedup.apply(now, change);
        }
    }

    /// Spills to make room for a write to `key`, but nothing written after `spare_after`. Tells
    /// what has to be evicted.
    pub(crate) fn spill_for(
        &mut self,
        cx: &mut Context,
        key: &[u8],
        spare_after: Version,
    ) -> Option<Excess> {
        let cache = self.store.catalog().id_of(key);
        let excess = self.store.catalog().excess(cache)?;
        if excess.relief != Relief::Spill {
            return Some(excess);
        }
        self.store.spill(excess, spare_after, cx.rng);
        self.store.catalog().disk_excess(self.store.catalog().at(cache))
    }

    /// Applies the changes of the write at `position`.
    pub(crate) fn advance(&mut self, now: Instant, position: Position, changes: &[Change]) {
        self.apply(now, changes);
        self.position = Some(position);
        if matches!(changes.last(), Some(Change::Dedup { .. })) {
            self.last_write = Some(now);
        }
    }
}
