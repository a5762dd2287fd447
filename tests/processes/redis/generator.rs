//! Random commands, right and wrong, whose replies do not depend on when they run.

use fastrand::Rng;

pub(super) type Words = Vec<String>;

/// Each command with what its arguments are drawn from. A `?` makes one optional.
const SHAPES: &[&str] = &[
    "GET key",
    "SET key value",
    "SET key value option? option? option?",
    "SET key value lifetime",
    "SETNX key value",
    "SETEX key seconds value",
    "PSETEX key millis value",
    "GETSET key value",
    "GETDEL key",
    "GETEX key option? option?",
    "GETEX key lifetime",
    "DELIFEQ key value",
    "MGET key key? key?",
    "MSET key value pair?",
    "MSETNX key value pair?",
    "MSETEX 2 key value key value condition? future?",
    "MSETEX small key value",
    "APPEND key value",
    "STRLEN key",
    "SETRANGE key small value",
    "GETRANGE key small small",
    "SUBSTR key small value",
    "LCS key key lcs? lcs? lcs?",
    "INCR key",
    "DECR key",
    "INCRBY key value",
    "DECRBY key value",
    "INCRBYFLOAT key value",
    "INCRBYFLOAT key float",
    "HSET key field value",
    "HSET key field value field? value?",
    "HMSET key field value field?",
    "HSETNX key field value",
    "HGET key field",
    "HMGET key field field?",
    "HDEL key field field?",
    "HGETDEL key FIELDS small field field?",
    "HEXISTS key field",
    "HSTRLEN key field",
    "HLEN key",
    "HGETALL key",
    "HKEYS key",
    "HVALS key",
    "HINCRBY key field value",
    "HINCRBYFLOAT key field float",
    "HRANDFIELD key 99",
    "HSCAN key 0 scan? scan?",
    "DEL key key?",
    "UNLINK key",
    "EXISTS key key?",
    "TOUCH key",
    "TYPE key",
    "RENAME key key",
    "RENAMENX key key",
    "COPY key key copying? copying?",
    "MOVE key database",
    "EXPIRE key seconds",
    "EXPIRE key distinct only only?",
    "PEXPIRE key millis",
    "EXPIREAT key date",
    "PEXPIREAT key small only?",
    "PERSIST key",
    "TTL key",
    "PTTL key",
    "EXPIRETIME key",
    "PEXPIRETIME key",
    "PING value? value?",
    "ECHO value",
];

