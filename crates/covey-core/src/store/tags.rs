//! Which of a store's entries have which tags. A tag here is `cache:tag`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::counters::Totals;
use crate::protocol::database::covers;

/// About what a tagged key takes beside its bytes, and each of its tags.
const KEY: usize = 160;
const TAG: usize = 160;

/// More than this is freed on another thread.
const FEW_KEYS: usize = 64;

pub(super) struct Tags {
    index: Index,
    node: Arc<Totals>,
    bytes: u64,
}

#[derive(Default)]
struct Index {
    by_key: BTreeMap<Bytes, Box<[Bytes]>>,
    /// Each tag with each of its keys.
    by_tag: BTreeSet<(Bytes, Bytes)>,
}

fn weight(key: &[u8], tags: &[Bytes]) -> u64 {
    (KEY + key.len() + tags.iter().map(|tag| TAG + tag.len()).sum::<usize>()) as u64
}

impl Tags {
    pub(super) fn new(node: Arc<Totals>) -> Self {
        Self { index: Index::default(), node, bytes: 0 }
    }

    pub(super) fn of(&self, key: &[u8]) -> &[Bytes] {
        self.index.by_key.get(key).map_or(&[], |tags| tags)
    }

    pub(super) fn keys(&self, tag: &Bytes) -> impl Iterator<Item = &Bytes> {
        let from_it = self.index.by_tag.range((tag.clone(), Bytes::new())..);
        from_it.take_while(move |(other, _)| other == tag).map(|(_, key)| key)
    }

    /// Gives `key` these tags, in place of any that it had.
    pub(super) fn set(&mut self, key: &[u8], tags: &[Bytes]) {
        if self.of(key) == tags {
            return;
        }
        let (Index { by_key, by_tag }, before) = (&mut self.index, self.bytes);
        if let Some((key, old)) = by_key.remove_entry(key) {
            self.bytes -= weight(&key, &old);
            old.into_iter().for_each(|tag| _ = by_tag.remove(&(tag, key.clone())));
        }
        if !tags.is_empty() {
            // A slice would keep its whole message alive.
            let (key, copy) =
                (Bytes::copy_from_slice(key), |tag: &Bytes| Bytes::copy_from_slice(tag));
            let tags: Box<[Bytes]> = tags.iter().map(copy).collect();
            self.bytes += weight(&key, &tags);
            by_tag.extend(tags.iter().map(|tag| (tag.clone(), key.clone())));
            by_key.insert(key, tags);
        }
        self.node.overhead.shift(before, self.bytes);
    }

    pub(super) fn clear(&mut self, prefix: &[u8]) {
        let cleared =
            Vec::from_iter(self.index.by_key.keys().filter(|key| covers(prefix, key)).cloned());
        if cleared.len() == self.index.by_key.len() {
            *self = Self::new(self.node.clone());
        } else {
            cleared.iter().for_each(|key| self.set(key, &[]));
        }
    }
}

impl Drop for Tags {
    fn drop(&mut self) {
        self.node.overhead.sub(self.bytes);
        if self.index.by_key.len() > FEW_KEYS {
            self.node.garbage.push(self.bytes, std::mem::take(&mut self.index));
        }
    }
}
