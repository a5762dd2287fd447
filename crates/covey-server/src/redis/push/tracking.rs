//! Which of this node's clients keep copies of which keys.
//!
//! The node registers with a key's owner before a client reads the key, and acknowledges the owner's
//! invalidation once every client has it on its socket.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};
use std::time::Duration;

use ahash::AHashMap;
use bytes::Bytes;
use covey::Error;
use covey::raw::{
    Call, Caller, Invalidation, MAX_KEY, MAX_PREFIXES, Op, PARTITIONS, Raw, Reply, Shrink,
    partition_of,
};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::mailbox::{Body, Closure, Mailbox, Push};
use super::ping_owners;
use crate::redis::commands::keys::name_of;

/// About what a key takes in the table beside its bytes, and what each of its clients does.
const KEY: usize = 128;
const CLIENT: usize = 16;

/// One client that tracks.
pub(crate) struct Tracker {
    own: Arc<Mailbox>,
    /// Where its invalidations go.
    pub(crate) target: Arc<Mailbox>,
    /// Set if it is told of every key under these, and not of those that it reads.
    pub(crate) prefixes: Option<Vec<Bytes>>,
    /// Whether it has read a key since its last flush.
    has_keys: AtomicBool,
}

impl Tracker {
    /// Whether it can be told of the key that its client calls `name`.
    pub(crate) fn covers(&self, name: &[u8]) -> bool {
        self.prefixes.as_ref().is_none_or(|all| all.iter().any(|prefix| name.starts_with(prefix)))
    }

    fn tell(&self, push: &Arc<Push>) {
        self.target.put(push);
        if self.target.is_closed() {
            self.own.close(Closure::Gap);
        }
    }
}

/// Lets a write go on when it is dropped.
pub(crate) struct Acknowledgement(Raw, Invalidation);

impl Drop for Acknowledgement {
    fn drop(&mut self) {
        self.0.shards().acknowledge(self.0.now(), &self.1);
    }
}

/// One key's stay in the table, which its next invalidation ends.
#[derive(Clone)]
pub(crate) struct Registration {
    key: Bytes,
    number: u64,
}

struct Tracked {
    number: u64,
    /// Whether its owner has registered this node.
    is_confirmed: bool,
    trackers: SmallVec<[Weak<Tracker>; 1]>,
}

pub(crate) struct Tracking {
    raw: Raw,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    trackers: AHashMap<u64, Arc<Tracker>>,
    /// Those of them that have prefixes.
    by_prefix: Vec<Arc<Tracker>>,
    /// The stored keys, by partition. It is empty while nobody tracks.
    keys: Vec<AHashMap<Bytes, Tracked>>,
    bytes: usize,
    last_number: u64,
    /// The partition whose keys were last dropped to make room.
    hand: usize,
}

fn weight(key: &[u8], tracked: &Tracked) -> usize {
    KEY + key.len() + CLIENT * tracked.trackers.len()
}

fn place(key: &[u8]) -> usize {
    partition_of(key, PARTITIONS).index()
}

impl Table {
    fn get(&mut self, Registration { key, number }: &Registration) -> Option<&mut Tracked> {
        self.keys.get_mut(place(key))?.get_mut(key).filter(|tracked| tracked.number == *number)
    }

    /// Forgets a key or a whole partition, and tells each of their clients which keys it must drop.
    fn remove(&mut self, partition: usize, key: Option<&Bytes>) -> Vec<(Arc<Tracker>, Vec<Bytes>)> {
        let removed = match (self.keys.get_mut(partition), key) {
            (None, _) => return Vec::new(),
            (Some(keys), Some(key)) => {
                keys.shrink();
                Vec::from_iter(keys.remove_entry(key))
            }
            (Some(keys), None) => Vec::from_iter(std::mem::take(keys)),
        };
        let mut by_client = AHashMap::new();
        for (key, tracked) in removed {
            self.bytes -= weight(&key, &tracked);
            for tracker in tracked.trackers.iter().filter_map(Weak::upgrade) {
                by_client
                    .entry(tracker.own.client)
                    .or_insert((tracker, Vec::new()))
                    .1
                    .push(name_of(&key));
            }
        }
        by_client.into_values().collect()
    }
}

