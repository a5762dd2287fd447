//! The limit on open files, which each Redis connection counts against.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

/// The files kept for all else: HTTP connections, lifelines and the disk. A quarter of a lower limit.
const KEPT: u64 = 1024;

/// Raises the limit as far as the system allows, and tells how many of the `wanted` connections fit.
pub(super) fn fit_connections(wanted: usize) -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let needed = (wanted as u64).saturating_add(KEPT).min(maximum.unwrap_or(u64::MAX));
    let mut limit = current.unwrap_or(u64::MAX);
    if limit < needed
        && setrlimit(Resource::Nofile, Rlimit { current: Some(needed), maximum }).is_ok()
    {
        limit = needed;
    }
    let fit = wanted.min((limit - KEPT.min(limit / 4)).try_into().unwrap_or(usize::MAX));
    if fit < wanted {
        warn!(
            wanted,
            "`redis.max_connections` is lowered to {fit}, because `ulimit -Hn` is {limit}"
        );
    }
    fit
}
