//! The simulated hosts, their one clock, and the order in which things happen to them.

pub(crate) mod disk;
pub(crate) mod faults;
pub(crate) mod network;
pub(crate) mod plan;
pub(crate) mod process;
mod tracking;
pub(crate) mod workload;

use std::cell::Cell;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, mem};

use covey_core::{
    Declaration, Dial, Engine, Error, Health, Instant, NewCall, NodeId, Notice, Observation, Op,
    Profile, Reply, Setup, View, partition_of,
};
use fastrand::Rng;

use self::disk::{DiskRecord, Drive};
use self::network::{Connection, End, Outbox};
use self::plan::{HostConfig, Plan, Seeds};
use self::process::{Host, Process, Results, Table, Waiting, address_of, host_at};
use self::workload::Workload;
use crate::check::referee::Referee;
use crate::ms;
use crate::transact::jobs;
use crate::transact::tasks::Tasks;
use crate::transact::workload::Lists;

pub(crate) const SUSPICION: Duration = ms(1500);

/// The wall clock as a world begins. It is later than any host's own clock.
const SINCE_1970: Duration = Duration::from_secs(1_800_000_000);

thread_local! {
    /// The clock of the host that is being driven, for a core that reads it afresh.
    static CLOCK: Cell<Instant> = const { Cell::new(Instant::ZERO) };
}

/// Names a call that has been started.
#[derive(Clone, Copy, Debug)]
pub struct Ticket(pub(crate) usize);

pub(crate) struct Pending {
    pub(crate) host: usize,
    pub(crate) deadline: Duration,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Event {
    Tick(usize, u32),
    Gossip,
    Dial(usize, usize),
    Open(End),
    Deliver(End, usize),
    LifelineCut(usize, NodeId),
    Work(usize),
    Disk(usize, u32),
    Transact,
    Poll(usize),
    Cancel(usize),
}

/// A simulated cluster. It panics as soon as a promise is broken.
pub struct World {
    pub(crate) plan: Plan,
    pub(crate) now: Duration,
    pub(crate) rng: Rng,
    events: BinaryHeap<Reverse<(Duration, u64, Event)>>,
    scheduled: u64,
    pub(crate) hosts: Vec<Host>,
    pub(crate) connections: Vec<Connection>,
    pub(crate) outbox: Outbox,
    /// How many messages have been sent.
    pub messages: u64,
    /// The paths, from one host to another, on which nothing arrives.
    pub(crate) cut: BTreeSet<(usize, usize)>,
    /// The same for single lanes.
    pub(crate) stalled: BTreeSet<(usize, usize, usize)>,
    /// For slow paths: the bytes a second that snapshots and writes take, and until when they are busy.
    pub(crate) slow: BTreeMap<(usize, usize), (u64, Duration)>,
    /// Whether gossip now and then names the wrong nodes as alive.
    pub(crate) rumours: bool,
    /// When gossip last carried word from one node to another.
    pub(crate) gossiped: BTreeMap<(usize, usize), Duration>,
    results: Results,
    calls: usize,
    pub(crate) pending: BTreeMap<usize, Pending>,
    pub(crate) ended: BTreeMap<usize, Result<Reply, Error>>,
    pub(crate) referee: Referee,
    pub(crate) disks: DiskRecord,
    pub(crate) workload: Workload,
    pub(crate) tasks: Tasks,
    pub(crate) lists: Lists,
}

impl World {
    /// The hosts of `plan`, with nothing running on them.
    pub fn new(plan: Plan) -> Self {
        let mut rng = Rng::with_seed(plan.seed);
        let host = |host| Host {
            config: plan.config(host),
            process: None,
            life: 0,
            powered: true,
            clock_start: Duration::from_secs(rng.u64(1_000_000..2_000_000)),
            clock_rate: 1000 - plan.drift + plan.drift * rng.u32(0..=2),
            hurt_until: None,
            last_exit: None,
            drive: Drive::default(),
        };
        let mut world = Self {
            hosts: (0..plan.nodes + plan.clients).map(host).collect(),
            plan,
            now: Duration::ZERO,
            rng,
            events: BinaryHeap::new(),
            scheduled: 0,
            connections: Vec::new(),
            outbox: Outbox::default(),
            messages: 0,
            cut: BTreeSet::new(),
            stalled: BTreeSet::new(),
            slow: BTreeMap::new(),
            rumours: false,
            gossiped: BTreeMap::new(),
            results: Results::default(),
            calls: 0,
            pending: BTreeMap::new(),
            ended: BTreeMap::new(),
            referee: Referee::default(),
            disks: DiskRecord::default(),
            workload: Workload::default(),
            tasks: Tasks::default(),
            lists: Lists::default(),
        };
        world.schedule(Duration::ZERO, Event::Gossip);
        world
    }

