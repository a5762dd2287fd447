//! What the log says of this process's calls and entries.

use tracing::{info, warn};

use crate::protocol::call::error::Error;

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
