//! The reads that near copies serve. Owners must hear of them, or would evict the busiest keys.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU8, AtomicUsize};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::time::{Instant, SharedInstant};

/// A copy's first report is due after this many reads. Later ones are due at a read that comes when
/// the copy is twice as old, within these bounds.
const FIRST_REPORT: u8 = 4;
const SHORTEST_GAP: Duration = Duration::from_millis(100);
const LONGEST_GAP: Duration = Duration::from_secs(8);

/// More reads add nothing to a report.
const MAX_COUNT: u8 = 15;

/// The bytes of reports that a process sends in each `SHORTEST_GAP`, and what one takes beside its key.
const MAX_BYTES: usize = 192 * 1024;
const REPORT_COST: usize = 80;

/// One copy's reads that its owner has not heard of.
pub(super) struct Unreported {
    kept: Instant,
    count: AtomicU8,
    /// Zero until the first report.
    due: SharedInstant,
}

impl Unreported {
    pub(super) fn new(kept: Instant) -> Self {
        Self { kept, count: AtomicU8::new(0), due: SharedInstant::default() }
    }

    /// Whether the copy has served at least `count` reads.
    pub(super) fn has_served(&self, count: u8) -> bool {
        self.count.load(Relaxed) >= count || self.due.get() != Instant::ZERO
    }
}

/// The reports that wait for the next tick.
#[derive(Default)]
pub(crate) struct Reads {
    reports: Mutex<Vec<(Bytes, u8)>>,
    bytes: AtomicUsize,
    taken: SharedInstant,
}

impl Reads {
    /// Counts a read. For a busy copy it seldom writes anything that another thread reads.
    pub(super) fn note(&self, now: Instant, key: &[u8], copy: &Unreported) {
        let mut count = copy.count.load(Relaxed);
        if count < MAX_COUNT {
            count += 1;
            copy.count.store(count, Relaxed);
        }
        let is_due = match copy.due.get() {
            Instant::ZERO => count >= FIRST_REPORT || now >= copy.kept + LONGEST_GAP / 8,
            due => now >= due,
        };
        if is_due && self.bytes.load(Relaxed) < MAX_BYTES {
            copy.due.set(now + (now - copy.kept).clamp(SHORTEST_GAP, LONGEST_GAP));
            copy.count.store(0, Relaxed);
            self.bytes.fetch_add(REPORT_COST + key.len(), Relaxed);
            self.reports.lock().push((Bytes::copy_from_slice(key), count));
        }
    }

    pub(crate) fn take(&self, now: Instant) -> Vec<(Bytes, u8)> {
        if now >= self.taken.get() + SHORTEST_GAP {
            self.taken.set(now);
            self.bytes.store(0, Relaxed);
        }
        std::mem::take(&mut self.reports.lock())
    }
}
