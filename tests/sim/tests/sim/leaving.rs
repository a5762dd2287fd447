//! Members that are asked to leave take nothing with them.

use covey_core::{Condition, Error, Lane, Op, Reply};
use covey_sim::{Plan, World, ms};

use crate::cast::*;

fn leave(world: &mut World, hosts: std::ops::Range<usize>) {
    hosts.clone().for_each(|host| world.leave(host));
    world.run_until(ms(3000), |world| hosts.clone().all(|host| !world.is_up(host)));
}

#[test]
fn eight_of_ten_leave_at_once_and_later_the_last_two() {
    for (seed, backups) in (0..6).zip([0, 1, 2].into_iter().cycle()) {
        let mut world = World::settled(Plan { seed, clients: 0, ..with_backups(10, backups) });
        world.fill(0);
        leave(&mut world, 0..8);
        world.settle();
        assert_eq!((world.missing(8), world.view(8).lost), (0, 0));
        leave(&mut world, 8..10);
    }
}

#[test]
fn a_rolling_restart_fails_no_call_and_delays_none_by_much() {
    for backups in [0, 1] {
        tell(with_backups(3, backups), |world| {
            world.start_callers(2, ms(20));
            for host in 0..3 {
                leave(world, host..host + 1);
                world.start(host);
                world.settle();
            }
            assert!(
                world.failures().iter().all(|(host, error)| *host < 3 && *error == Error::Stopped),
                "{:?}",
                world.failures()
            );
            assert!(world.slowest_call() < ms(250));
        });
    }
}

#[test]
fn a_leaver_stays_until_those_who_remain_have_the_view_without_it() {
    tell(Plan::of(3), |world| {
        world.fill(0);
        (0..2).for_each(|host| world.leave(host));
        // The one that remains votes for the view, and then does not hear that it was chosen.
        while world.view(0).members.len() > 1 {
            world.step();
        }
        (0..2).for_each(|host| world.stall(host, 2, Lane::Control));
        world.run(ms(1200));
        world.heal();
        world.settle();
        assert_eq!(world.missing(2), 0);
    });
}

#[test]
fn a_load_keeps_its_right_when_its_partition_is_handed_over() {
    tell(with_client(3), |world| {
        let load = Op::Load { key: "a:k".into(), unusable: None };
        let Ok(Reply::Load(ticket)) = world.call(3, load.clone()) else {
            panic!("it is the first")
        };
        let (owner, backup, _) = world.roles("a:k");
        leave(world, owner..owner + 1);
        let second = world.begin(backup, load);
        world.run(ms(100));
        world.write(3, put("a:k", "loaded").when(Condition::Loading(ticket)));
        assert_eq!(world.result(second), Ok(Reply::Again));
    });
}
