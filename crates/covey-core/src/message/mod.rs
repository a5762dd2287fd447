//! Everything that one process says to another.
#![allow(
    unreachable_pub,
    reason = "`Message` holds these types, though only the core looks inside"
)]

#[cfg(test)]
mod samples;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::change::{CallerId, Change, Changes};
use crate::error::Error;
use crate::id::{ClusterId, Epoch, NodeId, PartitionId};
use crate::limits;
use crate::op::{Op, Ticket};
use crate::paxos::Ballot;
use crate::reply::{Event, Reply};
use crate::settings::{AskSet, Terms};
use crate::time::Instant;
use crate::view::{Profile, View};

/// The version of these messages. A change to how any of them is encoded needs a new one.
pub const PROTOCOL: u16 = 2;

/// Values over this size travel apart from small calls, and are not kept near.
pub(crate) const LARGE: usize = 64 * 1024;

/// One of a connection's ordered streams, from the most urgent. Order holds only within a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    /// Gossip, views and leases.
    Control,
    /// Calls, replies, invalidations and near leases.
    Calls,
    /// Writes and snapshots on their way to backups.
    Copies,
    /// Calls and replies with large values.
    Bulk,
}

impl Lane {
    /// Every lane, from the most urgent.
    pub const ALL: [Self; 4] = [Self::Control, Self::Calls, Self::Copies, Self::Bulk];
}

/// One frame's content. The driver handles `Gossip` and gives the rest to the core.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    /// The driver's own gossip.
    Gossip(Bytes),
    /// About membership.
    Control(Box<Control>),
    /// A call, to a partition's owner.
    Request(Request),
    /// Its answer.
    Response(Response),
    /// About near copies and events.
    Near(Near),
    /// About one partition's copies.
    Copy(PartitionId, Copying),
}

impl Message {
    /// The lane that it must travel on.
    pub fn lane(&self) -> Lane {
        match self {
            Self::Gossip(_) | Self::Control(_) => Lane::Control,
            Self::Request(request) if limits::size_of_op(&request.op) > LARGE => Lane::Bulk,
            Self::Response(Response { answer: Answer::Done(Ok(reply)), .. })
                if reply.size() > LARGE =>
            {
                Lane::Bulk
            }
            Self::Request(_) | Self::Response(_) | Self::Near(_) => Lane::Calls,
            Self::Copy(..) => Lane::Copies,
        }
    }
}

impl From<Control> for Message {
    fn from(control: Control) -> Self {
        Self::Control(Box::new(control))
    }
}

impl From<Near> for Message {
    fn from(near: Near) -> Self {
        Self::Near(near)
    }
}

/// One try of one call. Numbers count for each caller and partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct TryId {
    pub(crate) number: u64,
    pub(crate) attempt: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub(crate) header: Header,
    pub(crate) op: Arc<Op>,
}

/// All that an owner needs to know of a call, beside what it asks for.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Header {
    pub(crate) id: TryId,
    /// With `owner_since`, the one tenure in which this try may run.
    pub(crate) cluster: ClusterId,
    pub(crate) owner_since: Epoch,
    /// The owner must have this view or a later one, so that it knows the caller's settings.
    pub(crate) settings_epoch: Epoch,
    /// The milliseconds until the caller gives up.
    pub(crate) patience: u32,
    /// Whether the caller would keep a near copy.
    pub(crate) near: bool,
    pub(crate) write: Option<WriteId>,
}