    /// Starts every host of `plan` in the same instant, and waits until they have settled.
    pub fn settled(plan: Plan) -> Self {
        let mut world = Self::new(plan);
        (0..world.hosts.len()).for_each(|host| world.start(host));
        world.settle();
        world
    }

    /// The settings with which the host's process next starts.
    pub fn config(&mut self, host: usize) -> &mut HostConfig {
        &mut self.hosts[host].config
    }

    /// Starts a process on a host that has none.
    pub fn start(&mut self, host: usize) {
        self.note(format_args!("host {host} starts"));
        let HostConfig { seeds, role, settings, memory, zone, advertise, declarations, takes_jobs } =
            self.config(host).clone();
        let profile = (!self.is_client(host)).then(|| Profile {
            name: host.to_string(),
            address: address_of(advertise),
            role,
            redis: None,
            zone,
            memory,
        });
        let setup = Setup {
            profile,
            settings,
            expected_members: match &seeds {
                Seeds::List(hosts) => hosts.len().max(1),
                Seeds::Dns { expected_members } => *expected_members,
            },
            only_seeds_found: matches!(seeds, Seeds::List(_)),
            may_be_sought: true,
            wall_clock: self.now,
            clock: || CLOCK.get(),
            suspicion: SUSPICION,
            timeout: self.plan.timeout,
            memory,
            partitions: self.plan.partitions,
            entropy: [(); 4].map(|()| self.rng.u64(..)),
        };
        let now = self.hosts[host].clock(self.now);
        let engine = Engine::new(now, setup, Box::new(Table::default()), self.open_disk(host));
        // Of two rivals, the one whose wall clock is ahead counts as the younger.
        engine.shards().set_wall_clock(now, SINCE_1970 + self.now + ms(host as u64 * 37 % 100));
        for declaration in declarations {
            engine.shards().declare(declaration).expect("few caches are declared");
        }

        let place = &mut self.hosts[host];
        let process = Process {
            id: engine.id(),
            engine,
            seeds,
            started: self.now,
            connections: BTreeMap::new(),
            paused_until: Duration::ZERO,
            leaving: false,
            clusters: BTreeSet::new(),
            events: Vec::new(),
            signals: Default::default(),
            runtime: Default::default(),
            jobs: Default::default(),
        };
        if takes_jobs {
            let jobs = process.jobs.clone();
            process.engine.shards().take_jobs(move |job| jobs.lock().push(job));
        }
        assert!(place.process.replace(process).is_none(), "host {host} was already running");
        (place.life, place.powered) = (place.life + 1, true);
        let (life, delay) = (place.life, self.delay());
        self.schedule(delay, Event::Tick(host, life));
        self.discover(host);
    }

    /// The hosts that a running process's seeds name now.
    pub(crate) fn seeds_of(&self, host: usize) -> Vec<usize> {
        match &self.process(host).seeds {
            Seeds::List(hosts) => hosts.clone(),
            Seeds::Dns { .. } => self.up().filter(|&host| !self.is_client(host)).collect(),
        }
    }

    fn discover(&mut self, host: usize) {
        let addresses = self.seeds_of(host).into_iter().map(address_of).collect();
        self.drive(host, |engine, now| {
            engine.observe(now, Observation::Seeds { addresses, complete: true })
        });
    }

    /// The time since the world began.
    pub fn now(&self) -> Duration {
        self.now
    }

