//! Pipelines, and commands that span the cluster.

use covey_tests::processes::{Processes, Redis};

use super::talk::{Talk, items, scan};
use crate::COVEY;

#[test]
fn a_pipeline_sees_its_own_order_on_every_owner() {
    let cluster = Processes::start(COVEY, 3);
    let round = |n: usize| {
        let key = format!("k{}", n % 40);
        [
            (format!("SET {key} {n}"), "OK".into()),
            (format!("APPEND {key} 0"), format!("{n}0").len().to_string()),
            (format!("INCR {key}"), format!("{n}1")),
            (format!("MGET {key} none {key}"), format!("[{n}1, nil, {n}1]")),
            (format!("MSET {key} a {key} b"), "OK".into()),
            (format!("GETDEL {key}"), "b".into()),
        ]
    };
    let dialogue: Vec<(String, String)> = (1..500).flat_map(round).collect();
    let dialogue = Vec::from_iter(dialogue.iter().map(|(command, reply)| (&**command, &**reply)));
    cluster.redis(0).expect(&dialogue);
}

#[test]
fn commands_on_all_keys_cover_the_cluster_and_keep_their_place_in_a_pipeline() {
    let cluster = Processes::start(COVEY, 3);
    let mut keys = Vec::from_iter((0..3_000).map(|n| format!("{{{}}}{n}", n % 50)));
    let mut commands = Vec::from_iter(keys.iter().map(|key| format!("SET {key} 1")));
    commands.extend(["HSET hash a 1".into(), "DBSIZE".into()]);
    assert_eq!(cluster.redis(0).pipeline(&commands).pop().unwrap().to_string(), "3001");

    let mut redis = cluster.redis(1);
    keys.sort();
    assert_eq!(scan(&mut redis, "SCAN {} COUNT 25 TYPE string"), keys);
    assert_eq!(scan(&mut redis, "SCAN {} MATCH h*"), ["hash"]);
    assert_eq!(items(&redis.pipeline(&["KEYS {7}*"])[0]).len(), 60);
    redis.expect(&[("FLUSHALL", "OK"), ("SET last 1", "OK"), ("KEYS *", "[last]")]);
}

#[test]
fn a_hash_too_large_for_one_message_is_read_whole() {
    let cluster = Processes::start_with(COVEY, 3, "cluster.max_value = '1MiB'");
    let (mut redis, value) = (cluster.redis(0), "v".repeat(10_000));
    redis.pipeline(&Vec::from_iter((0..800).map(|n| format!("HSET big {n} {value}"))));
    for node in 0..3 {
        assert_eq!(items(&cluster.redis(node).pipeline(&["HGETALL big"])[0]).len(), 1_600);
    }
    assert_eq!(scan(&mut redis, "HSCAN big {} COUNT 70 NOVALUES").len(), 800);
}

#[test]
fn a_client_may_write_a_long_pipeline_before_it_reads_any_reply() {
    let cluster = Processes::start(COVEY, 1);
    let (mut redis, word) = (cluster.redis(0), "w".repeat(30_000));
    redis.send(&Redis::encode(&["ECHO", &word]).repeat(1_000)).unwrap();
    assert!((0..1_000).all(|_| redis.receive().unwrap().to_string() == word));
}

#[test]
fn increments_through_a_crash_all_succeed_and_count_once() {
    let mut cluster = Processes::start(COVEY, 3);
    let mut redis = cluster.redis(0);
    let round = (0..60).flat_map(|n| [format!("INCR c{n}"), format!("HINCRBY h{n} f 1")]);
    let round = Vec::from_iter(round);
    for count in 1..=6 {
        if count == 3 {
            cluster.kill(2);
        }
        let replies = redis.pipeline(&round);
        assert!(replies.iter().all(|reply| reply.to_string() == count.to_string()), "{replies:?}");
    }
}

#[test]
fn writes_of_one_key_that_travel_together_keep_their_order_through_refusals_and_a_crash() {
    let mut cluster = Processes::start(COVEY, 3);
    let mut redis = cluster.redis(0);
    for round in 0..6 {
        let mut dialogue = Vec::new();
        for key in (0..40).map(|nth| format!("k{round}:{nth}")) {
            for len in 1..=12 {
                dialogue.push((format!("APPEND {key} x"), len.to_string()));
                // Neither is applied, so the writes behind them are sent again.
                dialogue.extend((len == 4).then(|| (format!("SETNX {key} y"), "0".into())));
                dialogue.extend((len == 8).then(|| (format!("INCR {key}"), "ERR ...".into())));
            }
        }
        if round == 3 {
            cluster.kill(2);
        }
        redis.expect(&Vec::from_iter(dialogue.iter().map(|(ask, reply)| (&**ask, &**reply))));
    }
}

#[test]
fn a_pipeline_of_one_key_s_writes_keeps_its_order_beyond_the_window() {
    let cluster = Processes::start(COVEY, 2);
    let (mut redis, depth) = (cluster.redis(0), 5_000);
    for key in ["a", "b", "c", "d"] {
        let replies = redis.pipeline(&vec![format!("INCR {key}"); depth]);
        assert!((1..).zip(replies).all(|(count, reply)| reply.to_string() == count.to_string()));
    }
}

#[test]
fn a_script_that_strays_for_the_first_time_keeps_its_place_or_changes_nothing() {
    let cluster = Processes::start(COVEY, 3);
    let mut redis = cluster.redis(0);
    for nth in 0..30 {
        let append = |name: &str| {
            let body = format!("return ARGV[1] and redis.call('APPEND', ARGV[1], 's') --{name}");
            format!("EVAL \"{body}\" 1 {name}-own")
        };
        let (after, before) = (format!("after{nth}"), format!("before{nth}"));
        redis.expect(&[(&append(&after), "nil"), (&append(&before), "nil")]);

        let mut commands = vec![format!("APPEND {after} x"); 100];
        commands.push(format!("{} {after}", append(&after)));
        assert_eq!(redis.pipeline(&commands)[100].to_string(), "101");

        let commands = [format!("{} {before}", append(&before)), format!("APPEND {before} x")];
        let reply = redis.pipeline(&commands)[0].to_string();
        let expected = if reply.starts_with("TRYAGAIN") { "x" } else { "sx" };
        assert_eq!(redis.say(&format!("GET {before}")), expected);
    }
}
