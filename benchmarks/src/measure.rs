//! Gives a case's entrants their turns, and measures each.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use covey_load::Report;
use covey_load::agent::{Cache, Order};
use covey_tests::processes::{Redis, until};
use serde_json::{Value, json};

use crate::agent::order_all;
use crate::cases::{Callers, Calls, Case, Commands, Entrant, Layout, Product, Shape, Verb, Work};
use crate::cluster::Cluster;
use crate::figures::{Figures, Metric, Outcome};
use crate::programs::Programs;
use crate::{redis_load, usage};

/// Long enough for the 10 ms steps of `/proc` to show a fifth of a percent.
const IDLE: Duration = Duration::from_secs(5);
/// Enough for native code to grow its buffers.
const NATIVE_WARM_UP: Duration = Duration::from_millis(500);
/// One for each further warm-up that a near cache may get. Turns use their round's number.
const WARM_UP_SEEDS: Range<u64> = 1_000_000..1_000_008;

pub(crate) struct Bench {
    pub(crate) programs: Programs,
    pub(crate) rounds: u32,
    pub(crate) fresh_rounds: u32,
    pub(crate) turn: Duration,
    pub(crate) warm_up: Duration,
    /// Clusters last from case to case, because a JVM takes long to reach its speed.
    pub(crate) running: HashMap<Shape, Cluster>,
}

impl Bench {
    /// The conditions of the measurements, as a paragraph.
    pub(crate) fn describe(&self) -> Result<String> {
        Ok(format!(
            "{}; {} cores of {}. Rounds: {} of {:?}, or {} where each needs a new cluster.",
            self.programs.versions()?.join(", "),
            thread::available_parallelism()?,
            usage::field("/proc/cpuinfo", "model name").unwrap_or(std::env::consts::ARCH.into()),
            self.rounds,
            self.turn,
            self.fresh_rounds,
        ))
    }

    pub(crate) fn run(&mut self, case: Case) -> Outcome {
        let fresh = case.entrants.iter().any(|entrant| entrant.work.needs_fresh_cluster());
        self.running.retain(|shape, _| !fresh && case.entrants.iter().any(|e| e.cluster == *shape));
        let mut results: Vec<_> = case.entrants.iter().map(|_| Ok(Vec::new())).collect();
        // Round 0 starts, fills and warms up every cluster before any is measured.
        for round in if fresh { 1..=self.fresh_rounds } else { 0..=self.rounds } {
            for (entrant, result) in case.entrants.iter().zip(&mut results) {
                let Ok(turns) = result else { continue };
                // The harness that starts servers is that of the tests, and reports by panicking.
                let turn = catch_unwind(AssertUnwindSafe(|| self.take_turn(entrant, round)));
                match turn.unwrap_or_else(|_| Err(anyhow!("a server did not get ready"))) {
                    Ok(_) if round == 0 => {}
                    Ok(figures) => {
                        let shown =
                            figures.iter().map(|(m, v)| format!("{} {}", m.name(), m.show(*v)));
                        let shown = shown.collect::<Vec<_>>().join(", ");
                        eprintln!("{} {round}, {}: {shown}", case.name, entrant.label);
                        turns.push(figures);
                    }
                    Err(error) => {
                        eprintln!("{} {round}, {} failed: {error:#}", case.name, entrant.label);
                        self.running.remove(&entrant.cluster);
                        *result = Err(error);
                    }
                }
            }
        }
        Outcome { case, results }
    }

    fn take_turn(&mut self, entrant: &Entrant, round: u32) -> Result<Figures> {
        let shape = entrant.cluster;
        match entrant.work {
            Work::Memory(entries) => self.memory(shape, entries),
            Work::Join(calls) => self.join(shape, calls),
            Work::Start => self.start(shape),
            Work::Calls(calls) | Work::Idle(calls) if round == 0 => {
                self.warm(shape, calls).map(|()| Figures::new())
            }
            Work::Calls(calls) => self.calls(shape, calls, round),
            Work::Commands(commands) => self.commands(shape, commands, round),
            Work::Idle(_) => {
                self.await_quiet()?;
                idle(self.cluster(shape)?.0)
            }
        }
    }

