//! What a process costs, from Linux's `/proc`.

use std::fs;

use anyhow::{Context, Result};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;

/// The seconds of CPU that a process has used, with the children that it has waited for.
pub(crate) fn cpu(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no name in the process's stat")?;
    let times = fields.split_whitespace().skip(11).take(4).map(str::parse::<f64>);
    Ok(times.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

/// A process's resident bytes.
pub(crate) fn resident(process: u32) -> Result<f64> {
    let size = field(&format!("/proc/{process}/status"), "VmRSS")?;
    Ok(size.trim_end_matches(" kB").parse::<f64>()? * 1024.0)
}

/// The first value called `name` in a file of `name: value` lines.
pub(crate) fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|f| f.0.trim() == name);
    Ok(found.with_context(|| format!("no {name} in {path}"))?.1.trim().into())
}
