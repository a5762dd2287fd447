//! `covey export` and `covey import`.

use std::fs;
use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use covey::{Blocking, Cache, Client, Config};
use covey_tests::processes::{Daemon, Processes, Redis, until};
use rustix::process::Signal;

use crate::redis::talk::{Talk, items};
use crate::run::{Run, assert_has};
use crate::valkey::Valkey;
use crate::{COVEY, ROOT};

/// More elements than a page or a batch takes.
const MANY: usize = 12_000;

/// Every kind of value, small and large, with and without a lifetime, and in two databases.
fn fill(redis: &mut Redis) {
    redis.call(&["SET", "long", &"v".repeat(100_000)]).unwrap();
    let small = [
        r#"SET "bytes\xff" "\x00\r\n" EX 3600"#,
        "SET empty ''",
        "HSET hash f 1 g 2",
        "SADD set a b",
        "ZADD sorted -inf a 1.5 b",
        "RPUSH list b a b",
        "EXPIRE list 3600",
        "SELECT 3",
        "SET empty third",
        "SELECT 0",
    ];
    redis.pipeline(&small);
    let large = (0..MANY).flat_map(|n| {
        [
            format!("HSET H {n} {n}"),
            format!("SADD S {n}"),
            format!("ZADD Z {n} m{n}"),
            format!("LPUSH L item-{}", n % 77),
        ]
    });
    redis.pipeline(&Vec::from_iter(large.chain(["EXPIRE L 3600".into()])));
}

const FILLED: &str = "12 entries";

fn contents(redis: &mut Redis) -> Vec<Vec<String>> {
    let reads = [
        "DBSIZE",
        "GET long",
        r#"GET "bytes\xff""#,
        "GET empty",
        "HGETALL hash",
        "SMEMBERS set",
        "HGETALL H",
        "SMEMBERS S",
        "ZRANGE sorted 0 -1 WITHSCORES",
        "ZRANGE Z 0 -1 WITHSCORES",
        "LRANGE list 0 -1",
        "LRANGE L 0 -1",
        "EXPIRETIME hash",
        "EXPIRETIME H",
        "SELECT 3",
        "GET empty",
        "SELECT 0",
    ];
    let words = |(read, reply): (&&str, covey_tests::processes::Frame)| {
        if !read.starts_with(['H', 'S']) || read.starts_with("SELECT") {
            return vec![reply.to_string()];
        }
        let mut words = Vec::from_iter(items(&reply).iter().map(ToString::to_string));
        words.sort();
        words
    };
    reads.iter().zip(redis.pipeline(&reads)).map(words).collect()
}

#[track_caller]
fn assert_same(source: &mut Redis, copy: &mut Redis) {
    assert!(contents(source) == contents(copy));
    for key in [r#""bytes\xff""#, "list", "L"] {
        let [theirs, ours] = [&mut *source, copy].map(|it| it.say(&format!("PEXPIRETIME {key}")));
        assert!(theirs.parse::<u64>().unwrap().abs_diff(ours.parse().unwrap()) < 2000, "{key}");
    }
}

fn file_of(cluster: &Processes) -> String {
    cluster.config(0).with_extension("export").display().to_string()
}

#[test]
fn an_export_is_private_and_gives_another_cluster_every_kind_of_value() {
    let (source, target) = (Processes::start(COVEY, 2), Processes::start(COVEY, 2));
    let file = file_of(&source);
    fill(&mut source.redis(0));
    assert_has(&source.command(1, &["export", &file]).prints(), &[FILLED]);
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o600);

    let mut copy = target.redis(1);
    copy.pipeline(&["SET hash ours", "SET list ours", "SET L ours"]);
    assert_has(
        &target.command(0, &["import", &file]).prints(),
        &["Imported 9", "Skipped 3: their keys exist"],
    );
    copy.expect(&[("MGET hash list L", "[ours, ours, ours]")]);
    assert_has(&target.command(0, &["import", &file, "--overwrite"]).prints(), &[FILLED]);
    assert_same(&mut source.redis(0), &mut copy);

    source.command(0, &["export", &file, "--cache", "tokns"]).fails_with(&["no cache is called"]);
    let settings = source.config(0).display().to_string();
    source.command(0, &["export", &settings]).fails_with(&["is not an export"]);
}

