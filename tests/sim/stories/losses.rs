//! Whatever is lost is counted, with its cause.

use covey_core::Cause;
use covey_sim::{Plan, World, ms};

use crate::cast::*;

fn causes(world: &World, host: usize) -> Vec<(Cause, u64)> {
    let view = world.view(host);
    assert_eq!(view.lost, view.losses.iter().map(|loss| loss.partitions).sum::<u64>());
    view.losses.iter().map(|loss| (loss.cause.clone(), loss.partitions)).collect()
}

#[test]
fn the_members_that_took_the_last_copies_are_named() {
    tell(with_backups(3, 0), |world| {
        let (view, victim) = (world.view(0), Some(world.id(1)));
        let owned = view.placements.iter().filter(|one| one.owner() == victim).count() as u64;
        world.kill(1);
        world.settle();
        assert_eq!(causes(world, 3), [(Cause::MembersGone(vec!["1".into()]), owned)]);
    });
}

#[test]
fn a_start_over_counts_every_partition() {
    tell(Plan::of(3), |world| {
        (1..3).for_each(|host| world.power_off(host));
        world.run(ms(2000));
        world.start_over(0).unwrap();
        assert_eq!(causes(world, 0), [(Cause::StartOver, 16)]);
    });
}

#[test]
fn a_node_that_saw_the_whole_cluster_go_counts_it_when_it_founds_the_next() {
    let mut world = World::new(Plan { seeds: 1, ..Plan::of(2) });
    world.start(0);
    world.start(1);
    world.settle();
    world.stop([0]);
    world.config(0).settings.lease = ms(400);
    world.start(0);
    world.run(ms(1000));
    world.stop([1]);
    world.settle();
    assert_eq!(causes(&world, 0), [(Cause::Refounded, 16)]);
}

#[test]
fn what_a_stranded_member_discards_for_a_younger_cluster_is_counted_there() {
    let mut world = World::settled(Plan::of(3));
    world.fill(0);
    let held =
        world.view(0).placements.iter().filter(|one| one.replicas.contains(&world.id(0))).count();
    world.split(&[0]);
    for host in 1..3 {
        world.power_off(host);
        world.start(host);
    }
    world.run_until(ms(32_000), |world| world.health(1).settled);
    world.finish();
    assert_eq!(causes(&world, 1), [(Cause::Merge, held as u64)]);
}
