//! Listing entries across partitions, under one cursor that a client can hold.

use std::time::{Duration, Instant};

use bytes::Bytes;
use covey::raw::{Listed, Op, PARTITIONS, PartitionId, Raw, Reply};
use indexmap::IndexMap;

use crate::redis::error::{CommandError, Outcome};

/// The most partitions that are asked at once.
pub(crate) const WIDTH: u16 = 64;

/// How many entries a listing of everything asks each partition for at a time.
const PAGE: u32 = 1_000;

/// A page ends once it has this many bytes.
const PAGE_BYTES: usize = 16 << 20;

/// Or once it has taken this long.
const PAGE_TIME: Duration = Duration::from_millis(250);

const TOO_SLOW: CommandError = CommandError::aborted(
    "ERR there are too many entries to list within `cluster.timeout`; use SCAN or HSCAN",
);

/// A listing of the entries whose keys start with `prefix`.
///
/// Its cursor is a partition's own cursor times [`PARTITIONS`], plus that partition.
pub(crate) struct Search {
    pub(crate) prefix: Bytes,
    pub(crate) values: bool,
}

impl Search {
    /// Lists at least `count` entries from `cursor` on, if that many are soon found, and returns where
    /// to go on from.
    pub(crate) async fn page(
        &self,
        raw: &Raw,
        cursor: u64,
        count: u32,
    ) -> Outcome<(Vec<Listed>, u64)> {
        let partitions = u64::from(PARTITIONS);
        let (mut next, mut within) = ((cursor % partitions) as u16, cursor / partitions);
        let (mut found, mut size, mut width) = (Vec::new(), 0, 1);
        let is_enough = |found: &Vec<_>, size| found.len() >= count as usize || size > PAGE_BYTES;
        let deadline = Instant::now() + PAGE_TIME;
        while next < PARTITIONS && !is_enough(&found, size) && Instant::now() < deadline {
            let calls = Vec::from_iter((next..PARTITIONS.min(next + width)).map(|id| {
                raw.call(Op::Scan {
                    partition: PartitionId(id),
                    prefix: self.prefix.clone(),
                    cursor: if id == next { within } else { 0 },
                    limit: count,
                    values: self.values,
                })
            }));
            // Few partitions are asked at first, since one may be enough.
            width = (width * 2).min(if self.values { WIDTH / 8 } else { WIDTH });
            for call in calls {
                let reply = call.await?;
                let Reply::Page { entries, cursor } = reply else {
                    return Err(CommandError::instead(&reply));
                };
                size += entries.iter().map(size_of_entry).sum::<usize>();
                CommandError::check_room(raw, size)?;
                found.extend(entries);
                within = cursor;
                if within != 0 {
                    width = 1;
                    break;
                }
                next += 1;
                if is_enough(&found, size) {
                    break;
                }
            }
            tokio::task::yield_now().await;
        }
        Ok((found, within * partitions + u64::from(next % PARTITIONS)))
    }

    /// Lists each `wanted` entry once, or fails at the deadline.
    pub(crate) async fn all(
        &self,
        raw: &Raw,
        wanted: impl Fn(&Listed) -> bool,
    ) -> Outcome<Vec<Listed>> {
        let mut all = IndexMap::with_hasher(ahash::RandomState::new());
        let (mut cursor, mut size, deadline) = (0, 0, Instant::now() + raw.timeout());
        loop {
            let found;
            (found, cursor) = self.page(raw, cursor, PAGE).await?;
            for entry in found.into_iter().filter(&wanted) {
                size += size_of_entry(&entry);
                all.insert(entry.key.clone(), entry);
            }
            CommandError::check_room(raw, size)?;
            if cursor == 0 {
                return Ok(all.into_values().collect());
            }
            if Instant::now() > deadline {
                return Err(TOO_SLOW);
            }
        }
    }
}

fn size_of_entry(entry: &Listed) -> usize {
    size_of::<Listed>() + entry.key.len() + entry.value.as_ref().map_or(0, Bytes::len)
}
