//! What a full cluster keeps, whichever commands wrote it, and replies that outgrow their room.

use std::collections::BTreeSet;

use covey_tests::processes::{Answer, Processes, Redis};

use super::talk::{Talk, items};

/// The last reply to commands that are written with `; ` between them.
fn run(redis: &mut Redis, commands: &str) -> String {
    redis.pipeline(&Vec::from_iter(commands.split("; "))).pop().unwrap().to_string()
}

#[test]
fn whatever_may_be_a_lock_or_a_quota_outlasts_pages() {
    let cluster = Processes::start_with(crate::COVEY, 3, "node.memory = '16MiB'");
    let mut redis = cluster.redis(0);
    let writers = [
        ("lock", true, "SET # me NX EX 600"),
        ("renewed", true, "SETNX # me; PEXPIRE # 600000"),
        ("counter", true, "MULTI; INCR #; EXPIRE # 600; EXEC"),
        ("float", true, "INCRBYFLOAT # 0.5"),
        ("bucket", true, "HINCRBY # tokens 1; HSET # seen now"),
        ("script", true, "EVAL return(redis.call([[set]],KEYS[1],1)) 1 #"),
        ("watched", true, "WATCH #; MULTI; SET # 1; EXEC"),
        ("plain", false, "SET # 1 EX 600"),
        ("queued", false, "MULTI; SET # 1; EXPIRE # 600; EXEC"),
        ("hash", false, "HSET # a 1; PERSIST #"),
    ];
    for (name, _, commands) in writers {
        (0..50).for_each(|nth| {
            drop(run(&mut redis, &commands.replace('#', &format!("{name}:{nth}"))))
        });
    }
    // Each page is read, so that even the smallest unread entries give way to them.
    let page = "v".repeat(8000);
    for nth in 0..15_000 {
        run(&mut redis, &format!("SET page:{nth} {page}; GETRANGE page:{nth} 0 0"));
    }
    for (name, is_state, _) in writers {
        let missing = redis.count_missing(name, 50);
        assert_eq!(missing == 0, is_state, "{missing} of {name} are missing");
    }
    let status = cluster.status(1).unwrap();
    let class =
        |name: &str, figure: &str| status["memory"]["classes"][name][figure].as_u64().unwrap();
    assert!(
        class("state", "bytes") > 0
            && class("cached", "evictions") > 0
            && class("state", "evictions") == 0
    );
    assert!(
        cluster
            .http(1, "/metrics")
            .unwrap()
            .1
            .contains("covey_class_evictions_total{class=\"state\"} 0")
    );
}

#[test]
fn a_refusal_names_the_cache_that_holds_the_memory_and_is_counted() {
    let settings = "node.memory = '16MiB'\ncaches.ids.when_full = 'reject'";
    let cluster = Processes::start_with(crate::COVEY, 1, settings);
    let refusal = cluster.redis(0).flood("ids", 1000, 20_000).unwrap_err().to_string();
    assert!(refusal.starts_with("OOM") && refusal.contains("\"ids\""), "{refusal}");
    let mut redis = cluster.redis(0);
    let Answer::Error(refusal) = redis.call(&["SET", "page", &"v".repeat(8 << 20)]).unwrap() else {
        panic!("it was stored")
    };
    assert!(refusal.contains("\"ids\""), "{refusal}");
    assert_eq!(run(&mut redis, "INCR calls; INCR calls"), "2");
    assert!(
        cluster
            .http(0, "/metrics")
            .unwrap()
            .1
            .contains("covey_cache_refused_writes_total{cache=\"\"} 1")
    );
}

#[test]
fn a_list_that_outgrows_the_node_is_not_blamed_on_a_small_cache() {
    let settings = "node.memory = '16MiB'\ncaches.ids.when_full = 'reject'";
    let cluster = Processes::start_with(crate::COVEY, 1, settings);
    let (mut redis, item) = (cluster.redis(0), "v".repeat(10_000));
    redis.flood("ids", 100, 2_000).unwrap();
    let refusal = (0..2_000).find_map(|_| match redis.call(&["RPUSH", "list", &item]).unwrap() {
        Answer::Error(refusal) => Some(refusal),
        _ => None,
    });
    assert!(refusal.as_ref().unwrap().starts_with("ERR the value takes"), "{refusal:?}");
}