#[test]
fn tags_protection_and_idle_limits_are_kept() {
    let [source, target] = [(); 2].map(|()| Processes::start(COVEY, 1));
    let tokens = |cluster: &Processes| -> Cache<String, String> {
        let client = Client::connect(Config::load(cluster.config(0)).unwrap()).wait().unwrap();
        client.cache("tokens").attach().unwrap()
    };
    let (hour, ours) = (Duration::from_secs(3600), tokens(&source));
    ours.with_tags(["user:7"]).put("tagged", "v").wait().unwrap();
    ours.put("idle", "v").wait().unwrap();
    ours.set_idle("idle", hour).wait().unwrap();
    source.command(0, &["cache", "set", "ids", "when_full=reject"]).exits(0);
    source.redis(0).pipeline(&["SET ids:1 v", "INCR counter"]);
    source.command(0, &["export", &file_of(&source)]).exits(0);
    target.command(0, &["import", &file_of(&source)]).exits(0);

    let classes = |cluster: &Processes| cluster.status(0).unwrap()["memory"]["classes"].clone();
    assert_eq!(classes(&target)["state"], classes(&source)["state"]);
    assert!(classes(&target)["protected"]["bytes"].as_u64() > Some(0));
    let theirs = tokens(&target);
    assert_eq!(theirs.lifetime("idle").wait().unwrap().unwrap().idle, Some(hour));
    assert_eq!(theirs.invalidate_tag("user:7").wait().unwrap(), 1);
}

#[test]
fn the_sample_of_each_format_is_read_and_a_damaged_file_writes_nothing() {
    let cluster = Processes::start(COVEY, 1);
    let sample = format!("{ROOT}/crates/covey-server/src/transfer/format-1.sample");
    let file = file_of(&cluster);
    let whole = fs::read(&sample).unwrap();
    let later = [&whole[..12], &[2], &whole[13..]].concat();
    for (bytes, cause) in [
        (&whole[..whole.len() - 1], "cut off"),
        (&later, "format 2"),
        (b"SET a b", "not a file of"),
    ] {
        fs::write(&file, bytes).unwrap();
        cluster.command(0, &["import", &file]).fails_with(&[cause]);
    }
    cluster.redis(0).expect(&[("DBSIZE", "0")]);
    assert_has(
        &cluster.command(0, &["import", &sample]).prints(),
        &["Imported 5", "Skipped 1: their lifetimes"],
    );
    cluster.redis(0).expect(&[
        ("GET tokens:abc", "text"),
        ("LRANGE list 0 -1", "[a, b]"),
        ("DBSIZE", "4"),
    ]);
}

#[test]
fn entries_without_room_are_listed_and_the_rest_arrive() {
    let source = Processes::start(COVEY, 1);
    let settings =
        "cluster.max_value = '1KiB'\ncaches.ids = { when_full = 'reject', max_size = '4KiB' }";
    let target = Processes::start_with(COVEY, 1, settings);
    let writes =
        (0..300).flat_map(|n| [format!("SET ids:{{a}}{n} v"), format!("SET other:{{a}}{n} v")]);
    let others = [format!("SET large:{{a}} {}", "v".repeat(2000))];
    source.redis(0).pipeline(&Vec::from_iter(writes.chain(others)));
    let url = format!("redis://{}", source.site(0).redis);
    let said = String::from_utf8(target.command(0, &["import", &url]).exits(2).stdout).unwrap();
    assert_has(&said, &["no room for them. ids:{a}", "`max_value` allows. large:{a}"]);
    assert_eq!(items(&target.redis(0).pipeline(&["KEYS other:*"])[0]).len(), 300);

    target.command(0, &["import", &url, "--follow"]).fails_with(&["no room for"]);
    let (_, nobody_reads) = std::io::pipe().unwrap();
    target.command(0, &["import", &url]).stdout(nobody_reads).exits(2);
}

