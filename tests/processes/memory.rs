//! What a node really takes, as the kernel counts it.
#![cfg(target_os = "linux")]

use std::io::Read;
use std::net::TcpStream;
use std::process::Command;

use covey_tests::processes::pressure::{Crowd, memory_of};
use covey_tests::processes::{Answer, Frame, Processes, Redis, until};

const BUDGET: usize = 64 << 20;

/// The process's highest resident memory that no file backs. The program's own code, whose size
/// depends on the build, is left out.
fn peak(process: u32) -> usize {
    memory_of(process, "VmHWM") - memory_of(process, "RssFile")
}

fn start(nodes: usize) -> Processes {
    Processes::start_with(crate::COVEY, nodes, &format!("node.memory = '{BUDGET}B'"))
}

fn write(redis: &mut Redis, size: usize, total: usize) {
    redis.flood(&size.to_string(), total / size, size).unwrap();
}

#[test]
fn a_request_with_many_patterns_takes_little_memory() {
    let mut cluster = Processes::start(crate::COVEY, 1);
    let before = peak(cluster.process(0).id());
    let mut redis = cluster.redis(0);
    redis.send(&Redis::encode(&[vec!["CONFIG", "GET"], vec!["data*"; 100_000]].concat())).unwrap();
    assert_eq!(redis.receive().unwrap().to_string(), "[databases, 16]");
    let grown = peak(cluster.process(0).id()).saturating_sub(before);
    assert!(grown < 64 << 20, "{grown}");
}

#[cfg(feature = "lua")]
#[test]
fn a_script_that_touches_one_long_key_again_and_again_takes_little_memory() {
    let mut cluster = Processes::start(crate::COVEY, 1);
    let before = peak(cluster.process(0).id());
    let script = "for _ = 1, 1500 do redis.call('EXISTS', KEYS[1]) end return 7";
    let reply = cluster.redis(0).call(&["EVAL", script, "1", &"k".repeat(60_000)]).unwrap();
    let grown = peak(cluster.process(0).id()).saturating_sub(before);
    assert!(reply == "7".into() && grown < 45 << 20, "{reply:?}, {grown}");
}

#[test]
fn an_open_transaction_takes_little_more_than_its_commands() {
    let mut cluster = Processes::start(crate::COVEY, 1);
    let before = peak(cluster.process(0).id());
    let (mut redis, value) = (cluster.redis(0), "v".repeat(10_000));
    redis.call(&["MULTI"]).unwrap();
    (0..5000).for_each(|_| _ = redis.call(&["SET", "key", &value]).unwrap());
    let grown = peak(cluster.process(0).id()).saturating_sub(before);
    assert!(grown < 5000 * 15_000, "{grown}");
}

#[test]
fn commands_that_a_full_transaction_refuses_take_no_room() {
    let cluster = Processes::start(crate::COVEY, 1);
    let (mut redis, value) = (cluster.redis(0), "v".repeat(10 << 20));
    redis.call(&["MULTI"]).unwrap();
    (0..30).for_each(|_| _ = redis.call(&["SET", "key", &value]).unwrap());
    let in_flight = cluster.status(0).unwrap()["memory"]["in_flight"].as_u64().unwrap();
    assert!((100 << 20..140 << 20).contains(&in_flight), "{in_flight}");
}

