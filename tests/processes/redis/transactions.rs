//! `MULTI`, `EXEC` and `WATCH`, from several nodes at once.

use std::thread;

use covey_tests::processes::Processes;

use super::talk::{Talk, items};
use crate::COVEY;

#[test]
fn exec_runs_nothing_once_a_watched_key_has_changed_through_another_node() {
    let cluster = Processes::start(COVEY, 3);
    let (mut watcher, mut other) = (cluster.redis(0), cluster.redis(1));
    let attempt = |reply| [("MULTI", "OK"), ("INCR {k}done", "QUEUED"), ("EXEC", reply)];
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
    cluster.redis(0).expect(&[("MSET {a}x 0 {a}y 0", "OK")]);
    let transfer = ["MULTI", "INCR {a}x", "DECR {a}y", "EXEC"];
    let read = ["MULTI", "GET {a}y", "GET {a}x", "EXEC"];
    thread::scope(|scope| {
        for client in 0..6 {
            let mut redis = cluster.redis(client % 3);
            scope.spawn(move || {
                for _ in 0..50 {
                    let replies = redis.pipeline(&[transfer, read].concat());
                    for pair in [&replies[3], &replies[7]] {
                        let numbers = items(pair).iter().map(|n| n.to_string().parse::<i64>());
                        assert_eq!(numbers.sum::<Result<i64, _>>(), Ok(0));
                    }
                }
            });
        }
    });
    cluster.redis(2).expect(&[("MGET {a}x {a}y", "[300, -300]")]);
}

#[test]
fn only_commands_that_are_atomic_for_each_key_may_span_slots() {
    let cluster = Processes::start(COVEY, 1);
    cluster.redis(0).expect(&[
        ("MSET a 1 b 2", "OK"),
        ("EXISTS a b c", "2"),
        ("TOUCH a b c", "2"),
        (
            "RENAME a b",
            "CROSSSLOT Keys in request don't hash to the same slot; give them one {tag}...",
        ),
        ("MSETNX c 1 d 2", "CROSSSLOT..."),
        ("WATCH a b", "CROSSSLOT..."),
        ("MULTI", "OK"),
        ("DEL a", "QUEUED"),
        ("DEL b", "QUEUED"),
        ("EXEC", "CROSSSLOT..."),
        ("MULTI", "OK"),
        ("FLUSHALL", "CROSSSLOT a command that visits every slot..."),
        ("EXEC", "EXECABORT..."),
        ("UNLINK a b c d", "2"),
    ]);
}
