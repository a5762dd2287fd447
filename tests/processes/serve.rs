//! A standalone node's start, logs and end.

use covey_tests::processes::{Answer, Processes, Site, until};
use serde_json::Value;

use crate::COVEY;
use crate::run::{Run, assert_has};

fn planned(count: usize, settings: &str) -> Processes {
    Processes::plan(COVEY, (0..count).map(|_| Site::on_loopback()).collect(), count, settings)
}

#[test]
fn flags_beat_the_environment_which_beats_the_file() {
    let mut cluster = planned(1, "cluster.name = 'file'\nnode.memory = '10MB'");
    let mut serve = cluster.command(0, &["serve", "--name", "flag"]);
    cluster.launch_as(0, serve.env("COVEY_NODE__NAME", "env").env("COVEY_CLUSTER__NAME", "env"));
    let status = cluster.settle();
    assert_eq!(status["node"], "flag");
    assert_eq!(status["cluster"], "env");
    assert_eq!(status["memory"]["limit"], 10_000_000);
}

#[test]
fn a_port_in_use_is_named_and_its_owner_is_not_disturbed() {
    let mut cluster = Processes::start(COVEY, 1);
    let Site { cluster: port, redis, http, .. } = *cluster.site(0);
    let any = "127.0.0.1:0";
    for (taken, flags) in [
        (port, ["--redis", any, "--http", any]),
        (redis, ["--listen", any, "--http", any]),
        (http, ["--listen", any, "--redis", any]),
    ] {
        cluster.command(0, &["serve"]).args(flags).fails_with(&[&taken.to_string(), "in use"]);
    }
    cluster.settle();
}

#[test]
fn json_logs_tell_of_members_and_never_of_calls() {
    let mut cluster = planned(2, "");
    cluster.launch_as(0, &mut cluster.command(0, &["serve", "--log-format", "json"]));
    cluster.launch(1);
    cluster.settle();
    let mut redis = cluster.redis(0);
    for _ in 0..1000 {
        redis.call(&["SET", "cache:private-key", "private-value"]).unwrap();
    }
    cluster.stop([1]);
    cluster.stop([0]);

    let log = cluster.log(0);
    for line in log.lines() {
        let line: Value = serde_json::from_str(line).unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|field| line[field].is_string()));
    }
    assert_has(&log, &["node-1"]);
    assert!(!log.contains("private") && log.lines().count() < 100, "{log}");
}

#[test]
fn the_log_tells_when_the_quorum_is_lost_and_when_it_is_back() {
    let mut cluster = Processes::start(COVEY, 2);
    cluster.pause(1);
    let lost = until("the loss is logged", || cluster.log(0).rfind("unavailable: no quorum"));
    cluster.resume(1);
    until("the return is logged", || cluster.log(0)[lost..].find("taking calls again"));
}

#[test]
fn eight_of_ten_nodes_stop_at_once_and_nothing_is_lost() {
    let mut cluster = Processes::start(COVEY, 10);
    let keys = || (0..500).map(|n| format!("cache:{n}"));
    let mut redis = cluster.redis(9);
    for key in keys() {
        assert_eq!(redis.call(&["SET", &key, &key]).unwrap(), "OK".into());
    }
    cluster.stop(0..8);
    assert_eq!(cluster.settle()["partitions"]["lost"], 0);
    for key in keys() {
        assert_eq!(redis.call(&["GET", &key]).unwrap(), key.into());
    }
    cluster.stop(8..10);
}

#[test]
fn a_node_that_has_lost_its_quorum_refuses_until_the_operator_starts_over() {
    let mut cluster = Processes::start(COVEY, 3);
    assert_eq!(cluster.redis(0).call(&["SET", "a:k", "v"]).unwrap(), "OK".into());
    cluster.pause(1);
    cluster.pause(2);
    until("the node is not ready", || (cluster.http(0, "/readyz")?.0 == 503).then_some(()));
    assert!(matches!(cluster.redis(0).call(&["GET", "a:k"]).unwrap(), Answer::Error(_)));
    assert_has(&cluster.command(0, &["status"]).prints(), &["cannot serve", "silent"]);

    cluster.command(0, &["start-over"]).exits(0);
    cluster.settle_as(&[0]);
    assert_eq!(cluster.redis(0).call(&["GET", "a:k"]).unwrap(), Answer::Nil);
}