    /// The time since the world began at which the host's clock shows `instant`.
    pub fn time_at(&self, host: usize, instant: Instant) -> Duration {
        let Host { clock_start, clock_rate, .. } = self.hosts[host];
        (instant - (Instant::ZERO + clock_start)) * 1000 / clock_rate
    }

    /// Sets the wall clock of the host's process `ahead` of the true time.
    pub fn set_wall_clock(&mut self, host: usize, ahead: Duration) {
        let now = self.hosts[host].clock(self.now);
        self.process(host).engine.shards().set_wall_clock(now, SINCE_1970 + self.now + ahead);
    }

    pub(crate) fn note(&self, what: fmt::Arguments) {
        if self.plan.trace {
            println!("{:>9.4} {what}", self.now.as_secs_f64());
        }
    }

    pub(crate) fn schedule(&mut self, after: Duration, event: Event) {
        self.scheduled += 1;
        self.events.push(Reverse((self.now + after, self.scheduled, event)));
    }

    pub(crate) fn is_client(&self, host: usize) -> bool {
        host >= self.plan.nodes
    }

    /// Whether the host has a process, paused or not.
    pub fn is_up(&self, host: usize) -> bool {
        self.hosts[host].process.is_some()
    }

    pub(crate) fn is_running(&self, host: usize) -> bool {
        self.hosts[host].process.as_ref().is_some_and(|process| process.paused_until <= self.now)
    }

    pub(crate) fn process(&self, host: usize) -> &Process {
        self.hosts[host].process.as_ref().unwrap_or_else(|| panic!("nothing runs on host {host}"))
    }

    /// The id of the host's process.
    pub fn id(&self, host: usize) -> NodeId {
        self.process(host).id
    }

    /// How the host's process is doing.
    pub fn health(&self, host: usize) -> Health {
        let (engine, now) = (&self.process(host).engine, self.hosts[host].clock(self.now));
        engine.shards().health(now, engine.status(now))
    }

    /// The view by which the host's process routes calls.
    pub fn view(&self, host: usize) -> Arc<View> {
        self.process(host).engine.shards().view().expect("it has a view")
    }

    /// How many clusters there have been.
    pub fn clusters(&self) -> usize {
        self.referee.clusters.len()
    }

    /// The hosts of the owner and the backups of `key`, as `host` sees it.
    pub fn holders(&self, host: usize, key: &str) -> Vec<usize> {
        let view = self.view(host);
        let replicas =
            &view.placements[partition_of(key.as_bytes(), self.plan.partitions).index()].replicas;
        replicas
            .iter()
            .filter_map(|&id| view.member(id))
            .map(|member| host_at(member.profile.address))
            .collect()
    }

    /// Has the host's process declare a cache's settings.
    pub fn declare(&mut self, host: usize, declaration: Declaration) {
        self.process(host).engine.shards().declare(declaration).expect("few caches are declared");
    }

    /// Has the host's process listen to a cache's events.
    pub fn subscribe(&mut self, host: usize, cache: &str) {
        self.drive(host, |engine, now| {
            engine.shards().subscribe(now, Some(cache), covey_core::EventKinds::ALL)
        });
    }

    /// The events that the host's process has been told.
    pub fn events(&self, host: usize) -> &[covey_core::Event] {
        &self.process(host).events
    }

    /// How the last process that left the host ended.
    pub fn last_exit(&self, host: usize) -> Option<Result<(), Error>> {
        self.hosts[host].last_exit.clone()
    }