/// Replies that Valkey draws at random ask for `all`. Ranges of names have a key of their own, since they
/// are defined only where all scores are the same.
const COLLECTIONS: &[&str] = &[
    "SADD key member member? member?",
    "SADD key member member member member",
    "SREM key member member?",
    "SCARD key",
    "SISMEMBER key member",
    "SMISMEMBER key member member?",
    "SMEMBERS key",
    "SPOP key all",
    "SRANDMEMBER key all",
    "SMOVE key key member",
    "SSCAN key 0 scan? scan?",
    "SUNION key key? key?",
    "SINTER key key?",
    "SDIFF key key?",
    "SUNIONSTORE key key key?",
    "SINTERSTORE key key key?",
    "SDIFFSTORE key key key?",
    "SINTERCARD keys limit?",
    "ZADD key scored scored? scored?",
    "ZADD key scored scored scored",
    "ZADD key adding adding? scored scored?",
    "ZINCRBY key scored",
    "ZREM key member member?",
    "ZCARD key",
    "ZSCORE key member",
    "ZMSCORE key member member?",
    "ZRANK key member WITHSCORE?",
    "ZREVRANK key member WITHSCORE?",
    "ZPOPMIN key small?",
    "ZPOPMAX key small?",
    "ZMPOP keys extreme count?",
    "ZRANDMEMBER key all",
    "ZSCAN key 0 scan? scan?",
    "ZRANGE key small small ranging? ranging?",
    "ZRANGE key bound bound BYSCORE ranging? ranging?",
    "ZREVRANGE key small small WITHSCORES?",
    "ZRANGEBYSCORE key bound bound ranging? ranging?",
    "ZREVRANGEBYSCORE key bound bound ranging?",
    "ZRANGESTORE key key small small REV?",
    "ZRANGESTORE key key bound bound BYSCORE ranging?",
    "ZCOUNT key bound bound",
    "ZREMRANGEBYRANK key small small",
    "ZREMRANGEBYSCORE key bound bound",
    "ZADD names 0 member 0 member 0 member",
    "ZRANGE names edge edge BYLEX ranging? ranging?",
    "ZRANGEBYLEX names edge edge ranging?",
    "ZREVRANGEBYLEX names edge edge ranging?",
    "ZLEXCOUNT names edge edge",
    "ZREMRANGEBYLEX names edge edge",
    "ZUNION keys weighing? weighing?",
    "ZINTER keys weighing? weighing?",
    "ZDIFF keys WITHSCORES?",
    "ZUNIONSTORE key keys weighing?",
    "ZINTERSTORE key keys weighing?",
    "ZDIFFSTORE key keys",
    "ZINTERCARD keys limit?",
    "LPUSH key member member? member?",
    "RPUSH key member member member member?",
    "LPUSHX key member",
    "RPUSHX key member member?",
    "LPOP key small?",
    "RPOP key small?",
    "LMPOP keys side count?",
    "LLEN key",
    "LRANGE key small small",
    "LRANGE key 0 -1",
    "LINDEX key small",
    "LINDEX key value",
    "LSET key small member",
    "LINSERT key beside member member",
    "LTRIM key small small",
    "LREM key small member",
    "LPOS key member finding? finding?",
    "LMOVE key key side side",
    "RPOPLPUSH key key",
    "SORT key sorting? sorting? sorting?",
    "SORT key ALPHA sorting? STORE key",
    "SORT_RO key ALPHA sorting?",
    "SORT_RO key BY x* sorting?",
    "DEL key key",
];

/// Commands on a whole database, which transactions and scripts may use too.
const DATABASES: &[&str] =
    &["SELECT database", "SELECT database", "DBSIZE", "KEYS pattern", "SCAN 0 COUNT 999 scan?"];

/// Covey refuses these in a transaction or a script.
const FLUSHES: &[&str] = &["FLUSHDB", "FLUSHDB", "FLUSHDB ASYNC", "FLUSHALL"];

/// What may come between a `WATCH` and its `MULTI`. No other key is removed, since in Covey that
/// can fail the watch of a missing key.
const WHILE_WATCHING: &[&str] = &[
    "SET watched value",
    "INCR watched",
    "HSET watched field value",
    "DEL watched",
    "GET watched",
    "SET key value",
    "MSET key value pair",
    "SELECT database",
    "UNWATCH",
];

/// Ends each command among a script's arguments.
pub(super) const END: &str = ";";

/// Runs the commands in its arguments, and returns their replies.
const SCRIPT: &str = "local replies, from = {}, 1 \
    for at, word in ipairs(ARGV) do if word == ';' then \
    replies[#replies + 1] = redis.call(unpack(ARGV, from, at - 1)) from = at + 1 \
    end end return replies";

/// Keys in different slots, and two groups that each share one.
const KEYS: &[&str] = &[
    "k0", "k1", "k2", "k3", "k4", "k5", "k6", "k7", "{a}0", "{a}1", "{a}2", "{b}0", "{b}1", "{b}2",
];

const VALUES: &[&str] = &[
    "0",
    "1",
    "-1",
    "7",
    "42",
    "007",
    "+1",
    " 1",
    "-0",
    "",
    "1.5",
    "abc",
    "a\r\nb",
    "cabbage",
    "bcabe",
    "9223372036854775807",
    "-9223372036854775808",
    "9223372036854775808",
];