#[test]
fn a_hash_with_a_declared_caches_name_becomes_its_entries() {
    let source = Processes::start(COVEY, 1);
    let target = Processes::start_with(COVEY, 1, "caches.H = {}\ncaches.hash = {}");
    fill(&mut source.redis(0));
    target.command(0, &["import", &format!("redis://{}", source.site(0).redis)]).exits(0);
    target.redis(0).expect(&[("HLEN H", &MANY.to_string()), ("MGET H:7 hash:g", "[7, 2]")]);
}

#[test]
fn a_valkey_is_copied_and_what_covey_cannot_hold_is_listed() {
    let Some(valkey) = Valkey::start(&["--requirepass", "s3same", "--databases", "32"]) else {
        return;
    };
    let (cluster, mut source) = (Processes::start(COVEY, 2), valkey.connect());
    source.expect(&[("AUTH s3same", "OK")]);
    fill(&mut source);
    let foreign = [
        "XADD events * a 1",
        "HSETEX timed EX 99 FIELDS 1 f v",
        "SELECT 20",
        "SET a b",
        "SELECT 0",
    ];
    source.pipeline(&foreign);

    let wrong =
        cluster.command(0, &["import", &format!("redis://:s3sam@{}", valkey.address)]).exits(2);
    assert!(!String::from_utf8(wrong.stderr).unwrap().contains("s3sam"));
    let mut import = cluster.command(0, &["import", &format!("redis://{}", valkey.address)]);
    let said = import.env("REDISCLI_AUTH", "s3same").prints();
    assert_has(
        &said,
        &[FILLED, "type stream. events", "a hash's fields. timed", "beyond Covey's 16"],
    );
    source.say("DEL events timed");
    assert_same(&mut source, &mut cluster.redis(1));
}

#[test]
fn every_primary_of_a_valkey_cluster_is_read() {
    let [Some(a), Some(b)] = [(); 2].map(|()| Valkey::start(&["--cluster-enabled", "yes"])) else {
        return;
    };
    b.connect().say("CLUSTER ADDSLOTSRANGE 8000 16383");
    let meet = format!("CLUSTER MEET 127.0.0.1 {} {}", b.address.port(), b.bus_port);
    a.connect().pipeline(&["CLUSTER ADDSLOTSRANGE 0 7999", &meet]);
    for primary in [&a, &b] {
        until("they are a cluster", || {
            primary.connect().say("CLUSTER INFO").find("cluster_state:ok")
        });
        primary.connect().pipeline(&Vec::from_iter((0..100).map(|n| format!("SET {n} v"))));
    }
    let said = Processes::start(COVEY, 1)
        .command(0, &["import", &format!("redis://{}", a.address)])
        .prints();
    assert_eq!(said, "Imported 100 entries.\n");
}

#[test]
fn sessions_that_the_application_writes_during_an_import_and_a_crash_win() {
    let Some(valkey) = Valkey::start(&[]) else { return };
    let (mut cluster, sessions) = (Processes::start(COVEY, 3), 60_000);
    valkey
        .connect()
        .pipeline(&Vec::from_iter((0..sessions).map(|n| format!("SET s:{n} old EX 3600"))));
    let mut import = cluster.command(0, &["import", &format!("redis://{}", valkey.address)]);
    let import = import.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    let mut application = cluster.redis(0);
    for n in (0..sessions).step_by(100) {
        application.expect(&[(&format!("SET s:{n} new"), "OK")]);
        if n == sessions / 2 {
            cluster.kill(2);
        }
    }
    let output = import.wait_with_output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let values = application.pipeline(&Vec::from_iter((0..sessions).map(|n| format!("GET s:{n}"))));
    assert!(
        (0..).zip(values).all(|(n, it)| it.to_string() == if n % 100 == 0 { "new" } else { "old" })
    );
}