impl Header {
    pub(crate) fn patience(&self) -> Duration {
        Duration::from_millis(self.patience.into())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct WriteId {
    pub(crate) caller: CallerId,
    /// The caller's lowest number whose fate it still wants to know.
    pub(crate) floor: u64,
    /// For a resend, the call's deadline on the owner's clock. The first try's receipt is kept no
    /// longer, so a resend that comes later must not run.
    pub(crate) resend_by: Option<Instant>,
    /// For a replay check, when the call began, on the owner's clock and erring early. The time
    /// that the call spends waiting must not make a young memory look old enough.
    pub(crate) began: Option<Instant>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Response {
    pub(crate) partition: PartitionId,
    pub(crate) id: TryId,
    pub(crate) answer: Answer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Answer {
    Done(Result<Reply, Error>),
    /// A value that the caller may keep, for at most this long from when it asked.
    Keep(Option<Bytes>, Option<Duration>),
    /// This node does not serve the partition now.
    NotApplied,
    /// Not applied either: a queue is full.
    Busy,
    /// The owner lost the partition before it could commit. The next owner knows the outcome.
    Abandoned,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Near {
    /// Drop the copy of this key or, with none, every copy from the partition.
    Invalidate {
        partition: PartitionId,
        key: Option<Bytes>,
        /// Whether a write caused it, rather than a lack of room for the reader's record.
        written: bool,
        ticket: u64,
    },
    Invalidated {
        partition: PartitionId,
        ticket: u64,
    },
    Renew {
        sent: Instant,
    },
    Renewed {
        sent: Instant,
        lasts: Duration,
    },
    /// The reader will not trust its copies again.
    Release,
    Subscribe {
        prefix: Bytes,
        on: bool,
    },
    /// Asks how long the other end has had nothing to tell, after subscribing on a new link.
    CatchUp,
    /// It has committed nothing for this long.
    QuietFor(Duration),
    Event(Event),
}

/// One owner's stream of changes to one replica.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct StreamId {
    pub(crate) owner_since: Epoch,
    pub(crate) number: u64,
}

/// A place in a partition's history. Copies at one position are identical.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub(crate) owner_since: Epoch,
    pub(crate) seq: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Copying {
    /// Opens a stream. A replica whose copy is at `base` needs no snapshot.
    Follow {
        stream: StreamId,
        cluster: ClusterId,
        epoch: Epoch,
        base: Option<Position>,
    },
    NeedSnapshot {
        stream: StreamId,
    },
    /// Part of a snapshot. The last part says which write it is complete up to.
    Chunk {
        stream: StreamId,
        changes: Vec<Change>,
        complete_at: Option<u64>,
    },
    /// Lets the owner send this many more bytes of snapshots.
    ChunkTaken {
        bytes: usize,
    },
    Record {
        stream: StreamId,
        seq: u64,
        changes: Arc<Changes>,
    },
    /// A [`Change::Touch`], which is no write: nothing waits for it, and it may be lost.
    Touch {
        stream: StreamId,
        touch: Box<Change>,
    },
    /// The replica's copy is complete, and has every write up to `seq`.
    Stored {
        stream: StreamId,
        seq: u64,
    },
    /// The replica is short of memory, for one cache (by its place in the view) or overall. With
    /// `disk`, it is short of room on its disk.
    Shed {
        cache: Option<usize>,
        bytes: u64,
        disk: bool,
    },
    /// The replica's disk cannot keep up, so writes to disk caches should pause.
    DiskBehind,
    /// The former owner is done, so the owner of this tenure need not wait out its lease.
    Handover {
        cluster: ClusterId,
        owner_since: Epoch,
        /// The loads that are still running.
        loads: Vec<(Bytes, Ticket)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Control {
    /// A heartbeat. From one member to another it also asks for a lease.
    Ping(Standing),
    Pong {
        echo: Instant,
        knows: Option<(ClusterId, Epoch)>,
        lease: bool,
    },
    WantView,
    /// A view, and how long ago its cluster was founded.
    View(Arc<View>, Duration),
    /// A step in choosing the view that follows this one.
    Vote(ClusterId, Epoch, Ballot, Vote),
    /// All the settings that a process which is not a member asks for.
    Declare(AskSet),
    /// Another living process advertises the receiver's address.
    SharedAddress,
    /// This id will never vote or serve again.
    Goodbye,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Vote {
    Prepare,
    Promise { accepted: Option<(Ballot, Arc<View>)>, report: Report },
    Accept(Arc<View>),
    Accepted,
    Outbid(Ballot),
}

/// What a member wants of the next view. It comes with a promise, so it is never out of date.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub(crate) leaving: bool,
    /// It has just woken from a pause, which explains why others found it silent.
    pub(crate) woke: bool,
    /// New replicas of its partitions that it now waits for like any backup.
    pub(crate) caught_up: Vec<(PartitionId, NodeId)>,
    /// Members that do not answer it, or do not acknowledge its writes.
    pub(crate) unreachable: Vec<NodeId>,
    /// All that it and its clients ask for, if the view records anything else.
    pub(crate) asks: Option<AskSet>,
}

/// Where a node stands.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub(crate) sent: Instant,
    /// The view that it has.
    pub(crate) knows: Option<(ClusterId, Epoch)>,
    pub(crate) stance: Stance,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Stance {
    /// It knows of no living cluster, and would have `backing` found one.
    Fresh {
        profile: Profile,
        terms: Terms,
        backing: NodeId,
        /// Whether an operator has said to found one, whatever else may be running.
        ordered: bool,
    },
    /// It asks to be admitted. `written` are the partitions that it saw written in another
    /// cluster while this one existed, and `discarded` those that it had that cluster's entries of.
    Joining {
        profile: Profile,
        terms: Terms,
        reached: Vec<NodeId>,
        written: Vec<PartitionId>,
        discarded: Vec<PartitionId>,
    },
    Member(Seated),
    /// It wants nothing for now.
    Aside,
}

/// What a member says of itself and its cluster.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seated {
    pub(crate) members: usize,
    /// Whether any of them holds data.
    pub(crate) holds_data: bool,
    /// The view's stamp.
    pub(crate) founded: Duration,
    /// It reaches a quorum, and has lately held a lease.
    pub(crate) able: bool,
    /// Too few members answer it to make a quorum.
    pub(crate) stranded: bool,
    pub(crate) leaving: bool,
    /// It is leaving, and this looks like a rolling restart rather than a stop of the cluster.
    pub(crate) expects_newcomer: bool,
    /// It has something to report.
    pub(crate) wants_change: bool,
    /// It has no room for more entries that may not be evicted.
    pub(crate) full: bool,
}

impl Answer {
    /// Whether this is worth refusing when its caller reads slowly. A write's reply never is,
    /// because the refusal would say that it was not applied.
    pub(crate) fn is_bulky_read(&self) -> bool {
        const BULKY: usize = 1024;
        match self {
            Self::Done(Ok(Reply::Written(_))) => false,
            Self::Done(Ok(reply)) => reply.size() > BULKY,
            Self::Keep(value, _) => value.as_ref().is_some_and(|value| value.len() > BULKY),
            _ => false,
        }
    }
}
