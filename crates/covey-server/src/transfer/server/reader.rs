//! Reads the keys of one database.

use std::time::Duration;

use bytes::Bytes;
use covey::raw::Kind;
use redis::{Cmd, Connection, ConnectionLike, cmd};

use super::super::batches::Batches;
use super::super::record::{Record, Value, millis_in};
use super::rests::Rests;
use super::{Database, Reply, parse};

/// How many keys are asked for at once, and how many of each one's first bytes.
const KEYS: usize = 1000;
const FIRST_BYTES: usize = 16 << 10;

pub(super) struct Reader {
    pub(super) connection: Connection,
    /// Whether a hash that it reads may have fields with lifetimes.
    pub(super) has_expiring_fields: bool,
    /// Only while it follows.
    pub(super) rests: Option<Rests>,
    target: covey::raw::Database,
}

/// A reply about a key, and when that key ends: `None` if it has gone.
pub(super) type Timed = (Reply, Option<Option<u64>>);

pub(super) fn is_wrong_type(reply: &Reply) -> bool {
    matches!(reply, Reply::ServerError(error) if error.code() == "WRONGTYPE")
}

pub(super) fn on_key(name: &str, key: &[u8]) -> Cmd {
    let mut command = cmd(name);
    command.arg(key);
    command
}

impl Reader {
    pub(super) fn new(
        connection: Connection,
        &Database { has_expiring_fields, .. }: &Database,
        target: covey::raw::Database,
    ) -> Self {
        Self { connection, has_expiring_fields, rests: None, target }
    }

    /// From now on, any hash may get fields with lifetimes, if the server has those.
    pub(super) fn follow(&mut self) {
        let probe = cmd("HPTTL").arg(&["", "FIELDS", "1", ""]).exec(&mut self.connection);
        (self.has_expiring_fields, self.rests) = (probe.is_ok(), Some(Rests::default()));
    }

    pub(super) fn ask(
        &mut self,
        commands: impl Iterator<Item = Cmd>,
    ) -> anyhow::Result<Vec<Reply>> {
        let (mut packed, mut count) = (Vec::new(), 0);
        for command in commands {
            command.write_packed_command(&mut packed);
            count += 1;
        }
        if count == 0 {
            return Ok(Vec::new());
        }
        Ok(self.connection.req_packed_commands(&packed, 0, count)?)
    }

    /// Asks for each key's lifetime after its value, so that no value outlasts a removal in between.
    pub(super) fn ask_timed<'k>(
        &mut self,
        all: impl Iterator<Item = (&'k Bytes, Cmd)>,
    ) -> anyhow::Result<Vec<Timed>> {
        let asked = millis_in(Duration::ZERO);
        let mut replies =
            self.ask(all.flat_map(|(key, it)| [it, on_key("PTTL", key)]))?.into_iter();
        let timed = |(reply, left)| {
            let left: i64 = parse(left)?;
            Ok((reply, (left >= -1).then(|| asked.checked_add_signed(left).filter(|_| left >= 0))))
        };
        std::iter::from_fn(|| replies.next().zip(replies.next())).map(timed).collect()
    }

    pub(super) fn stored(&self, key: &Bytes) -> Bytes {
        let mut key = key.clone();
        self.target.qualify(&mut key);
        key
    }

    pub(super) fn record(&self, key: &Bytes, value: Value, ends: Option<u64>) -> Record {
        Record { ends, ..Record::new(self.target.number(), key.clone(), value) }
    }

    pub(super) fn scan(
        &mut self,
        to: &mut Batches,
        mut after_each_page: impl FnMut() -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut cursor = 0;
        loop {
            let page =
                self.connection.req_command(cmd("SCAN").arg(cursor).arg("COUNT").arg(KEYS))?;
            let (next, keys): (u64, Vec<Vec<u8>>) = parse(page)?;
            let keys = Vec::from_iter(keys.into_iter().map(Bytes::from));
            keys.chunks(KEYS).try_for_each(|keys| self.read_keys(keys, to))?;
            after_each_page()?;
            cursor = next;
            if cursor == 0 {
                return Ok(());
            }
        }
    }

    /// Reads keys that have changed. Those that give no entry are to be removed. Tells whether any was due.
    pub(super) fn read_again(
        &mut self,
        changed: &[Bytes],
        is_last_round: bool,
        to: &mut Batches,
    ) -> anyhow::Result<bool> {
        let due = self.rests.get_or_insert_default().due(changed, is_last_round);
        for keys in due.chunks(KEYS) {
            to.expect(keys.iter().map(|key| self.stored(key)));
            self.read_keys(keys, to)?;
            to.remove_missing();
        }
        Ok(!due.is_empty())
    }

    /// Most keys are short strings, which one round of commands reads whole.
    fn read_keys(&mut self, keys: &[Bytes], to: &mut Batches) -> anyhow::Result<()> {
        let start = |key| on_key("GETRANGE", key).arg(0).arg(FIRST_BYTES - 1).take();
        let (starts, mut others) =
            (self.ask_timed(keys.iter().map(|key| (key, start(key))))?, Vec::new());
        for (key, (start, ends)) in keys.iter().zip(starts) {
            match (start, ends) {
                (_, None) => {}
                (start, _) if is_wrong_type(&start) => others.push(key),
                // An empty start may be that of a key which was missing just then.
                (Reply::BulkString(value), Some(ends))
                    if (1..FIRST_BYTES).contains(&value.len()) =>
                {
                    to.add(self.record(key, Value::Plain(value.into()), ends))?
                }
                (start, _) => parse::<Reply>(start).and_then(|_| self.read_string(key, to))?,
            }
        }
        let kinds = self.ask(others.iter().map(|key| on_key("TYPE", key)))?;
        let mut collections = Vec::new();
        for (key, kind) in others.into_iter().zip(kinds) {
            match &parse::<String>(kind)?[..] {
                "none" => {}
                "string" => self.read_string(key, to)?,
                "hash" => collections.push((key, Kind::Hash)),
                "set" => collections.push((key, Kind::Set)),
                "zset" => collections.push((key, Kind::SortedSet)),
                "list" => collections.push((key, Kind::List)),
                kind => {
                    let reason = format!("Covey has no values of the type {kind}");
                    to.skipped.list(&reason, &self.stored(key));
                }
            }
        }
        self.read_collections(&collections, to)
    }

    fn read_string(&mut self, key: &Bytes, to: &mut Batches) -> anyhow::Result<()> {
        let len = self.connection.req_command(&on_key("STRLEN", key))?;
        if matches!(len, Reply::Int(len) if len as u64 > to.max_value) {
            to.skipped.list("they are larger than `max_value` allows", &self.stored(key));
            return Ok(());
        }
        match self.ask_timed([(key, on_key("GET", key))].into_iter())?.pop() {
            Some((Reply::BulkString(value), Some(ends))) => {
                to.add(self.record(key, Value::Plain(value.into()), ends))
            }
            Some((reply, _)) if !is_wrong_type(&reply) => parse::<Reply>(reply).map(drop),
            _ => {
                to.changing(self.stored(key));
                Ok(())
            }
        }
    }
}
