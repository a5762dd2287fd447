//! A named lock has one holder at a time, each with a greater token, in the order in which they asked.

use std::cell::{Cell, RefCell};
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use covey_core::{
    Action, Caller, Claimant, Database, Error, Instant, LOCK_LEASE, LockAction, Op, PartitionId,
    Reply, Step, lock_key,
};
use covey_sim::{Plan, SimCaller, Task, World, ms};

use crate::cast::*;
use crate::storm::{DRIFT, tell_of_storms};

const CLIENT: usize = 3;
const NAME: &str = "leader";

// These are the times of `covey::Lock`, which `Attempt` mirrors.
const TRUST: Duration = ms(3500);
const RENEW_EVERY: Duration = ms(500);
const ASK_EVERY: Duration = ms(50);

const FOREVER: Duration = ms(1_000_000);

/// The time in which an attempt could count on the lock, or on its place in the queue.
#[derive(Clone, Copy, Debug)]
struct Lease {
    host: usize,
    /// When the attempt began, and when it learnt of this lease, in true time.
    asked: Duration,
    from: Duration,
    /// On the host's clock, so it also passes for a process that is paused or dead.
    until: Instant,
    /// 0 for a place.
    token: i64,
}

/// Every lease of the lock, in the order in which they began.
#[derive(Clone, Default)]
struct History {
    leases: Rc<RefCell<Vec<Lease>>>,
    attempts: Rc<Cell<u64>>,
}

struct Attempt {
    caller: SimCaller,
    history: History,
    host: usize,
    by: Claimant,
    asked: Duration,
    /// Its latest in the history.
    lease: Option<usize>,
}

impl Attempt {
    /// Tells the token, and whether the lock has changed.
    async fn call(&self, action: LockAction) -> Result<(i64, bool), Error> {
        let step = Step::new(lock_key(NAME), Action::Lock { by: self.by, action });
        match self.caller.call(step.into()).await? {
            Reply::Written(effects) => Ok((effects[0].number, true)),
            Reply::Unmet(effects) => Ok((effects[0].number, false)),
            reply => panic!("{reply:?}"),
        }
    }

    fn begin_lease(&mut self, token: i64, sent: Instant) {
        self.end_lease();
        let (Self { host, asked, .. }, mut leases) = (&*self, self.history.leases.borrow_mut());
        let from = self.caller.world_time();
        leases.push(Lease { host: *host, asked: *asked, from, until: sent + TRUST, token });
        self.lease = Some(leases.len() - 1);
    }

    /// Moves the end of its lease, unless that has passed. Tells whether it had not.
    fn move_end(&self, until: Instant) -> bool {
        let mut leases = self.history.leases.borrow_mut();
        let lease = self.lease.map(|at| &mut leases[at]);
        lease.filter(|it| self.caller.now() < it.until).map(|it| it.until = until).is_some()
    }

    fn end_lease(&self) {
        self.move_end(self.caller.now());
    }

    /// Tells when it sent the request that got the lock.
    async fn acquire(&mut self, how: LockAction) -> Result<Option<Instant>, Error> {
        loop {
            let sent = self.caller.now();
            match (self.call(how).await?, how) {
                ((token @ 1.., _), _) if self.caller.now() + RENEW_EVERY < sent + TRUST => {
                    self.begin_lease(token, sent);
                    return Ok(Some(sent));
                }
                ((1.., _), _) => self.release().await?,
                ((0, _), LockAction::Try) => return Ok(None),
                (_, LockAction::Try) => self.caller.sleep(ASK_EVERY).await,
                ((_, is_changed), _) => {
                    if is_changed && !self.move_end(sent + TRUST) {
                        self.begin_lease(0, sent);
                    }
                    self.caller.call(Op::AwaitTurn { key: lock_key(NAME), by: self.by }).await?;
                }
            }
        }
    }

    /// Renews the lock that it asked for at `sent`, until it has had it for `duration` or has lost it.
    async fn keep(&self, mut sent: Instant, duration: Duration) {
        let done = self.caller.now() + duration;
        loop {
            let pause = (sent + RENEW_EVERY - self.caller.now()).max(ASK_EVERY);
            self.caller.sleep(pause.min(done - self.caller.now())).await;
            let now = self.caller.now();
            if now >= done.min(sent + TRUST) {
                return;
            }
            match self.call(LockAction::Renew).await {
                Ok((1.., _)) if self.move_end(now + TRUST) => sent = now,
                Err(error) if error != Error::Stopped => {}
                _ => return,
            }
        }
    }

    async fn release(&self) -> Result<(), Error> {
        self.end_lease();
        self.call(LockAction::Release).await.map(drop)
    }
}

