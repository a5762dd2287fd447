//! Everything that a caller can ask of a partition. Each front end is a translation onto these.
//!
//! A key here is an entry's whole identity, `cache:key`.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use smallvec::smallvec;

use super::error::Error;
use super::lock::Claimant;
use super::step::{Action, Condition, Query, Step, Steps, Ticket};
use super::transaction::{Decider, Mode, Part, Then, TxnId, Verdict};
use crate::protocol::id::{PartitionId, Version};

/// The longest key, with its cache's name.
pub const MAX_KEY: usize = 64 * 1024;

/// How long the right to load a key lasts unless [`Op::HoldLoad`] extends it.
pub const LOAD_LEASE: Duration = Duration::from_secs(2);

/// The most entries that one [`Op::Revoke`] removes.
pub const MAX_REVOKED: usize = 1024;

/// How much a scan tells of each entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Detail {
    /// Its key and its kind.
    Keys,
    /// Also a plain value.
    Values,
    /// Also its [`Details`](crate::Details).
    Whole,
}

/// One call. Each variant names the [`Reply`](crate::Reply) that answers it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs, reason = "each variant's text explains its fields")]
pub enum Op {
    /// Reads a plain value, and may leave the caller a near copy. Answered by `Value`.
    Get { key: Bytes },
    /// Reads an entry at its owner, with its version and lifetime. Answered by `Entry`.
    Inspect { key: Bytes, query: Query },
    /// Evaluates steps on the keys of one partition, and applies their changes atomically. Answered
    /// by `Written` or `Unmet`.
    Write(Steps),
    /// Evaluates steps that change nothing, on the keys of one partition. Answered by `Read`.
    Read(Steps),
    /// Removes a partition's entries whose keys start with `prefix`. Answered by `Count`.
    Clear { partition: PartitionId, prefix: Bytes },
    /// Counts a partition's entries whose keys start with `prefix`. Answered by `Count`.
    Count { partition: PartitionId, prefix: Bytes },
    /// Lists up to `limit` of a partition's entries whose keys start with `prefix`. The first
    /// `cursor` is 0. An entry that is present throughout is listed at least once, even if the
    /// partition moves. Answered by `Page`.
    Scan { partition: PartitionId, prefix: Bytes, cursor: u64, limit: u32, detail: Detail },
    /// Reads a plain value or, if it is missing or has version `unusable`, asks for the right to
    /// load it. Answered by `Entry`, by `Load`, or by `Again` after waiting for another's load. It fails
    /// if that load does, or if one has failed in the time that its caller has `waited` so far.
    Load { key: Bytes, unusable: Option<Version>, waited: Duration },
    /// Extends the right to load a key, or gives it up. Answered by `Again`.
    HoldLoad { key: Bytes, ticket: Ticket, keep: bool },
    /// Gives up the right to load a key, and fails its waiters with `cause`. Answered by `Again`.
    FailLoad { key: Bytes, ticket: Ticket, cause: String },
    /// Asks for the right to load a key whose entry has less than `ahead` to live. That is given once in
    /// a quarter of `ahead`, unless the entry changes. Answered by `Load`, or by `Count` with the
    /// milliseconds until it is due, which are 0 if it is missing or being loaded.
    Refresh { key: Bytes, ahead: Duration },
    /// Removes up to [`MAX_REVOKED`] of a partition's entries that have `tag`, which is `cache:tag`, and
    /// keeps running loads from storing one. Answered by `Count`.
    Revoke { partition: PartitionId, tag: Bytes },
    /// Waits, for a second at most, until it is the turn of `by` for a named lock. Answered by `Again`.
    AwaitTurn { key: Bytes, by: Claimant },
    /// Waits, for a second at most, until the key no longer has `version`. Answered by `Again`.
    Await { key: Bytes, version: Version },
    /// Has this node's host sent one [`Invalidation`](crate::Invalidation), before the next change of
    /// the key commits. Answered by `Count`, which is 0 if the owner has no room for that.
    Track { key: Bytes },
    /// Does nothing, after all that this process has sent the owner before. Answered by `Again`.
    Ping { partition: PartitionId },
    /// One call of a [`Transaction`](crate::Transaction).
    Part(Box<Part>),
    /// Ends a transaction's locks or its intent in a partition. The owner of the `decider`, if one is
    /// named, wants to know when that is committed. Answered by `Again`.
    Resolve { partition: PartitionId, txn: TxnId, verdict: Verdict, decider: Option<PartitionId> },
    /// Asks how a transaction that is prepared in `participant` has ended. With `abort`, one that is
    /// still running is aborted. Answered by `Verdict`.
    Inquire { decider: Decider, txn: TxnId, participant: PartitionId, abort: bool },
}

