//! How a cluster begins, and begins again.

use covey_sim::{Plan, World, ms};

use crate::cast::*;

fn has_no_view(world: &World, host: usize) -> bool {
    world.health(host).view.is_none_or(|view| view.member(world.id(host)).is_none())
}

#[test]
fn five_nodes_that_start_in_one_instant_found_one_cluster_within_a_second() {
    for seed in 0..50 {
        let world = World::settled(Plan { seed, ..Plan::of(5) });
        assert_eq!((world.clusters(), world.now() < ms(1000)), (1, true));
    }
}

#[test]
fn nodes_that_start_moments_apart_on_a_slow_network_found_one_cluster() {
    for seed in 0..300 {
        let mut world = World::new(Plan { seed, delay: ms(20), partitions: 1, ..Plan::of(3) });
        for host in (0..3).rev() {
            world.start(host);
            world.run(ms(seed % 20 * 8));
        }
        world.settle();
        assert_eq!(world.clusters(), 1, "seed {seed}");
    }
}

#[test]
fn too_few_listed_nodes_found_nothing_however_many_others_come() {
    let mut world = World::new(Plan { seeds: 3, ..Plan::of(6) });
    [0, 3, 4, 5].into_iter().for_each(|host| world.start(host));
    world.run(ms(60_000));
    assert_eq!(world.clusters(), 0);
    assert!(world.health(0).trouble.unwrap().contains("takes 2, and 1 are here"));
}

#[test]
fn a_seed_that_neither_answers_nor_refuses_is_waited_for_ten_seconds() {
    let mut world = World::new(Plan::of(3));
    world.split(&[2]);
    (0..2).for_each(|host| world.start(host));
    assert!((ms(10_000)..ms(11_000)).contains(&world.settle()));
}

#[test]
fn fresh_nodes_that_have_heard_a_member_wait_for_it_and_found_only_after_30_seconds() {
    tell(Plan::of(3), |world| {
        world.split(&[0]);
        (1..3).for_each(|host| world.power_off(host));
        world.heal();
        world.stall(1, 0, covey_core::Lane::Control);
        world.stall(2, 0, covey_core::Lane::Control);
        (1..3).for_each(|host| world.start(host));
        world.run(ms(500));
        world.split(&[0]);
        world.run(ms(25_000));
        assert!(has_no_view(world, 1) && has_no_view(world, 2));
        world.run_until(ms(10_000), |world| world.health(1).settled);
    });
}

#[test]
fn fresh_nodes_in_the_places_of_a_dead_majority_start_over_empty() {
    tell(Plan::of(3), |world| {
        world.fill(0);
        (1..3).for_each(|host| world.kill(host));
        world.run(ms(3000));
        assert!(world.call(0, get("filled:0")).is_err());
        world.start(1);
        assert!(world.settle() < ms(2000));
        assert_eq!((world.clusters(), world.missing(0)), (2, FILLED));
    });
}

#[test]
fn fresh_nodes_do_not_take_the_places_of_members_that_are_merely_silent() {
    let mut world = World::new(Plan { seeds: 3, ..Plan::of(4) });
    (0..3).for_each(|host| world.start(host));
    world.settle();
    world.split(&[0, 3]);
    world.start(3);
    world.run(ms(60_000));
    assert_eq!(world.clusters(), 1);
}

#[test]
fn an_operator_can_start_over_only_where_there_is_no_quorum() {
    tell(Plan::of(3), |world| {
        assert!(world.start_over(0).is_err());
        (1..3).for_each(|host| world.power_off(host));
        world.run(ms(2000));
        world.start_over(0).unwrap();
        world.write(0, put("a:k", "v"));
        (1..3).for_each(|host| world.start(host));
        world.settle();
        assert_eq!(world.read(2, "a:k").unwrap(), "v");
    });
}

#[test]
fn a_lone_seed_that_restarts_and_founds_its_own_cluster_costs_the_others_nothing() {
    tell(Plan { seeds: 1, ..Plan::of(3) }, |world| {
        world.fill(1);
        world.kill(0);
        world.settle();
        world.start(0);
        world.settle();
        assert_eq!(world.missing(0), 0);
    });
}

#[test]
fn a_node_that_backs_one_founder_does_not_go_over_to_another() {
    let mut world = World::new(Plan::of(3));
    world.split(&[0]);
    (0..2).for_each(|host| world.start(host));
    world.run(ms(11_000));
    // Host 2 backs host 1, which could count on that at any moment.
    world.stall(2, 1, covey_core::Lane::Control);
    world.start(2);
    world.run(ms(200));
    world.mend(0, 2);
    world.run(ms(2000));
    assert_eq!(world.clusters(), 0);
}
