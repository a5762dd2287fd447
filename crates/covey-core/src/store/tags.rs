//! Which of a store's entries have which tags. A tag here is `cache:tag`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bytes::Bytes;

use super::counters::{Counters, Totals, Usage};
use crate::protocol::class::{ByClass, Class};
use crate::protocol::database::covers;

/// About what a tagged key takes beside its bytes, and each of its tags.
const KEY: usize = 160;
const TAG: usize = 160;

/// More than this is freed on another thread.
const FEW_KEYS: usize = 64;

pub(super) struct Tags {
    index: Index,
    node: Arc<Totals>,
    accounts: Vec<Account>,
}

/// What the tags of one cache's entries of one class take. It counts as part of those entries.
struct Account {
    counters: Arc<Counters>,
    class: Class,
    bytes: u64,
}

impl Account {
    fn set(&mut self, bytes: u64) {
        let usage = |bytes| Usage {
            bytes: ByClass::from_fn(|class| if class == self.class { bytes } else { 0 }),
            ..Usage::default()
        };
        self.counters.shift(usage(self.bytes), usage(bytes));
        self.bytes = bytes;
    }
}

#[derive(Default)]
struct Index {
    /// Each key's tags, and the place of their account.
    by_key: BTreeMap<Bytes, (Box<[Bytes]>, usize)>,
    /// Each tag with each of its keys.
    by_tag: BTreeSet<(Bytes, Bytes)>,
}

fn weight(key: &[u8], tags: &[Bytes]) -> u64 {
    (KEY + key.len() + tags.iter().map(|tag| TAG + tag.len()).sum::<usize>()) as u64
}

impl Tags {
    pub(super) fn new(node: Arc<Totals>) -> Self {
        Self { index: Index::default(), node, accounts: Vec::new() }
    }

    pub(super) fn of(&self, key: &[u8]) -> &[Bytes] {
        self.index.by_key.get(key).map_or(&[], |(tags, _)| tags)
    }

    pub(super) fn keys(&self, tag: &Bytes) -> impl Iterator<Item = &Bytes> {
        let from_it = self.index.by_tag.range((tag.clone(), Bytes::new())..);
        from_it.take_while(move |(other, _)| other == tag).map(|(_, key)| key)
    }

    /// Gives `key` these tags, in place of any that it had. Its entry has `class`, and is in `counters`.
    pub(super) fn set(
        &mut self,
        key: &[u8],
        tags: &[Bytes],
        counters: &Arc<Counters>,
        class: Class,
    ) {
        self.remove(key);
        if tags.is_empty() {
            return;
        }
        let is_its = |it: &Account| it.class == class && Arc::ptr_eq(&it.counters, counters);
        let at = self.accounts.iter().position(is_its).unwrap_or_else(|| {
            self.accounts.push(Account { counters: counters.clone(), class, bytes: 0 });
            self.accounts.len() - 1
        });
        let account = &mut self.accounts[at];
        account.set(account.bytes + weight(key, tags));
        // A slice would keep its whole message alive.
        let key = Bytes::copy_from_slice(key);
        let tags: Box<[Bytes]> = tags.iter().map(|tag| Bytes::copy_from_slice(tag)).collect();
        self.index.by_tag.extend(tags.iter().map(|tag| (tag.clone(), key.clone())));
        self.index.by_key.insert(key, (tags, at));
    }

    pub(super) fn remove(&mut self, key: &[u8]) {
        let Some((key, (tags, at))) = self.index.by_key.remove_entry(key) else { return };
        let account = &mut self.accounts[at];
        account.set(account.bytes - weight(&key, &tags));
        tags.into_iter().for_each(|tag| _ = self.index.by_tag.remove(&(tag, key.clone())));
    }

    pub(super) fn clear(&mut self, prefix: &[u8]) {
        let cleared =
            Vec::from_iter(self.index.by_key.keys().filter(|key| covers(prefix, key)).cloned());
        if cleared.len() == self.index.by_key.len() {
            *self = Self::new(self.node.clone());
        } else {
            cleared.iter().for_each(|key| self.remove(key));
        }
    }
}

impl Drop for Tags {
    fn drop(&mut self) {
        let bytes = self.accounts.iter().map(|account| account.bytes).sum();
        self.accounts.iter_mut().for_each(|account| account.set(0));
        if self.index.by_key.len() > FEW_KEYS {
            self.node.garbage.push(bytes, std::mem::take(&mut self.index));
        }
    }
}
