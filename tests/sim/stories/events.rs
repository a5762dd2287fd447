//! A listener gets every event, or is told after the gap that it did not.

use covey_core::EventKind;
use covey_sim::{World, ms};

use crate::cast::*;

const CLIENT: usize = 3;

/// Writes new keys through `host` until `done`. Checks that `Skipped` came after the last whose
/// event did not, and tells how many those were.
fn write_until(world: &mut World, host: usize, done: impl Fn(&World) -> bool) -> usize {
    // For each key, how many events the listener had when it was written.
    let mut written = Vec::new();
    while !done(world) {
        let key = format!("a:{}", world.now().as_micros());
        world.write(host, put(&key, "v"));
        written.push((key, world.events(CLIENT).len()));
        world.run(ms(5));
    }
    world.heal();
    world.settle();
    world.run(ms(100));
    let events = world.events(CLIENT);
    written.retain(|(key, _)| events.iter().all(|event| event.key != key.as_bytes()));
    for (key, told) in &written {
        assert!(events[*told..].iter().any(|event| event.kind == EventKind::Skipped), "{key}");
    }
    written.len()
}

fn write_for(world: &mut World, host: usize, millis: u64) -> usize {
    let until = world.now() + ms(millis);
    write_until(world, host, |world| world.now() >= until)
}

#[test]
fn a_listener_on_a_steady_cluster_misses_nothing_and_is_not_told_that_it_did() {
    tell(with_client(3), |world| {
        world.fill(0);
        world.stop([CLIENT]);
        world.run(ms(50));
        world.start(CLIENT);
        world.subscribe(CLIENT, "a");
        world.run(ms(100));
        assert_eq!(write_for(world, 0, 500), 0);
        assert!(world.events(CLIENT).iter().all(|event| event.kind == EventKind::Written));
    });
}

#[test]
fn a_listener_that_was_cut_off_is_told_when_it_is_back() {
    tell(with_client(3), |world| {
        world.subscribe(CLIENT, "a");
        world.split(&[CLIENT]);
        assert!(write_for(world, 0, 5000) > 0);
    });
}

#[test]
fn a_listener_that_reaches_a_restarted_node_late_is_told_then() {
    tell(with_client(3), |world| {
        world.subscribe(CLIENT, "a");
        world.stop([1]);
        world.cut(1, CLIENT);
        world.start(1);
        assert!(write_for(world, 0, 2000) > 0);
    });
}

#[test]
fn a_listener_is_told_of_an_owner_that_came_and_left_without_ever_reaching_it() {
    tell(with_client(3), |world| {
        world.subscribe(CLIENT, "a");
        world.stop([1]);
        world.cut(1, CLIENT);
        world.start(1);
        world.run(ms(1000));
        world.leave(1);
        write_until(world, 0, |world| !world.is_up(1));
    });
}
