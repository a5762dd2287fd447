//! What an import's source has read, on its way to the thread that loads it.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use tokio::sync::mpsc::Sender;

use super::record::{Record, millis_in};
use super::report::Skipped;
use crate::cli::terminal::{short_key, tell};

/// About the bytes of records that are loaded together. The more, the more share each call.
const BATCH: usize = 8 << 20;
/// The most keys that a follower remembers. They take about 64 MB.
const MAX_KEYS: usize = 3_500_000;

/// No key is in one twice, unless a scan has repeated it.
#[derive(Default)]
pub(super) struct Batch {
    pub(super) records: Vec<Record>,
    /// Stored keys that the source has removed.
    pub(super) removed: Vec<Bytes>,
    /// What was left out, once every key has been read. What follows are changes.
    pub(super) ends_first_round: Option<Skipped>,
}

pub(super) struct Batches {
    pub(super) skipped: Skipped,
    pub(super) max_value: u64,
    to: Sender<Batch>,
    is_stopped: Arc<AtomicBool>,
    batch: Batch,
    size: usize,
    has_all_keys: bool,
    /// The changed keys that have given no entry yet.
    expected: HashSet<Bytes>,
    /// The keys that changed each time that they were last read.
    changing: BTreeSet<Bytes>,
    /// While following: when each of the source's keys ends, by its hash.
    ends: Option<HashMap<u64, u64>>,
    /// Whether `ends` has had no room for some key.
    has_forgotten: bool,
}

impl Batches {
    pub(super) fn new(
        to: Sender<Batch>,
        is_stopped: Arc<AtomicBool>,
        max_value: u64,
        follow: bool,
    ) -> Self {
        Self {
            skipped: Skipped::default(),
            max_value,
            to,
            is_stopped,
            batch: Batch::default(),
            size: 0,
            has_all_keys: false,
            expected: HashSet::new(),
            changing: BTreeSet::new(),
            ends: follow.then(HashMap::new),
            has_forgotten: false,
        }
    }

    pub(super) fn is_stopped(&self) -> bool {
        self.is_stopped.load(Relaxed) || self.to.is_closed()
    }

    pub(super) fn add(&mut self, record: Record) -> anyhow::Result<()> {
        ensure!(self.has_all_keys || !self.is_stopped(), "stopped");
        if let Some(all) = self.ends.as_mut().filter(|_| record.is_last) {
            let key = record.stored_key();
            let hash = all.hasher().hash_one(&key);
            all.remove(&hash);
            if all.len() < MAX_KEYS {
                all.insert(hash, record.ends.unwrap_or(u64::MAX));
            } else {
                self.has_forgotten = true;
            }
            self.expected.remove(&key);
        }
        self.size += record.size();
        self.batch.records.push(record);
        if self.size < BATCH { Ok(()) } else { self.send() }
    }

    pub(super) fn expect(&mut self, keys: impl Iterator<Item = Bytes>) {
        for key in keys {
            self.changing.remove(&key);
            self.expected.insert(key);
        }
    }

    /// Notes a key that could not be read whole. Its copy stays, and a follower hears of it again.
    pub(super) fn changing(&mut self, key: Bytes) {
        if self.expected.remove(&key) {
            // The last report names it again.
            _ = tell(short_key(&key) + " changes too often to be copied just now.\n");
        }
        self.changing.insert(key);
    }

    pub(super) fn unread(&self) -> Skipped {
        let mut unread = self.skipped.clone();
        self.changing.iter().for_each(|key| unread.changing(key));
        unread
    }

    /// A key that has only expired stays: its copy expires too, unless the application has renewed that.
    /// So does one that the source never had, since a change does not name its database.
    pub(super) fn remove_missing(&mut self) {
        let (now, Some(all)) = (millis_in(Duration::ZERO), &mut self.ends) else { return };
        let was_removed = |key: &Bytes| {
            all.remove(&all.hasher().hash_one(key)).map_or(self.has_forgotten, |ends| now < ends)
        };
        self.batch.removed.extend(self.expected.drain().filter(was_removed));
    }

    pub(super) fn end_first_round(&mut self) -> anyhow::Result<()> {
        (self.has_all_keys, self.batch.ends_first_round) = (true, Some(self.unread()));
        self.send()
    }

    pub(super) fn send(&mut self) -> anyhow::Result<()> {
        self.size = 0;
        self.to
            .blocking_send(std::mem::take(&mut self.batch))
            .map_err(|_| anyhow!("the cluster takes no more"))
    }
}
