//! What an operator's search for hot and large keys needs of a node.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::api::Shards;
use crate::host::Waiter;
use crate::store::sampler::{KeyCalls, SHOWN};

/// How many entries of each partition one step looks at.
const ENTRIES_PER_STEP: usize = 256;
/// How many of the largest are remembered.
const KEPT: usize = 256;

/// A search for a node's largest entries, which goes round and round its partitions.
#[derive(Default)]
pub struct Largest {
    cursors: Vec<u64>,
    /// The largest that it has seen, each with its bytes, largest first.
    found: Vec<(u64, Bytes)>,
}

impl Largest {
    /// Each key, cut short if it is long, with the bytes of its entry.
    pub fn keys(&self) -> impl Iterator<Item = (Bytes, u64)> {
        self.found.iter().map(|(bytes, key)| (key.slice(..key.len().min(SHOWN)), *bytes))
    }

    fn trim(&mut self) {
        self.found.sort_unstable_by(|a, b| b.cmp(a));
        self.found.dedup();
        self.found.truncate(KEPT);
    }
}

impl<W: Waiter> Shards<W> {
    /// Begins to count this process's calls, and its clients', by key.
    pub fn start_sampling(&self) {
        self.common.shared.sampler.start();
    }

    /// Ends that, and tells each key's calls. A long key is cut short.
    pub fn stop_sampling(&self) -> BTreeMap<Bytes, KeyCalls> {
        self.common.shared.sampler.stop()
    }

    /// Measures the entries in `largest` again and the `suspects`, and looks at some more.
    pub fn search_largest(&self, largest: &mut Largest, suspects: impl Iterator<Item = Bytes>) {
        let measure = |key: Bytes| {
            let shard = self.shard_of(&key);
            Some((shard.partition.served()?.get(&key)?.weight(), key))
        };
        let known = largest.found.drain(..).map(|(_, key)| key);
        largest.found = known.chain(suspects).filter_map(measure).collect();
        largest.cursors.resize(self.all.len(), 0);
        largest.trim();
        for (at, shard) in self.all.iter().enumerate() {
            let Largest { cursors, found } = largest;
            let (least, before) = (found.get(KEPT - 1).map_or(0, |it| it.0), found.len());
            let mut left = 0..ENTRIES_PER_STEP;
            if let Some(store) = shard.lock().partition.served() {
                cursors[at] = store.walk(0, b"", cursors[at], |entry| {
                    if entry.weight() > least {
                        found.push((entry.weight(), Bytes::copy_from_slice(entry.key())));
                    }
                    left.next().is_some()
                });
            }
            if found.len() > before {
                largest.trim();
            }
        }
    }
}
