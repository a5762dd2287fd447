//! What a node really takes, as the kernel counts it.
#![cfg(target_os = "linux")]

use std::fs;

use covey_tests::processes::{Processes, Redis};

const BUDGET: usize = 64 << 20;

/// The process's highest resident memory that no file backs. The program's own code, whose size
/// depends on the build, is left out.
fn peak(process: u32) -> usize {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap();
    let bytes = |name| {
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim().trim_end_matches(" kB").parse::<usize>().unwrap() << 10
    };
    bytes("VmHWM:") - bytes("RssFile:")
}

fn write(redis: &mut Redis, size: usize, total: usize) {
    let (value, pipeline) = ("v".repeat(size), ((256 << 10) / size).clamp(1, 256));
    for batch in 0..total / size / pipeline {
        let set = |nth| Redis::encode(&["SET", &format!("a:{size}-{batch}-{nth}"), &value]);
        redis.send(&Vec::from_iter((0..pipeline).flat_map(set))).unwrap();
        (0..pipeline).for_each(|_| drop(redis.receive().unwrap()));
    }
}

#[test]
fn a_request_with_many_patterns_takes_little_memory() {
    let mut cluster = Processes::start(crate::COVEY, 1);
    let before = peak(cluster.process(0).id());
    let mut redis = cluster.redis(0);
    redis.send(&Redis::encode(&[vec!["CONFIG", "GET"], vec!["data*"; 100_000]].concat())).unwrap();
    assert_eq!(redis.receive().unwrap().to_string(), "[databases, 1]");
    let grown = peak(cluster.process(0).id()).saturating_sub(before);
    assert!(grown < 64 << 20, "{grown}");
}

/// The node's peak as a share of its budget, after ten budgets of one size and one of each other.
fn share_after(other_sizes: &[usize]) -> f64 {
    let settings = format!("node.memory = '{BUDGET}B'");
    let mut cluster = Processes::start_with(crate::COVEY, 1, &settings);
    let mut redis = cluster.redis(0);
    write(&mut redis, 4000, 10 * BUDGET);
    other_sizes.iter().for_each(|&size| write(&mut redis, size, BUDGET));
    peak(cluster.process(0).id()) as f64 / BUDGET as f64
}

#[test]
fn resident_memory_stays_near_the_budget_at_ten_times_overload() {
    let share = share_after(&[]);
    assert!((0.7..1.2).contains(&share), "{share}");
}

#[test]
fn resident_memory_stays_near_the_budget_when_value_sizes_shift() {
    let share = share_after(&[500, 100_000, 1500, 20_000]);
    assert!(share < 1.5, "{share}");
}
