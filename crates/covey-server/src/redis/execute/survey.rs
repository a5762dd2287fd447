//! Counting, listing and clearing keys across all partitions. None of it is a snapshot.

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use covey::Error;
use covey::raw::{
    Content, Database, Detail, FINE_BITS, Kind, Listed, Op, PARTITIONS, PartitionId, Raw, Reply,
    covers,
};
use indexmap::IndexMap;

use crate::redis::error::{CommandError, Outcome};

/// The most partitions that are asked at once.
const WIDTH: u16 = 64;

/// The entries in a page of a listing of everything, and the most that a partition is asked for at a time.
const PAGE: u32 = 1_000;

/// A page ends once it has this many bytes.
const PAGE_BYTES: usize = 16 << 20;

/// Or, within a large partition, once it has taken this long.
const PAGE_TIME: Duration = Duration::from_millis(250);

/// One more than the fine bits of a partition's cursor can hold.
const FINE: u64 = 1 << FINE_BITS;

const TOO_SLOW: CommandError = CommandError::aborted(
    "ERR there are too many entries to list within `cluster.timeout`; use SCAN or HSCAN",
);

pub(crate) const FLUSH_IN_TRANSACTION: CommandError = CommandError::refused(
    "ERR a database or a cache cannot be emptied in a transaction or a script",
);

/// What a transaction has made of its keys: whether each has a committed entry, and what it has now.
#[derive(Clone, Default)]
pub(crate) struct Staged(IndexMap<Bytes, (bool, Option<Listed>), ahash::RandomState>);

impl Staged {
    pub(crate) fn note(&mut self, key: Bytes, existed: bool, content: Option<Content>) {
        let listed = content.map(|content| {
            let kind = content.kind();
            let value = if let Content::Plain { value, .. } = content { value } else { None };
            Listed { key: key.clone(), kind, value, details: None }
        });
        self.0.entry(key).or_insert((existed, None)).1 = listed;
    }

    /// What `key` holds, if anything: a collection of some kind, or else a plain value.
    pub(crate) fn kind(&self, key: &[u8]) -> Option<Option<Kind>> {
        Some(self.0.get(key)?.1.as_ref()?.kind)
    }

    fn under(&self, prefix: &[u8]) -> impl Iterator<Item = &(bool, Option<Listed>)> {
        self.0.iter().filter(move |(key, _)| covers(prefix, key)).map(|(_, it)| it)
    }
}

/// The keys, as a command that visits every partition sees them.
pub(crate) struct Survey {
    pub(crate) raw: Raw,
    pub(crate) database: Database,
    /// Set if it is part of a transaction.
    pub(crate) staged: Option<Arc<Staged>>,
}

impl Survey {
    pub(crate) async fn count(&self, prefix: Bytes) -> Outcome<u64> {
        self.count_until(prefix, u64::MAX).await
    }

    pub(crate) async fn has_any(&self, prefix: Bytes) -> Outcome<bool> {
        let may_be_removed = self.staged.as_ref().map_or(0, |staged| staged.0.len() as u64);
        Ok(self.count_until(prefix, may_be_removed + 1).await? > 0)
    }

    async fn count_until(&self, prefix: Bytes, enough: u64) -> Outcome<u64> {
        let committed =
            self.sum(|partition| Op::Count { partition, prefix: prefix.clone() }, enough).await?;
        let staged = self.staged.iter().flat_map(|staged| staged.under(&prefix));
        let gained = staged.map(|(had, has)| i64::from(has.is_some()) - i64::from(*had)).sum();
        Ok(committed.saturating_add_signed(gained))
    }

    /// Tells how many entries there were.
    pub(crate) async fn clear(&self, prefix: Bytes) -> Outcome<u64> {
        if self.staged.is_some() {
            return Err(FLUSH_IN_TRANSACTION);
        }
        self.sum(|partition| Op::Clear { partition, prefix: prefix.clone() }, u64::MAX).await
    }

    /// Adds up the counts with which all partitions answer `op`, or stops once they are `enough`.
    async fn sum(&self, op: impl Fn(PartitionId) -> Op, enough: u64) -> Outcome<u64> {
        let (mut counts, mut sum) = (Vec::new(), 0);
        for first in (0..PARTITIONS).step_by(WIDTH.into()) {
            let mut calls = Vec::new();
            for id in first..first + WIDTH {
                calls.push(self.raw.call(op(PartitionId(id))));
                // Local partitions answer without waiting, and other clients need the thread.
                if id % 8 == 7 {
                    tokio::task::yield_now().await;
                }
            }
            for call in calls {
                counts.push(call.await);
            }
            sum = total(&counts, op(PartitionId(0)).may_change())?;
            if sum >= enough {
                break;
            }
        }
        Ok(sum)
    }
}

