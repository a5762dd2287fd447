//! What the replication streams of all partitions on one link have in common: flow control.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use parking_lot::Mutex;

use super::window::Window;
use crate::protocol::class::Headroom;
use crate::protocol::id::PartitionId;
use crate::time::SharedInstant;

/// What is known of the other end as a replica.
#[derive(Default)]
pub(crate) struct FlowControl {
    pub(crate) snapshots: Mutex<Snapshots>,
    /// When it last acknowledged a write or a part of a snapshot.
    pub(crate) last_ack: SharedInstant,
    /// What it can still take.
    pub(crate) headroom: SharedHeadroom,
    /// The victims that it has been asked to evict as their owner, oldest first. Each batch
    /// counts as gone until it is dropped.
    pub(crate) shedding: Mutex<VecDeque<Box<dyn Send>>>,
    /// Until when writes to disk caches wait for its disk.
    pub(crate) slow_until: SharedInstant,
}

/// A [`Headroom`] that callers' threads read without a lock. It starts out boundless.
#[derive(Default)]
pub(crate) struct SharedHeadroom {
    is_full: AtomicBool,
    /// `u64::MAX` less the room for cached entries, so that the default of zero is boundless.
    taken: AtomicU64,
}

impl SharedHeadroom {
    pub(crate) fn get(&self) -> Headroom {
        Headroom {
            protected: !self.is_full.load(Relaxed),
            cached: u64::MAX - self.taken.load(Relaxed),
        }
    }

    pub(crate) fn set(&self, headroom: Headroom) {
        self.is_full.store(!headroom.protected, Relaxed);
        self.taken.store(u64::MAX - headroom.cached, Relaxed);
    }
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