impl History {
    /// Makes one attempt to hold the lock for `duration`.
    async fn attempt(&self, caller: &SimCaller, host: usize, how: LockAction, duration: Duration) {
        self.attempts.update(|count| count + 1);
        let mut by = Claimant([0; _]);
        by.0[..8].copy_from_slice(&self.attempts.get().to_le_bytes());
        let (caller, history, asked) = (caller.clone(), self.clone(), caller.world_time());
        let mut attempt = Attempt { caller, history, host, by, asked, lease: None };
        match attempt.acquire(how).await {
            Ok(Some(sent)) => attempt.keep(sent, duration).await,
            Ok(None) => return,
            Err(_) => {}
        }
        _ = attempt.release().await;
    }

    /// Has `host` wait for the lock and hold it for `duration`. It asks again after an error.
    fn ask(&self, world: &mut World, host: usize, duration: Duration) -> Task<()> {
        let (history, before) = (self.clone(), self.holds().len());
        world.spawn(host, async move |caller| {
            while !history.holds()[before..].iter().any(|hold| hold.host == host) {
                history.attempt(&caller, host, LockAction::Wait, duration).await;
                caller.sleep(ASK_EVERY).await;
            }
        })
    }

    /// Has `host` take the lock and keep it.
    #[track_caller]
    fn take(&self, world: &mut World, host: usize) -> Task<()> {
        let task = self.ask(world, host, FOREVER);
        self.run_until_held(world, host, 2 * LOCK_LEASE);
        task
    }

    #[track_caller]
    fn run_until_held(&self, world: &mut World, host: usize, within: Duration) {
        world.run_until(within, |world| self.holder(world) == Some(host));
    }

    fn holds(&self) -> Vec<Lease> {
        self.leases.borrow().iter().copied().filter(|lease| lease.token > 0).collect()
    }

    fn holder(&self, world: &World) -> Option<usize> {
        self.holds().last().filter(|hold| world.now() < hold.end(world)).map(|hold| hold.host)
    }

    fn check_holders(&self, world: &World) {
        for pair in self.holds().windows(2) {
            let end = pair[0].end(world);
            assert!(end <= pair[1].from, "two holders until {end:?}: {pair:?}");
            assert!(pair[0].token < pair[1].token, "the token did not rise: {pair:?}");
        }
    }

    /// A queue goes with its partition, so `is_lost` tells whether that may have been lost in a span.
    fn check_order(&self, world: &World, is_lost: impl Fn(Range<Duration>) -> bool) {
        for hold in self.holds() {
            for place in self.leases.borrow().iter().filter(|lease| lease.token == 0) {
                let is_ahead = place.from < hold.asked && hold.from < place.end(world);
                assert!(!is_ahead || is_lost(place.asked..hold.from), "{hold:?} passed {place:?}");
            }
        }
    }
}

impl Lease {
    fn end(&self, world: &World) -> Duration {
        world.time_at(self.host, self.until)
    }
}

/// Tells a story of the lock's owner, its backup and a third node. The story ends its own tasks.
fn tell_of_a_lock(backups: u8, story: impl Fn(&mut World, &History, [usize; 3])) {
    tell(Plan { partitions: 1, drift: DRIFT, ..with_backups(3, backups) }, |world| {
        let (history, owner) = (History::default(), world.roles("a:k").0);
        let backup = world.roles("a:k").1;
        story(world, &history, [owner, backup, 3 - owner - backup]);
        history.check_holders(world);
    });
}

#[test]
fn a_lock_has_one_holder_at_a_time_whatever_the_fault() {
    const CALM: Duration = ms(8000);
    tell_of_storms(|storm| {
        let history = History::default();
        storm.rage(CALM, |world, host, mut rng| {
            let history = history.clone();
            world.spawn(host, async move |caller| {
                loop {
                    let how = if rng.u8(..4) == 0 { LockAction::Try } else { LockAction::Wait };
                    let longest = [20, 300, 3000][rng.usize(..3)];
                    history.attempt(&caller, host, how, ms(rng.u64(..longest))).await;
                    caller.sleep(ms(rng.u64(1..300))).await;
                }
            })
        });
        history.check_holders(&storm.world);
        history.check_order(&storm.world, |span| storm.has_loss_in(span));
        let calm_began = storm.world.now() - storm.plan.timeout - CALM;
        assert!(history.holds().last().unwrap().from > calm_began, "the lock is stuck");
    });
}

#[test]
fn waiters_get_the_lock_in_their_order_without_delay_across_a_failover() {
    tell_of_a_lock(1, |world, history, [owner, backup, other]| {
        history.ask(world, CLIENT, ms(6000));
        history.run_until_held(world, CLIENT, 2 * LOCK_LEASE);
        let waiters = [other, CLIENT, backup];
        let tasks = waiters.map(|host| {
            world.run(ms(100));
            history.ask(world, host, ms(10))
        });
        world.power_off(owner);
        tasks.into_iter().for_each(|task| world.join(task));
        let holds = history.holds();
        assert_eq!(Vec::from_iter(holds[1..].iter().map(|hold| hold.host)), waiters);
        assert!(holds[0].end(world) - holds[0].from > ms(5800), "the holder lost it");
        assert!(holds.windows(2).all(|pair| pair[1].from - pair[0].end(world) < ms(50)));
    });
}

