//! The main set: Covey beside its peers, with the ratio that it aims at in each case.

use std::num::NonZeroU32;

use super::Product::{Covey, CoveyServer, Echo, Hazelcast, Sundog, Valkey};
use super::{Callers, Calls, Case, Commands, Layout, Setup, Verb, Work};
use crate::figures::Metric::{Busy, Bytes, P50, P99, Rate, Resident, Seconds};

const MILLION: u32 = 1_000_000;

pub(super) fn cases() -> Vec<Case> {
    let mut cases = vec![get(), put(), single()];
    cases.extend([paced("get", Calls::GET, 10_000), paced("put", Calls::PUT, 5_000)]);
    cases.extend([hot(1), hot(2), zipf()]);
    cases.extend([client("get", Calls::GET), client("put", Calls::PUT)]);
    cases.extend([1, 16].into_iter().flat_map(redis_cluster));
    cases.extend([(1, 1.0), (16, 1.25)].into_iter().flat_map(redis_node));
    cases.extend([memory(), join(), start()]);
    cases
}

impl Case {
    /// Shows what staying awake gains, and what it costs.
    fn asleep(self, calls: Calls) -> Self {
        self.entrant("Covey, no busy poll", Covey.times(3).set_up(Setup::Sleeping), calls)
    }
}

fn get() -> Case {
    Case::new("get", "Remote `get`, near off, 64 in flight")
        .entrant("Covey", Covey.times(3), Calls::GET)
        .entrant("Hazelcast", Hazelcast.times(3), Calls::GET)
        .ratio(Rate, 3.0)
        .entrant("sundog", Sundog.times(3), Calls::GET)
        .ratio(Rate, 4.0)
        // It keeps four connections to each peer, and dials for every further call.
        .entrant("sundog, 8 in flight", Sundog.times(3), Calls::GET.with(|load| load.in_flight = 8))
        .entrant("QUIC echo", Echo.times(3), Calls::GET)
        .ratio(Rate, 0.6)
        .asleep(Calls::GET)
}

fn put() -> Case {
    Case::new("put", "Remote `put`, safe on two nodes, 64 in flight")
        .entrant("Covey", Covey.times(3), Calls::PUT)
        .entrant("Hazelcast", Hazelcast.times(3), Calls::PUT)
        .ratio(Rate, 3.0)
        .entrant(
            "Valkey, SET+WAIT",
            Valkey.times(3),
            Commands::new(Layout::Slots, Verb::SetWait, 1),
        )
        .ratio(Rate, 2.0)
        .entrant("QUIC echo", Echo.times(3), Calls::PUT)
        .ratio(Rate, 0.25)
        .asleep(Calls::PUT)
}

fn single() -> Case {
    let calls = Calls::GET.with(|load| load.in_flight = 1);
    Case::new("single", "Remote `get`, one at a time")
        .entrant("Covey", Covey.times(3), calls)
        .entrant("Hazelcast", Hazelcast.times(3), calls)
        .ratio(P99, 0.5)
        .entrant("sundog", Sundog.times(3), calls)
        .entrant("QUIC echo", Echo.times(3), calls)
        .ratio(P50, 1.5)
        .asleep(calls)
}

fn paced(verb: &str, calls: Calls, rate: u32) -> Case {
    let calls = calls.paced(rate);
    let title = format!("Remote `{verb}`, {} each millisecond", rate / 1000);
    let case = Case::new(format!("paced-{verb}"), title)
        .entrant("Covey", Covey.times(3), calls)
        .asleep(calls)
        .entrant("Hazelcast", Hazelcast.times(3), calls);
    // sundog's writes return before they have left the process.
    if calls.load.writes == 0 { case.entrant("sundog", Sundog.times(3), calls) } else { case }
}

fn hot(threads: usize) -> Case {
    let calls = Calls { threads, ..Calls::GET.near() }.with(|load| {
        load.keys = 1000;
        load.in_flight = threads as u32;
        load.time_every = NonZeroU32::MIN.saturating_add(63);
    });
    let title = if threads == 1 { "one thread" } else { "two threads" };
    Case::new(format!("hot-{threads}"), format!("Hot typed `get`, {title}"))
        .entrant("Covey", Covey.times(3), calls)
        .entrant("Hazelcast, near cache", Hazelcast.times(3), calls)
        .ratio(Rate, 2.0)
        .entrant("sundog, replicated", Sundog.times(3), calls)
        .ratio(Rate, 2.0)
}

