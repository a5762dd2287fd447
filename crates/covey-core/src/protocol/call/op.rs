//! Everything that a caller can ask of a partition. Each front end is a translation onto these.
//!
//! A key here is an entry's whole identity, `cache:key`.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::{SmallVec, smallvec};

use crate::protocol::attachment;
use crate::protocol::id::{PartitionId, Version};

/// The longest key, with its cache's name.
pub const MAX_KEY: usize = 64 * 1024;

/// How long the right to load a key lasts unless [`Op::HoldLoad`] extends it.
pub const LOAD_LEASE: Duration = Duration::from_secs(2);

/// One call. Each variant names the [`Reply`](crate::Reply) that answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Op {
    /// Reads a plain value, and may leave the caller a near copy. Answered by `Value`.
    Get { key: Bytes },
    /// Reads an entry at its owner, with its version and lifetime. Answered by `Entry`.
    Inspect { key: Bytes, query: Query },
    /// Checks every step's condition and then, if all hold, applies every action, atomically.
    /// The keys must be distinct and share a slot. Answered by `Written` or `Unmet`.
    Write(SmallVec<[Step; 1]>),
    /// Removes a partition's entries whose keys start with `prefix`. Answered by `Count`.
    Clear { partition: PartitionId, prefix: Bytes },
    /// Counts a partition's entries whose keys start with `prefix`. Answered by `Count`.
    Count { partition: PartitionId, prefix: Bytes },
    /// Lists up to `limit` of a partition's entries whose keys start with `prefix`. The first
    /// `cursor` is 0. An entry that is present throughout is listed at least once, even if the
    /// partition moves. Answered by `Page`.
    Scan { partition: PartitionId, prefix: Bytes, cursor: u64, limit: u32, values: bool },
    /// Reads a plain value or, if it is missing or has version `unusable`, asks for the right to
    /// load it. Answered by `Entry`, by `Load`, or by `Again` after waiting for another's load.
    Load { key: Bytes, unusable: Option<Version> },
    /// Extends the right to load a key, or gives it up. Answered by `Again`.
    HoldLoad { key: Bytes, ticket: Ticket, keep: bool },
    /// Waits, for a second at most, until the key no longer has `version`. Answered by `Again`.
    Await { key: Bytes, version: Version },
}

impl Op {
    /// Whether it changes entries, and so must take effect at most once.
    pub(crate) fn is_write(&self) -> bool {
        matches!(self, Self::Write(_) | Self::Clear { .. })
    }

    /// Whether it may go through a whole partition.
    pub(crate) fn is_wide(&self) -> bool {
        matches!(self, Self::Clear { .. } | Self::Count { .. } | Self::Scan { .. })
    }

    pub(crate) fn is_replay_check(&self) -> bool {
        matches!(self, Self::Write(steps) if steps.iter().any(|step| matches!(step.when, Condition::Unseen(_))))
    }

    /// Its keys, or its prefix.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        let (one, steps) = match self {
            Self::Write(steps) => (None, &steps[..]),
            Self::Get { key }
            | Self::Inspect { key, .. }
            | Self::Load { key, .. }
            | Self::HoldLoad { key, .. }
            | Self::Await { key, .. }
            | Self::Clear { prefix: key, .. }
            | Self::Count { prefix: key, .. }
            | Self::Scan { prefix: key, .. } => (Some(key), &[][..]),
        };
        one.into_iter().chain(steps.iter().map(|step| &step.key))
    }
}

/// The right to load one missing key. Any write to the key voids it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ticket(pub(crate) u64);

/// How much of an entry [`Op::Inspect`] returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Query {
    /// Its kind, size and lifetime. This alone does not count as a use of the entry.
    Head,
    /// Also the value, if it is a plain one.
    Value,
    /// Also those of these fields that exist, if it is a hash.
    Fields(Vec<Bytes>),
    /// Also a page of its fields, if it is a hash. The first cursor is 0.
    Page {
        /// Where the last page ended.
        cursor: u64,
        /// The most fields to return. `u32::MAX` asks for as many as one reply can hold.
        limit: u32,
    },
}

