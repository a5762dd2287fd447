//! Shares follow memory, and copies lie in different zones.

use covey_sim::{Plan, World};

use crate::cast::*;

fn in_zones(zones: &[&str]) -> World {
    let mut world = World::new(Plan { partitions: 128, ..Plan::of(zones.len()) });
    for (host, zone) in zones.iter().enumerate() {
        world.config(host).zone = Some(zone.to_string());
        world.start(host);
    }
    world.settle();
    world
}

#[test]
fn six_nodes_in_three_zones_lose_any_zone_and_no_entry() {
    for zone in 0..3 {
        let mut world = in_zones(&["a", "b", "c", "a", "b", "c"]);
        world.fill(0);
        assert_eq!(world.view(0).unspread(), 0);
        [zone, zone + 3].into_iter().for_each(|host| world.power_off(host));
        world.settle();
        world.assert_whole((zone + 1) % 3);
    }
}

#[test]
fn partitions_that_memory_keeps_in_one_zone_are_counted() {
    assert_eq!(in_zones(&["a", "a", "b"]).view(0).unspread(), 128 - 256 * 125 / 100 / 3);
}

#[test]
fn a_small_node_that_joins_takes_a_small_share_and_evicts_nothing() {
    let mut world =
        World::new(Plan { partitions: 1024, memory: 16 << 20, seeds: 3, ..Plan::of(4) });
    (0..3).for_each(|host| world.start(host));
    world.settle();
    let entries = |world: &World, hosts| {
        (0..hosts).map(|host| world.health(host).caches[0].entries).sum::<u64>()
    };
    (0..8000).for_each(|index| world.write(0, put(&format!("a:{index}"), &"v".repeat(900))));
    world.config(3).memory = 1 << 20;
    world.start(3);
    world.settle();
    assert!(entries(&world, 4) == 16_000 && entries(&world, 3) < 15_800);
}
