//! What a transfer has done, and what it has skipped.

use std::collections::BTreeMap;
use std::fmt;

use crate::cli::terminal::{printable, short_key};

/// So many keys are listed for each reason.
const LISTED: usize = 20;
/// An error's message can name a size, so reasons could be countless.
const MAX_REASONS: usize = 32;

const CHANGING: &str = "they changed each time that they were read";

#[derive(Clone, Default)]
pub(super) struct Skipped(BTreeMap<String, (u64, Vec<String>)>);

impl Skipped {
    /// Counts entries without listing them. Gives the keys that are listed for that reason.
    pub(super) fn count(&mut self, reason: &str, count: u64) -> &mut Vec<String> {
        let is_known = self.0.contains_key(reason);
        let reason =
            if is_known || self.0.len() < MAX_REASONS { reason } else { "for other reasons" };
        let (total, keys) = self.0.entry(reason.into()).or_default();
        *total += count;
        keys
    }

    /// Counts one, and lists its stored key.
    pub(super) fn list(&mut self, reason: &str, key: &[u8]) {
        let keys = self.count(reason, 1);
        keys.extend((keys.len() < LISTED).then(|| short_key(key)));
    }

    /// Lists one that could not be read whole.
    pub(super) fn changing(&mut self, key: &[u8]) {
        self.list(CHANGING, key);
    }

    /// Fails if any was left out that another run may get.
    pub(super) fn ensure_none_changed(&self) -> anyhow::Result<()> {
        let count = self.0.get(CHANGING).map_or(0, |(count, _)| *count);
        anyhow::ensure!(count == 0, "{count} entries were left out, since {CHANGING}");
        Ok(())
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (reason, (count, keys)) in &self.0 {
            writeln!(f, "Skipped {count}: {}.", printable(reason))?;
            keys.iter().try_for_each(|key| writeln!(f, "  {key}"))?;
            if let (1.., more @ 1..) = (keys.len(), count - keys.len() as u64) {
                writeln!(f, "  and {more} more")?;
            }
        }
        Ok(())
    }
}
