//! The collections set: sets, sorted sets, lists and messages on one node, beside Valkey.

use super::Product::{CoveyServer, Valkey};
use super::{Case, Work};
use crate::collections::{Elements, Fill};
use crate::figures::Metric::{Bytes, Rate};

/// Each case's name, what gives its key one element, and its commands. What adds is followed by what
/// removes, each with a random `$n` below twice the size. So half of them change the key, and its size stays.
const WORK: [(&str, &str, &str); 4] = [
    ("sadd", "SADD key $n", "SADD key $n ; SREM key $n"),
    ("zadd", "ZADD key $n $n", "ZADD key $n $n ; ZREM key $n"),
    ("zrangebyscore", "ZADD key $n $n", "ZRANGEBYSCORE key $n +inf LIMIT 0 10"),
    ("lpush", "LPUSH key $n", "LPUSH key $n ; RPOP key"),
];

/// Each makes one of many collections of ten short elements.
const SMALL: [(&str, &str); 4] = [
    ("set", "SADD key:$n a$n b$n c$n d$n e$n f$n g$n h$n i$n j$n"),
    ("zset", "ZADD key:$n 1 a$n 2 b$n 3 c$n 4 d$n 5 e$n 6 f$n 7 g$n 8 h$n 9 i$n 10 j$n"),
    ("list", "RPUSH key:$n a$n b$n c$n d$n e$n f$n g$n h$n i$n j$n"),
    ("hash", "HSET key:$n a $n b $n c $n d $n e $n f $n g $n h $n i $n j $n"),
];

fn beside_valkey(name: String, title: String, work: Work) -> Case {
    let case = Case::new(format!("collections-{name}"), title);
    case.entrant("Covey", CoveyServer.times(1), work).entrant("Valkey", Valkey.times(1), work)
}

pub(super) fn cases() -> Vec<Case> {
    let mut cases = Vec::new();
    for pipeline in [1, 16] {
        let mut add = |name: String, title: String, fill, commands| {
            let (name, title) =
                (format!("{name}-p{pipeline}"), format!("{title}, pipeline {pipeline}"));
            let work = Work::Elements(Elements { fill, commands, pipeline });
            cases.push(beside_valkey(name, title, work).ratio(Rate, 0.9));
        };
        for (name, command, commands) in WORK {
            for count in [10, 1_000_000] {
                let title = format!("`{}`, {count} elements", name.to_uppercase());
                add(format!("{name}-{count}"), title, Some(Fill { command, count }), commands);
            }
        }
        add("publish".into(), "`PUBLISH` to one subscriber".into(), None, "PUBLISH news $n");
    }
    cases.extend(SMALL.map(|(name, command)| {
        let work = Work::CollectionBytes(Fill { command, count: 300_000 });
        beside_valkey(format!("{name}-bytes"), format!("A {name} of ten elements"), work)
            .ratio(Bytes, 1.5)
    }));
    cases
}
