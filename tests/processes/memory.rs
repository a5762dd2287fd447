//! What a node really takes, as the kernel counts it.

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
#[cfg(target_os = "linux")]
fn resident_memory_stays_near_the_budget_at_ten_times_overload_and_when_sizes_shift() {
    let mut cluster =
        Processes::start_with(crate::COVEY, 1, &format!("node.memory = \"{BUDGET}B\""));
    let (process, mut redis) = (cluster.process(0).id(), cluster.redis(0));
    let share = || peak(process) as f64 / BUDGET as f64;

    write(&mut redis, 4000, 10 * BUDGET);
    println!("at ten times overload: {:.2} of the budget", share());
    assert!((0.7..1.2).contains(&share()));

    for size in [500, 100_000, 1500, 20_000] {
        write(&mut redis, size, BUDGET);
    }
    println!("after the sizes shifted: {:.2} of the budget", share());
    assert!(share() < 1.5);
}
