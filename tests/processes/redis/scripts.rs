//! Lua: its atomicity, its sandbox and its limits. `valkey.rs` compares its results.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

use covey_tests::processes::Processes;

use super::talk::Talk;
use crate::COVEY;

#[test]
fn a_hot_script_makes_progress_on_every_node_and_loses_no_update() {
    let cluster = Processes::start(COVEY, 3);
    let script = "EVAL \"local n = (redis.call('GET', KEYS[1]) or 0) + 1 \
                  redis.call('SET', KEYS[1], n) return n\" 1 hot";
    // Every client goes on until the slowest has had its share, so the key stays hot.
    let unfinished = AtomicUsize::new(12);
    let hammer = |node| {
        let (mut redis, mut replies) = (cluster.redis(node), Vec::new());
        while unfinished.load(Ordering::SeqCst) > 0 {
            replies.push(redis.say(script));
            if replies.len() == 10 {
                unfinished.fetch_sub(1, Ordering::SeqCst);
            }
        }
        replies
    };
    let replies: Vec<String> = thread::scope(|scope| {
        let clients = Vec::from_iter((0..12).map(|n| scope.spawn(move || hammer(n % 3))));
        clients.into_iter().flat_map(|client| client.join().unwrap()).collect()
    });
    let mut counts =
        Vec::from_iter(replies.iter().map(|reply| reply.parse::<usize>().expect(reply)));
    counts.sort();
    assert_eq!(counts, Vec::from_iter(1..=replies.len()));
}

#[test]
fn a_script_is_known_to_every_node_until_it_is_flushed() {
    let cluster = Processes::start(COVEY, 3);
    let sha = "e0e1f9fabfc9d4800c877a703b823ac0578ff8db";
    let everywhere = |reply| {
        for (node, key) in (0..3).flat_map(|node| (0..6).map(move |key| (node, key))) {
            cluster.redis(node).expect(&[(&format!("EVALSHA {sha} 1 {key}"), reply)]);
        }
    };
    everywhere("NOSCRIPT...");
    cluster.redis(1).expect(&[("EVAL 'return 1' 0", "1")]);
    everywhere("1");
    cluster.redis(2).expect(&[("SCRIPT FLUSH", "OK")]);
    everywhere("NOSCRIPT...");
    cluster.redis(2).expect(&[
        ("SCRIPT LOAD 'return 1'", sha),
        ("FLUSHALL", "OK"),
        ("DBSIZE", "0"),
    ]);
    everywhere("1");
    cluster.redis(0).expect(&[
        (&format!("EVALSHA {} 0", sha.to_uppercase()), "1"),
        (&format!("SCRIPT EXISTS {sha} other"), "[1, 0]"),
        ("SCRIPT LOAD 'return ('", "ERR Error compiling script..."),
        ("SCRIPT FLUSH SOON", "ERR syntax error"),
        ("SCRIPT FLUSH", "OK"),
        (&format!("EVALSHA {sha} 0"), "NOSCRIPT..."),
    ]);
}

#[test]
fn a_script_s_error_may_quote_bytes_that_are_not_text_and_keeps_its_writes() {
    let cluster = Processes::start(COVEY, 1);
    let failing = |how: &str| {
        format!("EVAL 'redis.call(\"INCR\", KEYS[1]) local text = ARGV[1] {how}' 1 k \"BAD \\xff\"")
    };
    cluster.redis(0).expect(&[
        (&failing("return redis.error_reply(text)"), "BAD ..."),
        (&failing("error({err = text})"), "BAD ..."),
        (&failing("error(text, 0)"), "ERR BAD ..."),
        ("GET k", "3"),
    ]);
}

