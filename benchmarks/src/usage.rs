//! What a process costs, from Linux's `/proc`.

use std::fs;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use covey_tests::processes::pressure::memory_of;

use crate::figures::{Figures, Metric};

/// The unit of the times in `/proc`, whatever the kernel's own tick.
const TICKS_A_SECOND: f64 = 100.0;

/// Finds what some processes use over a stretch of time.
pub(crate) struct Meter {
    since: Instant,
    cpu_before: Vec<(u32, f64)>,
}

impl Meter {
    pub(crate) fn start(processes: &[u32]) -> Result<Self> {
        let readings = processes.iter().map(|&process| Ok((process, cpu(process)?)));
        Ok(Self { cpu_before: readings.collect::<Result<_>>()?, since: Instant::now() })
    }

    /// What the [costliest](Self::costliest) node uses while this thread sleeps.
    pub(crate) fn idle(nodes: &[u32], duration: Duration) -> Result<Figures> {
        let meter = Self::start(nodes)?;
        std::thread::sleep(duration);
        meter.costliest()
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.since.elapsed().as_secs_f64()
    }

    /// The seconds of CPU that all have used together.
    pub(crate) fn total(&self) -> Result<f64> {
        self.cpu_before.iter().map(|&(process, before)| Ok(cpu(process)? - before)).sum()
    }

    /// The greatest share of a core that any has used, and the most memory that any has now.
    pub(crate) fn costliest(&self) -> Result<Figures> {
        let (mut busy, mut largest) = (0.0_f64, 0.0_f64);
        for &(process, before) in &self.cpu_before {
            busy = busy.max((cpu(process)? - before) / self.seconds());
            largest = largest.max(resident(process));
        }
        Ok([(Metric::Busy, busy), (Metric::Resident, largest)].into())
    }
}

/// The seconds of CPU that a process has used, with the children that it has waited for.
fn cpu(process: u32) -> Result<f64> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, fields) = stat.rsplit_once(')').context("no name in the process's stat")?;
    let times = fields.split_whitespace().skip(11).take(4).map(str::parse::<f64>);
    Ok(times.sum::<Result<f64, _>>()? / TICKS_A_SECOND)
}

/// A process's resident bytes.
pub(crate) fn resident(process: u32) -> f64 {
    memory_of(process, "VmRSS") as f64
}

/// The most bytes that a process has had resident.
pub(crate) fn peak_resident(process: u32) -> f64 {
    memory_of(process, "VmHWM") as f64
}

/// The first value called `name` in a file of `name: value` lines.
pub(crate) fn field(path: &str, name: &str) -> Result<String> {
    let text = fs::read_to_string(path)?;
    let found = text.lines().filter_map(|line| line.split_once(':')).find(|f| f.0.trim() == name);
    Ok(found.with_context(|| format!("no {name} in {path}"))?.1.trim().into())
}