#[test]
fn a_lock_is_free_soon_after_its_holder_dies_is_paused_or_is_cut_off() {
    let faults: [fn(&mut World); 3] = [
        |world| world.kill(CLIENT),
        |world| world.pause(CLIENT, ms(7000)),
        |world| world.split(&[CLIENT]),
    ];
    for fault in faults {
        tell_of_a_lock(1, |world, history, [.., other]| {
            history.take(world, CLIENT);
            let waiter = history.ask(world, other, FOREVER);
            world.run(ms(1200));
            fault(world);
            history.run_until_held(world, other, LOCK_LEASE + ms(1200));
            world.heal();
            world.run(ms(4000));
            assert_eq!(history.holder(world), Some(other));
            world.cancel(waiter);
        });
    }
}

#[test]
fn a_waiter_that_dies_holds_the_queue_up_for_one_lease_at_most() {
    tell_of_a_lock(1, |world, history, [_, backup, other]| {
        history.ask(world, backup, ms(500));
        history.run_until_held(world, backup, 2 * LOCK_LEASE);
        history.ask(world, CLIENT, FOREVER);
        world.run(ms(100));
        history.ask(world, other, ms(500));
        world.kill(CLIENT);
        history.run_until_held(world, other, LOCK_LEASE + ms(1200));
    });
}

#[test]
fn a_lost_partition_waits_out_its_holder_and_a_slower_wall_clock_gives_a_greater_token() {
    tell_of_a_lock(0, |world, history, [owner, _, other]| {
        world.run(2 * LOCK_LEASE);
        world.set_wall_clock(owner, ms(3500));
        history.take(world, CLIENT);
        world.split(&[CLIENT]);
        world.kill(owner);
        let next = history.take(world, other);
        world.cancel(next);
    });
}

#[test]
fn a_cluster_that_starts_over_waits_out_a_holder_that_its_copy_may_not_know() {
    for survivor in 0..3 {
        tell_of_a_lock(1, |world, history, hosts| {
            let (survivor, owner) = (hosts[survivor], hosts[0]);
            history.ask(world, survivor, ms(100));
            world.run(ms(5000));
            // The others go on without it, so what it has of the lock is out of date.
            world.split(&[survivor]);
            world.run(ms(2000));
            world.set_wall_clock(owner, ms(2500));
            history.take(world, CLIENT);
            hosts.into_iter().filter(|&it| it != survivor).for_each(|it| world.power_off(it));
            world.run(ms(600));
            world.start_over(survivor).unwrap();
            let next = history.take(world, survivor);
            world.cancel(next);
        });
    }
}

#[test]
fn a_token_rises_after_its_entry_has_expired_under_a_faster_wall_clock() {
    tell_of_a_lock(1, |world, history, [owner, ..]| {
        for ahead in [3900, 0] {
            world.set_wall_clock(owner, ms(ahead));
            let task = history.ask(world, CLIENT, ms(1));
            world.join(task);
            world.run(2 * LOCK_LEASE + ms(300));
        }
        assert_eq!(history.holds().len(), 2);
    });
}

#[test]
fn neither_a_clear_nor_a_handover_frees_a_lock() {
    tell_of_a_lock(1, |world, history, [owner, _, other]| {
        let tasks = [history.take(world, CLIENT), history.ask(world, other, FOREVER)];
        for prefix in [Database::ALL, &Database::default().prefix(b""), b"lock:"] {
            let clear = Op::Clear { partition: PartitionId(0), prefix: prefix.to_vec().into() };
            assert_eq!(world.call(other, clear), Ok(Reply::Count(0)));
        }
        world.restart(owner);
        world.run(2 * LOCK_LEASE);
        assert_eq!((history.holder(world), history.holds().len()), (Some(CLIENT), 1));
        tasks.into_iter().for_each(|task| world.cancel(task));
    });
}

#[test]
fn a_clear_whose_prefix_reaches_a_lock_is_refused() {
    tell_of_a_lock(1, |world, history, _| {
        let task = history.take(world, CLIENT);
        for prefix in ["".into(), Database::INTERNAL.prefix(b"lo"), lock_key(NAME)] {
            let outcome = world.call(CLIENT, Op::Clear { partition: PartitionId(0), prefix });
            assert!(matches!(outcome, Err(Error::Invalid(_))), "{outcome:?}");
        }
        world.cancel(task);
    });
}
