//! A node's copy of a partition, and how it follows the owner's changes.

use std::sync::Arc;

use super::context::Context;
use super::deduplication::DedupTable;
use crate::link::Link;
use crate::protocol::change::Change;
use crate::protocol::id::{NodeId, Version};
use crate::protocol::message::{Message, Position, Replication, StreamId};
use crate::store::Store;
use crate::store::catalog::{Catalog, Excess, Relief};
use crate::time::Instant;

/// All that is copied with a partition.
pub(crate) struct Replica {
    pub(crate) store: Store,
    pub(crate) dedup: DedupTable,
    /// `None` for a copy that no other is known to equal.
    pub(crate) position: Option<Position>,
    /// When a caller last changed it.
    pub(crate) last_write: Option<Instant>,
}

impl Replica {
    pub(crate) fn new(cx: &mut Context, catalog: &Arc<Catalog>) -> Box<Self> {
        Self::complete_since(cx.now, cx, catalog)
    }

    /// An empty copy that can vouch for no key's absence before `since`.
    pub(crate) fn complete_since(
        since: Instant,
        cx: &mut Context,
        catalog: &Arc<Catalog>,
    ) -> Box<Self> {
        let store = Store::new(since, catalog.clone(), cx.rng);
        Box::new(Self { store, dedup: DedupTable::default(), position: None, last_write: None })
    }

    pub(crate) fn apply(&mut self, now: Instant, changes: &[Change]) {
        for change in changes {
            self.store.apply(now, change);
            self.dedup.apply(now, change);
        }
    }

    /// Spills to make room for a write to `key`, but nothing written after `spare_after`. Tells
    /// what has to be evicted.
    pub(crate) fn spill_for(
        &mut self,
        cx: &mut Context,
        key: &[u8],
        spare_after: Version,
    ) -> Option<Excess> {
        let place = self.store.catalog().place_of(key);
        let excess = self.store.catalog().excess(place)?;
        if excess.relief != Relief::Spill {
            return Some(excess);
        }
        self.store.spill(excess, spare_after, cx.rng);
        self.store.catalog().disk_excess(self.store.catalog().at(place))
    }

    /// Applies the changes of the write at `position`.
    pub(crate) fn advance(&mut self, now: Instant, position: Position, changes: &[Change]) {
        self.apply(now, changes);
        self.position = Some(position);
        if matches!(changes.last(), Some(Change::Dedup { .. })) {
            self.last_write = Some(now);
        }
    }
}

/// The one stream from which a backup takes changes. A newer one replaces it, and that is how
/// backups refuse a former owner.
pub(crate) struct IncomingStream {
    owner: NodeId,
    pub(crate) stream: StreamId,
    /// A snapshot that is still coming in. Any old copy is kept until this one is complete.
    pub(crate) incoming: Option<Box<Replica>>,
}

impl IncomingStream {
    pub(crate) fn open(
        cx: &mut Context,
        owner: NodeId,
        stream: StreamId,
        base: Option<Position>,
        replica: &mut Option<Box<Replica>>,
        catalog: &Arc<Catalog>,
    ) -> Self {
        match replica {
            Some(replica) if base.is_some() && replica.position == base => {
                replica.position = Some(Position { owner_since: stream.owner_since, seq: 0 });
                Self { owner, stream, incoming: None }
            }
            _ => Self { owner, stream, incoming: Some(Replica::new(cx, catalog)) },
        }
    }

    /// Tells the owner how far this replica has come.
    pub(crate) fn report(&self, cx: &Context, link: &Link, replica: Option<&Replica>) {
        let stream = self.stream;
        let report = match (&self.incoming, replica.and_then(|replica| replica.position)) {
            (None, Some(Position { seq, .. })) => Replication::Ack { stream, seq },
            _ => Replication::NeedSnapshot { stream },
        };
        link.send(Message::Replication(cx.partition, report));
    }

    pub(crate) fn is(&self, link: &Link, stream: StreamId) -> bool {
        self.owner == link.id() && self.stream == stream
    }

    pub(crate) fn take_chunk(
        &mut self,
        cx: &mut Context,
        link: &Link,
        changes: &[Change],
        complete_at: Option<u64>,
        replica: &mut Option<Box<Replica>>,
    ) {
        let Some(incoming) = &mut self.incoming else { return };
        incoming.apply(cx.now, changes);
        ask_for_room(cx, link, incoming, changes);
        if let Some(seq) = complete_at {
            incoming.position = Some(Position { owner_since: self.stream.owner_since, seq });
            incoming.last_write =
                incoming.last_write.max(replica.as_ref().and_then(|old| old.last_write));
            *replica = self.incoming.take();
            self.report(cx, link, replica.as_deref());
        }
    }

    pub(crate) fn take_record(
        &mut self,
        cx: &mut Context,
        link: &Link,
        seq: u64,
        changes: &[Change],
        replica: &mut Option<Box<Replica>>,
    ) {
        let position = Position { owner_since: self.stream.owner_since, seq };
        if let Some(incoming) = &mut self.incoming {
            return incoming.advance(cx.now, position, changes);
        }
        let Some(replica) = replica else { return };
        // After a new connection the owner resends what it has not seen acknowledged.
        if replica.position.is_some_and(|last| Some(last.seq) == seq.checked_sub(1)) {
            replica.advance(cx.now, position, changes);
            ask_for_room(cx, link, replica, changes);
        }
        self.report(cx, link, Some(replica));
    }
}

/// † A backup evicts nothing on its own. If `changes` left it short of room, it spills what it
/// can, and asks the owner to take back about as much as they added.
fn ask_for_room(cx: &mut Context, link: &Link, replica: &mut Replica, changes: &[Change]) {
    let added = || {
        changes.iter().filter(|change| matches!(change, Change::Put { .. } | Change::Fields { .. }))
    };
    let latest = replica.store.latest();
    let excess = added().filter_map(Change::key).find_map(|key| replica.spill_for(cx, key, latest));
    if let Some(Excess { cache, bytes, relief }) = excess {
        let bytes = bytes.min(added().map(|change| 2 * change.size() as u64).sum());
        link.send(Message::Replication(
            cx.partition,
            Replication::Shed { cache, bytes, disk: relief == Relief::FreeDisk },
        ));
    }
    if replica.store.catalog().tier.as_ref().is_some_and(|tier| tier.is_behind()) {
        link.send(Message::Replication(cx.partition, Replication::DiskBehind));
    }
}
