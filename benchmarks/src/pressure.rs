//! The most memory that a full node takes.

use std::thread;
use std::time::Duration;

use anyhow::{Result, anyhow};
use covey::{Blocking, Cache};
use covey_tests::processes::pressure::{Crowd, hash_writes};

use crate::cases::Shape;
use crate::cluster::Cluster;
use crate::figures::{Figures, Metric};
use crate::measure::Bench;
use crate::usage;

/// About what an entry or a field takes beside its value.
const OVERHEAD: usize = 64;

#[derive(Clone, Copy)]
pub(crate) enum Pressure {
    /// These, one after the other.
    Floods(&'static [Flood]),
    /// Redis clients, once the cluster is full.
    Crowd(Crowd),
    /// Remote clients that come and go, once it is full.
    Clients { writes: bool },
}

/// Writes of new keys.
#[derive(Clone, Copy)]
pub(crate) struct Flood {
    pub(crate) size: usize,
    /// How many such values each key has, if it is a hash.
    pub(crate) fields: Option<usize>,
    /// Each node is given this many times its memory.
    pub(crate) budgets: usize,
}

const FILL: Flood = Flood { size: 4000, fields: None, budgets: 2 };

impl Bench {
    pub(crate) fn pressure(&mut self, shape: Shape, pressure: Pressure) -> Result<Figures> {
        let mut cluster = Cluster::launch(&self.programs, shape)?;
        cluster.settle()?;
        let nodes = cluster.nodes();
        let idle = usage::resident(nodes[0]);
        let flood = |Flood { size, fields, budgets }: Flood| {
            let bytes = budgets * shape.setup.memory() * shape.nodes.max(2) / 2;
            let count = bytes / (size + OVERHEAD) / fields.unwrap_or(1);
            let mut redis = cluster.covey.redis(0);
            match fields {
                None => redis.flood(&size.to_string(), count, size),
                Some(fields) => redis.run_all(
                    (0..count).flat_map(|nth| hash_writes(format!("h:{nth}"), fields, size)),
                    drop,
                ),
            }
        };
        match pressure {
            Pressure::Floods(floods) => floods.iter().copied().try_for_each(flood)?,
            Pressure::Crowd(crowd) => {
                flood(FILL).and_then(|()| crowd.run(cluster.redis_port(0)))?
            }
            Pressure::Clients { writes } => {
                flood(FILL)?;
                clients(&cluster, writes)?;
            }
        }
        let peak = nodes.into_iter().map(usage::peak_resident).fold(0.0, f64::max);
        Ok([(Metric::Peak, (peak - idle) / shape.setup.memory() as f64)].into())
    }
}

fn clients(cluster: &Cluster, writes: bool) -> Result<()> {
    const CLIENTS: usize = 250;
    let (value, mut config) = ("v".repeat(1 << 20), cluster.client_config());
    // The clients' own threads leave the node little of the machine.
    config.cluster.timeout = Duration::from_secs(30);
    let open = || -> Result<Cache<usize, String>> {
        Ok(covey::Client::connect(config.clone()).wait()?.cache("far").open().wait()?)
    };
    open()?.put_many((0..4).map(|key| (key, &value))).wait()?;
    for _ in 0..2 {
        let caches = (0..CLIENTS).map(|_| open()).collect::<Result<Vec<_>>>()?;
        caches.iter().try_for_each(|cache| cache.contains(&0).wait().map(drop))?;
        let visit = |(nth, cache): (usize, &Cache<usize, String>)| match writes {
            true => (nth * 4..nth * 4 + 4).try_for_each(|key| cache.put(&key, &value).wait()),
            false => (0..4).try_for_each(|key| cache.get(&key).wait().map(drop)),
        };
        thread::scope(|scope| {
            let visits = Vec::from_iter(
                caches.iter().enumerate().map(|one| scope.spawn(move || visit(one))),
            );
            visits.into_iter().try_for_each(|it| {
                anyhow::Ok(it.join().map_err(|_| anyhow!("a client panicked"))??)
            })
        })?;
    }
    Ok(())
}
