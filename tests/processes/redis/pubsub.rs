//! Messages and keyspace notifications, between the clients of different nodes.

use covey_tests::processes::{Processes, Redis, until};

use super::talk::Talk;
use crate::COVEY;

fn subscriber(cluster: &Processes, node: usize, command: &str) -> Redis {
    let mut redis = cluster.redis(node);
    assert!(redis.say(command).ends_with(", 1]"));
    redis
}

#[test]
fn a_message_reaches_every_subscription_that_was_confirmed_before_it() {
    let cluster = Processes::start(COVEY, 3);
    let mut publisher = cluster.redis(0);
    for round in 0..30 {
        let channel = format!("news.{round}");
        let mut plain = subscriber(&cluster, round % 3, &format!("SUBSCRIBE {channel}"));
        let mut pattern = subscriber(&cluster, 1, &format!("PSUBSCRIBE n*.{round}"));
        let mut shard = subscriber(&cluster, 2, &format!("SSUBSCRIBE {channel}"));
        publisher.expect(&[
            (&format!("PUBLISH {channel} a"), "2"),
            (&format!("SPUBLISH {channel} b"), "1"),
        ]);
        assert_eq!(plain.hear(), format!("[message, {channel}, a]"));
        assert_eq!(pattern.hear(), format!("[pmessage, n*.{round}, {channel}, a]"));
        assert_eq!(shard.hear(), format!("[smessage, {channel}, b]"));
        publisher.expect(&[
            (&format!("PUBSUB NUMSUB {channel}"), &format!("[{channel}, 1]")),
            (&format!("PUBSUB SHARDCHANNELS *.{round}"), &format!("[{channel}]")),
        ]);
    }
    until("the others forget", || (publisher.say("PUBSUB CHANNELS") == "[]").then_some(()));
}

#[cfg(feature = "lua")]
#[test]
fn one_publishers_messages_come_once_and_in_order_from_commands_transactions_and_scripts() {
    let cluster = Processes::start(COVEY, 3);
    let mut subscribers = [0, 1, 2].map(|node| subscriber(&cluster, node, "PSUBSCRIBE c*"));
    let script = "'redis.call(\"INCR\", KEYS[1]) return redis.call(\"PUBLISH\", ARGV[1], ARGV[2])'";
    let commands = Vec::from_iter((0..600).flat_map(|n| {
        let publish = format!("PUBLISH c{} {n}", n % 7);
        match n / 5 % 3 {
            0 => vec![publish],
            1 => {
                vec!["MULTI".into(), format!("INCR a{n}"), publish, "INCR b".into(), "EXEC".into()]
            }
            _ => vec![format!("EVAL {script} 1 k{n} c{} {n}", n % 7)],
        }
    }));
    let mut publisher = cluster.redis(0);
    publisher.pipeline(&commands);
    publisher.expect(&[("WATCH b", "OK"), ("INCR b", "201"), ("MULTI", "OK")]);
    publisher.expect(&[("PUBLISH c undone", "QUEUED"), ("EXEC", "nil"), ("PUBLISH c last", "3")]);
    for subscriber in &mut subscribers {
        (0..600).for_each(|n| {
            assert_eq!(subscriber.hear(), format!("[pmessage, c*, c{}, {n}]", n % 7))
        });
        assert_eq!(subscriber.hear(), "[pmessage, c*, c, last]");
    }
}

#[test]
fn a_subscriber_stays_through_a_restart_and_is_disconnected_by_a_crash() {
    let mut cluster = Processes::start(COVEY, 3);
    let mut subscriber = subscriber(&cluster, 0, "SUBSCRIBE news");
    cluster.stop([1]);
    cluster.launch(1);
    cluster.settle();
    cluster.redis(1).expect(&[("PUBLISH news again", "1")]);
    assert_eq!(subscriber.hear(), "[message, news, again]");
    cluster.kill(2);
    assert_eq!(subscriber.await_close(), 0);
}

#[test]
fn a_message_follows_one_that_came_while_its_subscriber_was_busy() {
    let cluster = Processes::start(COVEY, 1);
    let (mut subscriber, mut other) = (cluster.redis(0), cluster.redis(0));
    subscriber.say("HELLO 3");
    subscriber.expect(&[("SUBSCRIBE news", "[subscribe, news, 1]")]);
    subscriber.pipeline(&["PUBLISH news own"]);
    subscriber.hear();
    other.expect(&[("PUBLISH news next", "1")]);
    assert_eq!(subscriber.hear(), "[message, news, next]");
}