    /// Lets the host's core act, and carries out what it wants done.
    pub(crate) fn drive(&mut self, host: usize, act: impl FnOnce(&mut Engine<Waiting>, Instant)) {
        let now = self.hosts[host].clock(self.now);
        let Some(process) = &mut self.hosts[host].process else { return };
        process.runtime.now.set((self.now, now));
        CLOCK.set(now);
        act(&mut process.engine, now);
        CLOCK.set(Instant::ZERO);
        let notices = process.engine.notices();
        let jobs = mem::take(&mut *process.jobs.lock());
        for job in jobs {
            self.spawn(host, async |caller| jobs::serve(caller, job).await);
        }
        self.schedule_woken();
        let sent = mem::take(&mut *self.outbox.lock());
        sent.into_iter().for_each(|(end, message)| self.post(end, message));
        let ended = mem::take(&mut *self.results.lock());
        ended.into_iter().for_each(|(call, result)| self.end_call(call, result));
        self.wake_disk(host);
        for notice in notices {
            match notice {
                Notice::Dial(Dial { address, .. }) => {
                    let delay = 2 * self.delay();
                    self.schedule(delay, Event::Dial(host, host_at(address)));
                }
                Notice::Garbage(_) => {}
                Notice::Rejoining => {
                    self.note(format_args!("host {host} rejoins with a new id"));
                    self.referee.rejoined.insert(self.id(host));
                    if let Some(process) = &mut self.hosts[host].process {
                        process.id = process.engine.id();
                        self.referee.came_from.insert(process.id, process.clusters.clone());
                    }
                }
                Notice::View(view) => {
                    self.note_heir(host, &view);
                    self.review(host, &view);
                }
                Notice::Left(outcome) => {
                    self.hosts[host].last_exit = Some(outcome);
                    self.check_exit(host);
                    self.close_disk(host);
                    self.exit(host);
                }
                Notice::Event(event) => self.hosts[host]
                    .process
                    .iter_mut()
                    .for_each(|own| own.events.push(event.clone())),
            }
        }
    }

    pub(crate) fn next_call(&self) -> usize {
        self.calls
    }

    /// Starts a call on a host.
    pub fn begin(&mut self, host: usize, op: impl Into<Op>) -> Ticket {
        self.begin_in_order(host, op, covey_core::Order::default())
    }

    /// Starts a write that has a place among others.
    pub fn begin_in_order(
        &mut self,
        host: usize,
        op: impl Into<Op>,
        order: covey_core::Order,
    ) -> Ticket {
        let call = self.calls;
        self.calls += 1;
        self.pending.insert(call, Pending { host, deadline: self.now + self.plan.timeout });
        let (op, results) = (op.into(), self.results.clone());
        self.drive(host, |engine, now| {
            let waiting = || Some(Waiting::World(call, results.clone()));
            let at_hand =
                if let Op::Get { key } = &op { engine.shards().peek(now, key) } else { None };
            let at_hand = at_hand.map(|value| Ok(Reply::Value(value)));
            if let Some(result) = at_hand.or_else(|| {
                engine.shards().call(now, NewCall { order, ..NewCall::new(op, now) }, waiting)
            }) {
                results.lock().push((call, result));
            }
        });
        Ticket(call)
    }

    /// What a host can tell of `key` without asking another.
    pub fn peek(&mut self, host: usize, key: &str) -> Option<Option<bytes::Bytes>> {
        let mut found = None;
        self.drive(host, |engine, now| found = engine.shards().peek(now, key.as_bytes()));
        found
    }

    /// Gives a host a tick, and tells how soon it wants the next.
    pub fn tick(&mut self, host: usize) -> Duration {
        let mut pause = Duration::ZERO;
        self.drive(host, |engine, now| pause = engine.tick(now));
        pause
    }

    /// How many of a host's partitions have a lock, a waiting call, an intent or a decision.
    pub fn partitions_in_transactions(&self, host: usize) -> usize {
        self.process(host).engine.shards().transaction_traces()
    }

    pub(crate) fn end_call(&mut self, call: usize, result: Result<Reply, Error>) {
        assert!(self.pending.remove(&call).is_some(), "a call ended twice");
        self.ended.insert(call, result);
        self.wake_worker(call);
    }

    /// Whether the call has ended.
    pub fn has_ended(&self, ticket: Ticket) -> bool {
        self.ended.contains_key(&ticket.0)
    }

    /// Runs the world until the call ends.
    pub fn result(&mut self, ticket: Ticket) -> Result<Reply, Error> {
        while !self.has_ended(ticket) {
            self.step();
        }
        self.ended.remove(&ticket.0).expect("it has ended")
    }

    /// Makes a call, and runs the world until it ends.
    pub fn call(&mut self, host: usize, op: impl Into<Op>) -> Result<Reply, Error> {
        let ticket = self.begin(host, op);
        self.result(ticket)
    }

