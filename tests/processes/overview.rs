//! The whole cluster from one node: its figures, events and health, its hot keys, and its settings.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, thread};

use covey::{Blocking, Cache, Client, Config, Node};
use covey_tests::processes::{Processes, until};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::COVEY;
use crate::redis::talk::Talk;
use crate::run::{Run, assert_has, covey};

fn cache(overview: &Value, name: &str) -> Value {
    let mut caches = overview["caches"].as_array().unwrap().iter();
    caches.find(|cache| cache["name"] == name).cloned().unwrap_or_default()
}

/// Waits until `node` has this `health`, and returns its alerts and its events as text.
#[track_caller]
fn once_it_is(cluster: &Processes, node: usize, health: &str, event: &str) -> (String, String) {
    until(&format!("it is {health} after {event}"), || {
        let overview = cluster.overview(node)?;
        let told = (overview["alerts"].to_string(), overview["events"].to_string());
        (overview["health"] == health && told.1.contains(event)).then_some(told)
    })
}

#[test]
fn every_node_counts_an_entry_once_and_a_call_once_wherever_it_was_made() {
    let cluster = Processes::start_with(COVEY, 2, "caches.tokens = {}\ncluster.max_value = '1KiB'");
    let mut config = Config::load(cluster.config(0)).unwrap();
    let client = Client::connect(config.clone()).wait().unwrap();
    (config.node.name, config.redis.listen) = (Some("embedded".into()), None);
    config.node.listen.set_port(0);
    let member = Node::start(config).wait().unwrap();
    until("it has joined", || member.status().settled.then_some(()));

    let open =
        |builder: covey::CacheBuilder| -> Cache<u32, String> { builder.open().wait().unwrap() };
    for (first, tokens) in [(0, open(client.cache("tokens"))), (100, open(member.cache("tokens")))]
    {
        (first..first + 100).for_each(|key| tokens.put(&key, "v").wait().unwrap());
        (0..300).for_each(|_| assert!(tokens.get(&first).wait().unwrap().is_some()));
        assert_eq!(tokens.get(&999).wait().unwrap(), None);
        assert!(tokens.put(&0, &"v".repeat(2000)).wait().is_err());
    }
    cluster.redis(1).expect(&[
        ("SET tokens:a v", "OK"),
        ("GET tokens:a", "v"),
        ("GET tokens:b", "nil"),
    ]);

    let wanted = json!([201, 601, 3, 201, 2]);
    let counts = |overview: Value| {
        let tokens = cache(&overview, "tokens");
        Value::from_iter(
            ["entries", "hits", "misses", "writes", "errors"].map(|it| tokens[it].clone()),
        )
    };
    for node in 0..2 {
        until("gossip has brought them", || {
            (counts(cluster.overview(node)?) == wanted).then_some(())
        });
    }
    let embedded = || counts(serde_json::to_value(member.cluster_status()).unwrap());
    until("the embedded member has them", || (embedded() == wanted).then_some(()));
    assert_has(
        &cluster.command(0, &["status"]).prints(),
        &["tokens 201", "99.5% 604 201 2", "embedded"],
    );
}

