//! A lock ends when its holder fails, and a transaction that has lost one cannot go on.

use std::pin::pin;
use std::task::{Context, Waker};

use covey_core::{Op, partition_of};

use super::*;

#[test]
fn the_lock_of_a_paused_holder_ends_and_its_commit_fails() {
    tell_of_two(|world, a, _| {
        let (txn, began) = (world.lock(CLIENT, a), world.now());
        world.pause(CLIENT, ms(2500));
        world.write(2, put(a, "other"));
        assert!(world.now() - began < ms(1500));
        let commit = world.commit(CLIENT, txn, [put(a, "stale")]);
        assert_eq!(world.join(commit), Err(Error::Conflict));
        assert_eq!(world.read(2, a).unwrap(), "other");
    });
}

#[test]
fn the_lock_of_a_dead_holder_ends() {
    for die in [World::kill, World::power_off] {
        tell_of_two(|world, a, _| {
            let (_txn, began) = (world.lock(CLIENT, a), world.now());
            die(world, CLIENT);
            world.write(2, put(a, "other"));
            assert!(world.now() - began < ms(1500));
        });
    }
}

#[test]
fn a_request_that_arrives_after_its_caller_has_given_up_leaves_no_lock() {
    tell_of_two(|world, a, _| {
        for split in (1000..3200).step_by(200).map(ms) {
            world.split(&[CLIENT]);
            let locked = world.spawn(CLIENT, async move |caller| {
                Transaction::new(caller, Mode::Exclusive).lock(&[a.into()]).await.map(drop)
            });
            world.run(split);
            world.heal();
            world.run(ms(200));
            let began = world.now();
            world.write(2, put(a, "other"));
            assert!(world.now() - began < ms(500), "after {split:?}");
            _ = world.join(locked);
            world.run(ms(2000));
        }
    });
}

#[test]
fn the_lock_of_a_living_holder_lasts_until_its_deadline() {
    for holder in [0, 1, CLIENT] {
        tell_of_two(|world, a, _| {
            let (_txn, began) = (world.lock(holder, a), world.now());
            world.run(ms(3000));
            world.write(2, put(a, "other"));
            assert!((ms(4900)..ms(5500)).contains(&(world.now() - began)));
        });
    }
}

#[test]
fn a_transaction_that_only_read_fails_if_a_lock_has_ended() {
    tell_of_two(|world, a, _| {
        let mut txn = world.lock(CLIENT, a);
        world.kill(0);
        world.write(2, put(a, "other"));
        let released = world.block_on(CLIENT, async move |_| txn.release(None).await);
        assert_eq!(released, Err(Error::Conflict));
    });
}

#[test]
fn a_grant_does_not_wait_for_the_backup_but_the_release_does() {
    tell_of_two(|world, a, _| {
        world.stall(0, 2, Lane::Replication);
        world.begin(0, put(a, "uncommitted"));
        let mut txn = world.lock(CLIENT, a);
        let release = world.spawn(CLIENT, async move |_| txn.release(None).await);
        world.run(ms(100));
        world.kill(0);
        assert_eq!(world.join(release), Err(Error::Conflict));
    });
}

#[test]
fn a_clear_ends_the_locks_that_it_covers() {
    tell_of_two(|world, a, _| {
        let txn = world.lock(CLIENT, a);
        let clear = Op::Clear { partition: partition_of(a.as_bytes(), 64), prefix: "a:".into() };
        assert_eq!(world.call(2, clear), Ok(Reply::Count(1)));
        let commit = world.commit(CLIENT, txn, [put(a, "stale")]);
        assert_eq!(world.join(commit), Err(Error::Conflict));
    });
}

#[test]
fn a_clear_in_slices_ends_the_locks_that_it_covers() {
    let mut world = World::settled(Plan { partitions: 1, ..with_client(1) });
    for batch in 0..40 {
        let puts = (0..1000).map(|nth| put(&format!("a:{}:{batch}:{nth}", nth % 2), "v"));
        values(world.call(1, Op::Write(puts.collect())));
    }
    let (key, txn) = ("a:0:0:0", world.lock(1, "a:0:0:0"));
    let clear = Op::Clear { partition: partition_of(key.as_bytes(), 1), prefix: "a:0:".into() };
    assert_eq!(world.call(1, clear), Ok(Reply::Count(20_000)));
    let commit = world.commit(1, txn, [put(key, "stale")]);
    assert_eq!(world.join(commit), Err(Error::Conflict));
}

