//! The replies to reads, from a store in which nothing that they touch has expired, and no value
//! that they need is on the disk.

use bytes::Bytes;

use crate::protocol::call::error::Error;
use crate::protocol::call::op::Query;
use crate::protocol::call::reply::{Content, Found, Listed, Lookup, Reply};
use crate::protocol::change::{CHUNK, OVERHEAD, size_of_field};
use crate::protocol::id::Epoch;
use crate::protocol::limits::fits;
use crate::store::{Entry, Fields, Store};
use crate::time::Instant;

/// A page of entries or fields ends once it has this many bytes.
pub(crate) const PAGE_BYTES: usize = 8 * CHUNK;

/// The most fields in a page, so that to copy one is a short step.
const PAGE_FIELDS: u32 = 128 * 1024;

pub(crate) fn value(entry: Option<Entry>) -> Result<Option<Bytes>, Error> {
    entry.map(|entry| entry.value().ok_or(Error::WrongKind)).transpose()
}

pub(crate) fn inspect(
    now: Instant,
    store: &mut Store,
    owner_since: Epoch,
    key: &[u8],
    query: &Query,
    max_value: u64,
) -> Result<Reply, Error> {
    let version = store.version_of(key);
    let entry = if *query == Query::Head { store.get(key) } else { store.read(now, key) };
    let found = entry.map(|entry| {
        let content = match entry.fields() {
            Some(fields) => hash(fields, owner_since, query, max_value)?,
            None => Content::Plain {
                len: entry.value_len() as u64,
                value: (*query == Query::Value).then(|| entry.value()).flatten(),
            },
        };
        let life = entry.life(now);
        Ok(Found { content, ttl: life.ttl, idle: life.idle })
    });
    Ok(Reply::Entry(Box::new(Lookup { version, found: found.transpose()? })))
}

fn hash(all: &Fields, owner_since: Epoch, query: &Query, max_value: u64) -> Result<Content, Error> {
    let (mut fields, mut cursor, mut bytes) = (Vec::new(), 0, 0);
    match query {
        Query::Head | Query::Value => {}
        Query::Fields(wanted) => {
            for (field, value) in
                wanted.iter().filter_map(|field| Some((field, all.map.get(&field[..])?)))
            {
                bytes += size_of_field(field, value);
                fields.push((field.clone(), value.clone()));
            }
            fits(bytes, max_value.saturating_mul(2), "max_value")?;
        }
        // From the end: a removal moves the last field into the gap, so none that stays is missed.
        Query::Page { cursor: from, limit } => {
            let len = all.map.len() as u64;
            let page = if *limit == u32::MAX { max_value as usize } else { PAGE_BYTES };
            // Each replica has its fields in an order of its own, so a cursor holds for one term.
            let term = owner_since.0 % (1 << 20);
            let goes_on = *from != 0 && from >> u32::BITS == term;
            cursor = if goes_on { len.min(u64::from(*from as u32)) } else { len };
            for (field, value) in all.map[..cursor as usize]
                .iter()
                .rev()
                .take((*limit).clamp(1, PAGE_FIELDS) as usize)
            {
                if bytes >= page {
                    break;
                }
                bytes += size_of_field(field, value);
                fields.push((Bytes::copy_from_slice(field), value.clone()));
                cursor -= 1;
            }
            fields.reverse();
            cursor |= if cursor == 0 { 0 } else { term << u32::BITS };
        }
    }
    Ok(Content::Hash { len: all.map.len() as u64, fields, cursor })
}

pub(crate) fn scan(
    store: &Store,
    owner_since: Epoch,
    prefix: &[u8],
    cursor: u64,
    limit: u32,
    values: bool,
) -> Reply {
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let cursor = store.walk(owner_since.0, prefix, cursor, |entry| {
        let room = bytes < PAGE_BYTES
            && entries.len() < limit.max(1) as usize
            && !(values && entry.is_spilled());
        if room {
            let value = values.then(|| entry.value()).flatten();
            bytes += OVERHEAD + entry.key().len() + value.as_ref().map_or(0, Bytes::len);
            entries.push(Listed {
                key: Bytes::copy_from_slice(entry.key()),
                hash: entry.fields().is_some(),
                value,
            });
        }
        room
    });
    Reply::Page { entries, cursor }
}
