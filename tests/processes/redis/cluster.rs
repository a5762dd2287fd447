//! What cluster-aware clients ask, and what all clients send on connecting.

use covey_tests::processes::{Frame, Processes, until};

use super::talk::{Talk, items};
use crate::COVEY;

/// The port of each slot's node.
fn ports_by_slot(cluster: &Processes, node: usize) -> Vec<u16> {
    let number = |frame: &Frame| frame.to_string().parse::<u16>().unwrap();
    let mut ports = Vec::new();
    for run in items(&cluster.redis(node).pipeline(&["CLUSTER SLOTS"])[0]) {
        let [first, last, owner] = items(run) else { panic!("{run} is not a run of slots") };
        assert_eq!(usize::from(number(first)), ports.len());
        ports.resize(usize::from(number(last)) + 1, number(&items(owner)[1]));
    }
    assert_eq!(ports.len(), 16_384);
    ports
}

#[test]
fn every_node_gives_the_owners_of_all_slots_and_follows_a_crash() {
    let mut cluster = Processes::start(COVEY, 3);
    let ports = ports_by_slot(&cluster, 0);
    assert_eq!(ports, ports_by_slot(&cluster, 1));
    for member in cluster.status(0).unwrap()["members"].as_array().unwrap() {
        let node = member["name"].as_str().unwrap()["node-".len()..].parse().unwrap();
        let slots = ports.iter().filter(|&&port| port == cluster.site(node).redis.port()).count();
        assert_eq!(member["owned"], slots / 16);
    }
    let mut redis = cluster.redis(0);
    assert_eq!(items(&redis.pipeline(&["CLUSTER SHARDS"])[0]).len(), 3);
    let this = format!("{} {}@0 myself,master", redis.say("CLUSTER MYID"), cluster.site(0).redis);
    assert!(redis.say("CLUSTER NODES").contains(&this));
    redis.expect(&[("CLUSTER KEYSLOT a{foo}", "12182"), ("CLUSTER INFO", "cluster_state:ok...")]);

    cluster.kill(2);
    cluster.settle();
    assert!(!ports_by_slot(&cluster, 0).contains(&cluster.site(2).redis.port()));
}

#[test]
fn a_node_without_a_quorum_says_that_the_cluster_is_down() {
    let mut cluster = Processes::start(COVEY, 3);
    let mut redis = cluster.redis(0);
    cluster.pause(1);
    cluster.pause(2);
    until("the node gives up", || redis.say("CLUSTER INFO").contains(":fail").then_some(()));
    until("reads are refused", || redis.say("GET a").starts_with("CLUSTERDOWN").then_some(()));
    redis.expect(&[("SET a 1", "CLUSTERDOWN..."), ("MSET a 1 b 2", "CLUSTERDOWN...")]);
}

#[test]
fn a_client_can_introduce_itself_and_learn_what_it_may_use() {
    let cluster = Processes::start(COVEY, 1);
    let mut redis = cluster.redis(0);
    let replies = redis.pipeline(&["GET a", "HELLO 3 SETNAME gateway", "GET a", "RESET", "GET a"]);
    assert_eq!([&replies[0], &replies[2], &replies[4]], ['$', '_', '$'].map(Frame::Nil).each_ref());
    let Frame::List('%', hello) = &replies[1] else { panic!("HELLO 3 gave {:?}", replies[1]) };
    let field = |name| &hello[hello.iter().position(|key| key.to_string() == name).unwrap() + 1];
    assert_eq!(*field("proto"), Frame::Word(':', b"3".into()));
    assert!(matches!(field("id"), Frame::Word(':', _)));
    assert_eq!(field("covey_version").to_string(), env!("CARGO_PKG_VERSION"));
    redis.expect(&[
        ("HELLO 4", "NOPROTO..."),
        ("CLIENT SETNAME \"a\\nb\"", "ERR Client names cannot contain..."),
        ("CLIENT SETNAME gateway", "OK"),
        ("CLIENT GETNAME", "gateway"),
        ("CLIENT SETINFO LIB-NAME mine", "OK"),
        ("SELECT 0", "OK"),
        ("SELECT 16", "ERR DB index is out of range"),
        ("INFO server", "# Server\r\nredis_version:..."),
        ("CONFIG GET data*", "[databases, 16]"),
        ("COMMAND GETKEYS EVAL text 2 a b c", "[a, b]"),
        ("BLPOP a 1", "ERR 'blpop' is not supported: Covey has no blocking pops"),
        ("\"a\\r\\n+OK\"", "ERR unknown command 'a  +OK'..."),
        ("QUIT", "OK"),
    ]);
    assert!(redis.receive().is_err());
}
