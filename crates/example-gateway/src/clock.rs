//! Unix time.

use std::time::{Duration, UNIX_EPOCH};

pub(crate) fn now() -> Duration {
    UNIX_EPOCH.elapsed().unwrap_or_default()
}
