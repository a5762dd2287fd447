//! Makes up a cluster and a run of faults from a seed.

use std::ops::AddAssign;

use covey_core::{CacheSettings, ClusterSettings, Declaration, Error, Lane, WhenSplit};
use fastrand::Rng;

use super::operate::operate;
use crate::check::serial::Fate;
use crate::ms;
use crate::world::World;
use crate::world::disk::DiskPlan;
use crate::world::plan::Plan;

/// What some runs went through, to show that they were not idle.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Summary {
    /// Runs.
    pub runs: u64,
    /// Faults that were injected.
    pub faults: u64,
    /// Starts and graceful stops, in the runs that have nothing else.
    pub operations: u64,
    /// Runs in which two clusters served side by side.
    pub rivals: u64,
    /// Views that were chosen.
    pub views: u64,
    /// Calls that succeeded.
    pub calls: u64,
    /// Reads that a near copy answered, in the processes that were left at the end.
    pub near_hits: u64,
    /// Writes that ended with an unknown outcome.
    pub unknown: u64,
    /// Transactions, and plain calls on their keys, that succeeded.
    pub transactions: u64,
    /// Those that ended with an unknown outcome.
    pub in_doubt: u64,
    /// Values that were read from a disk.
    pub fetched: u64,
    /// Restarts from a disk.
    pub restored: u64,
}

impl AddAssign for Summary {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.faults += other.faults;
        self.operations += other.operations;
        self.rivals += other.rivals;
        self.views += other.views;
        self.calls += other.calls;
        self.near_hits += other.near_hits;
        self.unknown += other.unknown;
        self.transactions += other.transactions;
        self.in_doubt += other.in_doubt;
        self.fetched += other.fetched;
        self.restored += other.restored;
    }
}

fn plan(seed: u64, rng: &mut Rng) -> Plan {
    let nodes = [1, 2, 2, 3, 3, 3, 3, 4, 4, 5, 6, 7][rng.usize(..12)];
    let when_split = if rng.u8(..12) == 0 { WhenSplit::Serve } else { WhenSplit::Refuse };
    let refresh = CacheSettings { refresh: Some(true), ..CacheSettings::default() };
    let declared = ["r", "n", "t", "s", "l"]
        .into_iter()
        .filter(|_| rng.bool())
        .map(|name| Declaration::Code(name.into(), refresh));
    Plan {
        declarations: declared.collect(),
        seed,
        seeds: if rng.u8(..4) == 0 { rng.usize(1..=nodes) } else { nodes },
        witnesses: usize::from(nodes > 2 && rng.u8(..8) == 0),
        clients: rng.usize(0..=2),
        settings: ClusterSettings {
            backups: [0, 1, 1, 1, 2][rng.usize(..5)],
            when_split,
            ..ClusterSettings::default()
        },
        partitions: [1, 2, 4, 8][rng.usize(..4)],
        memory: if rng.u8(..8) == 0 { 4096 } else { 64 << 20 },
        timeout: ms([1000, 3000, 5000][rng.usize(..3)]),
        delay: ms([1, 1, 4, 12][rng.usize(..4)]),
        tick: ms(40),
        drift: [0, 20][rng.usize(..2)],
        ..Plan::of(nodes)
    }
}

/// Gives the nodes disks, and the caches too little memory for all their values.
fn with_disks(mut plan: Plan, rng: &mut Rng) -> Plan {
    // Only a lone node restarts from its disk.
    if rng.u8(..4) == 0 {
        (plan.nodes, plan.seeds, plan.witnesses) = (plan.nodes.min(2), 1, 0);
    }
    let disk = CacheSettings { disk: Some(true), ..CacheSettings::default() };
    let limited = |(name, bytes): (&str, u64)| {
        Declaration::Code(name.into(), CacheSettings { max_size: Some(bytes), ..disk })
    };
    plan.declarations.push(Declaration::Defaults(disk));
    plan.declarations.extend([("r", 1500), ("s", 20_000), ("l", 12_000)].map(limited));
    // Only where memory is tight may any entry go, so only there may a disk fill up or fail.
    let (limit, losses) = if plan.memory < 1 << 20 { (8000, 20) } else { (1 << 20, 0) };
    Plan { disk: Some(DiskPlan { limit, delay: ms([1, 10, 100][rng.usize(..3)]), losses }), ..plan }
}

/// Runs the story of `seed`, and panics if a promise is broken. Every fourth has no fault, and
/// only operates its cluster.
pub fn explore(seed: u64) -> Summary {
    let mut rng = Rng::with_seed(!seed);
    let plan = plan(seed, &mut rng);
    if seed % 4 == 3 {
        let (world, operations) = operate(plan, &mut rng);
        return Summary { operations, ..summary(&world) };
    }
    let plan = if seed % 3 == 2 { with_disks(plan, &mut rng) } else { plan };
    let (world, faults) = inflict(plan, &mut rng);
    Summary { faults, ..summary(&world) }
}

