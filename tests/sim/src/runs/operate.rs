//! Makes up a run of nothing but operations: starts, graceful stops, restarts, scaling and
//! rollouts. It may lose nothing, fail no call and have only one cluster.

use std::collections::BTreeMap;
use std::time::Duration;

use covey_core::{CacheSettings, ClusterSettings, Declaration, Error, Role, WhenSplit};
use fastrand::Rng;

use crate::ms;
use crate::world::World;
use crate::world::plan::{Plan, Seeds};

/// The addresses that nodes come and go at.
const HOSTS: usize = 9;
const MOST_NODES: usize = 7;

/// Stops that are closer together than this are one stop of those nodes.
const APART: Duration = ms(250);

/// Gives the finished world, and the number of starts and stops.
pub(crate) fn operate(plan: Plan, rng: &mut Rng) -> (World, u64) {
    let size = plan.nodes;
    let plan = Plan { nodes: HOSTS, witnesses: 0, memory: 64 << 20, timeout: ms(5000), ..plan };
    let mut world = World::new(plan);
    let (shape, listed) = (rng.u8(..4), rng.usize(1..=size));
    for host in 0..world.hosts.len() {
        let config = world.config(host);
        config.seeds = match shape {
            0 => Seeds::Dns { expected_members: listed },
            1 if host == 0 => Seeds::List(Vec::new()),
            1 => Seeds::List(vec![0]),
            _ => Seeds::List((0..listed).collect()),
        };
        config.memory >>= rng.u8(..3);
        config.zone = rng.bool().then(|| rng.u8(..3).to_string());
        config.role = if host > 0 && rng.u8(..10) == 0 { Role::Witness } else { Role::Member };
    }
    world.note(format_args!("{:?}, with {:?}", world.plan, world.hosts[1].config));
    (0..size).chain(HOSTS..world.hosts.len()).for_each(|host| world.start(host));
    world.settle();
    world.workload.awaits_readiness = true;
    world.start_callers(1, ms(rng.u64(60..200)));
    world.start_transactions(ms([20, 100, 200, 200][rng.usize(..4)]));
    world.write_static_key();

    let mut operator = Operator { world, rng, starts: BTreeMap::new(), stopped: None, count: 0 };
    for _ in 0..operator.rng.usize(2..7) {
        operator.operate();
        operator.rest();
    }
    operator.finish()
}

struct Operator<'a> {
    world: World,
    rng: &'a mut Rng,
    /// The hosts that are to start, each with how much longer its start takes once it is down.
    starts: BTreeMap<usize, Duration>,
    /// When a member with data was last asked to stop while another stayed.
    stopped: Option<Duration>,
    count: u64,
}

impl Operator<'_> {
    fn operate(&mut self) {
        self.world.crowd();
        let mut running = Vec::from_iter((0..HOSTS).filter(|&host| self.stays(host)));
        self.rng.shuffle(&mut running);
        let some = self.rng.usize(1..=running.len().max(1));
        match self.rng.u8(..6) {
            0 => running.into_iter().take(some).for_each(|host| _ = self.stop(host)),
            1 => (0..self.rng.usize(1..4)).for_each(|_| self.add()),
            2 => running.into_iter().take(some).for_each(|host| self.restart(host)),
            3 => {
                for host in running {
                    self.add();
                    self.rest();
                    self.stop(host);
                }
            }
            kind => {
                if kind == 4 {
                    self.change_settings();
                }
                for host in running {
                    self.restart(host);
                    self.rest();
                }
            }
        }
    }

    fn change_settings(&mut self) {
        let settings = ClusterSettings {
            backups: self.rng.u8(..3),
            max_value: self.rng.u64(1..32) << 20,
            when_split: if self.rng.bool() { WhenSplit::Serve } else { WhenSplit::Refuse },
            ..self.world.plan.settings
        };
        let table = CacheSettings { near: Some(self.rng.bool()), ..CacheSettings::default() };
        for host in 0..HOSTS {
            let config = self.world.config(host);
            (config.settings, config.declarations) =
                (settings, vec![Declaration::File("r".into(), table)]);
        }
    }

    fn stays(&self, host: usize) -> bool {
        self.world.is_up(host) && !self.world.process(host).leaving
    }

    fn holds_data(&self, host: usize) -> bool {
        self.world.hosts[host].config.role == Role::Member
    }

    fn is_keeper(&self, host: usize) -> bool {
        self.stays(host) && self.holds_data(host) && self.world.member_view(host).is_some()
    }

    /// Stops a node unless no other member would stay to hold the data. Tells whether it did.
    fn stop(&mut self, host: usize) -> bool {
        let safe = (0..HOSTS).any(|other| other != host && self.is_keeper(other));
        if safe {
            if self.is_keeper(host) {
                self.stopped = Some(self.world.now);
            }
            self.leave(host);
        }
        safe
    }

    fn leave(&mut self, host: usize) {
        self.count += 1;
        self.world.leave(host);
    }

    /// The last member with data is restarted too, if that is what a hasty rolling restart would do.
    fn restart(&mut self, host: usize) {
        let since = self.stopped.map(|at| self.world.now - at);
        let hasty = since.is_some_and(|since| (APART..ms(4000)).contains(&since))
            && self.is_keeper(host)
            && self.starts.keys().any(|&other| self.holds_data(other));
        if !self.stop(host) {
            if !hasty {
                return;
            }
            self.stopped = None;
            self.leave(host);
        }
        self.start_soon(host);
    }

    fn add(&mut self) {
        let is_free = |host: &usize| !self.world.is_up(*host) && !self.starts.contains_key(host);
        let free = Vec::from_iter((0..HOSTS).filter(is_free));
        if HOSTS - free.len() < MOST_NODES {
            let host = free[self.rng.usize(..free.len())];
            self.start_soon(host);
        }
    }

    fn start_soon(&mut self, host: usize) {
        let longest = [1, 300, 1000, 3000][self.rng.usize(..4)];
        self.starts.insert(host, ms(self.rng.u64(..longest)));
    }

    fn rest(&mut self) {
        let longest = [1, 100, 500, 500, 2500][self.rng.usize(..5)];
        (0..self.rng.u64(..longest) / 10).for_each(|_| self.step());
    }

    fn step(&mut self) {
        self.world.run(ms(10));
        let due = self.starts.extract_if(.., |&host, left| {
            if !self.world.is_up(host) {
                *left = left.saturating_sub(ms(10));
            }
            left.is_zero() && !self.world.is_up(host)
        });
        for (host, _) in Vec::from_iter(due) {
            self.count += 1;
            self.world.start(host);
        }
    }

    fn finish(mut self) -> (World, u64) {
        let began = self.world.now;
        while !self.starts.is_empty()
            || (0..HOSTS).any(|host| self.world.is_up(host) != self.stays(host))
        {
            assert!(self.world.now - began < ms(20_000), "a node does not leave");
            self.step();
        }
        // A node whose seeds are all down waits for one.
        let Self { mut world, count, .. } = self;
        if !world.is_up(0) {
            world.start(0);
        }
        world.finish();
        assert_eq!(world.clusters(), 1, "operations made a second cluster");
        assert!(world.referee.failed.is_empty(), "a member went without handing over");
        assert!(world.referee.losses.is_empty(), "operations lost a partition");
        let unexpected = |(_, error): &&(usize, Error)| *error != Error::Stopped;
        assert_eq!(world.failures().iter().find(unexpected), None, "operations failed a call");
        let failure = world.transaction_failures().into_iter().find(|it| *it != Error::Stopped);
        assert_eq!(failure, None, "operations failed a transaction");
        (world, count)
    }
}
