//! What the replication streams of all partitions on one link have in common: flow control.

use std::collections::VecDeque;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;

use super::window::Window;
use crate::protocol::id::PartitionId;
use crate::time::SharedInstant;

/// What is known of the other end as a replica.
#[derive(Default)]
pub(crate) struct FlowControl {
    pub(crate) snapshots: Mutex<Snapshots>,
    /// When it last acknowledged a write or a part of a snapshot.
    pub(crate) last_ack: SharedInstant,
    /// Whether it has no room for entries that may not be evicted.
    pub(crate) full: AtomicBool,
    /// Until when writes to disk caches wait for its disk.
    pub(crate) slow_until: SharedInstant,
}

/// The partitions that wait to be copied over a link.
#[derive(Default)]
pub(crate) struct Snapshots {
    /// The most urgent first.
    waiting: VecDeque<(Urgency, PartitionId)>,
    pub(crate) window: Window,
}

/// Why a snapshot is needed, from the most urgent.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Urgency {
    /// Calls wait for it, or it is half sent.
    Now,
    /// † The partition has no replica on a member that stays.
    Rescue,
    Routine,
}

impl Snapshots {
    pub(crate) fn queue(&mut self, partition: PartitionId, urgency: Urgency) {
        let at = self.waiting.partition_point(|(other, _)| *other <= urgency);
        self.waiting.insert(at, (urgency, partition));
    }

    /// Puts a partition that has more to send at the front.
    pub(crate) fn resume(&mut self, partition: PartitionId) {
        self.waiting.push_front((Urgency::Now, partition));
    }

    /// Whether partitions wait because the link is slow.
    pub(crate) fn is_slow(&self) -> bool {
        !self.waiting.is_empty() && self.window.has_shrunk()
    }

    /// The partition of which to send a part now, if the window has room.
    pub(crate) fn next(&mut self) -> Option<PartitionId> {
        self.waiting.pop_front_if(|_| self.window.has_room()).map(|(_, partition)| partition)
    }
}