#[test]
fn messages_pass_a_subscribers_command_that_waits_but_not_their_own_confirmation() {
    let mut cluster = Processes::start_with(COVEY, 3, "cluster.suspicion = '4s'");
    let mut other = cluster.redis(0);
    let [mut reader, mut adder] = [(); 2].map(|()| cluster.redis(0));
    for subscriber in [&mut reader, &mut adder] {
        subscriber.say("HELLO 3");
        subscriber.expect(&[("SUBSCRIBE old", "[subscribe, old, 1]")]);
    }
    other.expect(&[("PUBLISH nobody x", "0")]);
    cluster.pause(2);
    reader.send(b"DBSIZE\r\n").unwrap();
    adder.send(b"SUBSCRIBE new\r\n").unwrap();
    until("it waits", || (other.say("PUBSUB NUMSUB new") == "[new, 1]").then_some(()));
    other.expect(&[("PUBLISH old a", "2"), ("PUBLISH new b", "1")]);
    assert_eq!([reader.hear(), adder.hear()], ["[message, old, a]"; 2]);
    cluster.resume(2);
    assert_eq!([adder.hear(), adder.hear()], ["[subscribe, new, 2]", "[message, new, b]"]);
    assert_eq!(reader.hear(), "0");
}

#[test]
fn a_node_that_was_dropped_while_frozen_publishes_nothing_past_a_new_subscriber() {
    let mut cluster = Processes::start(COVEY, 3);
    let mut publisher = cluster.redis(2);
    publisher.expect(&[("PUBLISH news early", "0")]);
    cluster.pause(2);
    cluster.settle_as(&[0, 1]);
    let mut subscriber = subscriber(&cluster, 0, "SUBSCRIBE news");
    publisher.send(b"PUBLISH news late\r\n").unwrap();
    cluster.resume(2);
    match publisher.hear().as_str() {
        "1" => assert_eq!(subscriber.hear(), "[message, news, late]"),
        // The end of its old links is a gap too.
        "0" => assert_eq!(subscriber.await_close(), 0),
        refusal => assert!(refusal.contains("CLUSTERDOWN"), "{refusal}"),
    }
}

#[test]
fn a_crash_while_a_first_subscription_awaits_its_confirmation_only_delays_that() {
    let mut cluster = Processes::start(COVEY, 3);
    let (mut subscriber, mut other) = (cluster.redis(0), cluster.redis(0));
    cluster.pause(2);
    subscriber.send(&Redis::encode(&["SUBSCRIBE", "news"])).unwrap();
    until("it waits", || (other.say("PUBSUB NUMSUB news") == "[news, 1]").then_some(()));
    other.expect(&[("PUBLISH news early", "1")]);
    cluster.kill(2);
    assert_eq!(subscriber.hear(), "[subscribe, news, 1]");
    cluster.redis(1).expect(&[("PUBLISH news late", "1")]);
    assert_eq!(subscriber.hear(), "[message, news, late]");
}

#[test]
fn a_subscriber_that_reads_nothing_is_disconnected_and_holds_nobody_up() {
    let cluster = Processes::start(COVEY, 2);
    let [mut slow, mut quick] = [(); 2].map(|()| subscriber(&cluster, 1, "SUBSCRIBE news"));
    let (mut publisher, message) = (cluster.redis(0), "x".repeat(100_000));
    for _ in 0..800 {
        publisher.call(&["PUBLISH", "news", &message]).unwrap();
        assert!(quick.hear().len() > message.len());
    }
    assert!(slow.await_close() < 800);
    assert!(cluster.log(1).contains("it reads its messages too slowly"));
}

#[test]
fn subscriptions_are_bounded_and_a_refused_command_adds_none() {
    let cluster = Processes::start(COVEY, 1);
    let (mut redis, mut other) = (cluster.redis(0), cluster.redis(0));
    let patterns: String = (0..5000).map(|n| format!(" {n}*")).collect();
    redis.expect(&[(
        &format!("PSUBSCRIBE{patterns}"),
        "ERR a node's clients may subscribe to 4096...",
    )]);
    other.expect(&[("PUBSUB NUMPAT", "0")]);
    redis.expect(&[("GET k", "nil")]);
}

#[test]
fn keyspace_notifications_come_from_every_owner_by_one_setting() {
    let cluster = Processes::start(COVEY, 3);
    let mut writer = cluster.redis(2);
    let mut ends = subscriber(&cluster, 0, "SUBSCRIBE __keyevent@1__:expired");
    let mut all = subscriber(&cluster, 1, "PSUBSCRIBE __keyspace@1__:*");
    writer.expect(&[("SELECT 1", "OK"), ("CONFIG SET notify-keyspace-events xKEgs", "OK")]);
    cluster.redis(0).expect(&[("CONFIG GET notify*", "[notify-keyspace-events, gsxKE]")]);
    for key in 0..10 {
        let mut expect = |command: String, event: &str| {
            writer.say(&command);
            assert_eq!(
                all.hear(),
                format!("[pmessage, __keyspace@1__:*, __keyspace@1__:{key}, {event}]")
            );
        };
        expect(format!("SADD {key} a"), "sadd");
        expect(format!("DEL {key}"), "del");
        // Writes of strings are not among those asked for.
        expect(format!("SET {key} v PX 1"), "expired");
        assert_eq!(ends.hear(), format!("[message, __keyevent@1__:expired, {key}]"));
    }
}
