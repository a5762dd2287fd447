//! Random operations on one cluster under load: no entry is lost, no call fails, and its id stays.
//!
//! Nodes have names, and move from host to host. `OPERATIONS_SEED` gives another run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use covey::config::Discovery;
use covey::{Blocking, Cache, Client};
use covey_tests::NameServer;
use fastrand::Rng;
use rustix::process::Signal;
use serde_json::Value;

use crate::bank;
use crate::trial::Trial;

const OPERATIONS: usize = 200;
const HOSTS: usize = 12;
const FEWEST_NODES: usize = 3;
const MOST_NODES: usize = 7;

/// The name that has an address for each running node.
const SERVICE: &str = "covey.test";

/// What the nodes list as their seeds. Node 0 is never scaled away.
#[derive(Clone, Copy, Debug)]
enum Shape {
    /// This many nodes, from the first.
    First(usize),
    /// Node 0, which itself lists none.
    FirstListsNone,
    Dns {
        expected_members: usize,
    },
}

const SHAPES: [Shape; 6] = [
    Shape::First(3),
    Shape::Dns { expected_members: 3 },
    Shape::First(1),
    Shape::First(MOST_NODES),
    Shape::FirstListsNone,
    Shape::Dns { expected_members: 1 },
];

struct Operator {
    trial: Trial,
    names: NameServer,
    rng: Rng,
    shape: Shape,
    backups: u8,
    /// Each node's last host, and the nodes that run, and that take calls.
    hosts: [usize; MOST_NODES],
    running: BTreeSet<usize>,
    loaded: BTreeSet<usize>,
    cluster_id: Option<Value>,
    /// How many times each thing was done to a node.
    done: BTreeMap<&'static str, usize>,
}

#[test]
#[ignore = "needs the network namespaces of scripts/faults.sh"]
fn two_hundred_random_operations_lose_nothing_fail_no_call_and_keep_one_cluster() {
    let seed = std::env::var("OPERATIONS_SEED").map_or(1, |seed| seed.parse().unwrap());
    let mut operator = Operator::start(seed);
    let client = Client::connect(operator.trial.client.clone()).wait().unwrap();
    let (counters, is_over) =
        (client.cache("counters").open().wait().unwrap(), AtomicBool::new(false));
    let began = Instant::now();
    thread::scope(|scope| {
        let counting = scope.spawn(|| count(&counters, &is_over));
        let _end = EndOnDrop(&is_over);
        for (phase, shape) in (1..).zip(SHAPES) {
            operator.change_seeds(shape);
            while operator.done.values().sum::<usize>() * SHAPES.len() < phase * OPERATIONS {
                assert!(!counting.is_finished(), "the client's call failed");
                operator.operate();
            }
        }
    });
    // The last node to be restarted needs a moment of load, to keep near copies.
    sleep(Duration::from_secs(2));
    let calls = operator.trial.load.calls_since(began, &Vec::from_iter(0..HOSTS));
    let longest = calls.iter().map(|call| call.ended - call.began).max().unwrap();
    println!("  {:?} in {:.0?}; longest Redis call {longest:.0?}", operator.done, began.elapsed());
    assert_eq!(calls.iter().find_map(|call| call.error.as_ref()), None);
    operator.trial.finish();
}

struct EndOnDrop<'a>(&'a AtomicBool);

impl Drop for EndOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

/// Counts up through a client that is never restarted, and reads each count back.
fn count(counters: &Cache<u32, i64>, is_over: &AtomicBool) {
    let (mut calls, mut longest) = (0, Duration::ZERO);
    for count in (1..).take_while(|_| !is_over.load(Relaxed)) {
        for key in 0..64 {
            let began = Instant::now();
            assert_eq!(counters.incr(&key, 1).wait(), Ok(count));
            (0..2).for_each(|_| assert_eq!(counters.get(&key).wait(), Ok(Some(count))));
            (calls, longest) = (calls + 3, longest.max(began.elapsed()));
            sleep(Duration::from_millis(2));
        }
    }
    println!("  a client made {calls} calls, the longest in {longest:.0?}");
}

fn name(node: usize) -> String {
    format!("node-{node}.test")
}

impl Operator {
    fn start(seed: u64) -> Self {
        let mut trial = Trial::plan(HOSTS, 0, "");
        trial.client.cluster.discovery = Discovery::Dns;
        trial.client.cluster.seeds = vec![format!("{SERVICE}:7700")];
        let mut operator = Self {
            names: NameServer::start(trial.network.hub()),
            trial,
            rng: Rng::with_seed(seed),
            shape: SHAPES[0],
            backups: 1,
            hosts: std::array::from_fn(|node| node),
            running: BTreeSet::new(),
            loaded: BTreeSet::new(),
            cluster_id: None,
            done: BTreeMap::new(),
        };
        (0..FEWEST_NODES).for_each(|node| operator.launch(node));
        operator.trial.cluster.settle();
        operator.trial.write_resting();
        bank::open(&mut operator.trial.cluster.caller(operator.hosts[0]));
        operator.settle();
        operator
    }

