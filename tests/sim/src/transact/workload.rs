//! Callers that read and append to a few lists, alone and in every kind of transaction.
//!
//! Each appends a number of its own, so a list tells which writes it has had, and in which order.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Action, ClusterId, Condition, Content, Error, Mode, Op, Query, Reply, Step, Steps, Transaction,
    atomically,
};
use fastrand::Rng;

use super::caller::SimCaller;
use super::jobs::{append, found, read, run_script, text};
use crate::check::serial::{Access, Fate, Txn};
use crate::ms;
use crate::world::{Event, World};

/// The first two share a partition. The later ones are written less, and so have near copies.
pub(crate) const LISTS: [&str; 6] = ["l:{0}a", "l:{0}b", "l:1", "l:2", "l:3", "l:4"];

/// The most tasks in one process, so that calls do not pile up behind a fault.
const MAX_TASKS: usize = 4;

/// A transaction that has ended, in one cluster unless that changed meanwhile.
pub(crate) struct Told {
    pub(crate) cluster: Option<ClusterId>,
    pub(crate) txn: Txn,
    pub(crate) error: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Lists {
    pub(crate) history: Rc<RefCell<Vec<Told>>>,
    /// The longest time between two transactions, or `None` while there are none.
    pub(crate) pace: Option<Duration>,
    last_id: u32,
}

/// One transaction. It enters the history when it is dropped, however that comes about.
struct Run {
    caller: SimCaller,
    rng: Rng,
    /// How many digits its number is written with.
    width: usize,
    told: Told,
    history: Rc<RefCell<Vec<Told>>>,
    trace: bool,
}

impl Drop for Run {
    fn drop(&mut self) {
        let (now, began_in) = (self.cluster(), self.told.cluster);
        let txn = Txn { ended: self.caller.world_time(), ..self.told.txn.clone() };
        let error = self.told.error.take();
        if self.trace {
            println!("{:>9.4} {txn} {error:?}", txn.ended.as_secs_f64());
        }
        let cluster = now.filter(|_| began_in.is_none() || began_in == now);
        self.history.borrow_mut().push(Told { cluster, txn, error });
    }
}

type Seen = Result<Vec<String>, Error>;

#[derive(Clone, Copy, Debug)]
enum Kind {
    Plain,
    Batch,
    Guarded,
    Interactive,
    Released,
    Script,
}

impl Run {
    fn cluster(&self) -> Option<ClusterId> {
        self.caller.shards.view().map(|view| view.cluster)
    }

    fn element(&self) -> String {
        format!("{:01$},", self.told.txn.id, self.width)
    }

    fn steps(&self) -> Steps {
        let step =
            |it: &Access| if it.appends { append(it.key, &self.element()) } else { read(it.key) };
        self.told.txn.accesses.iter().map(step).collect()
    }

    fn think(&mut self) -> u64 {
        [0, 0, 0, 0, 1, 1, 5, 40][self.rng.usize(..8)]
    }

    async fn run(mut self, kind: Kind) {
        self.told.txn.fate = Fate::Unknown;
        let seen = match kind {
            Kind::Plain => self.plain().await,
            Kind::Batch => atomically(self.caller.clone(), self.steps()).await.and_then(found),
            Kind::Guarded => self.guarded().await,
            Kind::Interactive => self.interactive(true).await,
            Kind::Released => self.interactive(false).await,
            Kind::Script => self.script().await,
        };
        let txn = &mut self.told.txn;
        match seen {
            Ok(seen) if seen.is_empty() => txn.fate = Fate::Failed,
            Ok(seen) => {
                assert_eq!(seen.len(), txn.accesses.len());
                txn.fate = Fate::Committed;
                for (access, list) in txn.accesses.iter_mut().zip(seen) {
                    let numbers = list.split_terminator(',').map(|it| it.parse().expect("digits"));
                    access.saw = numbers.collect();
                }
            }
            Err(error) => {
                txn.fate = if error == Error::OutcomeUnknown { txn.fate } else { Fate::Failed };
                self.told.error = Some(error);
            }
        }
    }

