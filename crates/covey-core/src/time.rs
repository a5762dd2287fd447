//! Monotonic time, as the driver hands it to the core.

use std::ops::{Add, Sub};
use std::sync::atomic::Ordering;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::atomics::AtomicU64;

/// A reading of one process's monotonic clock. It means nothing to another process, which may
/// only echo it back.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Instant(u64);

impl Instant {
    /// Earlier than every reading.
    pub const ZERO: Self = Self(0);
    /// Later than every reading.
    pub(crate) const NEVER: Self = Self(u64::MAX);

    pub(crate) fn to_bits(self) -> u64 {
        self.0
    }

    pub(crate) fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// The time from `now` until this instant, or `None` for `NEVER`.
    pub(crate) fn remaining(self, now: Self) -> Option<Duration> {
        (self != Self::NEVER).then(|| self - now)
    }

    /// The inverse of [`Instant::remaining`].
    pub(crate) fn after(self, remaining: Option<Duration>) -> Self {
        remaining.map_or(Self::NEVER, |remaining| self + remaining)
    }
}

fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

impl Sub<Duration> for Instant {
    type Output = Self;

    fn sub(self, duration: Duration) -> Self {
        Self(self.0.saturating_sub(nanos(duration)))
    }
}

impl Sub for Instant {
    type Output = Duration;

    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// `duration` on another process's clock, stretched so that it has surely passed there. Clocks
/// may differ in rate by one part in twenty.
pub fn at_least(duration: Duration) -> Duration {
    duration.saturating_add(duration / 20)
}

/// `duration` on another process's clock, shrunk so that it has surely not passed there.
pub(crate) fn at_most(duration: Duration) -> Duration {
    duration - duration / 20
}

/// An instant that callers' threads read without a lock.
#[derive(Debug, Default)]
pub(crate) struct SharedInstant(AtomicU64);

impl SharedInstant {
    pub(crate) fn get(&self) -> Instant {
        Instant(self.0.load(Ordering::Acquire))
    }

    pub(crate) fn set(&self, instant: Instant) {
        self.0.store(instant.0, Ordering::Release);
    }

    /// Sets it, unless it is later already.
    pub(crate) fn advance(&self, instant: Instant) {
        self.0.fetch_max(instant.0, Ordering::Release);
    }
}