const FLOATS: &[&str] = &[
    "0.1", "0.2", "-0.3", "1000.1", "5.0e3", "1e-18", "3e25", "1e4932", "1e5000", ".5", "inf",
    "nan",
];

pub(super) struct Generator {
    rng: Rng,
    /// Counts the lifetimes that were made to differ from all others.
    distinct: u64,
    /// The keys that the current commands choose from.
    keys: &'static [&'static str],
    /// One of the keys of the latest `WATCH`.
    watched: &'static str,
    /// The initials of the commands that it favours, so that most find a key of their kind.
    kind: &'static str,
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        let kind = ["", "", "S", "Z", "LR", "SZ", "SZLR"][seed as usize % 7];
        Self { rng: Rng::with_seed(seed), distinct: 0, keys: KEYS, watched: KEYS[0], kind }
    }

    /// A command, a script or a transaction.
    pub(super) fn next(&mut self) -> Vec<Words> {
        // Work within one slot takes a path of its own.
        self.keys = match self.rng.u8(..8) {
            0 => &KEYS[8..11],
            1 => &KEYS[11..],
            _ => KEYS,
        };
        match self.rng.u8(..200) {
            0 => vec![self.command(FLUSHES)],
            1..25 => self.transaction(),
            25..40 => [self.watch(), self.transaction()].concat(),
            _ => vec![self.command_or_script()],
        }
    }

    fn watch(&mut self) -> Vec<Words> {
        self.watched = self.pick(self.keys);
        let mut all = vec![self.command(&["WATCH watched key? key?"])];
        all.extend((0..self.rng.u8(..3)).map(|_| self.command(WHILE_WATCHING)));
        all
    }

    fn transaction(&mut self) -> Vec<Words> {
        let mut all = vec![vec!["MULTI".into()]];
        all.extend((0..self.rng.u8(..8)).map(|_| self.command_or_script()));
        all.push(vec![if self.rng.u8(..10) == 0 { "DISCARD" } else { "EXEC" }.into()]);
        all
    }

    fn command_or_script(&mut self) -> Words {
        if cfg!(feature = "lua") && self.rng.u8(..8) == 0 {
            self.script()
        } else {
            self.any_command()
        }
    }

    /// It declares all the keys that it uses, or else none or one that it may not use.
    fn script(&mut self) -> Words {
        let mut arguments = Words::new();
        for _ in 0..self.rng.u8(1..5) {
            arguments.extend(self.any_command());
            arguments.push(END.into());
        }
        let keys = match self.rng.u8(..4) {
            0 => Words::new(),
            1 => self.draw("key"),
            _ => arguments.iter().filter(|word| KEYS.contains(&word.as_str())).cloned().collect(),
        };
        let script = SCRIPT.replace("call", self.pick(&["call", "pcall"]));
        [vec!["EVAL".into(), script, keys.len().to_string()], keys, arguments].concat()
    }

    fn any_command(&mut self) -> Words {
        if self.rng.u8(..12) == 0 {
            return self.command(DATABASES);
        }
        if self.rng.u8(..5) == 0 || self.kind.is_empty() {
            let shapes = if self.rng.u8(..8) == 0 { COLLECTIONS } else { SHAPES };
            return self.command(shapes);
        }
        let of_kind = |shape: &&str| self.kind.contains(&shape[..1]) || shape.starts_with("DEL");
        self.command(&Vec::from_iter(COLLECTIONS.iter().copied().filter(of_kind)))
    }

    fn command(&mut self, shapes: &[&'static str]) -> Words {
        let mut words = Words::new();
        for part in self.pick(shapes).split(' ') {
            if !part.ends_with('?') || self.rng.bool() {
                words.extend(self.draw(part.trim_end_matches('?')));
            }
        }
        // Without its count, such a command would give any one element.
        let is_random = words[0].contains("RAND") || words[0] == "SPOP";
        if self.rng.u8(..50) == 0 && words.len() > 1 && !is_random {
            words.pop();
        }
        words
    }

    fn draw(&mut self, part: &str) -> Words {
        let choices: &[&str] = match part {
            "key" => self.keys,
            "watched" => return vec![self.watched.into()],
            "value" => return vec![self.pick(VALUES).into()],
            "distinct" => {
                self.distinct += 1;
                let days = 10 + self.distinct * 7_919 % 10_007;
                return vec![(days * 86_400 + 43_200).to_string()];
            }
            "float" => FLOATS,
            "database" => &["0", "0", "0", "1", "1", "15", "16", "-1"],
            "member" => &["a", "b", "c", "d", "ab", "1", "2", "10", "-2.5", ""],
            "all" => &["99", "99", "0", "x"],
            "keys" => &["1 key", "2 key key", "2 key key", "3 key key key", "0 key", "9 key"],
            "score" => &[
                "0",
                "1",
                "1",
                "2",
                "3",
                "-1",
                "0.1",
                "0.2",
                "1e17",
                "1e-7",
                "1234567.125",
                "inf",
                "-inf",
                "1e300",
                "float",
            ],
            "scored" => &["score member"],
            "adding" => &["NX", "XX", "GT", "lt", "CH", "INCR"],
            "bound" => &["-inf", "+inf", "-inf", "inf", "(1", "(0", "(inf", "score", "score", "x"],
            "edge" => &["-", "+", "-", "+", "[a", "(a", "[c", "(b", "[", "(", "a"],
            "ranging" => &["WITHSCORES", "withscores", "REV", "LIMIT small small", "LIMIT 1 2"],
            "weighing" => &["WITHSCORES", "WEIGHTS score score", "AGGREGATE extreme", "limit"],
            "extreme" => &["MIN", "max", "MIN", "MAX", "SUM"],
            "side" => &["LEFT", "right", "LEFT", "RIGHT", "UP"],
            "beside" => &["BEFORE", "after", "BEFORE", "AFTER", "AT"],
            "limit" => &["LIMIT small"],
            "count" => &["COUNT small"],
            "finding" => &["RANK small", "COUNT small", "MAXLEN small"],
            "sorting" => &["DESC", "LIMIT small small", "GET #", "GET k*", "GET k*->f"],
            "copying" => &["REPLACE", "DB database"],
            "pair" => &["key value"],
            "field" => &["f", "g", "h", "ii"],
            "small" => &["0", "1", "1", "2", "2", "5", "-1", "-3", "-20"],
            "seconds" => &["100000", "200000", "0", "-5", "x", "9223372036854775807"],
            "millis" => &["300000000", "0", "1.5", "9223372036854775807"],
            "date" => &["9000000000", "1", "-9223372036854775808"],
            "lifetime" => &["EX seconds", "px millis", "EXAT date", "PXAT small"],
            "option" => &["NX", "xx", "GET", "KEEPTTL", "PERSIST", "IFEQ value", "lifetime"],
            "condition" => &["NX", "XX", "GET", "KEEPTTL"],
            // Valkey goes on counting keys that MSETEX gave a time in the past.
            "future" => &["EX seconds", "PX millis"],
            "only" => &["NX", "XX", "GT", "lt", "GT", "LT", "zz"],
            "lcs" => &["LEN", "IDX", "IDX", "WITHMATCHLEN", "MINMATCHLEN small"],
            "scan" => {
                &["MATCH pattern", "NOVALUES", "NOSCORES", "TYPE hash", "TYPE zset", "COUNT 0"]
            }
            "pattern" => &["*", "?", "[f-g]", "*[^1]", "k[0-3]", "{a}*", "\\{b}?"],
            literal => return vec![literal.into()],
        };
        self.pick(choices).split(' ').flat_map(|part| self.draw(part)).collect()
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}