/// Gives the finished world, and the number of faults.
fn inflict(plan: Plan, rng: &mut Rng) -> (World, u64) {
    let mut world = World::new(plan);
    world.note(format_args!("{:?}", world.plan));
    let hosts = world.hosts.len();
    for host in (0..hosts).filter(|&host| host < world.plan.seeds || rng.bool()).collect::<Vec<_>>()
    {
        world.start(host);
    }
    world.start_callers(if hosts < 4 { 2 } else { 1 }, ms(rng.u64(30..120)));
    world.start_transactions(ms([20, 100, 200, 200][rng.usize(..4)]));
    world.run(ms(rng.u64(1000..3000)));

    // Each run leaves some kinds of fault out, so that the others get the time to do their worst.
    let kinds = Vec::from_iter((0..FAULT_KINDS).filter(|_| rng.bool()).chain([0]));
    let faults = rng.u64(2..10);
    for _ in 0..faults {
        world.crowd();
        inject(&mut world, kinds[rng.usize(..kinds.len())], rng);
        let longest = [30, 300, 1000, 3000][rng.usize(..4)];
        world.run(ms(rng.u64(..longest)));
    }

    world.revive();
    world.run(ms(300));
    world.finish();
    (world, faults)
}

fn summary(world: &World) -> Summary {
    let history = world.lists.history.borrow();
    let count = |fate| history.iter().filter(|told| told.txn.fate == fate).count() as u64;
    Summary {
        runs: 1,
        transactions: count(Fate::Committed),
        in_doubt: count(Fate::Unknown),
        rivals: world.referee.rivals.into(),
        views: world.referee.views.len() as u64,
        calls: world.workload.succeeded,
        fetched: world.disks.fetched,
        restored: world.disks.restored.len() as u64,
        near_hits: world
            .up()
            .flat_map(|host| world.health(host).caches)
            .map(|cache| cache.near_hits)
            .sum(),
        unknown: world
            .failures()
            .iter()
            .filter(|(_, error)| *error == Error::OutcomeUnknown)
            .count() as u64,
        ..Summary::default()
    }
}

const FAULT_KINDS: u8 = 13;

impl World {
    /// Inflicts a fault of any kind that [`explore`] knows.
    pub fn inject_fault(&mut self, rng: &mut Rng) {
        inject(self, rng.u8(..FAULT_KINDS), rng);
    }

    /// Heals the network, lets the hosts that are leaving go, and starts every host that is down.
    pub fn revive(&mut self) {
        self.heal();
        self.run_until(ms(30_000), |world| world.up().all(|host| !world.process(host).leaving));
        (0..self.hosts.len()).for_each(|host| start_if_down(self, host));
    }
}

fn start_if_down(world: &mut World, host: usize) {
    if !world.is_up(host) {
        world.start(host);
    }
}

fn inject(world: &mut World, kind: u8, rng: &mut Rng) {
    let hosts = world.hosts.len();
    let (a, b) = (rng.usize(..hosts), rng.usize(..hosts));
    match kind {
        0 if rng.bool() => world.heal(),
        0 => start_if_down(world, a),
        1..=5 if !world.is_up(a) => world.start(a),
        1 => world.kill(a),
        2 => world.power_off(a),
        3 => {
            world.kill(a);
            world.start(a);
        }
        4 if world.is_running(a) => world.leave(a),
        4 | 5 => world.pause(a, ms([300, 900, 2500, 4000][rng.usize(..4)])),
        6 => world.split(&Vec::from_iter((0..hosts).filter(|&host| host == a || rng.u8(..3) == 0))),
        7 if a != b => world.cut(a, b),
        8 if a != b => world.cut_one_way(a, b),
        9 if a != b => world.stall(a, b, Lane::ALL[rng.usize(..4)]),
        10 => world.spread_rumours(true),
        11 if world.is_running(a) => fail_amid_commits(world, a, rng),
        _ => world.reset(a, b),
    }
}

/// Holds up one of a host's lanes while transactions run. Then the host crashes, with what it had
/// not got through, or leaves.
fn fail_amid_commits(world: &mut World, host: usize, rng: &mut Rng) {
    let lane = if rng.bool() { Lane::Replication } else { Lane::Calls };
    for other in (0..world.hosts.len()).filter(|&other| other != host && rng.u8(..3) > 0) {
        world.stall(host, other, lane);
    }
    (0..3).for_each(|_| world.crowd());
    if world.is_running(host) {
        if rng.u8(..4) == 0 { world.leave(host) } else { world.kill(host) }
    }
    world.run(ms(rng.u64(50..700)));
    world.heal();
}
