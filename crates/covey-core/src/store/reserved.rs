//! Memory that transactions hold outside the tables.

use std::sync::Arc;

use super::Entry;
use super::catalog::Catalog;
use super::counters::{Counters, Gauge, Totals};
use crate::protocol::change::Change;

/// Bytes that count until this is dropped.
pub(crate) struct Reserved {
    node: Arc<Totals>,
    gauge: fn(&Totals) -> &Gauge,
    bytes: u64,
    /// What is kept free for protected entries, in each of their caches.
    protected: Vec<(Arc<Counters>, u64)>,
}

impl Reserved {
    fn new(catalog: &Catalog, gauge: fn(&Totals) -> &Gauge, bytes: usize) -> Self {
        let mut new = Self { node: catalog.used.clone(), gauge, bytes: 0, protected: Vec::new() };
        new.resize(bytes);
        new
    }

    /// For a draft, or a call that waits.
    pub(crate) fn in_flight(catalog: &Catalog, bytes: usize) -> Self {
        Self::new(catalog, |node| &node.in_transactions, bytes)
    }

    /// † For an intent. It will be applied whatever is free by then, so it takes its room now.
    pub(crate) fn for_changes(catalog: &Catalog, changes: &[Change]) -> Self {
        let size = changes.iter().map(Change::size).sum();
        let mut new = Self::new(catalog, |node| &node.overhead, size);
        for change in changes {
            if let Change::Put { key, retention, .. } | Change::Edit { key, retention, .. } = change
                && catalog.of(key).protects(retention.class)
            {
                let weight = Entry::weight_of(0, change.size());
                new.protected.push((catalog.of(key).counters.clone(), weight));
            }
        }
        new.count_protected(Gauge::add);
        new
    }

    pub(crate) fn resize(&mut self, bytes: usize) {
        (self.gauge)(&self.node).shift(self.bytes, bytes as u64);
        self.bytes = bytes as u64;
    }

    fn count_protected(&self, change: fn(&Gauge, u64)) {
        for (counters, bytes) in &self.protected {
            change(&counters.tally.promised, *bytes);
            change(&self.node.tally.promised, *bytes);
        }
    }
}

impl Drop for Reserved {
    fn drop(&mut self) {
        self.resize(0);
        self.count_protected(Gauge::sub);
    }
}

impl Catalog {
    /// Whether drafts, and the calls that wait for locks, take less than one of `shares` of the budget.
    pub(crate) fn takes_transactions(&self, shares: u64) -> bool {
        self.used.in_transactions.get() < self.budget.max(64 << 20) / shares
    }
}
