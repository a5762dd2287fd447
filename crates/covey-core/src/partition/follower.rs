//! The receiving side of primary-backup replication: a backup, or a learner that is to become one,
//! applies one owner's stream in order.

use std::mem;
use std::sync::Arc;

use super::backup_reads::Reading;
use super::context::Context;
use super::replica::Replica;
use crate::link::Link;
use crate::protocol::change::Change;
use crate::protocol::id::NodeId;
use crate::protocol::message::{Commits, Message, Position, Replication, StreamId};
use crate::store::catalog::Catalog;

/// The one stream from which a follower takes changes. A newer one replaces it, and that is how
/// followers refuse a former owner.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Upstream {
    pub(super) owner: NodeId,
    pub(super) stream: StreamId,
}

impl Upstream {
    fn position(self, seq: u64) -> Position {
        Position { owner_since: self.stream.owner_since, seq }
    }
}

/// What a node holds of a partition that it does not serve.
#[derive(Default)]
pub(super) enum Follower {
    #[default]
    Empty,
    /// A complete replica that follows no stream, as after its owner has changed.
    Detached(Box<Replica>),
    Following(Upstream, Box<Replica>, Reading),
    /// A snapshot is coming in. Any old replica is kept until that is complete.
    Receiving {
        from: Upstream,
        snapshot: Box<Replica>,
        old: Option<Box<Replica>>,
    },
}

impl Follower {
    /// Its complete replica.
    pub(super) fn replica(&self) -> Option<&Replica> {
        match self {
            Self::Empty => None,
            Self::Detached(replica) | Self::Following(_, replica, _) => Some(replica),
            Self::Receiving { old, .. } => old.as_deref(),
        }
    }

    /// Its complete replica, and the snapshot that is coming in.
    pub(super) fn replicas_mut(&mut self) -> [Option<&mut Replica>; 2] {
        match self {
            Self::Empty => [None, None],
            Self::Detached(replica) | Self::Following(_, replica, _) => [Some(replica), None],
            Self::Receiving { snapshot, old, .. } => [old.as_deref_mut(), Some(snapshot)],
        }
    }

    /// Leaves its stream, and gives up its complete replica.
    pub(super) fn take_replica(&mut self) -> Option<Box<Replica>> {
        match mem::take(self) {
            Self::Empty => None,
            Self::Detached(replica) | Self::Following(_, replica, _) => Some(replica),
            Self::Receiving { old, .. } => old,
        }
    }

    /// The stream that it follows, and the replica that takes that stream's changes.
    pub(super) fn followed(&self) -> Option<(Upstream, &Replica)> {
        match self {
            Self::Empty | Self::Detached(_) => None,
            Self::Following(from, replica, _) | Self::Receiving { from, snapshot: replica, .. } => {
                Some((*from, replica))
            }
        }
    }

    /// Takes up a stream unless it has a newer one. A replica that is at `base` needs no snapshot.
    pub(super) fn follow(
        &mut self,
        cx: &mut Context,
        link: &Link,
        from: Upstream,
        base: Option<Position>,
        catalog: &Arc<Catalog>,
    ) {
        if self.followed().is_none_or(|(current, _)| current.stream < from.stream) {
            *self = match self.take_replica() {
                Some(mut replica) if base.is_some() && replica.position == base => {
                    replica.position = Some(from.position(0));
                    Self::Following(from, replica, Reading::default())
                }
                old => Self::Receiving { from, snapshot: Replica::new(cx, catalog), old },
            };
        }
        self.acknowledge(cx, link);
    }

    /// Tells the owner how far this replica has come.
    fn acknowledge(&self, cx: &Context, link: &Link) {
        let Some((Upstream { stream, .. }, _)) = self.followed() else { return };
        let answer = match self {
            Self::Following(_, replica, _) if let Some(Position { seq, .. }) = replica.position => {
                Replication::Ack { stream, seq }
            }
            _ => Replication::NeedSnapshot { stream },
        };
        link.send(Message::Replication(cx.partition, answer));
    }

    pub(super) fn apply_chunk(
        &mut self,
        cx: &mut Context,
        link: &Link,
        sender: Upstream,
        changes: &[Change],
        complete_at: Option<u64>,
    ) {
        let Self::Receiving { from, snapshot, .. } = self else { return };
        if *from != sender {
            return;
        }
        snapshot.apply(cx.now, changes);
        warn_if_disk_is_behind(cx, link, snapshot);
        if let Some(seq) = complete_at
            && let Self::Receiving { mut snapshot, old, .. } = mem::take(self)
        {
            snapshot.position = Some(sender.position(seq));
            snapshot.last_write = snapshot.last_write.max(old.and_then(|old| old.last_write));
            *self = Self::Following(sender, snapshot, Reading::default());
            self.acknowledge(cx, link);
        }
    }

    /// Tells whether its complete replica has taken the write.
    pub(super) fn apply_write(
        &mut self,
        cx: &mut Context,
        link: &Link,
        sender: Upstream,
        seq: u64,
        changes: &[Change],
        commits: Commits,
    ) -> bool {
        let mut is_new = false;
        match self {
            Self::Receiving { from, snapshot, .. } if *from == sender => {
                snapshot.advance(cx.now, sender.position(seq), changes)
            }
            Self::Following(from, replica, reading) if *from == sender => {
                // After a new connection the owner resends what it has not seen acknowledged.
                is_new = replica.position.is_some_and(|last| Some(last.seq) == seq.checked_sub(1));
                if is_new {
                    replica.advance(cx.now, sender.position(seq), changes);
                    warn_if_disk_is_behind(cx, link, replica);
                    reading.committed =
                        if commits == Commits::Later { reading.committed } else { seq };
                }
                self.acknowledge(cx, link);
            }
            _ => {}
        }
        is_new
    }

    pub(super) fn apply_touches(&mut self, cx: &Context, sender: Upstream, touches: &[Change]) {
        if let Self::Following(from, replica, _) | Self::Receiving { from, snapshot: replica, .. } =
            self
            && *from == sender
        {
            let is_a_touch =
                |change: &&Change| matches!(change, Change::Touch { .. } | Change::Used { .. });
            touches.iter().filter(is_a_touch).for_each(|touch| replica.store.apply(cx.now, touch));
        }
    }
}

fn warn_if_disk_is_behind(cx: &Context, link: &Link, replica: &Replica) {
    if replica.store.catalog().tier.as_ref().is_some_and(|tier| tier.is_behind()) {
        link.send(Message::Replication(cx.partition, Replication::DiskBehind));
    }
}
