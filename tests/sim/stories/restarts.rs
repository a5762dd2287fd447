//! Restarts keep one cluster and all its entries, whatever the seeds and however hasty.

use covey_sim::{Plan, Seeds, World, ms};

use crate::cast::*;

#[test]
fn the_only_seed_rejoins_whether_it_lists_itself_or_nothing_and_whenever_it_starts() {
    for seeds in [vec![0], vec![]] {
        tell(Plan { seeds: 1, ..Plan::of(3) }, |world| {
            world.config(0).seeds = Seeds::List(seeds.clone());
            world.fill(1);
            for pause in [0, 3000, 3450, 120_000] {
                world.stop([0]);
                world.run(ms(pause));
                world.start(0);
                assert!(world.settle() < ms(1000));
            }
            world.assert_whole(0);
        });
    }
}

#[test]
fn a_node_that_no_member_lists_is_found_because_it_has_just_left() {
    let mut world = World::new(Plan::of(3));
    for (host, seeds) in [vec![], vec![0], vec![1]].into_iter().enumerate() {
        world.config(host).seeds = Seeds::List(seeds);
        world.start(host);
        world.settle();
    }
    world.fill(2);
    world.stop([0, 1]);
    world.run(ms(60_000));
    world.start(0);
    world.settle();
    world.assert_whole(0);
}

#[test]
fn three_seeds_of_five_nodes_restart_together() {
    tell(Plan { seeds: 3, ..Plan::of(5) }, |world| {
        world.fill(4);
        world.stop(0..3);
        world.run(ms(2000));
        (0..3).for_each(|host| world.start(host));
        world.settle();
        world.assert_whole(0);
    });
}

#[test]
fn two_that_start_while_the_survivor_is_paused_wait_for_it() {
    tell(Plan::of(3), |world| {
        world.fill(0);
        world.stop(1..3);
        world.pause(0, ms(12_000));
        (1..3).for_each(|host| world.start(host));
        world.settle();
        world.assert_whole(1);
    });
}

#[test]
fn a_rolling_restart_that_outruns_the_starts_loses_nothing() {
    for (nodes, apart) in [(2, 0), (2, 300), (3, 0), (3, 300), (5, 100)] {
        tell(Plan::of(nodes), |world| {
            world.fill(0);
            // Each is stopped a moment after the last has gone, and takes a second to start.
            let (mut next, mut stop_at, mut starts) = (0, world.now(), Vec::new());
            while starts.len() < nodes || starts.iter().any(Option::is_some) {
                if next == starts.len() && next < nodes && stop_at <= world.now() {
                    world.leave(next);
                    next += 1;
                } else if next > starts.len() && !world.is_up(next - 1) {
                    starts.push(Some(world.now() + ms(1000)));
                    stop_at = world.now() + ms(apart);
                }
                for (host, start) in starts.iter_mut().enumerate() {
                    start.take_if(|at| *at <= world.now()).inspect(|_| world.start(host));
                }
                world.run(ms(1));
            }
            world.settle();
            world.assert_whole(0);
        });
    }
}

#[test]
fn stops_that_overlap_but_begin_apart_leave_one_member_waiting_with_everything() {
    tell(Plan::of(3), |world| {
        world.fill(0);
        (0..3).for_each(|from| (0..3).for_each(|to| world.slow_down(from, to, 500)));
        for host in 0..3 {
            world.leave(host);
            world.run(ms(300));
        }
        assert!(world.is_up(0), "the first is still handing over");
        world.heal();
        world.run_until(ms(10_000), |world| !world.is_up(0) && !world.is_up(1));
        world.run(ms(4000));
        world.start(0);
        world.settle();
        world.assert_whole(0);
    });
}

#[test]
fn the_last_holder_waits_five_seconds_but_only_with_entries_and_after_another_has_left() {
    let last_stop = |filled: bool, pause| {
        let mut world = World::settled(Plan::of(2));
        filled.then(|| world.fill(0));
        world.stop([0]);
        world.run(ms(pause));
        world.stop([1])
    };
    assert!((ms(5000)..ms(5100)).contains(&last_stop(true, 300)));
    assert!(last_stop(false, 300) < ms(100) && last_stop(true, 11_000) < ms(100));
}

#[test]
fn members_that_leave_together_exit_at_once_even_after_a_restart() {
    for (nodes, apart) in [(2, 0), (2, 30), (3, 10), (5, 10)] {
        let mut world = World::settled(Plan::of(nodes));
        world.fill(0);
        world.restart(0);
        for host in 0..nodes {
            world.leave(host);
            world.run(ms(apart));
        }
        world.run_until(ms(300), |world| (0..nodes).all(|host| !world.is_up(host)));
    }
}

#[test]
fn joiners_that_vanish_as_they_are_admitted_cost_no_quorum() {
    let mut world = World::new(Plan { seeds: 1, ..Plan::of(4) });
    world.start(0);
    world.settle();
    world.fill(0);
    (1..4).for_each(|host| world.start(host));
    while world.view(0).members.len() == 1 {
        world.step();
    }
    (1..4).for_each(|host| world.kill(host));
    world.settle();
    world.assert_whole(0);
}

#[test]
fn nodes_that_freeze_in_turn_lose_nothing() {
    tell(Plan::of(3), |world| {
        world.fill(0);
        for host in [0, 1, 2, 0, 1, 2] {
            world.pause(host, ms(2000));
            world.run(ms(2300));
        }
        world.settle();
        world.assert_whole(0);
    });
}

#[test]
fn a_joiner_that_is_stopped_as_it_is_admitted_has_replaced_nobody() {
    for gap in (0..100).step_by(4) {
        let mut world = World::settled(Plan::of(2));
        world.fill(0);
        world.stop([1]);
        world.start(1);
        while world.view(0).members.len() == 1 {
            world.step();
        }
        world.leave(1);
        world.run(ms(gap));
        world.leave(0);
        world.run_until(ms(5000), |world| !(world.is_up(0) && world.is_up(1)));
        let gone = usize::from(world.is_up(0));
        world.start(gone);
        world.run_until(ms(10_000), |world| !world.is_up(1 - gone));
        world.settle();
        world.assert_whole(gone);
    }
}

#[test]
fn a_client_reaches_a_member_as_soon_as_it_returns_from_a_long_absence() {
    for absence in (4000..5000).step_by(200) {
        let mut world = World::settled(with_client(2));
        world.stop([0]);
        world.run(ms(absence));
        world.start(0);
        world.run_until_members(2, 2, ms(2000));
        let began = world.now();
        world.run_until(ms(5000), |world| world.health(2).settled);
        assert!(world.now() - began < ms(400), "{:?}", world.now() - began);
    }
}