    fn cluster(&mut self, shape: Shape) -> Result<(&mut Cluster, &Programs)> {
        let cluster = match self.running.entry(shape) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let mut cluster = Cluster::launch(&self.programs, shape)?;
                cluster.settle()?;
                entry.insert(cluster)
            }
        };
        Ok((cluster, &self.programs))
    }

    fn warm(&mut self, shape: Shape, calls: Calls) -> Result<()> {
        let jvm_warm_up = self.warm_up;
        let (cluster, programs) = self.cluster(shape)?;
        cluster.prepare(programs, calls)?;
        let duration = match shape.product {
            Product::Hazelcast if cluster.warm.contains(&calls.from) => jvm_warm_up / 5,
            Product::Hazelcast => jvm_warm_up,
            _ => NATIVE_WARM_UP,
        };
        cluster.warm.push(calls.from);
        let mut made = cluster.call(calls, duration, 0)?.calls;
        // A near cache keeps a key only once it has been read again.
        let wanted = if calls.cache == Cache::Near { 10 * u64::from(calls.load.keys) } else { 0 };
        for seed in WARM_UP_SEEDS {
            if made < wanted {
                made += cluster.call(calls, NATIVE_WARM_UP, seed)?.calls;
            }
        }
        Ok(())
    }

    /// Gives compilers, collectors and queues up to two seconds to finish the last turn's work.
    fn await_quiet(&mut self) -> Result<()> {
        let all: Vec<_> = self.running.values_mut().flat_map(Cluster::nodes).collect();
        for _ in 0..20 {
            let before = total_cpu(&all)?;
            sleep(Duration::from_millis(100));
            if total_cpu(&all)? - before < 0.025 {
                break;
            }
        }
        Ok(())
    }

    fn calls(&mut self, shape: Shape, calls: Calls, round: u32) -> Result<Figures> {
        let (cluster, programs) = self.cluster(shape)?;
        cluster.prepare(programs, calls)?;
        self.await_quiet()?;
        let turn = self.turn;
        let (cluster, _) = self.cluster(shape)?;
        let (processes, nodes) = (cluster.processes(), Meter::start(cluster)?);
        let before = total_cpu(&processes)?;
        let report = cluster.call(calls, turn, round.into())?;
        let cpu = total_cpu(&processes)? - before;

        let mut figures = latencies(&report)?;
        figures.insert(Metric::Rate, report.rate());
        if calls.beside.is_none() {
            figures.insert(Metric::Cpu, cpu / report.calls as f64);
        }
        if matches!(calls.from, Callers::Clients(2..)) {
            figures.extend(nodes.read()?);
        }
        Ok(figures)
    }

    fn commands(&mut self, shape: Shape, commands: Commands, round: u32) -> Result<Figures> {
        let (cluster, programs) = self.cluster(shape)?;
        cluster.prepare_redis(programs, commands)?;
        if round == 0 {
            return Ok(Figures::new());
        }
        let (processes, port) = (cluster.processes(), cluster.redis_port(0));
        self.await_quiet()?;
        let before = total_cpu(&processes)?;
        let mut figures = redis_load::run(&self.programs, port, commands, self.turn)?;
        let calls = figures[&Metric::Rate] * self.turn.as_secs_f64();
        figures.insert(Metric::Cpu, (total_cpu(&processes)? - before) / calls);
        Ok(figures)
    }

    fn memory(&mut self, shape: Shape, entries: u32) -> Result<Figures> {
        let weigh = |cluster: &mut Cluster| match shape.product {
            // A JVM's resident size says how large its heap may grow, not what is in it.
            Product::Hazelcast => {
                cluster.members[0].tell(&json!({"order": "weigh"}))?;
                cluster.members[0].answer::<Value>()?["bytes"].as_f64().context("no weight")
            }
            _ => usage::resident(cluster.nodes()[0]),
        };
        let (cluster, programs) = self.cluster(shape)?;
        let before = weigh(cluster)?;
        if cluster.members.is_empty() {
            let writes = Commands::new(Layout::Strings("key"), Verb::SetExpiring, 1);
            cluster.prepare_redis(programs, Commands { keys: entries, ..writes })?;
        } else {
            let calls = Calls { cache: Cache::Expiring, ..Calls::GET }.with(|load| {
                load.keys = entries;
                load.remote_only = false;
            });
            cluster.prepare(programs, calls)?;
            // A smaller plan frees the agent's list of keys.
            cluster.prepare(programs, calls.with(|load| load.keys = 1))?;
        }
        // Allocators take a moment to hand back what a growing table has left behind.
        sleep(Duration::from_secs(2));
        let bytes = (weigh(cluster)? - before) / f64::from(entries);
        self.running.clear();
        Ok([(Metric::Bytes, bytes)].into())
    }

    fn join(&mut self, shape: Shape, calls: Calls) -> Result<Figures> {
        const SLICE: Duration = Duration::from_millis(250);
        self.warm(shape, calls)?;
        let mut cluster = self.running.remove(&shape).context("no cluster")?;
        let witness = cluster.members.remove(1);
        cluster.launch_node(&self.programs, shape.nodes)?;
        thread::scope(|scope| {
            let watch = scope.spawn(move || {
                order_all([&witness], &Order::Meet { members: shape.nodes + 1 })?;
                let joined = Instant::now();
                order_all([&witness], &Order::Settle)?;
                // The witness is a member, and has to outlive the calls.
                anyhow::Ok((joined..Instant::now(), witness))
            });
            let mut slices = Vec::new();
            while !watch.is_finished() {
                let report = cluster.call(calls, SLICE, slices.len() as u64 + 1)?;
                slices.push((Instant::now(), report));
            }
            let (moving, _witness) = watch.join().map_err(|_| anyhow!("the watch panicked"))??;
            let mut meanwhile = Report::default();
            slices.retain(|(ended, _)| *ended >= moving.start);
            slices.into_iter().for_each(|(_, report)| meanwhile.merge(report));
            let mut figures = latencies(&meanwhile)?;
            figures.insert(Metric::Seconds, (moving.end - moving.start).as_secs_f64());
            Ok(figures)
        })
    }

    fn start(&mut self, shape: Shape) -> Result<Figures> {
        let began = Instant::now();
        let mut cluster = Cluster::launch(&self.programs, shape)?;
        until("a write succeeds", || {
            let answer = Redis::connect(cluster.redis_port(0)).ok()?.call(&["SET", "first", "1"]);
            (answer.ok()? == "OK".into()).then_some(())
        });
        let seconds = began.elapsed().as_secs_f64();
        cluster.settle()?;
        let mut figures = idle(&mut cluster)?;
        figures.insert(Metric::Seconds, seconds);
        Ok(figures)
    }
}