fn total(counts: &[Result<Reply, Error>], is_write: bool) -> Outcome<u64> {
    let may_have_run = |count| matches!(count, &(Ok(_) | Err(Error::OutcomeUnknown)));
    let one = |count: &Result<Reply, Error>| match count {
        Ok(Reply::Count(count)) => Ok(*count),
        Ok(other) => Err(CommandError::instead(other)),
        Err(error) if is_write && counts.iter().any(may_have_run) => {
            Err(CommandError::from(error.clone()).after_a_part())
        }
        Err(error) => Err(error.clone().into()),
    };
    counts.iter().map(one).sum()
}

/// A listing of the entries whose keys start with `prefix`.
///
/// Its cursor is a partition's own cursor, with the partition in place of the fine bits. So it fits in
/// a double, in which some clients keep it, and a page ends only where those bits are 0.
pub(crate) struct Search {
    pub(crate) prefix: Bytes,
    pub(crate) values: bool,
}

impl Search {
    /// Lists at least `count` entries from `cursor` on, if that many are soon found, and returns where
    /// to go on from.
    pub(crate) async fn page(
        &self,
        Survey { raw, staged, .. }: &Survey,
        cursor: u64,
        count: u32,
    ) -> Outcome<(Vec<Listed>, u64)> {
        const { assert!(PARTITIONS as u64 <= FINE) };
        let (mut next, mut within) = ((cursor % FINE) as u16, cursor - cursor % FINE);
        let (mut found, mut size, mut width) = (Vec::new(), 0, 1);
        let is_enough = |found: &Vec<_>, size| found.len() >= count as usize || size > PAGE_BYTES;
        let deadline = Instant::now() + PAGE_TIME;
        let is_late = |within| within != 0 && deadline <= Instant::now();
        while next < PARTITIONS {
            let is_over = is_enough(&found, size) || is_late(within);
            if is_over && within % FINE == 0 {
                break;
            }
            let calls = Vec::from_iter((next..PARTITIONS.min(next + width)).map(|id| {
                raw.call(Op::Scan {
                    partition: PartitionId(id),
                    prefix: self.prefix.clone(),
                    cursor: if id == next { within } else { 0 },
                    limit: if is_over { 1 } else { count.min(PAGE) },
                    detail: if self.values { Detail::Values } else { Detail::Keys },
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
        if let Some(staged) = staged {
            found.retain(|entry| !staged.0.contains_key(&entry.key));
            if next == PARTITIONS {
                found.extend(staged.under(&self.prefix).filter_map(|(_, listed)| listed.clone()));
            }
        }
        Ok((found, within + u64::from(next % PARTITIONS)))
    }

    /// Lists each `wanted` entry once, or fails at the deadline.
    pub(crate) async fn all(
        &self,
        survey: &Survey,
        wanted: impl Fn(&Listed) -> bool,
    ) -> Outcome<Vec<Listed>> {
        let raw = &survey.raw;
        let mut all = IndexMap::with_hasher(ahash::RandomState::new());
        let (mut cursor, mut size, deadline) = (0, 0, Instant::now() + raw.timeout());
        loop {
            let found;
            (found, cursor) = self.page(survey, cursor, PAGE).await?;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_client_is_told_to_resend_only_what_certainly_did_not_run() {
        let code = |counts: &[_], is_write| {
            let text = total(counts, is_write).unwrap_err().into_text();
            text.split(' ').next().unwrap().to_owned()
        };
        let (done, late, unknown) =
            (Ok(Reply::Count(1)), Err(Error::Timeout), Err(Error::OutcomeUnknown));
        assert_eq!(code(&[late.clone(), late.clone()], true), "TRYAGAIN");
        assert_eq!(code(&[done.clone(), late.clone()], false), "TRYAGAIN");
        assert_eq!(code(&[done, late.clone()], true), "UNCERTAIN");
        assert_eq!(code(&[late, unknown], true), "UNCERTAIN");
    }
}
