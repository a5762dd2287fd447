//! Translates instants to the monotonic clock at the other end of a link.

use parking_lot::Mutex;

use crate::time::{Instant, at_least, at_most};

/// A reading of the other end's clock, and of ours when that arrived.
#[derive(Default)]
pub(crate) struct RemoteClock(Mutex<Option<(Instant, Instant)>>);

impl RemoteClock {
    pub(crate) fn note(&self, theirs: Instant, now: Instant) {
        *self.0.lock() = Some((theirs, now));
    }

    /// `instant` on the other end's clock, erring early. Unknown before its first heartbeat.
    pub(crate) fn translate(&self, instant: Instant) -> Option<Instant> {
        let readings = *self.0.lock();
        readings.map(|(theirs, ours)| theirs + at_most(instant - ours) - at_least(ours - instant))
    }
}
