//! Durations in flags, which mean what they do in a settings file.

use std::time::Duration;

use anyhow::ensure;

pub(crate) fn parse(text: &str) -> anyhow::Result<Duration> {
    ensure!(!text.contains('M'), "`M` would be months; minutes are `m`");
    let duration = humantime::parse_duration(text)?;
    ensure!(!duration.is_zero(), "it must be over 0");
    Ok(duration)
}