    async fn plain(&mut self) -> Seen {
        let step = self.steps().remove(0);
        let op = if step.action.changes() { step.into() } else { Op::Get { key: step.key } };
        match self.caller.call(op).await? {
            Reply::Value(value) => Ok(vec![text(value.as_deref())]),
            reply => found(reply),
        }
    }

    /// Reads its first key beforehand, and then depends on that key's version. It sees nothing if
    /// that has changed.
    async fn guarded(&mut self) -> Seen {
        self.told.txn.accesses[0].appends = false;
        let mut steps = self.steps();
        let key = steps[0].key.clone();
        let inspect = Op::Inspect { key: key.clone(), query: Query::Value };
        let Reply::Entry(lookup) = self.caller.call(inspect).await? else { panic!("no entry") };
        let think = ms(self.think());
        self.caller.sleep(think).await;
        steps[0] = Step::new(key, Action::Check).when(Condition::Version(lookup.version));
        let mut seen = match atomically(self.caller.clone(), steps).await? {
            Reply::Unmet(_) => return Ok(Vec::new()),
            reply => found(reply)?,
        };
        if let Some(Content::Plain { value, .. }) = lookup.found.map(|found| found.content) {
            seen[0] = text(value.as_deref());
        }
        Ok(seen)
    }

    async fn interactive(&mut self, commits: bool) -> Seen {
        let steps = self.steps();
        let is_shared = !steps.iter().any(|step| step.action.changes()) && self.rng.bool();
        let mode = if is_shared { Mode::Shared } else { Mode::Exclusive };
        let mut txn = Transaction::new(self.caller.clone(), mode);
        self.told.txn.accesses.iter_mut().for_each(|access| access.appends &= commits);
        loop {
            self.told.txn.fate = Fate::Failed;
            match self.attempt(&mut txn, &steps, commits).await {
                Err(Error::Conflict) => txn.retry()?,
                seen => return seen,
            }
        }
    }

    /// Locks some keys, and runs the steps in rounds of any size.
    async fn attempt(
        &mut self,
        txn: &mut Transaction<SimCaller>,
        mut steps: &[Step],
        commits: bool,
    ) -> Seen {
        let locked = steps.iter().filter(|_| self.rng.bool()).map(|step| step.key.clone());
        txn.lock(&Vec::<Bytes>::from_iter(locked)).await?;
        let (last, mut seen) =
            (if commits { self.rng.usize(..=steps.len()) } else { 0 }, Vec::new());
        while steps.len() > last {
            let round;
            (round, steps) = steps.split_at(self.rng.usize(1..=steps.len() - last));
            seen.extend(found(txn.run(round.into()).await?)?);
            let think = ms(self.think());
            self.caller.sleep(think).await;
        }
        if commits {
            self.told.txn.fate = Fate::Unknown;
            seen.extend(found(txn.commit(steps.into(), None).await?)?);
        } else {
            txn.release(None).await?;
        }
        Ok(seen)
    }

    async fn script(&mut self) -> Seen {
        let mut words = Vec::new();
        for Access { key, appends, .. } in self.told.txn.accesses.clone() {
            words.push(if appends { format!("{key}+{}", self.element()) } else { key.into() });
            words.push(format!("@{}", self.think()));
        }
        run_script(self.caller.clone(), &words.join(" ")).await
    }
}

impl World {
    /// Has some process begin a transaction on the lists, at most `pace` after the last.
    pub fn start_transactions(&mut self, pace: Duration) {
        self.lists.pace = Some(pace);
        self.schedule(Duration::ZERO, Event::Transact);
    }

    pub(crate) fn transact(&mut self) {
        if let Some(pace) = self.lists.pace {
            self.invent_transaction();
            let pause = pace.mul_f32(self.rng.f32());
            self.schedule(pause, Event::Transact);
        }
    }

    /// Begins a few transactions at once, and runs the world to some step in the middle of them.
    pub(crate) fn crowd(&mut self) {
        if self.lists.pace.is_some() {
            (0..self.rng.usize(2..10)).for_each(|_| self.invent_transaction());
            let lead = (self.plan.delay * 10).mul_f32(self.rng.f32());
            self.run(lead);
        }
    }

