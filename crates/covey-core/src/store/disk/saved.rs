//! What a lone node keeps across a clean restart.
//!
//! The serialized form of these types, [`CacheSettings`] included, is part of the disk format.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::change::{OVERHEAD, size_of_field};
use crate::protocol::settings::CacheSettings;
use crate::time::Instant;

/// Stands in for a value that is on the disk.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Spilled {
    pub(crate) id: u64,
    pub(crate) len: u32,
}

/// One entry, as it was when its node stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SavedEntry {
    pub(crate) key: Bytes,
    pub(crate) value: SavedValue,
    /// The time until its deadline.
    pub(crate) ttl: Option<Duration>,
    pub(crate) idle: Option<Duration>,
    /// The time until it would have expired, for either reason.
    pub(crate) left: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum SavedValue {
    Plain { value: Bytes, pinned: bool },
    Spilled(Spilled),
    Hash(Vec<(Bytes, Bytes)>),
}

impl SavedEntry {
    pub(crate) fn spilled(&self) -> Option<Spilled> {
        if let SavedValue::Spilled(spilled) = self.value { Some(spilled) } else { None }
    }

    pub(crate) fn size(&self) -> usize {
        let value = match &self.value {
            SavedValue::Plain { value, .. } => value.len(),
            SavedValue::Spilled(_) => 0,
            SavedValue::Hash(fields) => {
                fields.iter().map(|(field, value)| size_of_field(field, value)).sum()
            }
        };
        OVERHEAD + self.key.len() + value
    }
}

/// The disk caches of a node that has stopped.
pub struct Saving {
    /// When it stopped.
    pub at: Instant,
    /// Each one's name, and the settings to declare again.
    pub caches: Vec<(String, CacheSettings)>,
    /// Their entries, a few at a time. Memory is given back as they are taken.
    pub entries: Box<dyn Iterator<Item = Vec<SavedEntry>> + Send>,
}

/// A [`Saving`], read back by the next process.
pub struct Saved {
    /// When `downtime` was measured.
    pub at: Instant,
    /// The time since the node stopped, or `None` if the wall clock has run backwards.
    pub downtime: Option<Duration>,
    /// The caches.
    pub caches: Vec<(String, CacheSettings)>,
    /// Their entries.
    pub entries: Vec<SavedEntry>,
}

impl Saved {
    pub(crate) fn spilled(&self) -> impl Iterator<Item = Spilled> {
        self.entries.iter().filter_map(SavedEntry::spilled)
    }

    /// The ids of the values on the disk that its entries refer to.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.spilled().map(|value| value.id)
    }
}
