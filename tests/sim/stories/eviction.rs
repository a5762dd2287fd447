//! Which cached entries give way.

use covey_core::{CacheSettings, Declaration};
use covey_sim::{Plan, World, ms};
use fastrand::Rng;

use crate::cast::*;

/// Ranks from 0, of which the nth comes in proportion to 1 / (n + 1)^skew.
fn zipf(keys: usize, skew: f64, mut rng: Rng) -> impl Iterator<Item = usize> {
    let sums = Vec::from_iter((1..=keys).scan(0.0, |sum, rank| {
        *sum += (rank as f64).powf(-skew);
        Some(*sum)
    }));
    std::iter::repeat_with(move || {
        let point = rng.f64() * sums[keys - 1];
        sums.partition_point(|&sum| sum < point)
    })
}

/// The percentage of reads that hit, in Covey and in moka, when every miss is followed by a put.
fn hit_ratios(capacity: u64, partitions: u16, trace: &[usize]) -> (f64, f64) {
    let key = |index| format!("a:{index:08}");
    let mut world = World::settled(Plan { partitions, ..Plan::of(1) });
    world.write(0, put(&key(0), "value"));
    let max_size = Some(capacity * world.health(0).caches[0].bytes);
    world.declare(
        0,
        Declaration::Code("a".into(), CacheSettings { max_size, ..CacheSettings::default() }),
    );
    let moka = moka::sync::Cache::new(capacity);
    let (mut ours, mut theirs) = (0, 0);
    for (step, &index) in trace.iter().enumerate() {
        match world.read(0, &key(index)) {
            Some(_) => ours += 1,
            None => world.write(0, put(&key(index), "value")),
        }
        match moka.get(&index) {
            Some(()) => theirs += 1,
            None => moka.insert(index, ()),
        }
        if step % 32 == 0 {
            moka.run_pending_tasks();
        }
    }
    assert!(world.health(0).caches[1].entries <= capacity);
    let percent = |hits: u32| 100.0 * f64::from(hits) / trace.len() as f64;
    (percent(ours), percent(theirs))
}

#[test]
fn the_hit_ratio_is_within_one_point_of_mokas_with_and_without_scans() {
    const KEYS: usize = 50_000;
    for (skew, capacity, partitions, scans) in [
        (0.99, 5000, 16, false),
        (0.99, 5000, 16, true),
        (0.8, 2000, 64, true),
        (0.99, 5000, 1024, false),
        (0.99, 5000, 1024, true),
    ] {
        // Each scan brings twice as many new keys as the cache holds.
        let scanning = |step: usize| scans && step % (10 * capacity) >= 8 * capacity;
        let trace = zipf(KEYS, skew, Rng::with_seed(1))
            .zip(0..200_000)
            .map(|(key, step)| if scanning(step) { KEYS + step } else { key });
        let (ours, theirs) = hit_ratios(capacity as u64, partitions, &Vec::from_iter(trace));
        println!(
            "skew {skew}, {capacity} entries in {partitions} partitions, scans {scans}: Covey {ours:.1}%, moka {theirs:.1}%"
        );
        assert!(ours > theirs - 1.0);
    }
}

/// Three nodes and a client, whose `memory` is full of unread pages.
fn full(memory: u64) -> World {
    let mut world = World::settled(Plan { memory, partitions: 64, ..with_client(3) });
    world.write_many(3, "old", memory as usize / 2000, 4000);
    world
}

fn read_often(world: &mut World, host: usize, name: &str, count: usize) {
    (0..10).for_each(|_| assert_eq!(world.count_missing(host, name, count), 0));
}

#[test]
fn new_entries_outlast_those_that_were_read_once() {
    for size in [300, 4000] {
        let mut world = full(8 << 20);
        world.count_missing(3, "old", 4200);
        world.write_many(3, "session", 200, size);
        world.write_many(3, "page", 1000, 4000);
        assert_eq!(world.count_missing(3, "session", 200), 0);
    }
}

#[test]
fn large_writes_spare_the_busy_keys_even_where_only_near_copies_are_read() {
    let mut world = full(16 << 20);
    world.write_many(3, "busy", 1000, 100);
    read_often(&mut world, 3, "busy", 1000);
    // Read as often as an owner sees a key being read before its reader keeps a copy.
    world.write_many(3, "lukewarm", 1000, 100);
    (0..2).for_each(|_| assert_eq!(world.count_missing(3, "lukewarm", 1000), 0));
    world.run(ms(500));
    // Enough for the uses that owners have seen for themselves to fade.
    let mut floods = 0;
    while world.count_absent("lukewarm", 1000) < 500 {
        world.write_many(3, &format!("large{floods}"), 25, 512 << 10);
        floods += 1;
        assert!(floods < 200);
    }
    assert!(world.count_absent("busy", 1000) < 10);
}

#[test]
fn the_uses_of_entries_survive_a_failover() {
    let mut world = full(4 << 20);
    world.write_many(3, "busy", 300, 4000);
    read_often(&mut world, 3, "busy", 300);
    world.write_many(3, "newer", 600, 4000);
    world.run(ms(1000));
    world.kill(0);
    world.run_until_members(3, 2, ms(3000));
    world.settle();
    world.write_many(3, "newest", 800, 4000);
    assert!(world.count_missing(3, "busy", 300) < 3);
}

#[test]
fn a_backup_s_victim_stays_if_its_owner_has_seen_it_used() {
    // The small node only ever hears of reads from the other, and makes most of the choices.
    let mut world = World::new(Plan { memory: 64 << 20, ..with_client(2) });
    world.config(1).memory = 2 << 20;
    (0..3).for_each(|host| world.start(host));
    world.settle();
    world.write_many(0, "busy", 50, 4000);
    for round in 0..100 {
        assert_eq!(world.count_missing(0, "busy", 50), 0);
        world.write_many(0, &format!("page{round}"), 30, 4000);
    }
    assert!(world.health(1).memory_used < 2 << 20);
}

#[test]
fn sessions_that_are_read_soon_and_then_never_again_make_eviction_follow_recency() {
    const CAPACITY: usize = 2000;
    let mut world = World::settled(Plan { memory: CAPACITY as u64 * 1500, ..Plan::of(1) });
    let (value, mut rng, mut misses) = ("x".repeat(1000), Rng::with_seed(1), 0);
    for id in 0..20 * CAPACITY {
        world.write(0, put(&format!("s:{id}"), &value));
        // LRU would keep every one of these.
        for _ in 0..4 {
            let key = format!("s:{}", id.saturating_sub(rng.usize(..CAPACITY / 2)));
            misses += usize::from(world.read(0, &key).is_none() && id >= 10 * CAPACITY);
        }
    }
    assert!(misses < 40 * CAPACITY / 100, "{misses}");
}
