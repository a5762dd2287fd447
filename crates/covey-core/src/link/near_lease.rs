//! The two ends of a near lease: how long a reader may trust its copies from one owner.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;

use crate::time::{Instant, SharedInstant, at_most};

/// A reader that has not used its copies for this long stops renewing, and then delays no writer.
const RENEW_UNUSED_FOR: Duration = Duration::from_secs(5);

/// The reader's end.
#[derive(Default)]
pub(crate) struct HeldLease {
    until: SharedInstant,
    used: AtomicBool,
    renew_until: SharedInstant,
    renew_at: SharedInstant,
}

impl HeldLease {
    /// Whether copies may be served now. Asking keeps the lease wanted.
    pub(crate) fn holds(&self, now: Instant) -> bool {
        self.want();
        now < self.until.get()
    }

    pub(crate) fn want(&self) {
        // Reading first keeps the cache line shared between callers' threads.
        if !self.used.load(Relaxed) {
            self.used.store(true, Relaxed);
        }
    }

    /// Whether to send a renewal now.
    pub(crate) fn should_renew(&self, now: Instant, every: Duration) -> bool {
        if now < self.renew_at.get() {
            return false;
        }
        if self.used.swap(false, Relaxed) {
            self.renew_until.set(now + RENEW_UNUSED_FOR);
        }
        let wanted = now < self.renew_until.get();
        if wanted {
            self.renew_at.set(now + every);
        }
        wanted
    }

    /// † The lease counts from when it was asked for: its answer may have been delayed at will.
    pub(crate) fn renewed(&self, sent: Instant, lasts: Duration) {
        if self.renew_at.get() != Instant::NEVER {
            self.until.advance(sent + at_most(lasts));
        }
    }

    /// Ends the lease for good.
    pub(crate) fn end(&self) {
        self.renew_at.set(Instant::NEVER);
        self.until.set(Instant::ZERO);
    }
}

/// The owner's end.
///
/// Renewals and invalidations enter the lane under one lock. So a reader that sees a renewal has
/// seen every earlier invalidation, and a write waits only for what was granted before its own.
#[derive(Default)]
pub(crate) struct GrantedLease {
    until: Mutex<Instant>,
    /// Whether the reader has ever been registered for a key.
    used: AtomicBool,
}

impl GrantedLease {
    pub(crate) fn extend(&self, until: Instant, send: impl FnOnce()) {
        let mut granted = self.until.lock();
        *granted = until.max(*granted);
        send();
    }

    /// Sends an invalidation, and tells until when the reader might go on without it.
    pub(crate) fn invalidate(&self, send: impl FnOnce()) -> Instant {
        let granted = self.until.lock();
        send();
        *granted
    }

    pub(crate) fn until(&self) -> Instant {
        *self.until.lock()
    }

    pub(crate) fn note_use(&self) {
        self.used.store(true, Relaxed);
    }

    pub(crate) fn was_used(&self) -> bool {
        self.used.load(Relaxed)
    }

    pub(crate) fn release(&self) {
        *self.until.lock() = Instant::ZERO;
    }
}
