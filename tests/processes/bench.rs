//! The load generator.

use covey_tests::processes::{Answer, Processes, Site};
use serde_json::Value;

use crate::COVEY;
use crate::run::{Run, assert_has, covey};

#[test]
fn bench_fills_its_keys_with_a_lifetime_and_reports_its_calls() {
    let cluster = Processes::start(COVEY, 2);
    let args =
        "bench --keys 50 --value-size 7B --writes 20 --zipf 0.99 --near --duration 1s --json";
    let printed = cluster.command(0, &args.split(' ').collect::<Vec<_>>()).prints();
    let report: Value = serde_json::from_str(&printed).unwrap();
    let number = |pointer| report.pointer(pointer).and_then(Value::as_f64).unwrap();
    assert_eq!((number("/misses"), number("/errors")), (0.0, 0.0));
    assert_eq!((number("/rate") * number("/seconds")).round(), number("/calls"));
    assert!(
        0.0 < number("/latency_us/p50") && number("/latency_us/p50") <= number("/latency_us/max")
    );

    let mut redis = cluster.redis(1);
    assert_eq!(redis.call(&["DBSIZE"]).unwrap(), "50".into());
    assert_eq!(redis.call(&["GET", "bench:key-000000000049"]).unwrap(), Answer::from("vvvvvvv"));
    assert_eq!(redis.call(&["PERSIST", "bench:key-000000000049"]).unwrap(), "1".into());
}

#[test]
fn bench_at_a_fixed_rate_makes_no_more_calls_than_fall_due() {
    let cluster = Processes::start(COVEY, 1);
    let printed =
        cluster.command(0, &["bench", "--keys", "5", "--rate", "20", "--duration", "1s"]).prints();
    assert_has(&printed, &["calls/s", "p99", "0 errors"]);
    let calls = printed.lines().find_map(|line| line.strip_prefix("calls")).unwrap();
    let calls: u32 = calls.split_whitespace().next().unwrap().parse().unwrap();
    assert!((1..=20).contains(&calls), "{printed}");
}

#[test]
fn bench_names_what_is_wrong_with_its_options_or_its_cluster() {
    let nowhere = Site::on_loopback();
    let address = nowhere.cluster.to_string();
    for (option, value, cause) in [
        ("--writes", "101", "--writes"),
        ("--keys", "0", "--keys"),
        ("--zipf", "NaN", "from 0 to 10"),
        ("--duration", "0s", "over 0"),
        ("--cache", "a:b", "a:b"),
        ("--keys", "1", "no server answers"),
    ] {
        let mut bench = covey(&["bench", "--node", &address, option, value]);
        bench.env("COVEY_CLUSTER__TIMEOUT", "500ms").fails_with(&[cause]);
    }
    let cluster = Processes::start_with(COVEY, 1, "cluster.max_value = '1KiB'");
    let address = cluster.site(0).cluster.to_string();
    covey(&["bench", "--node", &address, "--value-size", "2KiB"]).fails_with(&["allows 1.0 KiB"]);
    cluster.command(0, &["cache", "set", "tiny", "max_size=1KiB", "when_full=reject"]).exits(0);
    let mut bench = cluster.command(0, &["bench", "--cache", "tiny", "--keys", "1000"]);
    bench.fails_with(&["cannot write the keys", "max_size"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_report_that_cannot_be_saved_is_a_failure() {
    let cluster = Processes::start(COVEY, 1);
    let mut bench = cluster.command(0, &["bench", "--keys", "1", "--duration", "10ms", "--json"]);
    let full_disk = || std::fs::File::create("/dev/full").unwrap();
    bench.stdout(full_disk()).fails_with(&["cannot print the report", "No space"]);
    bench.stderr(full_disk()).exits(2);
}