#[test]
fn a_follower_brings_changes_renewals_and_logouts_and_leaves_what_the_application_has_renewed() {
    let Some(valkey) = Valkey::start(&[]) else { return };
    let (cluster, mut old) = (Processes::start(COVEY, 2), valkey.connect());
    old.pipeline(&["SET cart 1", "SET renewed v EX 100", "SET logout v EX 3600", "HSET hash a 1"]);
    let (mut import, _) = follow(&cluster, valkey.address);

    let mut new = cluster.redis(1);
    old.say("SET moved old EX 3");
    until("it has come", || (new.say("SET moved new XX EX 3600") == "OK").then_some(()));
    until("it has expired there", || (old.say("GET moved") == "nil").then_some(()));
    old.pipeline(&[
        "SET cart 2",
        "EXPIRE renewed 3600",
        "DEL logout",
        "HDEL hash a",
        "HSET hash b 2",
    ]);
    import.signal(Signal::INT);
    assert!(import.wait().success());
    new.expect(&[("MGET cart logout moved", "[2, nil, new]"), ("HGETALL hash", "[b, 2]")]);
    assert!(new.say("TTL renewed").parse::<u32>().unwrap() > 3000);
}

/// Starts `covey import --follow`, and waits until it has copied every key.
fn follow(cluster: &Processes, source: SocketAddr) -> (Daemon, PathBuf) {
    let (url, log) = (format!("redis://{source}"), cluster.file("import.log"));
    let import = Daemon::spawn(&mut cluster.command(0, &["import", &url, "--follow"]), &log);
    until("it follows", || fs::read_to_string(&log).unwrap().find("Changes follow"));
    (import, log)
}

#[test]
fn a_follower_keeps_databases_apart_and_names_what_it_cannot_copy() {
    let Some(valkey) = Valkey::start(&[]) else { return };
    let (cluster, mut old) = (Processes::start(COVEY, 1), valkey.connect());
    old.pipeline(&["SET a 1", "SELECT 1", "SET b 1"]);
    let (mut import, log) = follow(&cluster, valkey.address);
    cluster.redis(0).say("SET shared ours");
    old.pipeline(&["SET shared theirs", "HSETEX timed EX 99 FIELDS 1 f v", "SELECT 2", "SET c 1"]);
    import.signal(Signal::INT);
    assert_eq!(import.wait().code(), Some(2));
    assert_has(&fs::read_to_string(&log).unwrap(), &["database 2 was empty", "a hash's fields"]);
    cluster.redis(0).expect(&[
        ("GET shared", "ours"),
        ("SELECT 1", "OK"),
        ("GET shared", "theirs"),
    ]);
}

#[test]
fn a_follower_keeps_the_copy_of_a_collection_that_is_too_busy_to_read() {
    let Some(valkey) = Valkey::start(&[]) else { return };
    let (cluster, mut old) = (Processes::start(COVEY, 1), valkey.connect());
    old.pipeline(&Vec::from_iter((0..4 * MANY).map(|n| format!("RPUSH ring {n}"))));
    let (mut import, _) = follow(&cluster, valkey.address);
    let mut new = cluster.redis(0);
    for round in (0..5).map(|round| round.to_string()) {
        old.say(&format!("SET round {round}"));
        while new.say("GET round") != round {
            old.say("LMOVE ring ring LEFT RIGHT");
            new.expect(&[("EXISTS ring", "1")]);
        }
    }
    import.signal(Signal::INT);
    assert!(import.wait().success());
    assert_eq!(new.say("LINDEX ring 0"), old.say("LINDEX ring 0"));
}

