//! What the store keeps when it cannot keep everything.

use covey_core::{CacheSettings, Declaration, Error, Life, WhenFull};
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
fn the_hit_ratio_is_within_two_points_of_mokas_with_and_without_scans() {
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
        assert!(ours > theirs - 2.0);
    }
}

#[test]
fn every_node_stays_within_its_memory_at_ten_times_overload() {
    let mut world = World::settled(Plan { memory: 1 << 20, ..with_client(3) });
    let value = "x".repeat(1000);
    for index in 0..15_000 {
        world.write(3, put(&format!("a:{index}"), &value));
    }
    for host in 0..3 {
        assert!(
            (600_000..900_000).contains(&world.health(host).memory_used),
            "{}",
            world.health(host).memory_used
        );
    }
}

#[test]
fn a_busy_cache_cannot_push_out_one_that_rejects() {
    let reject = Declaration::Code(
        "kept".into(),
        CacheSettings { when_full: Some(WhenFull::Reject), ..CacheSettings::default() },
    );
    let mut world =
        World::settled(Plan { memory: 1 << 20, declarations: vec![reject], ..with_client(3) });
    let value = "x".repeat(1000);
    let mut stored = 0;
    let refusal = loop {
        world.write(3, put(&format!("busy:{stored}"), &value));
        match world.call(3, put(&format!("kept:{stored}"), &value)) {
            Ok(_) => stored += 1,
            Err(error) => break error,
        }
    };
    (0..3000).for_each(|index| world.write(3, put(&format!("busy:{index}"), &value)));
    assert_eq!(refusal, Error::Full);
    assert!(
        stored > 700 && (0..stored).all(|index| world.read(3, &format!("kept:{index}")).is_some())
    );
}

#[test]
fn the_memory_of_expired_entries_comes_back_on_every_copy_without_a_read() {
    let mut world = World::settled(Plan::of(3));
    (0..2000).for_each(|index| {
        world.write(0, put_living(&format!("a:{index}"), "v", Life::ttl(ms(5000))))
    });
    assert!(world.health(1).memory_used > 0);
    world.run(ms(5600));
    assert!((0..3).all(|host| world.health(host).memory_used == 0));
}