/// Has the owner of `key` increment it in a transaction, and loses the reply with the connection.
fn increment_over_a_reconnect(world: &mut World, mut txn: Txn, key: &'static str) {
    world.stall(0, CLIENT, Lane::Calls);
    let task = world.spawn(CLIENT, async move |_| {
        while txn.run([incr(key)].into()).await.is_err() {
            txn.retry().unwrap();
        }
        txn.commit(Default::default(), None).await
    });
    world.run(ms(20));
    world.reconnect(CLIENT, 0);
    world.heal();
    values(world.join(task));
    assert_eq!(world.read(2, key).unwrap(), "1");
}

#[test]
fn a_step_that_is_resent_over_a_new_link_counts_once() {
    // The owner's ticks are rare, so the resend comes before one has ended the lock.
    for is_first in [true, false] {
        tell(Plan { partitions: 64, tick: ms(90), ..with_client(3) }, |world| {
            let (a, b) = (key_at(world, 0, 2), key_at(world, 1, 2));
            for _ in 0..10 {
                world.write(CLIENT, remove(a));
                let txn = world.lock(CLIENT, if is_first { b } else { a });
                increment_over_a_reconnect(world, txn, a);
                world.run(ms(1000));
            }
        });
    }
}

#[test]
fn a_resent_write_that_has_run_gets_its_reply_although_its_key_is_locked() {
    tell_of_two(|world, a, _| {
        world.hold_replies(CLIENT, a);
        let write = world.begin(CLIENT, put(a, "new"));
        world.run(ms(20));
        let _txn = world.lock(2, a);
        world.lose_replies(CLIENT);
        values(world.result(write));
    });
}

#[test]
fn a_waiting_write_whose_link_has_closed_does_not_run() {
    tell_of_two(|world, a, _| {
        let txn = world.lock(0, a);
        world.begin(CLIENT, put(a, "abandoned"));
        world.run(ms(20));
        world.kill(CLIENT);
        world.reset(0, CLIENT);
        let commit = world.commit(0, txn, [put(a, "new")]);
        values(world.join(commit));
        assert_eq!(world.read(2, a).unwrap(), "new");
    });
}

#[test]
fn a_step_that_arrives_after_its_transaction_was_dropped_leaves_no_lock() {
    tell_of_two(|world, a, _| {
        world.stall(CLIENT, 0, Lane::Bulk);
        world.block_on(CLIENT, async move |caller| {
            let mut txn = Transaction::new(caller, Mode::Exclusive);
            let step = pin!(txn.run([put(a, &"x".repeat(100_000))].into()));
            assert!(step.poll(&mut Context::from_waker(Waker::noop())).is_pending());
        });
        world.run(ms(20));
        world.heal();
        world.run(ms(100));
        let began = world.now();
        world.write(2, put(a, "other"));
        assert!(world.now() - began < ms(100));
    });
}

#[test]
fn a_process_that_leaves_lets_go_of_the_locks_that_its_own_calls_wait_for() {
    tell_of_two(|world, a, _| {
        let txn = world.lock(CLIENT, a);
        let write = world.begin(CLIENT, put(a, "waited"));
        world.leave(CLIENT);
        world.run(ms(300));
        let commit = world.commit(CLIENT, txn, [put(a, "new")]);
        assert_eq!(world.join(commit), Err(Error::Stopped));
        values(world.result(write));
    });
}

#[test]
fn the_waiting_calls_of_a_member_that_has_gone_do_not_each_hold_the_key_up() {
    for (goes, within) in [(World::power_off as fn(&mut World, usize), 1200), (World::leave, 200)] {
        tell_of_two(|world, a, _| {
            let holder = world.lock(2, a);
            for _ in 0..3 {
                world.spawn(1, async move |caller| {
                    let mut txn = Transaction::new(caller, Mode::Exclusive);
                    _ = txn.lock(&[a.into()]).await;
                });
            }
            world.run(ms(20));
            goes(world, 1);
            world.run_until(ms(5000), |world| !world.is_up(1));
            let began = world.now();
            let commit = world.commit(2, holder, []);
            _ = world.join(commit);
            world.write(CLIENT, put(a, "new"));
            assert!(world.now() - began < ms(within), "{:?}", world.now() - began);
        });
    }
}
