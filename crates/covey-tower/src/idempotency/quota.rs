//! Bounds the bytes that one caller has stored, so that it cannot fill the cache for the others.

use std::time::Duration;

use covey::{Error, Limiter, Rate};

use super::Records;

/// The limiter counts in parts of a quota, since a quota's bytes change with the cluster.
const PARTS: u32 = 1 << 30;
/// The default quota is the cache's capacity divided by this.
const SHARES: u64 = 16;
/// What a record takes beside its key and its response.
const OVERHEAD: usize = 256;
const MAX_PERIOD: Duration = Duration::from_secs(50 * 365 * 24 * 60 * 60);

/// A caller may store its quota at once, and gets it back evenly as its records expire.
#[derive(Clone, Debug)]
pub(super) struct Quota {
    records: Records,
    limiter: Limiter,
    bytes: Option<u64>,
}

impl Quota {
    pub(super) fn new(records: &Records, bytes: Option<u64>, remember: Duration) -> Self {
        let rate = Rate::new(PARTS, remember.clamp(Duration::from_secs(1), MAX_PERIOD));
        let limiter = records.limiter(rate).expect("any period in that range makes a rate");
        Self { records: records.clone(), limiter, bytes }
    }

    /// How long until the request may go on, if not now. A new key needs room for a response of
    /// `largest` bytes, and its record is counted here. A repeat needs none.
    pub(super) async fn wait(
        &self,
        key: &(String, String),
        largest: usize,
    ) -> Result<Option<Duration>, Error> {
        let account = self.account(key);
        let (verdict, is_repeat) =
            tokio::join!(self.limiter.check(&account), self.records.contains(key));
        let left = match verdict {
            _ if is_repeat? => return Ok(None),
            Ok(verdict) => verdict.remaining,
            // A full cache still replays, and refuses new keys by itself.
            Err(Error::Full | Error::OutOfMemory { .. }) => return Ok(None),
            Err(error) => return Err(error),
        };
        let needed = self.cost(record_size(key).saturating_add(largest));
        let lacking = match needed.saturating_sub(left) {
            0 if self.charge(key, record_size(key)).await => return Ok(None),
            // Requests that came with it have taken what was left.
            0 => needed,
            lacking => lacking,
        };
        Ok(Some(self.limiter.rate().period() * lacking / PARTS))
    }

    /// Counts `size` bytes, and tells whether they may be stored. An outage is not the
    /// caller's fault, so then they may.
    pub(super) async fn charge(&self, key: &(String, String), size: usize) -> bool {
        let verdict = self.limiter.check_cost(&self.account(key), self.cost(size)).await;
        verdict.map_or(true, |verdict| verdict.allowed)
    }

    /// The limiter's key. It names the period, since a backlog means nothing at another rate. A
    /// record's key has exactly one `:`, so this is never one.
    fn account(&self, (caller, _): &(String, String)) -> String {
        format!("quota:{}:{caller}", self.limiter.rate().period().as_millis())
    }

    /// At most half of a quota, so that a caller with a small one is still served.
    fn cost(&self, size: usize) -> u32 {
        let share = || self.records.capacity().map_or(u64::MAX, |capacity| capacity / SHARES);
        let quota = self.bytes.unwrap_or_else(share).max(1);
        (size as u128 * u128::from(PARTS)).div_ceil(quota.into()).min((PARTS / 2).into()) as u32
    }
}

/// What a record takes beside its response.
fn record_size((caller, key): &(String, String)) -> usize {
    OVERHEAD + caller.len() + key.len()
}
