//! What a lone node keeps across a clean restart.
//!
//! The serialized form of these types, [`CacheSettings`] included, is part of the disk format.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::change::{OVERHEAD, in_chunks, size_of_element};
use crate::protocol::collection::Kind;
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
    Plain {
        value: Bytes,
        pinned: bool,
    },
    Spilled(Spilled),
    /// Only format 1 writes this.
    Hash(Vec<(Bytes, Bytes)>),
    /// The value of an entry that is state. Format 1 has none.
    State(Box<Self>),
    Collection(Kind, Vec<(Bytes, Bytes)>),
    /// The tags of an entry, and its value, which may be state. Format 1 has none.
    Tagged(Vec<Bytes>, Box<Self>),
}

impl SavedValue {
    /// The value itself, whether or not it is state or has tags.
    pub(crate) fn bare(&self) -> &Self {
        match self.untagged() {
            (_, Self::State(value)) => value,
            (_, value) => value,
        }
    }

    pub(crate) fn untagged(&self) -> (&[Bytes], &Self) {
        if let Self::Tagged(tags, value) = self { (tags, value) } else { (&[], self) }
    }
}

impl SavedEntry {
    pub(crate) fn spilled(&self) -> Option<Spilled> {
        if let &SavedValue::Spilled(spilled) = self.value.bare() { Some(spilled) } else { None }
    }

    /// The entry as it is `age` later, unless it has expired by then.
    pub(crate) fn aged(self, age: Duration) -> Option<Self> {
        let older = |time: Option<Duration>| time.map(|time| time.saturating_sub(age));
        let lives = self.left.is_none_or(|left| left > age);
        lives.then(|| Self { ttl: older(self.ttl), left: older(self.left), ..self })
    }

    pub(crate) fn size(&self) -> usize {
        let value = match self.value.bare() {
            SavedValue::Plain { value, .. } => value.len(),
            SavedValue::Spilled(_) | SavedValue::State(_) | SavedValue::Tagged(..) => 0,
            SavedValue::Hash(elements) | SavedValue::Collection(_, elements) => {
                elements.iter().map(|(name, value)| size_of_element(name, value)).sum()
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

impl Saving {
    pub(crate) fn new(
        at: Instant,
        caches: Vec<(String, CacheSettings)>,
        entries: impl Iterator<Item = SavedEntry> + Send + 'static,
    ) -> Self {
        Self { at, caches, entries: Box::new(in_chunks(entries, SavedEntry::size)) }
    }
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
    /// The time since the node stopped. If that is unknown, it is longer than any lifetime.
    pub(crate) fn age(&self, now: Instant) -> Duration {
        self.downtime.unwrap_or(Duration::MAX).saturating_add(now - self.at)
    }

    /// What a process saves in its turn, when it stops without having used these entries.
    pub(crate) fn pass_on(self, now: Instant) -> Saving {
        let age = self.age(now);
        let entries = self.entries.into_iter().filter_map(move |entry| entry.aged(age));
        Saving::new(now, self.caches, entries)
    }

    pub(crate) fn spilled(&self) -> impl Iterator<Item = Spilled> {
        self.entries.iter().filter_map(SavedEntry::spilled)
    }

    /// The ids of the values on the disk that its entries refer to.
    pub fn ids(&self) -> impl Iterator<Item = u64> {
        self.spilled().map(|value| value.id)
    }
}
