//! What a wait for a lock does to the lifetimes that a transaction sets or keeps.

use std::time::Duration;

use covey_core::{Life, Limit, Op, Query};

use super::*;

const TTL: Duration = ms(60_000);
const WAIT: Duration = ms(700);

/// Tells a story of a key at each of three owners.
fn tell_of_three(story: impl Fn(&mut World, [&'static str; 3])) {
    tell_of_two(|world, a, b| story(world, [a, b, key_at(world, 2, 0)]));
}

#[track_caller]
fn assert_end_at(world: &mut World, keys: &[&'static str], expected: Duration) {
    for &key in keys {
        let head = Op::Inspect { key: key.into(), query: Query::Head };
        let Ok(Reply::Entry(lookup)) = world.call(CLIENT, head) else { panic!() };
        let end = world.now() + lookup.found.unwrap().ttl.unwrap();
        assert!(end.abs_diff(expected) < ms(30), "{key} ends at {end:?}, not at {expected:?}");
    }
}

/// Runs what `start` starts while an older transaction holds `key` for a long time.
fn hold_up(world: &mut World, key: &str, start: impl FnOnce(&mut World) -> Task<Outcome>) {
    let holder = world.lock(CLIENT, key);
    let task = start(world);
    world.run(WAIT);
    assert!(!world.is_done(&task));
    let release = world.commit(CLIENT, holder, []);
    [release, task].into_iter().for_each(|task| _ = values(world.join(task)));
}

/// Commits `steps` on each key, while the last is held up. So the first waits as a draft, and the
/// second as an intent.
fn write_slowly(world: &mut World, keys: [&'static str; 3], steps: fn(&str, &Txn) -> Vec<Step>) {
    hold_up(world, keys[2], |world| {
        world.spawn(CLIENT, async move |caller| {
            let mut txn = Transaction::new(caller, Mode::Exclusive);
            txn.run(steps(keys[0], &txn).into()).await?;
            txn.commit(keys[1..].iter().flat_map(|key| steps(key, &txn)).collect(), None).await
        })
    });
}

fn put_due(key: &str, left: Duration) -> Step {
    put_living(key, "0", Life { ttl: Limit::due(TTL, left), ..Life::default() })
}

#[test]
fn new_lifetimes_end_together_although_one_part_waited_for_a_lock() {
    tell_of_three(|world, keys| {
        write_slowly(world, keys, |key, _| vec![put_living(key, "0", Life::ttl(TTL))]);
        assert_end_at(world, &keys, world.now() + TTL);
    });
}

#[test]
fn a_new_lifetime_that_a_later_step_keeps_still_starts_at_the_commit() {
    tell_of_three(|world, keys| {
        write_slowly(world, keys, |key, _| vec![put_living(key, "0", Life::ttl(TTL)), incr(key)]);
        assert_end_at(world, &keys, world.now() + TTL);
    });
}

#[test]
fn a_lifetime_does_not_drift_under_transactions_across_partitions() {
    tell_of_two(|world, a, b| {
        [a, b]
            .into_iter()
            .for_each(|key| world.write(CLIENT, put_living(key, "0", Life::ttl(TTL))));
        let end = world.now() + TTL;
        for _ in 0..200 {
            let both = world.batch(CLIENT, [incr(a), incr(b)]);
            values(world.join(both));
        }
        assert_end_at(world, &[a, b], end);
    });
}

#[test]
fn a_kept_lifetime_is_not_prolonged_by_transactions_that_wait() {
    tell_of_three(|world, keys| {
        let end = world.now() + TTL;
        keys.into_iter().for_each(|key| world.write(CLIENT, put_living(key, "0", Life::ttl(TTL))));
        for _ in 0..5 {
            write_slowly(world, keys, |key, _| vec![incr(key)]);
            write_slowly(world, keys, |key, _| vec![put_living(key, "0", Life::KEEP)]);
        }
        assert_end_at(world, &keys, end);
    });
}

#[test]
fn a_deadline_is_not_put_off_while_its_transaction_waits() {
    tell_of_three(|world, keys| {
        let end = world.now() + TTL;
        write_slowly(world, keys, |key, txn| vec![put_due(key, txn.time_left())]);
        assert_end_at(world, &keys, end);
    });
}

#[test]
fn a_deadline_that_travels_with_the_commit_is_not_put_off() {
    tell_of_two(|world, a, b| {
        let end = world.now() + TTL;
        hold_up(world, b, |world| {
            let txn = world.lock(CLIENT, a);
            let steps = [a, b].map(|key| put_due(key, txn.time_left()));
            world.commit(CLIENT, txn, steps)
        });
        assert_end_at(world, &[a, b], end);
    });
}

#[test]
fn a_deadline_is_not_put_off_while_its_plain_write_waits() {
    for host in [0, CLIENT] {
        tell_of_two(|world, a, _| {
            let end = world.now() + TTL;
            hold_up(world, a, |world| world.batch(host, [put_due(a, Plan::of(1).timeout)]));
            assert_end_at(world, &[a], end);
        });
    }
}