#[test]
fn a_command_whose_reply_outgrows_its_room_runs_once_and_in_order() {
    let cluster = Processes::start(crate::COVEY, 3);
    let large = |letter: &str| letter.repeat(200_000);
    for key in 0..6 {
        let mut redis = cluster.redis(0);
        let commands = format!(
            "SET #v {a}; INCR #n; GETSET #v {b}; INCR #n; GETDEL #v; HSET #h f {a}; INCR #n; HGET #h f; \
             INCR #n; MULTI; INCR #n; HGET #h f; EXEC; EVAL redis.call('incr',KEYS[1])return(redis.call('hget',KEYS[2],'f')) 2 #n #h; GET #n",
            a = large("a"),
            b = large("b"),
        );
        let commands = commands.replace('#', &format!("{{{key}}}"));
        let commands =
            commands.split("; ").flat_map(|it| Redis::encode(&Vec::from_iter(it.split(' '))));
        redis.send(&Vec::from_iter(commands)).unwrap();
        let short = |_| {
            redis.receive().unwrap().to_string().replace(&large("a"), "A").replace(&large("b"), "B")
        };
        let replies = Vec::from_iter((0..15).map(short)).join(" ");
        assert_eq!(replies, "OK 1 A 2 B 1 3 A 4 OK QUEUED QUEUED [5, A] A 6");
    }
}

#[test]
fn large_hashes_are_renamed_swapped_and_edited_without_being_read() {
    let mut cluster = Processes::start_with(crate::COVEY, 2, "cluster.max_value = '64KiB'");
    let mut redis = cluster.redis(0);
    // Each is larger than any one call may be.
    redis.flood_hash("{h}a", 20_000, 100).unwrap();
    redis.flood_hash("{h}b", 30_000, 100).unwrap();
    let swap = "MULTI; HSET {h}a new 1; RENAME {h}a {h}t; RENAME {h}b {h}a; RENAME {h}t {h}b; HDEL {h}b 7; HSTRLEN {h}a 25000; EXEC";
    assert_eq!(run(&mut redis, swap), "[1, OK, OK, OK, 1, 100]");
    run(&mut redis, "RENAME {h}a {h}c");
    for node in [1, 0] {
        cluster.restart(node);
        let lengths =
            "MULTI; HLEN {h}a; HLEN {h}b; HLEN {h}c; HLEN {h}t; HGET {h}b new; HGET {h}b 7; EXEC";
        assert_eq!(run(&mut cluster.redis(node), lengths), "[0, 20000, 30000, 0, 1, nil]");
    }
}

#[test]
fn keys_gives_up_at_the_deadline() {
    let mut cluster = Processes::start(crate::COVEY, 1);
    cluster.add_setting(0, "cluster.timeout = '100ms'");
    cluster.restart(0);
    let mut redis = cluster.redis(0);
    // More keys are added until no machine is fast enough.
    let refusal = (0..100).find_map(|round| {
        redis.flood(&round.to_string(), 100_000, 1).unwrap();
        redis.run_all([Redis::encode(&["KEYS", "*x"])], drop).err()
    });
    assert!(refusal.unwrap().to_string().contains("use SCAN"));
}

#[test]
fn hscan_misses_no_field_of_a_large_hash_whose_owner_changes_meanwhile() {
    let mut cluster = Processes::start(crate::COVEY, 2);
    cluster.redis(0).flood_hash("h", 20_000, 10).unwrap();
    let (mut seen, mut cursor) = (BTreeSet::new(), "0".to_owned());
    for page in 0.. {
        // Each restart gives the hash to a replica that was built from a snapshot.
        if [5, 10].contains(&page) {
            cluster.restart(page % 2);
        }
        let reply =
            cluster.redis(0).pipeline(&[format!("HSCAN h {cursor} COUNT 1000 NOVALUES")]).remove(0);
        seen.extend(items(&items(&reply)[1]).iter().cloned());
        cursor = items(&reply)[0].to_string();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen.len(), 20_000);
}
