//! Measures collections and messages, with `valkey-benchmark`.

use std::thread::{self, sleep};
use std::time::Duration;

use anyhow::Result;
use covey_tests::processes::Redis;

use crate::cases::Shape;
use crate::figures::{Figures, Metric};
use crate::measure::Bench;
use crate::{redis_load, usage};

/// A command that is sent `count` times, with `$n` counting up.
#[derive(Clone, Copy)]
pub(crate) struct Fill {
    pub(crate) command: &'static str,
    pub(crate) count: u32,
}

/// Commands on a key that has been filled, or else on a channel that has one subscriber.
#[derive(Clone, Copy)]
pub(crate) struct Elements {
    pub(crate) fill: Option<Fill>,
    pub(crate) commands: &'static str,
    pub(crate) pipeline: u32,
}

impl Bench {
    /// Leaves the node with nothing else.
    fn fill(&mut self, shape: Shape, fill: Option<Fill>) -> Result<()> {
        let (cluster, programs) = self.cluster(shape)?;
        cluster.flush()?;
        let Some(Fill { command, count }) = fill else { return Ok(()) };
        let (options, port) =
            (format!("-c 1 -P 10 -n {count} -r {count} --sequential"), cluster.redis_port(0));
        redis_load::send(programs, port, &options, command).map(drop)
    }

    pub(crate) fn elements(
        &mut self,
        shape: Shape,
        work: Elements,
        seconds: u64,
    ) -> Result<Figures> {
        self.fill(shape, work.fill)?;
        let (cluster, programs) = self.cluster(shape)?;
        let (port, pipeline) = (cluster.redis_port(0), work.pipeline);
        let range = work
            .fill
            .map_or(1, |fill| fill.count * if work.commands.contains(';') { 2 } else { 1 });
        let mut subscriber = Redis::connect(port)?;
        subscriber.send(&Redis::encode(&["SUBSCRIBE", "news"]))?;
        subscriber.receive()?;
        let reader = thread::spawn(move || subscriber.skip_past(b"the end"));
        let options = format!("-c 64 -P {pipeline} -r {range} --duration {seconds}");
        let figures =
            redis_load::figures(&redis_load::send(programs, port, &options, work.commands)?);
        Redis::connect(port)?.call(&["PUBLISH", "news", "the end"])?;
        // A subscriber that was dropped would have made the rest cheap.
        reader.join().map_err(|_| anyhow::anyhow!("the subscriber panicked"))??;
        figures
    }

    pub(crate) fn collection_bytes(&mut self, shape: Shape, fill: Fill) -> Result<Figures> {
        self.fill(shape, None)?;
        let node = self.cluster(shape)?.0.nodes()[0];
        let before = usage::resident(node);
        self.fill(shape, Some(fill))?;
        // Allocators take a moment to hand back what a growing table has left behind.
        sleep(Duration::from_secs(2));
        let bytes = (usage::resident(node) - before) / f64::from(fill.count);
        self.running.clear();
        Ok([(Metric::Bytes, bytes)].into())
    }
}