    /// Lets the next thing happen.
    pub fn step(&mut self) {
        let Reverse((time, _, event)) = self.events.pop().expect("gossip is always due");
        // No two things happen in one instant, so a history's order is never in doubt.
        self.now = time.max(self.now + Duration::from_micros(1));
        match event {
            Event::Tick(host, life) if self.hosts[host].life == life && self.is_up(host) => {
                if self.is_running(host) {
                    self.check_connections(host);
                    self.tick(host);
                }
                let pause = self.plan.tick.mul_f32(0.5 + self.rng.f32() / 2.0);
                self.schedule(pause, Event::Tick(host, life));
            }
            Event::Tick(..) => {}
            Event::Gossip => {
                self.gossip();
                for host in Vec::from_iter(self.up().filter(|&host| self.is_running(host))) {
                    if matches!(self.process(host).seeds, Seeds::Dns { .. }) {
                        self.discover(host);
                    }
                }
                self.check_owners();
                self.check_deadlines();
                self.schedule(ms(100), Event::Gossip);
            }
            Event::Dial(from, to) => self.dial(from, to),
            Event::Open(end) => self.open(end),
            Event::Deliver(end, lane) => self.deliver(end, lane),
            Event::LifelineCut(host, id) if self.is_running(host) => {
                self.drive(host, |engine, now| engine.observe(now, Observation::LifelineCut(id)))
            }
            Event::LifelineCut(..) => {}
            Event::Work(worker) => self.work(worker),
            Event::Disk(host, life) => self.turn_disk(host, life),
            Event::Transact => self.transact(),
            Event::Poll(task) => self.poll_task(task),
            Event::Cancel(task) => self.cancel_task(task),
        }
    }

    /// Runs the world for a while.
    pub fn run(&mut self, duration: Duration) {
        let until = self.now + duration;
        while self.now < until {
            self.step();
        }
    }

    /// Runs the world until `condition` holds, which it must `within` the time. Tells how long it took.
    #[track_caller]
    pub fn run_until(&mut self, within: Duration, condition: impl Fn(&Self) -> bool) -> Duration {
        let began = self.now;
        while !condition(self) {
            assert!(
                self.now - began < within,
                "still waiting after {within:?}:\n{}",
                self.describe()
            );
            self.run(self.plan.tick);
        }
        self.now - began
    }

    pub(crate) fn up(&self) -> impl Iterator<Item = usize> + use<'_> {
        (0..self.hosts.len()).filter(|&host| self.is_up(host))
    }

    /// Whether every process is settled on one view, which has just the nodes that are up.
    pub fn is_settled(&self) -> bool {
        let nodes = Vec::from_iter(
            self.up().filter(|&host| !self.is_client(host)).map(|host| self.id(host)),
        );
        let whole = |view: Arc<View>| {
            view.members.len() == nodes.len() && nodes.iter().all(|&id| view.member(id).is_some())
        };
        let epochs: Option<BTreeSet<_>> = self
            .up()
            .map(|host| {
                self.process(host)
                    .engine
                    .shards()
                    .view()
                    .filter(|view| whole(view.clone()))
                    .map(|view| (view.cluster, view.epoch))
            })
            .collect();
        epochs.is_some_and(|epochs| epochs.len() == 1)
            && self.up().all(|host| !self.process(host).leaving && self.health(host).settled)
    }

    /// Runs the world until it is settled. The longest way there is to start over after 30 seconds.
    #[track_caller]
    pub fn settle(&mut self) -> Duration {
        self.run_until(ms(60_000), Self::is_settled)
    }

    fn describe(&self) -> String {
        let line = |host| {
            let Health { id, view, trouble, settled, .. } = self.health(host);
            let view = view.map(|view| {
                (
                    view.cluster,
                    view.epoch,
                    Vec::from_iter(view.members.iter().map(|member| member.id)),
                )
            });
            format!("  host {host} {id:?}: settled {settled}, view {view:?}, trouble {trouble:?}\n")
        };
        self.up().map(line).collect()
    }
}
