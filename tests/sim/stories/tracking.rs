//! A write to a tracked key returns only once the tracking host knows of it, or knows that it may not.

use std::time::Duration;

use covey_core::{Invalidation, Op, Reply, Signal, TICK, partition_of};
use covey_sim::{Plan, Task, World, ms};
use fastrand::Rng;

use crate::cast::*;
use crate::transactions::{Outcome, Transact};

const CLIENT: usize = 3;
const KEY: &str = "a:k";
const LEASE: Duration = ms(500);

/// Long enough for a few round trips, and well within a lease.
const A_WHILE: Duration = ms(100);

#[derive(Clone, Copy, PartialEq)]
enum By {
    Key,
    Prefix,
}

fn start(world: &mut World, tracker: usize, by: By) {
    world.start_tracking(tracker, Vec::from_iter((by == By::Prefix).then(|| KEY.into())));
    world.run_until(LEASE, |world| world.hears_all(tracker));
    if by == By::Key {
        track(world, tracker, KEY);
    }
    world.take_signals(tracker);
}

fn track(world: &mut World, tracker: usize, key: &str) {
    assert_eq!(world.call(tracker, Op::Track { key: key.to_owned().into() }), Ok(Reply::Count(1)));
}

/// Tells a story of the key's owner and of a tracker that has no copy of it.
fn tell_from_afar(by: By, story: impl Fn(&mut World, usize, usize)) {
    tell(with_client(3), |world| {
        let (owner, _, tracker) = world.roles(KEY);
        start(world, tracker, by);
        story(world, owner, tracker);
    });
}

fn invalidations(world: &mut World, tracker: usize) -> Vec<Invalidation> {
    let pick = |signal| if let Signal::Invalidation(it) = signal { Some(it) } else { None };
    world.take_signals(tracker).into_iter().filter_map(pick).collect()
}

fn has_lapsed(world: &mut World, tracker: usize) -> bool {
    world.take_signals(tracker).iter().any(|signal| matches!(signal, Signal::Lapse))
}

/// A key of another partition, which nobody tracks.
fn elsewhere(world: &World) -> String {
    let mut keys = (0..).map(|index| format!("b:{index}"));
    keys.find(|key| world.roles(key).0 != world.roles(KEY).0).unwrap()
}

type Write = fn(&mut World, usize) -> Task<Outcome>;

fn alone(world: &mut World, host: usize) -> Task<Outcome> {
    world.batch(host, [put(KEY, "new")])
}

fn in_transaction(world: &mut World, host: usize, [first, second]: [&str; 2]) -> Task<Outcome> {
    let txn = world.lock(host, first);
    world.commit(host, txn, [put(first, "new"), put(second, "new")])
}

fn as_decider(world: &mut World, host: usize) -> Task<Outcome> {
    in_transaction(world, host, [KEY, &elsewhere(world)])
}

fn as_participant(world: &mut World, host: usize) -> Task<Outcome> {
    in_transaction(world, host, [&elsewhere(world), KEY])
}

fn by_a_clear(world: &mut World, host: usize) -> Task<Outcome> {
    let partition = partition_of(KEY.as_bytes(), Plan::of(1).partitions);
    world.spawn(host, async move |caller| {
        caller.call(Op::Clear { partition, prefix: "a:".into() }).await
    })
}

/// Tells a story of a tracker and a write that has just begun, for each way to track and to write.
fn tell_of_each_write(story: impl Fn(&mut World, usize, Task<Outcome>)) {
    let writes: [Write; 4] = [alone, as_decider, as_participant, by_a_clear];
    for (by, write) in [By::Key, By::Prefix].into_iter().flat_map(|by| writes.map(|it| (by, it))) {
        // Without a backup, an owner's own write could commit on the spot.
        for (backups, tracker_owns) in [(0, false), (0, true), (1, false), (1, true)] {
            tell_seeded(with_backups(3, backups), |world, seed| {
                let (owner, _, other) = world.roles(KEY);
                let tracker = if tracker_owns { owner } else { other };
                world.write(CLIENT, put(KEY, "old"));
                start(world, tracker, by);
                let write = write(world, [owner, other, CLIENT][seed as usize % 3]);
                story(world, tracker, write);
            });
        }
    }
}

