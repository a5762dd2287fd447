//! Which of a store's entries have which tags. A tag here is `cache:tag`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Included, Unbounded};
use std::sync::Arc;

use bytes::Bytes;

use super::counters::{Counters, Totals, Usage};
use crate::protocol::class::{ByClass, Class};
use crate::protocol::database::covers;
use crate::protocol::slot::cache_of;
use crate::shrink::Shrink;

/// About what a tagged key takes beside its bytes, and each of its tags.
const KEY: usize = 160;
const TAG: usize = 160;

/// More than this is freed on another thread.
const FEW_KEYS: usize = 64;

/// By the start of their keys, `cache:`, so that a cache's are dropped in one step.
pub(super) struct Tags {
    caches: BTreeMap<Bytes, CacheTags>,
    node: Arc<Totals>,
}

struct CacheTags {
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
        let usage = |bytes| Usage { bytes: ByClass::only(self.class, bytes), ..Usage::default() };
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

/// The `cache:` that a key or a tag starts with.
fn start_of(key: &[u8]) -> &[u8] {
    cache_of(key).map_or(key, |cache| &key[..=cache.len()])
}

impl Tags {
    pub(super) fn new(node: Arc<Totals>) -> Self {
        Self { caches: BTreeMap::new(), node }
    }

    fn index(&self, key: &[u8]) -> Option<&Index> {
        (!self.caches.is_empty()).then(|| Some(&self.caches.get(start_of(key))?.index))?
    }

    pub(super) fn of(&self, key: &[u8]) -> &[Bytes] {
        self.index(key).and_then(|index| index.by_key.get(key)).map_or(&[], |(tags, _)| tags)
    }

    pub(super) fn keys(&self, tag: &Bytes) -> impl Iterator<Item = &Bytes> {
        let from_it =
            self.index(tag).map(|index| index.by_tag.range((tag.clone(), Bytes::new())..));
        from_it.into_iter().flatten().take_while(move |(other, _)| other == tag).map(|(_, key)| key)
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
        let cache = self.caches.entry(Bytes::copy_from_slice(start_of(key)));
        let CacheTags { index, accounts, .. } = cache.or_insert_with(|| CacheTags {
            index: Index::default(),
            node: self.node.clone(),
            accounts: Vec::new(),
        });
        let is_its = |it: &Account| it.class == class && Arc::ptr_eq(&it.counters, counters);
        let at = accounts.iter().position(is_its).unwrap_or_else(|| {
            accounts.push(Account { counters: counters.clone(), class, bytes: 0 });
            accounts.len() - 1
        });
        let account = &mut accounts[at];
        account.set(account.bytes + weight(key, tags));
        // A slice would keep its whole message alive.
        let key = Bytes::copy_from_slice(key);
        let tags: Box<[Bytes]> = tags.iter().map(|tag| Bytes::copy_from_slice(tag)).collect();
        index.by_tag.extend(tags.iter().map(|tag| (tag.clone(), key.clone())));
        index.by_key.insert(key, (tags, at));
    }

    pub(super) fn remove(&mut self, key: &[u8]) {
        let cache = (!self.caches.is_empty()).then(|| self.caches.get_mut(start_of(key)));
        let Some(CacheTags { index, accounts, .. }) = cache.flatten() else { return };
        let Some((key, (tags, at))) = index.by_key.remove_entry(key) else { return };
        let account = &mut accounts[at];
        account.set(account.bytes - weight(&key, &tags));
        tags.into_iter().for_each(|tag| _ = index.by_tag.remove(&(tag, key.clone())));
        if index.by_key.is_empty() {
            self.caches.remove(start_of(&key));
            self.caches.shrink();
        }
    }

    /// The keys that a clear of `prefix` must take one by one, since it leaves others of their cache.
    pub(super) fn some_under<'a>(&'a self, prefix: &'a [u8]) -> impl Iterator<Item = &'a Bytes> {
        let index = self.index(prefix).filter(|_| start_of(prefix) != prefix);
        let keys = index.map(|index| index.by_key.range::<[u8], _>((Included(prefix), Unbounded)));
        keys.into_iter()
            .flatten()
            .map(|(key, _)| key)
            .take_while(move |key| key.starts_with(prefix))
    }

    pub(super) fn clear(&mut self, prefix: &[u8]) {
        Vec::from_iter(self.some_under(prefix).cloned()).iter().for_each(|key| self.remove(key));
        self.caches.retain(|start, _| !covers(prefix, start));
        self.caches.shrink();
    }
}

impl Drop for CacheTags {
    fn drop(&mut self) {
        let bytes = self.accounts.iter().map(|account| account.bytes).sum();
        self.accounts.iter_mut().for_each(|account| account.set(0));
        if self.index.by_key.len() > FEW_KEYS {
            self.node.garbage.push(bytes, std::mem::take(&mut self.index));
        }
    }
}
