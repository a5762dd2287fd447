//! The versions of a store's keys, missing ones included.

use std::collections::VecDeque;

use fastrand::Rng;

use super::table::record::VERSION_BITS;
use super::{Entry, Store};
use crate::protocol::change::Change;
use crate::protocol::id::Version;

/// Missing keys share their versions in this many groups.
const GROUPS: usize = 8;

/// The most missing keys that have a version of their own. The oldest goes back to its group.
const MAX_WATCHED: usize = 64;

pub(super) struct Versions {
    /// It starts at random, so that no other replica's versions match this one's.
    latest: Version,
    /// The version of each group's last removal.
    removed: [Version; GROUPS],
    /// The hashes of keys that have been missing ever since they were watched.
    watched: VecDeque<(u64, Version)>,
}

impl Versions {
    pub(super) fn new(rng: &mut Rng) -> Self {
        let latest = Version(rng.u64(..1 << (VERSION_BITS - 1)));
        Self { latest, removed: [latest; GROUPS], watched: VecDeque::new() }
    }

    fn of_missing(&self, hash: u64) -> Version {
        let watched = self.watched.iter().find(|(other, _)| *other == hash);
        watched.map_or(self.removed[hash as usize % GROUPS], |&(_, version)| version)
    }
}

impl Store {
    fn long_hash(&self, key: &[u8]) -> u64 {
        self.catalog.hasher.hash_one(key)
    }

    /// No key has a higher version.
    pub(crate) fn latest(&self) -> Version {
        self.versions.latest
    }

    pub(crate) fn version_of(&self, key: &[u8]) -> Version {
        self.get(key).map_or_else(|| self.versions.of_missing(self.long_hash(key)), Entry::version)
    }

    /// Lets a missing key keep its version while other keys are removed.
    pub(crate) fn watch(&mut self, key: &[u8]) {
        let hash = self.long_hash(key);
        if self.get(key).is_none() {
            let version = self.versions.of_missing(hash);
            self.versions.watched.retain(|(other, _)| *other != hash);
            self.versions.watched.push_front((hash, version));
            self.versions.watched.truncate(MAX_WATCHED);
        }
    }

    /// Notes a change, and tells the version that it gives its key.
    pub(super) fn version_after(&mut self, change: &Change) -> Version {
        match change {
            Change::Clear { .. } => {
                self.versions.latest.0 += 1;
                self.versions.removed.fill(self.versions.latest);
            }
            Change::Remove { key, .. } => {
                self.versions.latest.0 += 1;
                self.versions.removed[self.long_hash(key) as usize % GROUPS] = self.versions.latest;
            }
            Change::Put { key, .. } | Change::Edit { key, .. } | Change::Life { key, .. } => {
                self.versions.latest.0 += 1;
                if !self.versions.watched.is_empty() {
                    let hash = self.long_hash(key);
                    self.versions.watched.retain(|(other, _)| *other != hash);
                }
            }
            _ => {}
        }
        self.versions.latest
    }
}