/// Checks that `write` waits until the tracker acknowledges, and no longer. Gives what that was told.
#[track_caller]
fn assert_waits_for(world: &mut World, tracker: usize, write: Task<Outcome>) -> Vec<Invalidation> {
    world.run(A_WHILE);
    assert!(!world.is_done(&write), "the write did not wait");
    let told = invalidations(world, tracker);
    told.iter().for_each(|invalidation| world.acknowledge(tracker, invalidation));
    world.run_until(A_WHILE, |world| world.is_done(&write));
    world.join(write).unwrap();
    told
}

/// Writes the key from `host`, and checks that the tracker doubts what it has read by the next tick.
#[track_caller]
fn assert_lapses_in_time(world: &mut World, host: usize, tracker: usize) {
    world.write(host, put(KEY, "new"));
    world.run(TICK);
    assert!(has_lapsed(world, tracker));
}

#[test]
fn a_write_returns_once_the_tracker_has_acknowledged_it() {
    tell_of_each_write(|world, tracker, write| {
        let told = assert_waits_for(world, tracker, write);
        assert!(told.iter().all(|it| it.key.as_ref().is_none_or(|key| key == KEY && it.written)));
    });
}

#[test]
fn a_tracker_that_never_acknowledges_delays_a_write_by_one_lease_at_most() {
    tell_of_each_write(|world, tracker, write| {
        let took = world.run_until(LEASE + ms(40), |world| world.is_done(&write));
        assert!(took > LEASE / 2, "{took:?}");
        world.join(write).unwrap();
        assert!(!invalidations(world, tracker).is_empty());
    });
}

#[test]
fn a_key_is_tracked_for_one_write_and_a_prefix_for_all_that_it_covers() {
    for (by, expected) in [(By::Key, vec![KEY]), (By::Prefix, vec![KEY, KEY, "a:key"])] {
        tell_from_afar(by, |world, _, tracker| {
            [KEY, KEY, "a:key", "a:other"]
                .into_iter()
                .for_each(|key| world.write(CLIENT, put(key, "new")));
            let keys = invalidations(world, tracker).into_iter().map(|it| it.key.unwrap());
            assert_eq!(Vec::from_iter(keys), expected);
        });
    }
}

#[test]
fn a_tracker_that_reads_nothing_keeps_its_leases() {
    tell_from_afar(By::Key, |world, owner, tracker| {
        world.run(ms(8000));
        assert!(!has_lapsed(world, tracker));
        let write = alone(world, owner);
        assert_waits_for(world, tracker, write);
    });
}

#[test]
fn a_tracker_that_is_cut_off_lapses_before_a_write_has_long_returned() {
    let cuts: [fn(&mut World, usize, usize); 3] =
        [|world, _, tracker| world.split(&[tracker]), World::cut, World::cut_one_way];
    for (by, cut) in [By::Key, By::Prefix].into_iter().flat_map(|by| cuts.map(|cut| (by, cut))) {
        tell_from_afar(by, |world, owner, tracker| {
            cut(world, owner, tracker);
            assert_lapses_in_time(world, owner, tracker);
            assert!(!world.hears_all(tracker));
            world.heal();
            world.run_until(LEASE, |world| world.hears_all(tracker));
            assert!(has_lapsed(world, tracker));
        });
    }
}

#[test]
fn an_owner_that_has_closed_a_link_still_waits_for_the_tracker_s_lease() {
    for by in [By::Key, By::Prefix] {
        tell_from_afar(by, |world, owner, tracker| {
            world.cut(owner, tracker);
            world.reset(owner, tracker);
            world.run(3 * TICK);
            assert_lapses_in_time(world, owner, tracker);
        });
    }
}

#[test]
fn a_tracker_that_owns_everything_lapses_with_its_own_lease() {
    tell(Plan { witnesses: 2, ..with_backups(3, 0) }, |world| {
        start(world, 0, By::Key);
        world.split(&[0]);
        world.run_until(LEASE + TICK, |world| !world.hears_all(0));
    });
}