#[test]
fn a_planned_removal_is_no_alert_and_a_crash_says_who_and_what_to_do() {
    let mut cluster = Processes::start(COVEY, 4);
    cluster.stop([3]);
    let (alerts, _) = once_it_is(&cluster, 0, "green", "node-3 left.");
    assert_eq!(alerts, "[]");

    cluster.kill(2);
    let (alerts, events) = once_it_is(&cluster, 0, "amber", r#""repaired""#);
    assert_has(&alerts, &["node-2 crashed. No entry was lost.", "start it again"]);
    assert!(events.find("node-2 crashed") < events.find("repaired"));
    cluster.restart(2);
    once_it_is(&cluster, 2, "green", "node-2 crashed");
    cluster.kill(2);
    cluster.restart(2);
    assert_has(&once_it_is(&cluster, 0, "amber", "crashed").0, &["node-2 has failed 2 times"]);

    cluster.stop([1, 2]);
    assert_has(&once_it_is(&cluster, 0, "amber", "node-1 left.").0, &["No backup is left"]);
    assert!(!cluster.log(0).contains("lifeline"));
}

#[test]
fn lost_data_and_a_lost_quorum_are_red_and_only_the_latter_is_not_ready() {
    let mut cluster = Processes::start_with(COVEY, 3, "cluster.backups = 0\ncaches.a = {}");
    cluster.kill(2);
    let (alerts, _) = once_it_is(&cluster, 0, "red", "partitions_lost");
    assert_has(&alerts, &["partitions were lost", "every copy went with", "`cluster.backups`"]);
    assert!(!alerts.contains("No entry was lost"));
    cluster.settle();
    assert_eq!(cluster.command(0, &["status", "--ready"]).prints(), "ready\n");

    cluster.pause(1);
    until("the quorum is lost", || {
        cluster.overview(0)?["alerts"].to_string().find("covey start-over")
    });
    let said = cluster.command(0, &["status", "--ready"]).exits(1).stdout;
    assert_has(&String::from_utf8(said).unwrap(), &["no quorum", "node-1"]);
    cluster.command(0, &["cache", "set", "a", "ttl=1s"]).fails_with(&["no quorum"]);
}

#[test]
fn refused_writes_and_evicted_state_are_amber_on_every_node() {
    let settings =
        "caches.ids = { when_full = 'REJECT', max_size = '4KiB' }\ncaches.counts.max_size = '4KiB'";
    let mut cluster = Processes::start_with(COVEY, 2, settings);
    let writes = (0..500).flat_map(|n| [format!("SET ids:{n} v"), format!("INCR counts:{n}")]);
    cluster.redis(0).pipeline(&Vec::from_iter(writes));
    once_it_is(&cluster, 1, "amber", "state_evicted");
    let (alerts, _) = once_it_is(&cluster, 1, "amber", "writes_refused");
    assert_has(
        &alerts,
        &["had no room for", r#"cache \"ids\""#, "covey cache set", r#"cache \"counts\""#],
    );
    let alerts = || Some(cluster.overview(0)?["alerts"].to_string());
    until("both members count", || alerts()?.find("2 members had no room"));
    cluster.kill(1);
    let (alerts, _) = once_it_is(&cluster, 0, "amber", "crashed");
    assert_has(&alerts, &["No partition was lost, but the others may evict"]);
}

#[test]
fn an_override_is_in_force_everywhere_when_it_returns_and_outlasts_a_rolling_restart() {
    let mut cluster =
        Processes::start_with(COVEY, 3, "caches.tokens.ttl = '15m'\ndefaults.near = true");
    let ttl_through = |cluster: &Processes, node| {
        let replies = cluster.redis(node).pipeline(&["SET tokens:a v", "TTL tokens:a"]);
        replies[1].to_string().parse::<u32>().unwrap().div_ceil(30) * 30
    };
    let said =
        cluster.command(0, &["cache", "set", "tokens", "ttl=30s", "WHEN_FULL=Reject"]).prints();
    assert_has(&said, &["ttl 30s (operator), when_full reject (operator), near true (defaults)"]);
    assert_eq!(ttl_through(&cluster, 2), 30);
    (0..3).for_each(|node| cluster.restart(node));
    assert_eq!(ttl_through(&cluster, 1), 30);

    cluster.command(1, &["cache", "unset", "tokens", "ttl"]).exits(0);
    assert_eq!(ttl_through(&cluster, 0), 900);
    assert_has(
        &cluster.command(2, &["caches"]).prints(),
        &["ttl 15m (file), when_full reject (operator)"],
    );
    once_it_is(&cluster, 2, "green", "`caches.tokens.ttl` changed from 30s to 15m.");

    cluster.redis(0).say("HSET user a 1");
    let refusals: [(&[&str], &str); 9] = [
        (&["set", "user", "ttl=1h"], "would hide the Redis hash"),
        (&["set", "tokens", "max_size=1TB"], "over `node.memory`"),
        (&["set", "tokens", "disk=true"], "needs a folder"),
        (&["set", "tokens", "ttl=30"], "no unit"),
        (&["set", "tokens", "tll=30s"], "unknown setting"),
        (&["set", "tokens", "ttl"], "ttl=30s"),
        (&["set", "a:b", "ttl=1s"], "a cache's name"),
        (&["unset", "tokens", "tll"], "unknown setting"),
        (&["unset", "tokns", "ttl"], "no cache is called"),
    ];
    for (words, cause) in refusals {
        cluster.command(0, &[&["cache"], words].concat()).fails_with(&[cause]);
    }
    assert_eq!(cache(&cluster.overview(0).unwrap(), "tokns"), Value::Null);
}

#[test]
fn top_finds_hot_and_large_keys_and_shows_a_credential_only_those_that_it_may_read() {
    let folder = TempDir::new().unwrap();
    let [secret, reader] =
        ["secret", "reader"].map(|it| folder.path().join(it).display().to_string());
    fs::write(&secret, covey(&["keygen"]).prints()).unwrap();
    fs::write(&reader, covey(&["keygen", "--client", &secret, "--caches", "open"]).prints())
        .unwrap();
    let cluster = Processes::start_with(
        COVEY,
        2,
        &format!("cluster.secret_file = '{secret}'\ncaches.open = {{}}"),
    );
    let mut redis = cluster.redis(1);
    redis.pipeline(&Vec::from_iter((0..2000).map(|n| format!("SET open:{n} v"))));
    redis.call(&["SET", "closed:large", &"v".repeat(300_000)]).unwrap();

    let is_over = AtomicBool::new(false);
    let (all, limited) = thread::scope(|scope| {
        scope.spawn(|| {
            for n in (0..).take_while(|_| !is_over.load(Relaxed)) {
                let cold = format!("GET open:{}", n % 2000);
                redis.pipeline(&[
                    "GET closed:hot",
                    "GET closed:hot",
                    r#"SET "open:\x1b" v"#,
                    &cold,
                ]);
            }
        });
        let top =
            |file| cluster.command(0, &["top", "--rows", "2", "--secret-file", file]).output();
        (top(&secret), (top(&reader), is_over.store(true, Relaxed)).0)
    });
    let [all, limited] = [all, limited].map(|it| String::from_utf8(it.unwrap().stdout).unwrap());
    assert_has(&all, &["WRITES/S closed:hot", r"open:\u{1b} 0", "SIZE closed:large"]);
    assert_has(&limited, &[r"WRITES/S open:\u{1b}"]);
    assert!(!limited.contains("closed"), "{limited}");
    let set = ["cache", "set", "open", "ttl=1s", "--secret-file", &reader];
    cluster.command(0, &set).fails_with(&["member's secret"]);
}

#[test]
fn a_name_is_announced_to_cluster_clients() {
    let cluster = Processes::start_with(COVEY, 1, "redis.advertise = 'cache-1:6379'");
    assert_has(&cluster.redis(0).say("CLUSTER NODES"), &[" cache-1:6379@"]);
    assert_eq!(cluster.status(0).unwrap()["members"][0]["redis"], "cache-1:6379");
}
