//! `MULTI`, `WATCH`, commands on several keys and databases, from several nodes at once.

use std::thread;

use covey_tests::processes::{Answer, Processes};

use super::talk::{Talk, items, scan};
use crate::COVEY;

#[test]
fn exec_runs_nothing_once_a_watched_key_has_changed_through_another_node() {
    let cluster = Processes::start(COVEY, 3);
    let (mut watcher, mut other) = (cluster.redis(0), cluster.redis(1));
    let attempt = |reply| [("MULTI", "OK"), ("INCR done", "QUEUED"), ("EXEC", reply)];
    for changes in [&["SET k 1"][..], &["EXPIRE k 99"], &["DEL k"], &["SET k 1", "DEL k"]] {
        watcher.expect(&[("WATCH k", "OK")]);
        other.pipeline(changes);
        watcher.expect(&attempt("nil"));
    }
    watcher.expect(&[("WATCH k", "OK")]);
    watcher.expect(&attempt("[1]"));
}

#[test]
fn transfers_from_every_node_are_atomic_and_readers_never_see_half_of_one() {
    let cluster = Processes::start(COVEY, 3);
    cluster.redis(0).expect(&[("MSET x 0 y 0", "OK")]);
    let transfer = ["MULTI", "INCR x", "DECR y", "EXEC"];
    let read = ["MULTI", "GET y", "GET x", "EXEC"];
    thread::scope(|scope| {
        for client in 0..6 {
            let mut redis = cluster.redis(client % 3);
            scope.spawn(move || {
                for _ in 0..50 {
                    let replies = redis.pipeline(&[&transfer[..], &read, &["MGET x y"]].concat());
                    for pair in [&replies[3], &replies[7], &replies[8]] {
                        let numbers = items(pair).iter().map(|n| n.to_string().parse::<i64>());
                        assert_eq!(numbers.sum::<Result<i64, _>>(), Ok(0));
                    }
                }
            });
        }
    });
    cluster.redis(2).expect(&[("MGET x y", "[300, -300]")]);
}

#[test]
fn msets_that_race_do_not_mix_and_no_mget_tears() {
    let cluster = Processes::start(COVEY, 3);
    let keys = Vec::from_iter((0..30).map(|key| format!("key:{key}")));
    thread::scope(|scope| {
        for client in 0..6 {
            let (mut redis, mut keys) = (cluster.redis(client % 3), keys.clone());
            keys.rotate_left(client * 5);
            scope.spawn(move || {
                for round in 0..40 {
                    let pairs: String =
                        keys.iter().map(|key| format!(" {key} {client}-{round}")).collect();
                    let replies = redis
                        .pipeline(&[format!("MSET{pairs}"), format!("MGET {}", keys.join(" "))]);
                    let values = Vec::from_iter(items(&replies[1]).iter().map(ToString::to_string));
                    assert_eq!(
                        (replies[0].to_string(), &values),
                        ("OK".into(), &vec![values[0].clone(); 30])
                    );
                }
            });
        }
    });
}

#[test]
fn a_watched_key_that_stays_missing_has_not_changed() {
    let cluster = Processes::start(COVEY, 3);
    let (mut watcher, mut other) = (cluster.redis(0), cluster.redis(1));
    let neighbours =
        (0..50).flat_map(|nth| [format!("SET {{k}}{nth} 1"), format!("DEL {{k}}{nth}")]);
    for changes in [vec!["FLUSHALL".to_owned()], neighbours.collect()] {
        watcher.expect(&[("WATCH k elsewhere", "OK")]);
        other.pipeline(&changes);
        watcher.expect(&[("MULTI", "OK"), ("SET done 1", "QUEUED"), ("EXEC", "[OK]")]);
    }
}

#[test]
fn exec_does_not_run_unguarded_after_a_watch_that_failed() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    assert!(matches!(redis.call(&["WATCH", &"k".repeat(70_000)]), Ok(Answer::Error(_))));
    let attempt = |reply| [("MULTI", "OK"), ("INCR done", "QUEUED"), ("EXEC", reply)];
    redis.expect(&attempt("EXECABORT..."));
    redis.expect(&attempt("[1]"));
}

#[test]
fn a_transaction_that_cannot_be_stored_or_would_flush_changes_nothing() {
    let cluster = Processes::start_with(COVEY, 3, "[caches.tiny]\nmax_size = \"64KiB\"");
    let mut redis = cluster.redis(0);
    redis.expect(&[
        ("MULTI", "OK"),
        ("SET a 1", "QUEUED"),
        ("FLUSHDB", "ERR a database or a cache cannot..."),
        ("EXEC", "EXECABORT..."),
    ]);
    for nth in 0..8 {
        let refusal =
            redis.call(&["MSET", "a", "1", &format!("tiny:{nth}"), &"x".repeat(100_000), "b", "1"]);
        assert!(matches!(refusal, Ok(Answer::Error(why)) if why.contains("`max_size`")));
    }
    redis.expect(&[("DBSIZE", "0"), ("MSETNX a 1 b 1", "1")]);
}

#[test]
fn databases_are_separate_and_only_the_first_has_declared_caches() {
    let cluster = Processes::start_with(COVEY, 3, "[caches.tokens]\nttl = \"1h\"");
    let (mut first, mut other) = (cluster.redis(0), cluster.redis(1));
    // This key starts as those of database 1 do when they are stored.
    first.expect(&[
        ("MSET k 0 tokens:a 0 \"\\xff\\xfe\\xfdb:k\" 0", "OK"),
        ("TTL tokens:a", "3600"),
    ]);
    other.expect(&[
        ("SELECT 1", "OK"),
        ("GET k", "nil"),
        ("MSET k 1 tokens:a 1", "OK"),
        ("TTL tokens:a", "-1"),
        ("HGET tokens a", "nil"),
        ("KEYS k*", "[k]"),
        ("DBSIZE", "2"),
        ("MOVE k 0", "0"),
        ("MOVE k 15", "1"),
        ("FLUSHDB", "OK"),
        ("DBSIZE", "0"),
        ("WATCH k", "OK"),
        ("SET k 1", "OK"),
        ("MULTI", "OK"),
        ("SELECT 0", "QUEUED"),
        ("EXEC", "nil"),
        ("GET k", "1"),
        ("SELECT 15", "OK"),
    ]);
    first.expect(&[("DBSIZE", "3"), ("GET k", "0"), ("FLUSHDB", "OK"), ("DBSIZE", "0")]);
    assert_eq!(scan(&mut other, "SCAN {}"), ["k"]);
    first.expect(&[("FLUSHALL", "OK")]);
    other.expect(&[("DBSIZE", "0")]);
}

#[cfg(feature = "lua")]
#[test]
fn a_script_that_outgrows_its_owners_is_told_so_and_changes_nothing() {
    let cluster = Processes::start_with(COVEY, 1, "node.memory = '32MiB'");
    let write = "EVAL 'for n = 1, ARGV[1] do redis.call(\"SET\", n, (\"x\"):rep(1e6)) end' 0";
    cluster.redis(0).expect(&[
        (&format!("{write} 40"), "ERR the transaction has grown to..."),
        ("DBSIZE", "0"),
        (&format!("{write} 12"), "nil"),
        ("DBSIZE", "12"),
    ]);
}