#[test]
fn a_tracker_lapses_before_the_successor_of_a_dead_owner_writes() {
    for crash in [World::kill, World::power_off] {
        tell_from_afar(By::Key, |world, owner, tracker| {
            crash(world, owner);
            // An owner that is known dead leaves the view before its near lease has run out.
            assert_lapses_in_time(world, tracker, tracker);
        });
    }
}

#[test]
fn a_new_link_is_a_lapse_and_carries_the_prefixes_again() {
    tell_from_afar(By::Prefix, |world, owner, tracker| {
        world.reconnect(tracker, owner);
        world.run(2 * LEASE);
        assert!(has_lapsed(world, tracker) && world.hears_all(tracker));
        let write = alone(world, owner);
        assert_waits_for(world, tracker, write);
    });
}

#[test]
fn a_handover_invalidates_and_the_successor_waits_for_that() {
    tell_from_afar(By::Key, |world, owner, tracker| {
        world.leave(owner);
        world.run_until(LEASE, |world| world.holders(tracker, KEY)[0] != owner);
        let write = alone(world, tracker);
        let told = assert_waits_for(world, tracker, write);
        assert!(matches!(told[..], [Invalidation { key: None, written: false, .. }]));
    });
}

#[test]
fn a_key_that_an_owner_has_no_room_to_track_any_longer_is_invalidated() {
    tell(Plan { memory: 64 << 10, partitions: 1, ..with_client(3) }, |world| {
        let (owner, _, tracker) = world.roles(KEY);
        start(world, tracker, By::Key);
        let keys = Vec::from_iter((0..60).map(|index| format!("a:{index:02}")));
        let tracks = keys.iter().map(|key| Op::Track { key: key.clone().into() });
        let calls = Vec::from_iter(tracks.map(|track| world.begin(tracker, track)));
        calls.into_iter().for_each(|call| _ = world.result(call).unwrap());
        // Nobody tracks this key, but the write could as well be to one that was forgotten.
        let write = world.batch(owner, [put("a:other", "new")]);
        let told = assert_waits_for(world, tracker, write);
        assert!(told.iter().all(|it| it.key.is_some() && !it.written));
    });
}

/// Upsets one of the nodes beside the tracker, which is host 0, or starts it if it is not up.
fn upset(world: &mut World, rng: &mut Rng, host: usize) {
    match rng.u8(..7) {
        _ if !world.is_up(host) => world.start(host),
        0 => world.kill(host),
        1 => world.power_off(host),
        2 => world.leave(host),
        3 => world.pause(host, ms(rng.u64(..2500))),
        4 => world.reconnect(host, 0),
        5 => world.reset(host, 0),
        _ => {}
    }
    match rng.u8(..6) {
        0 => world.cut(host, 0),
        1 => world.split(&[0]),
        _ => {}
    }
}

#[test]
fn no_write_returns_unknown_to_a_tracker_whatever_the_fault() {
    const NODES: usize = 4;
    for by in [By::Key, By::Prefix] {
        tell_seeded(with_client(NODES), |world, seed| {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..40 {
                let key = format!("{KEY}{}", rng.u8(..));
                start(world, 0, by);
                if by == By::Key {
                    track(world, 0, &key);
                }
                let absent = (1..NODES).find(|&host| !world.is_up(host));
                let host = absent.unwrap_or(rng.usize(1..NODES));
                upset(world, &mut rng, host);
                world.run(ms(rng.u64(..600)));
                if world.call(NODES, put(&key, "new")).is_ok() {
                    world.run(TICK);
                    let partition = partition_of(key.as_bytes(), Plan::of(1).partitions);
                    let tells = |signal: &Signal| match signal {
                        Signal::Invalidation(it) => {
                            it.partition == partition && it.key.as_ref().is_none_or(|it| *it == key)
                        }
                        signal => matches!(signal, Signal::Lapse),
                    };
                    assert!(world.take_signals(0).iter().any(tells), "{key} in seed {seed}");
                }
                world.heal();
                world.run(ms(3000));
                world.settle();
            }
        });
    }
}