/// The node's peak as a share of its budget, after ten budgets of one size and one of each other.
fn share_after(other_sizes: &[usize]) -> f64 {
    let mut cluster = start(1);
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

#[test]
fn resident_memory_stays_near_the_budget_when_values_of_a_megabyte_follow_small_ones() {
    let share = share_after(&[1_100_000; 4]);
    assert!(share < 1.4, "{share}");
}

#[test]
fn crowds_of_large_reads_and_writes_stay_under_twice_the_memory_and_no_call_fails() {
    let mut cluster = start(2);
    write(&mut cluster.redis(0), 4000, BUDGET);
    let reads = Crowd { connections: 200, visits: 1, pipeline: 16, size: 100 << 10, writes: false };
    let writes = Crowd { connections: 50, pipeline: 1, size: 4 << 20, writes: true, ..reads };
    [reads, writes].into_iter().for_each(|crowd| crowd.run(cluster.site(0).redis).unwrap());
    assert!(peak(cluster.process(0).id()) < 2 * BUDGET, "{}", peak(cluster.process(0).id()));
    until("all room is given back", || {
        (cluster.status(0)?["memory"]["in_flight"] == 0).then_some(())
    });
}

/// The node's ends of its Redis connections. Each begins with its unread and its unsent bytes.
fn sockets(cluster: &Processes) -> Option<String> {
    let filter = format!("sport = :{}", cluster.site(0).redis.port());
    let listed = Command::new("ss").args(["-Htnm", "state", "established", &filter]).output();
    let listed = listed.inspect_err(|_| covey_tests::skip("iproute2 is not installed")).ok()?;
    String::from_utf8(listed.stdout).ok()
}

#[test]
fn a_command_that_comes_while_a_reply_is_stuck_is_answered() {
    let cluster = start(1);
    let (mut redis, Some(_)) = (cluster.redis(0), sockets(&cluster)) else { return };
    let is_stuck_with_all_read = || {
        let sockets = sockets(&cluster)?;
        let mut queues = sockets.split_whitespace();
        (queues.next()? == "0" && queues.next()?.len() > 4).then_some(())
    };
    redis.flood("page", 1, 15 << 20).unwrap();
    for command in [&["GET", "page:0"][..], &["PING"]] {
        redis.send(&Redis::encode(command)).unwrap();
        until("the node has read it", is_stuck_with_all_read);
    }
    redis.receive().unwrap();
    assert_eq!(redis.receive().unwrap().to_string(), "PONG");
}

#[test]
fn the_kernel_holds_little_for_a_connection_beyond_the_first_few() {
    let cluster = start(1);
    let _first = [(); 16].map(|()| cluster.redis(0));
    let mut redis = cluster.redis(0);
    redis.flood("large", 4, 8 << 20).unwrap();
    redis.call(&["GET", "large:3"]).unwrap();
    let Some(sockets) = sockets(&cluster) else { return };
    let limits =
        sockets.split(',').filter_map(|it| it.strip_prefix("rb").or(it.strip_prefix("tb")));
    assert_eq!(limits.filter(|&limit| limit == "262144").count(), 2, "{sockets}");
}

#[test]
fn a_pipeline_that_has_begun_keeps_its_room_while_others_do_not_read() {
    let mut cluster = start(1);
    cluster.redis(0).flood("page", 1, 2 << 20).unwrap();
    let pipeline = Redis::encode(&["GET", "page:0"]).repeat(30);
    let mut first = cluster.redis(0);
    first.send(&pipeline).unwrap();
    first.receive().unwrap();
    let mut others = Vec::from_iter((0..60).map(|_| cluster.redis(0)));
    others.iter_mut().for_each(|other| other.send(&pipeline).unwrap());
    until("they have the rest", || {
        (cluster.status(0)?["memory"]["in_flight"].as_u64()? > 22 << 20).then_some(())
    });
    (1..30).for_each(|_| assert!(matches!(first.receive().unwrap(), Frame::Word('$', _))));
    assert!(peak(cluster.process(0).id()) < BUDGET);
    assert!(!cluster.log(0).contains("closed a Redis client"));
}

#[test]
fn requests_that_stop_near_their_start_hold_nobody_up() {
    let cluster = start(1);
    let _half_sent = Vec::from_iter((0..10).map(|_| {
        let mut redis = cluster.redis(0);
        redis.send(b"*3\r\n$3\r\nSET\r\n$1\r\nk\r\n$16000000\r\nabc").unwrap();
        redis
    }));
    cluster.redis(0).flood("large", 3, 10 << 20).unwrap();
    assert!(!cluster.log(0).contains("closed a Redis client"));
}

#[test]
fn a_long_pipeline_that_is_written_before_any_reply_is_read_finishes() {
    let cluster = start(1);
    let mut redis = cluster.redis(0);
    redis.flood("k", 1, 300).unwrap();
    redis.send(&Redis::encode(&["GET", "k:0"]).repeat(400_000)).unwrap();
    (0..400_000).for_each(|_| assert_eq!(redis.receive().unwrap().to_string().len(), 300));
}

#[test]
fn clients_that_stand_still_with_all_the_room_are_closed_and_the_log_names_the_limit() {
    let cluster = start(1);
    let _half_sent = [(); 2].map(|()| {
        let mut redis = cluster.redis(0);
        redis.send(&Redis::encode(&["SET", "k", &"v".repeat(16_000_000)])[..15_900_000]).unwrap();
        redis
    });
    until("they have it", || {
        (cluster.status(0)?["memory"]["in_flight"].as_u64()? > 31_000_000).then_some(())
    });
    assert_eq!(cluster.redis(0).call(&["SET", "small", "1"]).unwrap(), "OK".into());
    assert!(!cluster.log(0).contains("follows from `node.memory`"), "the small call has waited");
    cluster.redis(0).flood("large", 1, 10 << 20).unwrap();
    until("the log says why", || {
        cluster.log(0).contains("follows from `node.memory`").then_some(())
    });
}

/// Starts a node under the shell's `ulimit LIMIT`.
fn start_with_files(limit: &str) -> Processes {
    let mut cluster =
        Processes::plan(crate::COVEY, vec![covey_tests::processes::Site::on_loopback()], 1, "");
    let mut shell = covey_tests::processes::plain_command("sh");
    shell.args([
        "-c",
        &format!("ulimit {limit} && exec \"$@\""),
        "sh",
        crate::COVEY,
        "serve",
        "--config",
    ]);
    cluster.launch_as(0, shell.arg(cluster.config(0)));
    cluster.settle();
    cluster
}

#[test]
fn the_limit_on_files_is_raised_and_past_the_hard_one_clients_are_told_so() {
    let ping = |cluster: &Processes| {
        let mut redis = cluster.redis(0);
        assert_eq!(redis.call(&["PING"]).unwrap(), Answer::from("PONG"));
        redis
    };
    let raised = start_with_files("-Sn 128");
    drop(Vec::from_iter((0..200).map(|_| ping(&raised))));

    let capped = start_with_files("-n 128");
    let _served = Vec::from_iter((0..96).map(|_| ping(&capped)));
    let mut refusal = String::new();
    TcpStream::connect(capped.site(0).redis).unwrap().read_to_string(&mut refusal).unwrap();
    assert_eq!(refusal, "-ERR max number of clients reached\r\n");
    assert_eq!(capped.http(0, "/healthz").map(|(code, _)| code), Some(200));
    assert!(capped.log(0).contains("lowered to 96"));
}

#[test]
fn a_crowd_of_requests_with_many_small_words_stays_within_the_room_for_requests() {
    let mut cluster = start(1);
    let idle = peak(cluster.process(0).id());
    let request = Redis::encode(&[vec!["HDEL", "hash"], vec!["field"; 150_000]].concat());
    std::thread::scope(|scope| {
        for mut redis in (0..30).map(|_| cluster.redis(0)) {
            let request = &request;
            scope.spawn(move || {
                redis.send(request).unwrap();
                assert_eq!(redis.receive().unwrap().to_string(), "0");
            });
        }
    });
    let grown = peak(cluster.process(0).id()) - idle;
    assert!(grown < BUDGET + BUDGET / 4, "{grown}");
}
