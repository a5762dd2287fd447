//! All that a node stores of one partition. An owner and a backup change theirs with the same code.

use std::sync::Arc;

use super::context::Context;
use super::deduplication::DedupTable;
use super::transaction::log::TransactionLog;
use crate::protocol::change::Change;
use crate::protocol::message::Position;
use crate::store::Store;
use crate::store::catalog::Catalog;
use crate::time::Instant;

/// All that is copied with a partition.
pub(crate) struct Replica {
    pub(crate) store: Store,
    pub(crate) dedup: DedupTable,
    pub(crate) transactions: TransactionLog,
    /// `None` for a replica that no other is known to equal.
    pub(crate) position: Option<Position>,
    /// When a caller last changed it.
    pub(crate) last_write: Option<Instant>,
}

impl Replica {
    /// An empty replica. Its watermark starts now, since it knows nothing of earlier keys.
    pub(crate) fn new(cx: &mut Context, catalog: &Arc<Catalog>) -> Box<Self> {
        let store = Store::new(cx.now, catalog.clone(), cx.rng);
        let (dedup, transactions) = Default::default();
        Box::new(Self { store, dedup, transactions, position: None, last_write: None })
    }

    pub(crate) fn apply(&mut self, now: Instant, changes: &[Change]) {
        for change in changes {
            self.store.apply(now, change);
            self.dedup.apply(now, change);
            self.transactions.apply(now, self.store.catalog(), change);
        }
    }

    /// Applies the changes of the write at `position`.
    pub(crate) fn advance(&mut self, now: Instant, position: Position, changes: &[Change]) {
        self.apply(now, changes);
        self.position = Some(position);
        if matches!(changes.last(), Some(Change::Dedup { .. } | Change::Resolved(_))) {
            self.last_write = Some(now);
        }
    }
}