/// What a write does to one key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The key.
    pub key: Bytes,
    /// What must hold, or the whole write does nothing.
    pub when: Condition,
    /// What to do.
    pub action: Action,
    /// Whether to return the plain value that the key had. A hash then fails the write.
    pub fetch: bool,
    /// Whether the caller acts on what the key held, as it does with a lock or a quota. A small
    /// entry then outlasts cached ones.
    pub stateful: bool,
}

impl Step {
    /// An unconditional step.
    pub fn new(key: Bytes, action: Action) -> Self {
        let stateful = matches!(action, Action::Incr { .. });
        Self { key, when: Condition::Always, action, fetch: false, stateful }
    }

    /// Makes the write depend on `condition`.
    #[must_use]
    pub fn when(self, condition: Condition) -> Self {
        let depends = !matches!(condition, Condition::Always | Condition::Loading(_));
        Self { when: condition, stateful: self.stateful || depends, ..self }
    }

    /// Asks for the value that the key had.
    #[must_use]
    pub fn fetch(self) -> Self {
        Self { fetch: true, stateful: true, ..self }
    }
}

impl From<Step> for Op {
    fn from(step: Step) -> Self {
        Self::Write(smallvec![step])
    }
}

/// What must be true of a key for a write to happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Condition {
    /// Nothing.
    Always,
    /// It has no entry.
    Missing,
    /// It has no entry, and its cache's memory of it had been complete for at least this long
    /// when the call began.
    Unseen(Duration),
    /// It has an entry.
    Present,
    /// It has not changed since it had this version. For a missing key, the removal of another
    /// key of its partition can also count as a change.
    Version(Version),
    /// It has this plain value.
    Equals(#[serde(with = "attachment")] Bytes),
    /// This right to load it still stands.
    Loading(Ticket),
}

/// What a write does to a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Action {
    /// Nothing: the step is there for its condition.
    Check,
    /// Stores a plain value in place of whatever was there. A `pinned` entry is never evicted.
    Put {
        #[serde(with = "attachment")]
        value: Bytes,
        life: Life,
        pinned: bool,
    },
    /// Removes the entry.
    Remove,
    /// Adds to a counter, which starts from 0. `life` counts only when this creates it.
    Incr { by: i64, life: Life },
    /// Changes the lifetime of the entry, if there is one.
    SetLife(Life),
    /// Sets (`Some`) and removes (`None`) fields of a hash, which exists while it has any. With
    /// `replace`, whatever the key held goes first. No field may be named twice.
    Fields { edits: Vec<(Bytes, Option<Bytes>)>, replace: bool, life: Life },
    /// Takes over the hash of the key `from`, however large, and then edits it. Another step must
    /// remove or replace `from`.
    MoveHash { from: Bytes, edits: Vec<(Bytes, Option<Bytes>)>, life: Life },
}

impl Action {
    /// Whether nothing of what the key held is left after it.
    pub(crate) fn replaces(&self) -> bool {
        matches!(
            self,
            Self::Put { .. }
                | Self::Remove
                | Self::Fields { replace: true, .. }
                | Self::MoveHash { .. }
        )
    }

    /// Stores a plain value that may be evicted.
    pub fn put(value: Bytes, life: Life) -> Self {
        Self::Put { value, life, pinned: false }
    }
}

/// How long an entry lives.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Life {
    /// Counted from this write.
    pub ttl: Limit,
    /// Counted from the last read or write.
    pub idle: Limit,
}

impl Life {
    /// The limits that the entry already has.
    pub const KEEP: Self = Self { ttl: Limit::Keep, idle: Limit::Keep };

    /// Ends `ttl` after the write, or earlier by the cache's idle limit.
    pub fn ttl(ttl: Duration) -> Self {
        Self { ttl: Limit::After(ttl), idle: Limit::Default }
    }
}

/// One limit on an entry's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    /// The cache's setting.
    #[default]
    Default,
    /// What the entry has now or, for a new entry, the cache's setting.
    Keep,
    /// This long, unless the members' files set this limit for the cache. [`Duration::MAX`] is no
    /// limit.
    Preferred(Duration),
    /// No limit.
    Never,
    /// This long.
    After(Duration),
}