#[test]
fn a_script_reaches_no_file_process_or_loader_and_leaves_nothing_behind() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    let absent = "io package require debug dofile loadfile load loadstring getfenv setfenv \
                  newproxy coroutine print";
    for name in absent.split(' ') {
        let refusal =
            format!("ERR Script attempted to access nonexistent global variable '{name}'...");
        redis.expect(&[(&format!("EVAL 'return {name}' 0"), &refusal)]);
    }
    redis.expect(&[
        ("EVAL \"\\x1bLua\\x51\" 0", "ERR Error compiling script..."),
        (
            "EVAL 'return {string.dump == nil, getmetatable(\"\"), getmetatable(_G)}' 0",
            "[1, nil, nil]",
        ),
        ("EVAL 'leak = 1' 0", "ERR Attempt to modify a readonly table..."),
        ("EVAL 'redis.call = 1' 0", "ERR Attempt to modify a readonly table..."),
        ("EVAL 'rawset(redis, \"call\", 1)' 0", "ERR..."),
        ("EVAL 'rawset(_G, \"leak\", 1) return leak' 0", "1"),
        ("EVAL 'return leak' 0", "ERR Script attempted to access nonexistent global..."),
        ("EVAL 'return unpack({}, 0, 2^31 - 1)' 0", "ERR the index is out of range..."),
        ("EVAL 'return (\"a\"):rep(3e5):find((\"a?\"):rep(3e5))' 0", "ERR pattern too complex..."),
        ("EVAL 'local function f() return pcall(f) end f() return 1' 0", "1"),
        ("EVAL 'local function f(s) return s:gsub(\".\", f) end f(\"a\")' 0", "ERR..."),
    ]);
}

#[test]
fn a_script_that_passes_a_limit_changes_nothing_even_if_it_catches_errors() {
    let cluster = Processes::start(COVEY, 1);
    let (time, memory) =
        ("ERR the script ran for more than...", "ERR the script needed more than...");
    let cases = [
        ("while true do pcall(function() while true do end end) end", time),
        ("xpcall(function() ('a'):rep(99):find(('a*'):rep(30) .. 'b') end, tostring)", time),
        ("pcall(function() local s = 'x' while true do s = s .. s end end)", memory),
        ("pcall(string.rep, 'x', 2^40)", memory),
        (
            "local t = {('x'):rep(1e6)} for i = 1, 40 do t = {t, t} end pcall(cjson.encode, t)",
            "ERR the script ...",
        ),
        ("local t = {} t[1] = t return t", "ERR the script's result is too large..."),
        ("redis.pcall('SET', 'elsewhere', ('x'):rep(17e6))", "ERR the value takes..."),
    ];
    thread::scope(|scope| {
        for (index, (body, refusal)) in cases.into_iter().enumerate() {
            let mut redis = cluster.redis(0);
            let script = format!("EVAL \"redis.call('SET', KEYS[1], 1) {body}\" 1 k{index}");
            scope.spawn(move || redis.expect(&[(&script, refusal)]));
        }
    });
    cluster.redis(0).expect(&[("DBSIZE", "0"), ("EVAL 'return #redis.call(\"TIME\")' 0", "2")]);
}

#[test]
fn a_slow_script_on_any_keys_runs_once_and_sees_its_own_writes_in_scans() {
    let cluster = Processes::start(COVEY, 3);
    let script = "for i = 1, 20 do redis.call('INCR', KEYS[1] .. ':' .. i) end \
                  for i = 1, 1e6 do end redis.call('DEL', KEYS[1] .. ':1') \
                  return {#redis.call('KEYS', KEYS[1] .. ':*'), redis.call('GET', KEYS[1] .. ':20')}";
    for (node, round) in (0..3).zip(["[19, 1]", "[19, 2]", "[19, 3]"]) {
        for key in 0..4 {
            cluster.redis(node).expect(&[(&format!("EVAL \"{script}\" 1 {key}"), round)]);
        }
    }
}

#[test]
fn a_pipeline_keeps_its_order_on_a_key_that_a_script_did_not_declare() {
    let cluster = Processes::start(COVEY, 3);
    let script = "EVAL \"return redis.call('INCR', ARGV[1])\" 1 declared other";
    let replies = cluster.redis(0).pipeline(&[script, "INCR other"].repeat(50));
    assert!(replies.iter().zip(1..).all(|(reply, nth)| reply.to_string() == nth.to_string()));
}