impl Op {
    /// Whether it changes entries, and so must take effect at most once.
    pub(crate) fn is_write(&self) -> bool {
        match self {
            Self::Part(part) => !matches!(part.then, Then::Hold | Then::Release { .. }),
            _ => matches!(self, Self::Write(_) | Self::Clear { .. } | Self::Revoke { .. }),
        }
    }

    /// Whether it is a write, or may lead to one.
    pub fn may_change(&self) -> bool {
        self.is_write()
            || matches!(self, Self::Part(part) if part.mode == Mode::Exclusive)
            || self.steps().iter().any(|step| step.action.changes())
    }

    /// Whether it is about the right to load a key. That makes others wait, so it counts as a write.
    pub fn is_for_loaders(&self) -> bool {
        matches!(
            self,
            Self::Load { .. }
                | Self::HoldLoad { .. }
                | Self::FailLoad { .. }
                | Self::Refresh { .. }
        )
    }

    /// Whether it waits for another caller, and so says nothing of the cluster's speed.
    pub fn waits_for_others(&self) -> bool {
        matches!(self, Self::Load { .. } | Self::Await { .. } | Self::AwaitTurn { .. })
    }

    /// Whether its sender may hold locks while it waits.
    pub fn holds_locks(&self) -> bool {
        matches!(self, Self::Part(part) if part.holds_others)
    }

    /// Whether it fails while its process refuses calls. † An abort is sent anyway: a link may outlive the
    /// outage, and then deliver a request for locks that its sender has given up.
    pub(crate) fn is_ended_by(&self, refusal: &Error) -> bool {
        *refusal == Error::Stopped
            || !matches!(self, Self::Resolve { verdict: Verdict::Aborted, .. })
    }

    /// Whether its sender acts for the cluster, as no remote client may.
    pub(crate) fn is_for_members(&self) -> bool {
        match self {
            Self::Part(part) => matches!(part.then, Then::Forward(_)),
            Self::Resolve { verdict, .. } => *verdict != Verdict::Aborted,
            _ => matches!(self, Self::Inquire { .. } | Self::Track { .. }),
        }
    }

    /// The key, if it only reads one plain value, and so may leave a near copy.
    pub(crate) fn plain_read(&self) -> Option<&Bytes> {
        match (self, self.steps()) {
            (Self::Get { key }, _) | (Self::Read(_), [Step { key, action: Action::Get, .. }]) => {
                Some(key)
            }
            _ => None,
        }
    }

    pub(crate) fn steps(&self) -> &[Step] {
        match self {
            Self::Write(steps) | Self::Read(steps) => steps,
            Self::Part(part) => &part.steps,
            _ => &[],
        }
    }

    /// Whether it is about a whole partition.
    pub(crate) fn is_wide(&self) -> bool {
        matches!(
            self,
            Self::Clear { .. } | Self::Count { .. } | Self::Scan { .. } | Self::Revoke { .. }
        )
    }

    pub(crate) fn is_replay_check(&self) -> bool {
        matches!(self, Self::Write(steps) if steps.iter().any(|step| matches!(step.when, Condition::Unseen(_))))
    }

    /// Its keys, or its prefix or tag.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        let one = match self {
            Self::Get { key }
            | Self::Inspect { key, .. }
            | Self::Load { key, .. }
            | Self::HoldLoad { key, .. }
            | Self::Await { key, .. }
            | Self::Track { key }
            | Self::FailLoad { key, .. }
            | Self::Refresh { key, .. }
            | Self::AwaitTurn { key, .. }
            | Self::Revoke { tag: key, .. }
            | Self::Clear { prefix: key, .. }
            | Self::Count { prefix: key, .. }
            | Self::Scan { prefix: key, .. } => Some(key),
            _ => None,
        };
        one.into_iter().chain(self.steps().iter().flat_map(Step::keys))
    }
}

impl From<Step> for Op {
    fn from(step: Step) -> Self {
        Self::Write(smallvec![step])
    }
}
