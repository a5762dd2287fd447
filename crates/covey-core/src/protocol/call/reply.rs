//! What a partition answers to an [`Op`](crate::Op).

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::op::Ticket;
use crate::protocol::attachment;
use crate::protocol::id::Version;

/// The answer to a call that did not fail.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reply {
    /// A plain value, or `None` for a missing key.
    Value(#[serde(with = "attachment::optional")] Option<Bytes>),
    /// A key's state.
    Entry(Box<Lookup>),
    /// The write was applied. There is one effect for each step.
    Written(SmallVec<[Effect; 1]>),
    /// A condition did not hold, so nothing changed. The effects say what each step found.
    Unmet(SmallVec<[Effect; 1]>),
    /// A number of entries.
    Count(u64),
    /// Part of a scan.
    Page {
        /// The entries. There may be none although the scan goes on.
        entries: Vec<Listed>,
        /// Where to go on from, or 0 at the partition's end. It fits in 53 bits.
        cursor: u64,
    },
    /// The key is missing, and the caller is the one to load it.
    Load(Ticket),
    /// There is nothing to tell: look again.
    Again,
    /// Nothing was done, because the reply would have this many bytes. That is more than the room
    /// which the caller named.
    Oversized(u64),
}

impl Reply {
    /// Whether a write with this reply changed something.
    pub(crate) fn is_applied(&self) -> bool {
        !matches!(self, Self::Unmet(_) | Self::Oversized(_))
    }

    /// The bytes of the keys and values in it.
    pub(crate) fn size(&self) -> usize {
        let len = |value: &Option<Bytes>| value.as_ref().map_or(0, Bytes::len);
        match self {
            Self::Value(value) => len(value),
            Self::Entry(lookup) => match lookup.found.as_ref().map(|found| &found.content) {
                Some(Content::Plain { value, .. }) => len(value),
                Some(Content::Hash { fields, .. }) => {
                    fields.iter().map(|(field, value)| field.len() + value.len()).sum()
                }
                None => 0,
            },
            Self::Written(effects) | Self::Unmet(effects) => {
                effects.iter().map(|effect| len(&effect.previous)).sum()
            }
            Self::Page { entries, .. } => {
                entries.iter().map(|entry| entry.key.len() + len(&entry.value)).sum()
            }
            Self::Count(_) | Self::Load(_) | Self::Again | Self::Oversized(_) => 0,
        }
    }
}

/// A key's state at its owner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    /// For [`Condition::Version`](crate::Condition::Version). A missing key has one too.
    pub version: Version,
    /// The entry, if there is one.
    pub found: Option<Found>,
}

/// An entry, as far as the [`Query`](crate::Query) asked for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    /// What it holds.
    pub content: Content,
    /// What is left of its lifetime.
    pub ttl: Option<Duration>,
    /// Its idle limit.
    pub idle: Option<Duration>,
}

/// What an entry holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Content {
    /// A plain value.
    Plain {
        /// Its length in bytes.
        len: u64,
        /// The value, if it was asked for.
        #[serde(with = "attachment::optional")]
        value: Option<Bytes>,
    },
    /// A hash.
    Hash {
        /// How many fields it has.
        len: u64,
        /// The fields that were asked for, with their values.
        fields: Vec<(Bytes, Bytes)>,
        /// Where the next page starts, or 0 after the last.
        cursor: u64,
    },
}

/// What one step of a write found and did.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Effect {
    /// Whether the key had an entry before.
    pub existed: bool,
    /// The value that it had, if the step asked for it.
    #[serde(with = "attachment::optional")]
    pub previous: Option<Bytes>,
    /// A counter's new value, or the number of fields that a hash gained (or, below 0, lost).
    pub number: i64,
}

/// One entry of a scan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listed {
    /// Its whole key.
    pub key: Bytes,
    /// Whether it is a hash.
    pub hash: bool,
    /// Its plain value, if values were asked for.
    #[serde(with = "attachment::optional")]
    pub value: Option<Bytes>,
}

/// Something that happened to an entry, told after it was committed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    /// What happened.
    pub kind: EventKind,
    /// The whole key, or the prefix for `Cleared`. For `Skipped` it is `cache:`.
    pub key: Bytes,
}

/// What an [`Event`] tells.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EventKind {
    /// A value was stored or changed.
    Written,
    /// A caller removed the entry.
    Removed,
    /// Its lifetime ended.
    Expired,
    /// It gave way to other entries.
    Evicted,
    /// A partition's entries under a prefix were removed.
    Cleared,
    /// Some events may not have been told.
    Skipped,
}