    fn operate(&mut self) {
        let mut running = Vec::from_iter(self.running.iter().copied());
        self.rng.shuffle(&mut running);
        let (operation, count) = match self.rng.u8(..8) {
            0 | 1 => {
                let mut idle =
                    Vec::from_iter((0..MOST_NODES).filter(|node| !running.contains(node)));
                idle.truncate(self.rng.usize(1..4));
                idle.iter().for_each(|&node| self.launch(node));
                ("added", idle.len())
            }
            2 | 3 => {
                let spare = running.len() - FEWEST_NODES;
                running.retain(|&node| node > 0);
                running.truncate(spare.min(self.rng.usize(1..4)));
                self.stop(&running);
                ("removed", running.len())
            }
            4 | 5 => {
                running.truncate(self.rng.usize(1..running.len()));
                self.stop(&running);
                sleep(self.start_up_time());
                running.iter().for_each(|&node| self.launch(node));
                ("restarted together", running.len())
            }
            6 => {
                self.restart_hastily(&running);
                ("restarted hastily", running.len())
            }
            _ => {
                self.backups = self.rng.u8(..3);
                self.restart_hastily(&running);
                assert_eq!(self.settle()["backups"], self.backups);
                ("given other backups", running.len())
            }
        };
        *self.done.entry(operation).or_default() += count;
        self.settle();
    }

    /// Nodes with different lists need not find each other, so this rollout waits for each.
    fn change_seeds(&mut self, shape: Shape) {
        self.shape = shape;
        for node in self.running.clone().into_iter().rev() {
            self.stop(&[node]);
            self.launch(node);
            self.settle();
            *self.done.entry("given other seeds").or_default() += 1;
        }
    }

    /// Stops each node a moment after the last has gone, whether or not any is back.
    fn restart_hastily(&mut self, nodes: &[usize]) {
        let mut starts = BTreeSet::new();
        for &node in nodes {
            self.signal(node);
            while self.trial.cluster.process(self.hosts[node]).exited().is_none() {
                self.launch_due(&mut starts);
            }
            self.await_exit(node);
            starts.insert((Instant::now() + self.start_up_time(), node));
            let next = Instant::now() + Duration::from_millis(self.rng.u64(..500));
            while Instant::now() < next {
                self.launch_due(&mut starts);
            }
        }
        while !starts.is_empty() {
            self.launch_due(&mut starts);
        }
    }

    fn launch_due(&mut self, starts: &mut BTreeSet<(Instant, usize)>) {
        starts
            .extract_if(.., |(at, _)| *at <= Instant::now())
            .for_each(|(_, node)| self.launch(node));
        sleep(Duration::from_millis(5));
    }

    fn start_up_time(&mut self) -> Duration {
        let longest = self.rng.choice([1, 1000, 3000]).unwrap();
        Duration::from_millis(self.rng.u64(..longest))
    }

    /// Starts a node, half of the time on another host.
    fn launch(&mut self, node: usize) {
        if self.rng.bool() {
            let free = Vec::from_iter((0..HOSTS).filter(|host| !self.hosts.contains(host)));
            self.hosts[node] = self.rng.choice(free).unwrap();
        }
        self.running.insert(node);
        self.publish();
        let seeds = match self.shape {
            Shape::First(count) => (0..count).map(name).collect(),
            Shape::FirstListsNone => Vec::from_iter((node > 0).then(|| name(0))),
            Shape::Dns { .. } => vec![SERVICE.into()],
        };
        let seeds = Vec::from_iter(seeds.iter().map(|name| format!("{name}:7700"))).join(",");
        let mut serve =
            self.trial.cluster.command(self.hosts[node], &["serve", "--name", &name(node)]);
        serve
            .env("COVEY_CLUSTER__SEEDS", seeds)
            .env("COVEY_CLUSTER__BACKUPS", self.backups.to_string());
        if let Shape::Dns { expected_members } = self.shape {
            serve.env("COVEY_CLUSTER__DISCOVERY", "dns");
            serve.env("COVEY_CLUSTER__EXPECTED_MEMBERS", expected_members.to_string());
        }
        self.trial.cluster.launch_as(self.hosts[node], &mut serve);
    }

    /// Only running nodes have addresses, as in Docker and Kubernetes.
    fn publish(&self) {
        let address = |node: &usize| self.trial.network.address(self.hosts[*node]);
        (0..MOST_NODES)
            .for_each(|node| self.names.set(&name(node), self.running.get(&node).map(address)));
        self.names.set(SERVICE, self.running.iter().map(address));
    }

    fn stop(&mut self, nodes: &[usize]) {
        nodes.iter().for_each(|&node| self.retire(node));
        nodes.iter().for_each(|&node| self.signal(node));
        nodes.iter().for_each(|&node| self.await_exit(node));
    }

    /// Takes a node's callers away, as its load balancer would.
    fn retire(&mut self, node: usize) {
        if self.loaded.remove(&node) {
            self.trial.load.retire(self.hosts[node]);
        }
    }

    fn signal(&mut self, node: usize) {
        self.retire(node);
        self.trial.cluster.process(self.hosts[node]).signal(Signal::TERM);
    }

    fn await_exit(&mut self, node: usize) {
        self.trial.cluster.await_exit(self.hosts[node]);
        self.running.remove(&node);
        self.publish();
    }

    /// Waits until the cluster is settled, checks it, and sends calls through every node.
    fn settle(&mut self) -> Value {
        let status = self.trial.cluster.settle();
        assert_eq!(
            *self.cluster_id.get_or_insert(status["cluster_id"].clone()),
            status["cluster_id"]
        );
        assert_eq!(status["partitions"]["lost"], 0);
        for &node in self.running.difference(&self.loaded) {
            self.trial.load.add(self.hosts[node], &self.trial.cluster.caller(self.hosts[node]), 6);
        }
        self.loaded.clone_from(&self.running);
        status
    }
}