/// A miss costs less than a hit, so a run with one is no measurement.
fn latencies(report: &Report) -> Result<Figures> {
    ensure!(report.misses == 0, "{} of {} calls found no value", report.misses, report.calls);
    let at = |share| Ok(report.latency(share).context("no call ended")?.as_secs_f64());
    let percentiles = [(Metric::P50, 0.5), (Metric::P99, 0.99)];
    percentiles.into_iter().map(|(metric, share)| at(share).map(|time| (metric, time))).collect()
}

fn total_cpu(processes: &[u32]) -> Result<f64> {
    processes.iter().map(|process| usage::cpu(*process)).sum()
}

fn idle(cluster: &mut Cluster) -> Result<Figures> {
    let meter = Meter::start(cluster)?;
    sleep(IDLE);
    meter.read()
}

/// Finds what the costliest node uses over a stretch of time.
struct Meter {
    since: Instant,
    cpu_before: Vec<(u32, f64)>,
}

impl Meter {
    fn start(cluster: &mut Cluster) -> Result<Self> {
        let nodes = cluster.nodes().into_iter().map(|node| Ok((node, usage::cpu(node)?)));
        Ok(Self { cpu_before: nodes.collect::<Result<_>>()?, since: Instant::now() })
    }

    fn read(self) -> Result<Figures> {
        let (mut busy, mut resident) = (0.0_f64, 0.0_f64);
        for (node, before) in self.cpu_before {
            busy = busy.max((usage::cpu(node)? - before) / self.since.elapsed().as_secs_f64());
            resident = resident.max(usage::resident(node)?);
        }
        Ok([(Metric::Busy, busy), (Metric::Resident, resident)].into())
    }
}