impl Tracking {
    pub(super) fn new(raw: Raw) -> Self {
        Self { raw, table: Mutex::default() }
    }

    /// Starts tracking for a client, in place of any that it had.
    pub(crate) fn start(
        &self,
        own: &Arc<Mailbox>,
        target: Arc<Mailbox>,
        prefixes: Option<Vec<Bytes>>,
    ) -> Arc<Tracker> {
        let has_keys = AtomicBool::new(false);
        let new = Arc::new(Tracker { own: own.clone(), target, prefixes, has_keys });
        let mut table = self.table.lock();
        let old = table.trackers.insert(own.client, new.clone());
        // The keys that it has read are tracked no longer.
        if old.is_some_and(|old| old.has_keys.load(Relaxed)) {
            self.flush_client(&new);
        }
        self.announce(&mut table, new.prefixes.is_some());
        new
    }

    pub(crate) fn stop(&self, client: u64) {
        let mut table = self.table.lock();
        if let Some(old) = table.trackers.remove(&client) {
            self.announce(&mut table, old.prefixes.is_some());
        }
    }

    fn announce(&self, table: &mut Table, changes_prefixes: bool) {
        if table.trackers.is_empty() {
            *table = Table { last_number: table.last_number, ..Table::default() };
            return self.raw.shards().set_tracking(None);
        }
        if changes_prefixes || table.keys.is_empty() {
            table.keys.resize_with(PARTITIONS.into(), AHashMap::new);
            table.by_prefix =
                table.trackers.values().filter(|it| it.prefixes.is_some()).cloned().collect();
            let all = table.by_prefix.iter().flat_map(|it| it.prefixes.iter().flatten().cloned());
            let all = Vec::from_iter(ahash::AHashSet::from_iter(all));
            let few = if all.len() > MAX_PREFIXES { vec![Bytes::new()] } else { all };
            self.raw.shards().set_tracking(Some(few));
        }
    }

    /// Waits until every owner's writes wait for this node, and for the prefixes that it has now.
    pub(crate) async fn settle(&self, has_prefixes: bool) -> Result<(), Error> {
        let hears_all = async {
            while !self.raw.shards().hears_all() {
                tokio::time::sleep(Duration::from_millis(2)).await;
            }
        };
        tokio::time::timeout(self.raw.timeout(), hears_all).await.map_err(|_| Error::Timeout)?;
        if has_prefixes { ping_owners(&self.raw).await } else { Ok(()) }
    }

    /// Notes that a client is about to read `key`. That must wait for the call, if there is one.
    ///
    /// † A client with prefixes waits too, although it is told of every write. An invalidation can reach
    /// a backup before its write does, and only the owner's answer shows that the write has arrived.
    pub(crate) fn register(
        &self,
        tracker: &Arc<Tracker>,
        key: &[u8],
    ) -> (Registration, Option<Call>) {
        let (key, mut guard) =
            (Bytes::copy_from_slice(&key[..key.len().min(MAX_KEY)]), self.table.lock());
        let table = &mut *guard;
        while table.bytes > self.raw.budget().limit() / 8 {
            table.hand = (table.hand + 1) % table.keys.len();
            self.tell_each(table.remove(table.hand, None), None);
        }
        let tracked = table.keys[place(&key)].entry(key.clone()).or_insert_with(|| {
            (table.last_number, table.bytes) =
                (table.last_number + 1, table.bytes + KEY + key.len());
            Tracked { number: table.last_number, is_confirmed: false, trackers: SmallVec::new() }
        });
        let is_listed = tracked.trackers.iter().any(|other| other.as_ptr() == Arc::as_ptr(tracker));
        if tracker.prefixes.is_none() && !is_listed {
            table.bytes -= CLIENT * tracked.trackers.len();
            tracked.trackers.retain(|other| other.strong_count() > 0);
            tracked.trackers.push(Arc::downgrade(tracker));
            table.bytes += CLIENT * tracked.trackers.len();
        }
        tracker.has_keys.store(true, Relaxed);
        let Tracked { number, is_confirmed, .. } = *tracked;
        drop(guard);
        let call = (!is_confirmed).then(|| self.raw.call(Op::Track { key: key.clone() }));
        (Registration { key, number }, call)
    }