fn zipf() -> Case {
    let calls = Calls::GET.by(Callers::EveryMember).with(|load| {
        load.zipf = Some(0.99);
        load.writes = 5;
    });
    Case::new("zipf", "Zipf 0.99, 95% reads, all nodes calling")
        .entrant("Covey", Covey.times(3), calls.near())
        .entrant("Hazelcast", Hazelcast.times(3), calls)
        .ratio(Rate, 3.0)
        .entrant("Hazelcast, near cache", Hazelcast.times(3), calls.near())
        .ratio(Rate, 3.0)
}

fn client(verb: &str, calls: Calls) -> Case {
    let calls = calls.by(Callers::Clients(1));
    Case::new(format!("client-{verb}"), format!("A client's `{verb}`, near off, 64 in flight"))
        .entrant("Covey", CoveyServer.times(3), calls)
        .entrant("Hazelcast", Hazelcast.times(3), calls)
        .ratio(Rate, 3.0)
}

fn redis_cluster(pipeline: u32) -> [Case; 2] {
    let commands = |verb| Commands::new(Layout::Slots, verb, pipeline);
    let case = |name: &str, verb| {
        let title = format!("Redis `{}`, three nodes, pipeline {pipeline}", name.to_uppercase());
        Case::new(format!("redis-3-{name}-{pipeline}"), title).entrant(
            "Covey",
            CoveyServer.times(3),
            commands(verb),
        )
    };
    let get = case("get", Verb::Get).entrant("Valkey", Valkey.times(3), commands(Verb::Get));
    let set = case("set", Verb::Set);
    let set = set.entrant("Valkey, SET+WAIT", Valkey.times(3), commands(Verb::SetWait));
    let set = match pipeline {
        1 => set.ratio(Rate, 1.25),
        _ => set.ratio(Rate, 2.4).entrant(
            "Valkey, one WAIT a pipeline",
            Valkey.times(3),
            commands(Verb::SetsWait),
        ),
    };
    [get.ratio(Rate, 1.0), set]
}

fn redis_node((pipeline, ratio): (u32, f64)) -> [Case; 2] {
    [("get", Verb::Get), ("set", Verb::Set)].map(|(name, verb)| {
        let commands = Commands::new(Layout::Strings("key"), verb, pipeline);
        let title = format!("Redis `{}`, one node, pipeline {pipeline}", name.to_uppercase());
        Case::new(format!("redis-1-{name}-{pipeline}"), title)
            .entrant("Covey", CoveyServer.times(1), commands)
            .entrant("Valkey", Valkey.times(1), commands)
            .ratio(Rate, ratio)
    })
}

fn memory() -> Case {
    Case::new("memory", "A million entries with a lifetime, one node")
        .entrant("Covey", CoveyServer.times(1), Work::Memory(MILLION))
        .entrant("Valkey", Valkey.times(1), Work::Memory(MILLION))
        .ratio(Bytes, 0.85)
        .entrant("Hazelcast", Hazelcast.times(1), Work::Memory(MILLION))
        .ratio(Bytes, 0.5)
        .entrant("sundog", Sundog.times(1), Work::Memory(MILLION))
}

fn join() -> Case {
    let calls = Calls::GET.paced(2000).with(|load| {
        load.keys = MILLION;
        load.remote_only = false;
        load.writes = 20;
    });
    Case::new("join", "A fourth node joins a million entries")
        .entrant("Covey", Covey.times(3), Work::Join(calls))
        .entrant("Hazelcast", Hazelcast.times(3), Work::Join(calls))
        .ratio(Seconds, 0.5)
        .limit(P99, 0.010)
}

fn start() -> Case {
    Case::new("start", "Three nodes start, then idle")
        .entrant("Covey", CoveyServer.times(3), Work::Start)
        .limit(Seconds, 2.0)
        .limit(Resident, 15e6)
        .limit(Busy, 0.02)
}
