//! One page of a scan, from a store in which no value that it needs is on the disk.

use bytes::Bytes;

use crate::protocol::call::op::Detail;
use crate::protocol::call::reply::{Details, Listed, Reply};
use crate::protocol::change::{CHUNK, OVERHEAD};
use crate::protocol::class::Class;
use crate::protocol::id::Epoch;
use crate::store::{Entry, Store};
use crate::time::Instant;

/// A page of entries or elements ends once it has this many bytes.
pub(crate) const PAGE_BYTES: usize = 8 * CHUNK;

pub(crate) fn scan(
    store: &Store,
    (now, owner_since): (Instant, Epoch),
    prefix: &[u8],
    cursor: u64,
    limit: u32,
    detail: Detail,
) -> Reply {
    let values = detail != Detail::Keys;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    let cursor = store.walk(owner_since.0, prefix, cursor, |entry| {
        let room = bytes < PAGE_BYTES
            && entries.len() < limit.max(1) as usize
            && !(values && entry.is_spilled());
        if room {
            let listed = Listed {
                key: Bytes::copy_from_slice(entry.key()),
                kind: entry.kind(),
                value: values.then(|| entry.value()).flatten(),
                details: (detail == Detail::Whole).then(|| details(store, now, entry).into()),
            };
            bytes += OVERHEAD + listed.size();
            entries.push(listed);
        }
        room
    });
    Reply::Page { entries, cursor }
}

fn details(store: &Store, now: Instant, entry: Entry) -> Details {
    let (life, small) = (entry.life(now), entry.collection().filter(|it| it.packed().is_some()));
    Details {
        elements: small.map(|collection| collection.all().collect()),
        ttl: life.ttl,
        idle: life.idle.map(|idle| (idle, entry.expires() - now)),
        is_state: entry.class() == Class::State,
        is_protected: store.catalog().of(entry.key()).protects(entry.class()),
        tags: store.tags_of(entry.key()).to_vec(),
    }
}
