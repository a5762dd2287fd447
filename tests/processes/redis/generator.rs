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

const SWEEPS: &[&str] = &["DBSIZE", "KEYS pattern", "SCAN 0 COUNT 999 scan?"];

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
}

impl Generator {
    pub(super) fn new(seed: u64) -> Self {
        Self { rng: Rng::with_seed(seed), distinct: 0 }
    }

    /// A command, alone or in a script, or a transaction of several.
    pub(super) fn next(&mut self) -> Vec<Words> {
        let tag = self.pick(&["a", "b", "c", "d", "e"]);
        let plain = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
        match self.rng.u8(..100) {
            0 => vec![self.command(SWEEPS, tag)],
            1..15 => {
                let mut all = vec![plain("MULTI")];
                all.extend((0..self.rng.u8(..8)).map(|_| self.command(SHAPES, tag)));
                all.push(plain(if self.rng.u8(..10) == 0 { "DISCARD" } else { "EXEC" }));
                all
            }
            15..25 if cfg!(feature = "lua") => {
                let call = self.pick(&["call", "pcall"]);
                let script = format!("return redis.{call}(unpack(ARGV))");
                let start = ["EVAL".into(), script, "1".into(), tag.into()];
                vec![[&start[..], &self.command(SHAPES, tag)].concat()]
            }
            _ => vec![self.command(SHAPES, tag)],
        }
    }

    fn command(&mut self, shapes: &[&'static str], tag: &str) -> Words {
        let mut words = Words::new();
        for part in self.pick(shapes).split(' ') {
            if !part.ends_with('?') || self.rng.bool() {
                words.extend(self.draw(part.trim_end_matches('?'), tag));
            }
        }
        if self.rng.u8(..50) == 0 && words.len() > 1 {
            words.pop();
        }
        words
    }

    fn draw(&mut self, part: &str, tag: &str) -> Words {
        let choices: &[&str] = match part {
            "key" => return vec![format!("{{{tag}}}{}", self.rng.u8(..4))],
            "value" => return vec![self.pick(VALUES).into()],
            "distinct" => {
                self.distinct += 1;
                let days = 10 + self.distinct * 7_919 % 10_007;
                return vec![(days * 86_400 + 43_200).to_string()];
            }
            "float" => FLOATS,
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
            "pattern" => &["*", "?", "[f-g]", "*[^1]", "{a}*", "\\{b}?"],
            literal => return vec![literal.into()],
        };
        self.pick(choices).split(' ').flat_map(|part| self.draw(part, tag)).collect()
    }

    fn pick(&mut self, choices: &[&'static str]) -> &'static str {
        choices[self.rng.usize(..choices.len())]
    }
}
