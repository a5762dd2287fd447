//! Reads hashes, sets, sorted sets and lists, each as it was at one time.

use std::time::Instant;

use anyhow::Context;
use bytes::Bytes;
use covey::raw::Kind;
use redis::{Cmd, ConnectionLike, cmd};

use super::super::TRIES;
use super::super::batches::Batches;
use super::super::record::{Record, Value};
use super::reader::{Reader, is_wrong_type, on_key};
use super::{Reply, parse};

/// A collection that takes no more than this on its server is read with one command.
const SMALL: i64 = 64 << 10;
/// How many of those are asked for at once.
const TOGETHER: usize = 128;
/// A larger one's pages grow from the first number of elements to the second, while they stay under
/// so many bytes.
const FIRST_PAGE: u64 = 4;
const FULL_PAGE: u64 = 2048;
const PAGE_BYTES: usize = 512 << 10;

impl Reader {
    pub(super) fn read_collections(
        &mut self,
        all: &[(&Bytes, Kind)],
        to: &mut Batches,
    ) -> anyhow::Result<()> {
        let sizes =
            self.ask(all.iter().map(|(key, _)| cmd("MEMORY").arg("USAGE").arg(&key[..]).take()))?;
        let is_small = |(_, size): &(_, Reply)| matches!(size, Reply::Int(..=SMALL));
        let (small, large): (Vec<_>, Vec<_>) = all.iter().copied().zip(sizes).partition(is_small);
        let mut large = Vec::from_iter(large.into_iter().map(|(it, _)| it));
        for some in small.chunks(TOGETHER) {
            let pages =
                some.iter().map(|&((key, kind), _)| (key, page(key, kind, 0, SMALL as u64)));
            for (&((key, kind), _), (reply, ends)) in some.iter().zip(self.ask_timed(pages)?) {
                let Some(ends) = ends else { continue };
                match (!is_wrong_type(&reply))
                    .then(|| parse_page(kind, 0, SMALL as u64, reply))
                    .transpose()?
                {
                    Some((0, value)) => _ = self.give(self.record(key, value, ends), to)?,
                    _ => large.push((key, kind)),
                }
            }
        }
        for (key, kind) in large {
            let began = Instant::now();
            self.read_large(key, kind, to)?;
            self.rests.iter_mut().for_each(|rests| rests.begin(key, began));
        }
        Ok(())
    }

    fn read_large(&mut self, key: &Bytes, kind: Kind, to: &mut Batches) -> anyhow::Result<()> {
        for _ in 0..TRIES {
            if self.read_pages(key, kind, to)? {
                return Ok(());
            }
        }
        to.changing(self.stored(key));
        Ok(())
    }

    /// Tells whether that is the end of it. Otherwise it has changed, and got no last part.
    fn read_pages(&mut self, key: &Bytes, kind: Kind, to: &mut Batches) -> anyhow::Result<bool> {
        for reply in self.ask([cmd("UNWATCH"), on_key("WATCH", key)].into_iter())? {
            parse::<Reply>(reply)?;
        }
        let (mut cursor, mut count) = (0, FIRST_PAGE);
        loop {
            let asked = [(key, page(key, kind, cursor, count))].into_iter();
            let (reply, ends) = self.ask_timed(asked)?.pop().context("no reply")?;
            let Some(ends) = ends else { return Ok(true) };
            if is_wrong_type(&reply) {
                return Ok(false);
            }
            let (next, value) = parse_page(kind, cursor, count, reply)?;
            let (is_first, is_last) = (cursor == 0, next == 0);
            if is_last && !is_first && self.has_changed(key)? {
                return Ok(false);
            }
            let record = Record { is_first, is_last, ..self.record(key, value, ends) };
            let fitting = count * PAGE_BYTES as u64 / record.size() as u64;
            (cursor, count) = (next, fitting.clamp(1, FULL_PAGE.min(4 * count)));
            if !self.give(record, to)? || is_last {
                return Ok(true);
            }
        }
    }

    /// Whether `key` has changed since its `WATCH`.
    fn has_changed(&mut self, key: &Bytes) -> anyhow::Result<bool> {
        let mut replies =
            self.ask([cmd("MULTI"), on_key("EXISTS", key), cmd("EXEC")].into_iter())?;
        Ok(parse::<Reply>(replies.pop().context("no reply")?)? == Reply::Nil)
    }

    /// Tells whether Covey can hold it.
    fn give(&mut self, record: Record, to: &mut Batches) -> anyhow::Result<bool> {
        if let Value::Hash(fields) = &record.value
            && self.has_expiring_fields
            && !fields.is_empty()
        {
            let names = Vec::from_iter(fields.iter().map(|(name, _)| &name[..]));
            let ask = on_key("HPTTL", &record.key).arg("FIELDS").arg(names.len()).arg(names).take();
            let reply = self.connection.req_command(&ask)?;
            if !is_wrong_type(&reply) && parse::<Vec<i64>>(reply)?.iter().any(|&left| left >= 0) {
                to.skipped.list("Covey has no lifetimes for a hash's fields", &record.stored_key());
                return Ok(false);
            }
        }
        to.add(record).map(|()| true)
    }
}

/// Asks for about `count` elements at `cursor`, which in a list is a rank.
fn page(key: &[u8], kind: Kind, cursor: u64, count: u64) -> Cmd {
    let mut command = on_key(
        match kind {
            Kind::Hash => "HSCAN",
            Kind::Set => "SSCAN",
            Kind::SortedSet => "ZSCAN",
            Kind::List => "LRANGE",
        },
        key,
    );
    match kind {
        Kind::List => command.arg(cursor).arg(cursor + count - 1),
        _ => command.arg(cursor).arg("COUNT").arg(count),
    };
    command
}

/// The next cursor, which is 0 at the end, and the elements.
fn parse_page(kind: Kind, cursor: u64, count: u64, reply: Reply) -> anyhow::Result<(u64, Value)> {
    let (next, words): (u64, Vec<Vec<u8>>) = match kind {
        Kind::List => parse::<Vec<_>>(reply)
            .map(|items| (if (items.len() as u64) < count { 0 } else { cursor + count }, items))?,
        _ => parse(reply)?,
    };
    let words = Vec::from_iter(words.into_iter().map(Bytes::from));
    let pairs = words.as_chunks().0.iter().map(|[name, value]| (name.clone(), value.clone()));
    let scored =
        |(name, score): (Bytes, Bytes)| anyhow::Ok((name, str::from_utf8(&score)?.parse()?));
    Ok((
        next,
        match kind {
            Kind::Hash => Value::Hash(pairs.collect()),
            Kind::SortedSet => Value::SortedSet(pairs.map(scored).collect::<Result<_, _>>()?),
            Kind::Set => Value::Set(words),
            Kind::List => Value::List(words),
        },
    ))
}
