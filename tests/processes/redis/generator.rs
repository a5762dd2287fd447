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
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), distinct: 0, keys: KEYS, watched: KEYS[0] }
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
        let shapes = if self.rng.u8(..12) == 0 { DATABASES } else { SHAPES };
        self.command(shapes)
    }

    fn command(&mut self, shapes: &[&'static str]) -> Words {
        let mut words = Words::new();
        for part in self.pick(shapes).split(' ') {
            if !part.ends_with('?') || self.rng.bool() {
                words.extend(self.draw(part.trim_end_matches('?')));
            }
        }
        // Without its count, HRANDFIELD would give any one field.
        if self.rng.u8(..50) == 0 && words.len() > 1 && words[0] != "HRANDFIELD" {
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
            "scan" => &["MATCH pattern", "NOVALUES", "TYPE hash", "COUNT 0"],
            "pattern" => &["*", "?", "[f-g]", "*[^1]", "k[0-3]", "{a}*", "\\{b}?"],
            literal => return vec![literal.into()],
        };
        self.pick(choices).split(' ').flat_map(|part| self.draw(part)).collect()
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}
