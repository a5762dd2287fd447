//! An entry on its way between two stores. The serialized form of these types is the export's format.

use std::time::{Duration, UNIX_EPOCH};

use bytes::Bytes;
use covey::raw::{Database, Kind, Packed};
use serde::{Deserialize, Serialize};

/// An entry, or one part of a large collection. The parts of one follow each other.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    pub(super) database: u8,
    pub(super) key: Bytes,
    pub(super) value: Value,
    /// A whole entry is both. A collection that changed while it was read has no last part.
    pub(super) is_first: bool,
    pub(super) is_last: bool,
    /// When it ends, in milliseconds since 1970.
    pub(super) ends: Option<u64>,
    pub(super) idle: Idle,
    pub(super) class: Class,
    /// Each as `cache:tag`.
    pub(super) tags: Vec<Bytes>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Value {
    Plain(Bytes),
    Hash(Vec<(Bytes, Bytes)>),
    Set(Vec<Bytes>),
    SortedSet(Vec<(Bytes, f64)>),
    List(Vec<Bytes>),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Idle {
    /// The source cannot tell, so the cache's setting counts.
    Unknown,
    Never,
    /// Its limit in milliseconds, and when it ends unless it is used.
    After {
        limit: u64,
        ends: u64,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Class {
    /// The source cannot tell, so it gets that of a plain write.
    Unknown,
    Cached,
    State,
    Protected,
}

/// The time since 1970, `ahead` from now, in milliseconds.
pub(super) fn millis_in(ahead: Duration) -> u64 {
    let time = UNIX_EPOCH.elapsed().unwrap_or_default().saturating_add(ahead);
    time.as_millis().try_into().unwrap_or(u64::MAX)
}

impl Record {
    /// A whole entry, of which nothing else is known.
    pub(super) fn new(database: u8, key: Bytes, value: Value) -> Self {
        let (idle, class, tags) = (Idle::Unknown, Class::Unknown, Vec::new());
        Self { database, key, value, is_first: true, is_last: true, ends: None, idle, class, tags }
    }

    /// Its key as the cluster stores it.
    pub(super) fn stored_key(&self) -> Bytes {
        let mut key = self.key.clone();
        Database::new(self.database.into()).unwrap_or_default().qualify(&mut key);
        key
    }

    pub(super) fn has_ended(&self, now: u64) -> bool {
        self.ends.is_some_and(|ends| ends <= now)
            || matches!(self.idle, Idle::After { ends, .. } if ends <= now)
    }

    /// About the memory that it takes.
    pub(super) fn size(&self) -> usize {
        let each = |bytes: &Bytes| size_of::<Bytes>() + bytes.len();
        let value = match &self.value {
            Value::Plain(value) => value.len(),
            Value::Hash(fields) => fields.iter().map(|(name, it)| each(name) + each(it)).sum(),
            Value::Set(all) | Value::List(all) => all.iter().map(each).sum(),
            Value::SortedSet(members) => members.iter().map(|(name, _)| each(name)).sum(),
        };
        size_of::<Self>() + self.key.len() + value + self.tags.iter().map(each).sum::<usize>()
    }
}

impl Value {
    /// Whether it is a part of a collection with no elements.
    pub(super) fn is_empty(&self) -> bool {
        match self {
            Self::Plain(_) => false,
            Self::Hash(fields) => fields.is_empty(),
            Self::Set(all) | Self::List(all) => all.is_empty(),
            Self::SortedSet(members) => members.is_empty(),
        }
    }

    pub(super) fn of(kind: Kind, elements: &Packed) -> Self {
        match kind {
            Kind::Hash => Self::Hash(elements.iter().collect()),
            Kind::Set => Self::Set(elements.names().collect()),
            Kind::SortedSet => Self::SortedSet(elements.scored().collect()),
            Kind::List => Self::List(elements.values().collect()),
        }
    }
}
