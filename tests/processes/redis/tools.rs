//! What tools and frameworks ask of a server, and what clients are told when a node goes.

use std::collections::HashMap;

use covey_tests::processes::{Processes, Redis, until};

use super::talk::{Talk, items};
use crate::COVEY;

fn info(redis: &mut Redis) -> HashMap<String, String> {
    let text = redis.say("INFO all");
    text.lines()
        .filter_map(|line| line.split_once(':'))
        .map(|(a, b)| (a.into(), b.into()))
        .collect()
}

#[test]
fn info_tells_what_has_happened() {
    let cluster = Processes::start_with(COVEY, 1, "node.memory = '16MiB'");
    let mut redis = cluster.redis(0);
    redis.pipeline(&[
        "SET a 1",
        "SET b 1 EX 99",
        "GET a",
        "GET a",
        "GET c",
        "SELECT 3",
        "SADD s x",
    ]);
    let figures = info(&mut redis);
    for (name, value) in [
        ("keyspace_hits", "2"),
        ("keyspace_misses", "1"),
        ("db0", "keys=2,expires=1,avg_ttl=0"),
        ("db3", "keys=1,expires=0,avg_ttl=0"),
        ("maxmemory", "16777216"),
        ("evicted_keys", "0"),
    ] {
        assert_eq!(figures[name], value, "{name}");
    }
    assert!(figures["cmdstat_get"].starts_with("calls=3,"));
    redis.expect(&[("CONFIG GET maxmemory", "[maxmemory, 16777216]")]);

    (0..3000).for_each(|key| _ = redis.call(&["SET", &key.to_string(), &"x".repeat(10_000)]));
    let number = |redis: &mut Redis, name: &str| info(redis)[name].parse::<u64>().unwrap();
    assert!(number(&mut redis, "evicted_keys") > 1000);
    assert!((8 << 20..16 << 20).contains(&number(&mut redis, "used_memory")));
    assert!((10_000..13_000).contains(&redis.say("MEMORY USAGE 2999").parse().unwrap()));
}

#[test]
fn clients_are_listed_and_can_be_closed() {
    let cluster = Processes::start(COVEY, 2);
    let (mut operator, mut listener) = (cluster.redis(0), cluster.redis(0));
    let id = listener.say("CLIENT ID");
    listener.pipeline(&["CLIENT SETNAME radio", "SELECT 2", "SUBSCRIBE news"]);
    let listed = operator.say("CLIENT LIST TYPE pubsub");
    assert_eq!(listed.lines().count(), 1);
    for part in [&format!("id={id} "), "name=radio ", "db=2 sub=1 ", "cmd=subscribe "] {
        assert!(listed.contains(part), "{listed}");
    }
    operator.expect(&[
        (&format!("CLIENT KILL ID {id}"), "1"),
        ("WAIT 1 0", "1"),
        ("RANDOMKEY", "nil"),
    ]);
    assert_eq!(listener.await_close(), 0);
    operator.expect(&[("SET only 1", "OK"), ("RANDOMKEY", "only"), ("ROLE", "[master, 0, []]")]);
}

#[test]
fn each_node_is_a_sentinel_that_names_itself_and_takes_over_from_one_that_goes() {
    let mut cluster = Processes::start(COVEY, 3);
    let [own, other] = [0, 1].map(|node| cluster.site(node).redis.port());
    let mut redis = cluster.redis(0);
    redis.expect(&[("SENTINEL get-master-addr-by-name cache", &format!("[127.0.0.1, {own}]"))]);
    assert_eq!(items(&redis.pipeline(&["SENTINEL sentinels cache"])[0]).len(), 2);
    redis.say("SUBSCRIBE +switch-master");
    cluster.stop([1]);
    let switch = format!("[message, +switch-master, cache 127.0.0.1 {other} 127.0.0.1 {own}]");
    assert_eq!(redis.hear(), switch);
}

#[test]
fn a_leaver_redirects_the_clients_that_route_by_slot_and_closes_on_the_others() {
    let mut cluster = Processes::start(COVEY, 3);
    let slots = cluster.redis(1).pipeline(&["CLUSTER SLOTS"]).remove(0);
    let (mut routed, mut plain) = (cluster.redis(0), cluster.redis(0));
    let port = cluster.site(0).redis.port().to_string();
    let is_own = |slot: u16| {
        items(&slots).iter().map(items).any(|run| {
            let [first, last] = [0, 1].map(|at| run[at].to_string().parse().unwrap());
            (first..=last).contains(&slot) && items(&run[2])[1].to_string() == port
        })
    };
    let key =
        (0..).find(|key| is_own(plain.say(&format!("CLUSTER KEYSLOT {key}")).parse().unwrap()));
    let get = format!("GET {}", key.unwrap());
    routed.expect(&[(&get.replace("GET", "INCR"), "1")]);
    plain.pipeline(&Vec::from_iter((0..60).map(|key| format!("GET {key}"))));

    cluster.process(0).signal(rustix::process::Signal::TERM);
    let moved = until("it redirects", || Some(routed.say(&get)).filter(|reply| reply != "1"));
    assert!(moved.starts_with("MOVED "), "{moved}");
    assert_eq!(plain.await_close(), 0);
    cluster.redis(0).expect(&[(&get, "MOVED...")]);
    let heir = moved.rsplit(' ').next().unwrap().parse().unwrap();
    Redis::connect(heir).unwrap().expect(&[(&get, "1")]);
    cluster.await_exit(0);
}
