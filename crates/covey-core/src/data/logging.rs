//! What the log says of this process's calls and entries.

use std::time::Duration;

use tracing::{info, warn};

use crate::protocol::call::error::Error;
use crate::store::catalog::Catalog;
use crate::time::Instant;

/// Tells, once a minute at most, that state has been evicted.
#[derive(Default)]
pub(super) struct StateEvictions {
    told: u64,
    quiet_until: Instant,
}

impl StateEvictions {
    pub(super) fn tell(&mut self, now: Instant, catalog: &Catalog) {
        let evicted = catalog.used.evictions.state.get() - self.told;
        if evicted > 0 && now >= self.quiet_until {
            *self = Self { told: self.told + evicted, quiet_until: now + Duration::from_secs(60) };
            let most_in = catalog.stats().into_iter().max_by_key(|cache| cache.state_bytes);
            warn!(
                evicted,
                most_in = most_in.map(|cache| cache.name),
                "evicted locks, counters or other state; give them shorter lives, or raise `memory` or `max_size`"
            );
        }
    }
}

/// Tells that this node stops with entries that no other member has taken over.
pub(super) fn abandoned(entries: u64) {
    if entries > 0 {
        warn!(entries, "no member stays to take this node's entries over, so its copies are lost");
    }
}

/// Tells that this process has begun to refuse calls, or has ceased to.
pub(super) fn refusal(refusal: Option<&Error>) {
    match refusal {
        Some(Error::Stopped) => {}
        Some(refusal) => warn!("refusing calls: {refusal}"),
        None => info!("taking calls again"),
    }
}