#[test]
fn a_collection_that_keeps_changing_comes_as_it_once_was_or_is_named() {
    let (source, target) = (Processes::start(COVEY, 1), Processes::start(COVEY, 1));
    let (mut redis, is_over) = (source.redis(0), AtomicBool::new(false));
    redis.pipeline(&Vec::from_iter((0..4 * MANY).map(|n| format!("RPUSH ring {n}"))));
    let (url, file) = (format!("redis://{}", source.site(0).redis), file_of(&source));
    let ensure_whole = |output: std::process::Output| {
        let mut ring = items(&target.redis(0).pipeline(&["LRANGE ring 0 -1"])[0]).to_vec();
        ring.sort();
        ring.dedup();
        let is_named = String::from_utf8(output.stdout).unwrap().contains("were read.\n  ring");
        (ring.len(), output.status.code(), is_named)
    };
    let older = format!("{file}.older");
    source.command(0, &["export", &older]).exits(0);
    let outcomes = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                redis.say("LMOVE ring ring LEFT RIGHT");
            }
        });
        let imported = target.command(0, &["import", &url]).output();
        let exported = source.command(0, &["export", &file]).output();
        let repeated = source.command(0, &["export", &older]).output();
        is_over.store(true, Relaxed);
        let is_whole = repeated.unwrap().status.success();
        assert_ne!(fs::exists(format!("{older}.partial")).unwrap(), is_whole);
        let imported = ensure_whole(imported.unwrap());
        target.redis(0).say("DEL ring");
        target.command(0, &["import", &file]).exits(0);
        [imported, ensure_whole(exported.unwrap())]
    });
    for outcome in outcomes {
        assert!([(4 * MANY, Some(0), false), (0, Some(2), true)].contains(&outcome), "{outcome:?}");
    }
    assert_eq!(items(&target.redis(0).pipeline(&["KEYS ring.*"])[0]).len(), 0);
    assert_has(&target.command(0, &["import", &older, "--overwrite"]).prints(), &["Imported 1 "]);
}

#[test]
fn large_elements_come_in_parts_that_fit() {
    let Some(valkey) = Valkey::start(&[]) else { return };
    let (cluster, item) =
        (Processes::start_with(COVEY, 1, "cluster.max_value = '1MiB'"), "v".repeat(100_000));
    let mut source = valkey.connect();
    for n in 0..60 {
        source.call(&["RPUSH", "list", &item]).unwrap();
        source.call(&["HSET", "hash", &n.to_string(), &item]).unwrap();
    }
    cluster.command(0, &["import", &format!("redis://{}", valkey.address)]).exits(0);
    cluster.redis(0).expect(&[("LLEN list", "60"), ("HLEN hash", "60")]);
}

#[test]
fn evictions_from_other_caches_do_not_fail_an_import() {
    let source = Processes::start(COVEY, 1);
    let target = Processes::start_with(COVEY, 1, "caches.pages.max_size = '8KiB'");
    source.redis(0).say("SET session v");
    let (mut import, _) = follow(&target, source.site(0).redis);
    target.redis(0).flood("pages", 2000, 10).unwrap();
    import.signal(Signal::INT);
    assert!(import.wait().success());
}

#[test]
fn an_import_fails_if_the_cluster_loses_or_evicts_entries_meanwhile() {
    let source = Processes::start(COVEY, 1);
    let mut target =
        Processes::start_with(COVEY, 3, "cluster.backups = 0\ncaches.a.max_size = '8KiB'");
    source.redis(0).pipeline(&Vec::from_iter((0..2000).map(|n| format!("SET a:{n} v"))));
    let url = format!("redis://{}", source.site(0).redis);
    target.command(0, &["import", &url]).fails_with(&["it evicted"]);

    source.redis(0).say("FLUSHALL");
    let (mut import, log) = follow(&target, source.site(0).redis);
    target.kill(2);
    import.signal(Signal::INT);
    assert_eq!(import.wait().code(), Some(2));
    assert_has(&fs::read_to_string(&log).unwrap(), &["lost partitions", "can be run again"]);
}