    fn invent_transaction(&mut self) {
        let host = self.rng.usize(..self.hosts.len());
        if !self.takes_calls(host) || self.tasks.count_on(host) >= MAX_TASKS {
            return;
        }
        let (kind, writes) = match self.rng.u8(..20) {
            0..3 => (Kind::Plain, false),
            3..5 => (Kind::Plain, true),
            5..9 => (Kind::Batch, false),
            9..12 => (Kind::Batch, true),
            12..14 => (Kind::Guarded, true),
            14..16 => (Kind::Interactive, true),
            16 => (Kind::Released, self.rng.bool()),
            _ => (Kind::Script, true),
        };
        // Only members forward.
        let is_barred = matches!(kind, Kind::Script) && self.is_client(host);
        let kind = if is_barred { Kind::Interactive } else { kind };
        let count = if matches!(kind, Kind::Plain) { 1 } else { self.rng.usize(1..=4) };
        let mut accesses = Vec::<Access>::new();
        for _ in 0..count {
            let appends = writes && (count == 1 || self.rng.u8(..3) > 0);
            let among = if appends && self.rng.bool() { 4 } else { LISTS.len() };
            let key = LISTS[self.rng.usize(..among)];
            if !accesses.iter().any(|earlier| earlier.key == key && earlier.appends) {
                accesses.push(Access { key, appends, saw: Vec::new() });
            }
        }
        let task = self.begin_transaction(host, kind, accesses);
        if self.rng.u8(..12) == 0 {
            let patience = (self.plan.delay * 8).mul_f32(self.rng.f32());
            self.schedule(patience, Event::Cancel(task));
        }
    }

    fn begin_transaction(&mut self, host: usize, kind: Kind, accesses: Vec<Access>) -> usize {
        self.lists.last_id += 1;
        let (id, rng, history) = (self.lists.last_id, self.rng.fork(), self.lists.history.clone());
        self.note(format_args!("host {host} begins transaction {id}: {kind:?}"));
        let (width, trace) = (if self.plan.disk.is_some() { 60 } else { 1 }, self.plan.trace);
        let task = self.spawn(host, async move |caller| {
            let (began, fate) = (caller.world_time(), Fate::Failed);
            let txn = Txn { id, began, ended: began, fate, accesses };
            let told = Told { cluster: None, txn, error: None };
            let mut run = Run { caller, rng, width, told, history, trace };
            run.told.cluster = run.cluster();
            run.run(kind).await
        });
        task.id
    }

    /// Has each process in turn read all the lists at once.
    pub(crate) fn read_lists(&mut self) {
        if self.lists.last_id == 0 {
            return;
        }
        for host in Vec::from_iter(self.up().chain(self.up().take(1))) {
            let accesses = LISTS.map(|key| Access { key, appends: false, saw: Vec::new() });
            self.begin_transaction(host, Kind::Batch, accesses.into());
            self.run_until(2 * self.plan.timeout, |world| world.tasks.is_empty());
        }
    }

    /// The errors that transactions have had.
    pub(crate) fn transaction_failures(&self) -> Vec<Error> {
        self.lists.history.borrow().iter().filter_map(|told| told.error.clone()).collect()
    }

    /// Checks that no key is left blocked, and that nothing is left of any transaction.
    pub(crate) fn check_nothing_is_left(&mut self) {
        let is_clear = |world: &Self| {
            world.up().all(|host| world.process(host).engine.shards().transaction_traces() == 0)
        };
        // A lock whose abort was lost lasts until its deadline.
        self.run_until(self.plan.timeout + ms(2500), is_clear);
        if self.lists.last_id > 0 {
            let (host, began) = (self.up().last().expect("a process is up"), self.now);
            let steps =
                LISTS.map(|key| Step::new(key.into(), Action::Remove)).into_iter().collect();
            let removed = self.block_on(host, async |caller| atomically(caller, steps).await);
            assert!(matches!(removed, Ok(Reply::Written(_))), "{removed:?} in a settled cluster");
            assert!(self.now - began < ms(100) + self.plan.delay * 60, "a key was left blocked");
            self.run_until(ms(2500), is_clear);
        }
    }
}
