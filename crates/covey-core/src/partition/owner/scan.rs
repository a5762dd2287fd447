//! One page of a scan, from a store in which no value that it needs is on the disk.

use bytes::Bytes;

use crate::protocol::call::reply::{Listed, Reply};
use crate::protocol::change::{CHUNK, OVERHEAD};
use crate::protocol::id::Epoch;
use crate::store::Store;

/// A page of entries or elements ends once it has this many bytes.
pub(crate) const PAGE_BYTES: usize = 8 * CHUNK;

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
                kind: entry.kind(),
                value,
            });
        }
        room
    });
    Reply::Page { entries, cursor }
}