    /// Takes the answer to a registration's call. If that failed, the key is invalidated.
    pub(crate) fn confirm(&self, registration: &Registration, answer: Result<Reply, Error>) {
        let (mut table, key) = (self.table.lock(), &registration.key);
        match table.get(registration) {
            Some(tracked) if answer == Ok(Reply::Count(1)) => tracked.is_confirmed = true,
            Some(_) => self.tell_each(table.remove(place(key), Some(key)), None),
            None => {}
        }
    }

    /// † Follows a reply. An invalidation may have overtaken it, and its client would then keep the
    /// value for ever. `untracked` are the names for which no invalidation will come.
    pub(crate) fn check(
        &self,
        tracker: &Tracker,
        read: &[Registration],
        mut untracked: Vec<Bytes>,
    ) {
        let (mut table, hears_all) = (self.table.lock(), self.raw.shards().hears_all());
        let ended = read.iter().filter(|it| !hears_all || table.get(it).is_none());
        untracked.extend(ended.map(|it| name_of(&it.key)));
        if !untracked.is_empty() {
            tracker.tell(&self.push(Some(untracked), None));
        }
    }

    pub(super) fn invalidate(&self, invalidation: Invalidation) {
        let Invalidation { partition, written, .. } = invalidation;
        let key = invalidation.key.clone();
        let write = Arc::new(Acknowledgement(self.raw.clone(), invalidation));
        let mut table = self.table.lock();
        self.tell_each(table.remove(partition.index(), key.as_ref()), Some(&write));
        if written && !table.by_prefix.is_empty() {
            let name = key.as_ref().map(name_of);
            let push = self.push(name.clone().map(|name| vec![name]), Some(&write));
            let told = table
                .by_prefix
                .iter()
                .filter(|it| name.as_ref().is_none_or(|name| it.covers(name)));
            told.for_each(|tracker| tracker.tell(&push));
        }
    }

    /// Has one client drop all its copies.
    pub(crate) fn flush_client(&self, tracker: &Tracker) {
        tracker.tell(&self.push(None, None));
    }

    /// Has every client drop all its copies.
    pub(super) fn flush(&self) {
        let (mut table, push) = (self.table.lock(), self.push(None, None));
        table.keys.fill_with(AHashMap::new);
        table.bytes = 0;
        let may_have_copies =
            |it: &&Arc<Tracker>| it.has_keys.swap(false, Relaxed) || it.prefixes.is_some();
        table.trackers.values().filter(may_have_copies).for_each(|tracker| tracker.tell(&push));
    }

    /// How many clients track, and how many keys.
    pub(crate) fn counts(&self) -> (usize, usize) {
        let table = self.table.lock();
        (table.trackers.len(), table.keys.iter().map(|keys| keys.len()).sum())
    }

    fn tell_each(
        &self,
        all: Vec<(Arc<Tracker>, Vec<Bytes>)>,
        write: Option<&Arc<Acknowledgement>>,
    ) {
        all.into_iter().for_each(|(tracker, keys)| tracker.tell(&self.push(Some(keys), write)));
    }

    fn push(&self, keys: Option<Vec<Bytes>>, write: Option<&Arc<Acknowledgement>>) -> Arc<Push> {
        Push::new(self.raw.budget(), Body::Invalidation(keys), write.cloned())
    }
}
