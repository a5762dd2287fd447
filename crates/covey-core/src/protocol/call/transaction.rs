//! What a transaction's coordinator, its participants and its decider say to each other.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::step::Steps;
use crate::protocol::id::{ClusterId, Epoch, PartitionId};

/// One attempt at a transaction. The older of two is the lesser.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TxnId {
    /// When its first attempt began, in microseconds since 1970. It only settles who gives way.
    pub(crate) started: u64,
    pub(crate) nonce: u64,
}

/// How a key is locked.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Mode {
    /// Beside others that only read it.
    Shared,
    /// Alone.
    Exclusive,
}

/// One call of a transaction to one partition. It locks its steps' keys, and evaluates the steps on
/// top of the transaction's earlier ones there. If it fails, those locks end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Part {
    pub(crate) txn: TxnId,
    pub(crate) partition: PartitionId,
    /// † Any but its first call there fails with `Conflict` if its locks have ended.
    pub(crate) is_first: bool,
    /// Whether it may hold other locks while it waits, and so may be part of a deadlock.
    pub(crate) holds_others: bool,
    /// How it locks the keys that the steps do not change.
    pub(crate) mode: Mode,
    pub(crate) steps: Steps,
    pub(crate) then: Then,
}

/// What follows the steps of a [`Part`].
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Then {
    /// It keeps its locks, and its changes stay invisible. Answered by `Held`.
    Hold,
    /// Its locks and changes become a replicated intent. Answered by `Written`.
    Prepare(Decider),
    /// One write applies its changes, and decides for the prepared `participants`. Answered by
    /// `Written`. The `reply` is for the caller of a job.
    Commit { participants: Vec<PartitionId>, reply: Option<Bytes> },
    /// It changes nothing, and learns that it held its locks until now. Answered by `Again`.
    Release { reply: Option<Bytes> },
    /// The owner's host takes over as the coordinator, and is given this as a job. Answered by
    /// `Ran`, or by `Again` if that host takes no jobs.
    Forward(Bytes),
}

/// The partition whose commit decides a transaction, and the incarnation of it that would record the
/// decision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decider {
    pub(crate) partition: PartitionId,
    pub(crate) cluster: ClusterId,
    pub(crate) incarnation: Epoch,
}

/// What a transaction learns of a partition in which it holds locks.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub(crate) decider: Decider,
    /// The owner's time since 1970.
    pub(crate) wall_clock: Duration,
}

/// How a transaction has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Verdict {
    /// Its changes take effect.
    Committed,
    /// They do not.
    Aborted,
    /// Its decider was lost, so nobody can tell.
    Lost,
}
