//! An idle entry ends neither early nor much late, wherever its partition goes.

use covey_core::{Life, Limit, Op, Query, Reply};
use covey_sim::{World, ms};

use crate::cast::*;

const CLIENT: usize = 3;

fn put_idle(world: &mut World) {
    let life = Life { ttl: Limit::Never, idle: Limit::After(ms(8000)) };
    world.write(CLIENT, put_living("a:k", "v", life));
}

/// This is no use of the entry.
fn is_there(world: &mut World) -> bool {
    let head = world.call(CLIENT, Op::Inspect { key: "a:k".into(), query: Query::Head });
    matches!(head.unwrap(), Reply::Entry(lookup) if lookup.found.is_some())
}

fn assert_ends_in_time(world: &mut World, used: std::time::Duration) {
    world.run(used + ms(7900) - world.now());
    assert!(is_there(world));
    world.run(ms(1200));
    assert!(!is_there(world));
}

#[test]
fn an_unused_entry_gains_an_eighth_at_most_however_often_its_owner_changes() {
    tell(with_client(3), |world| {
        put_idle(world);
        let used = world.now();
        world.run(ms(3000));
        while world.now() < used + ms(7000) {
            world.restart(world.holders(CLIENT, "a:k")[0]);
        }
        assert_ends_in_time(world, used);
    });
}

#[test]
fn the_reads_of_an_owner_that_crashes_count_at_its_successor() {
    for pause in [300, 2500, 7000] {
        tell(with_client(3), |world| {
            put_idle(world);
            for _ in 0..3 {
                world.run(ms(pause));
                let (owner, ..) = world.roles("a:k");
                assert!(world.read(owner, "a:k").is_some());
            }
            let used = world.now();
            world.run(ms(10));
            world.kill(world.roles("a:k").0);
            assert_ends_in_time(world, used);
        });
    }
}
