//! The monotonic clock that leases and lifetimes are counted on.

use std::time::Duration;

use covey_core::Instant;
use rustix::time::{ClockId, clock_gettime};

/// Leases must run out while the machine is suspended, and Linux's plain monotonic clock stops.
#[cfg(target_os = "linux")]
const CLOCK: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const CLOCK: ClockId = ClockId::Monotonic;

/// The core subtracts ages from readings, so they start well above zero.
const HEAD_START: u64 = 10 * 365 * 24 * 60 * 60;

pub(crate) fn now() -> Instant {
    let time = clock_gettime(CLOCK);
    Instant::ZERO + Duration::new(HEAD_START + time.tv_sec as u64, time.tv_nsec as u32)
}

/// The time since 1970.
pub(crate) fn wall() -> std::time::Duration {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
}
