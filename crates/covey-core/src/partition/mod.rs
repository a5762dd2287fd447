//! One partition on one node: its copy, if it has one, and its part as owner or backup.

mod context;
pub(crate) mod deduplication;
pub(crate) mod owner;
mod replica;
mod spilled;
pub(crate) mod subscribers;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::context::{Context, Shared};
use self::owner::Owner;
use self::owner::replication::chunk_cost;
use self::owner::term::{Phase, Term};
use self::replica::{IncomingStream, Replica};
use crate::host::TICK;
use crate::link::{Link, Origin, Urgency};
use crate::prefetch::{Depth, prefetch_whole};
use crate::protocol::call::error::Error;
use crate::protocol::call::op::{Op, Ticket};
use crate::protocol::call::reply::Reply;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::message::{Answer, Header, Message, Replication, Report};
use crate::protocol::view::{Placement, View};
use crate::store::catalog::{Catalog, Excess, Relief};
use crate::store::disk::Then;
use crate::time::{Instant, at_least};

/// Expired entries that nobody reads are looked for this often at most.
const SWEEP_EVERY: Duration = Duration::from_millis(500);

/// The most entries that one tick removes from one partition.
const SWEEP_AT_ONCE: usize = 512;

/// The view of a member, with that member's id.
pub(crate) struct LocalView {
    pub(crate) me: NodeId,
    pub(crate) view: Arc<View>,
}

/// What a copy was when it was discarded.
#[derive(Clone, Copy, Default)]
pub(crate) struct Discarded {
    pub(crate) last_write: Option<Instant>,
    pub(crate) had_entries: bool,
}

/// A former owner's word that it is done.
struct Handed {
    term: (ClusterId, Epoch),
    loads: Vec<(Bytes, Ticket)>,
}

pub(crate) struct Partition {
    pub(crate) catalog: Arc<Catalog>,
    local: Option<Arc<LocalView>>,
    replica: Option<Box<Replica>>,
    /// While it is a backup, or is becoming one.
    stream_in: Option<IncomingStream>,
    /// While it is the owner, and until it has handed over.
    term: Option<Box<Term>>,
    /// The last tenure that was handed to this node. The word may come before the view does.
    handed: Option<Handed>,
    sweep_at: Instant,
    sweep_dedup_at: Instant,
}

impl Partition {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        let (sweep_at, sweep_dedup_at) = (Instant::ZERO, Instant::ZERO);
        Self {
            catalog,
            local: None,
            replica: None,
            stream_in: None,
            term: None,
            handed: None,
            sweep_at,
            sweep_dedup_at,
        }
    }

    fn owner(&mut self, cx: &Context) -> Option<Owner<'_>> {
        let term = self.term.as_deref_mut().filter(|term| term.serves(cx))?;
        Some(Owner {
            term,
            replica: self.replica.as_deref_mut()?,
            max_value: self.local.as_ref()?.view.largest_value,
        })
    }

    /// Asks for the memory of an `entry`, and of what `commits` writes.
    pub(crate) fn prefetch(&self, depth: Depth, entry: Option<&[u8]>, commits: bool) {
        if depth == Depth::Parts {
            self.term.as_deref().into_iter().for_each(prefetch_whole);
            return self.replica.as_deref().into_iter().for_each(prefetch_whole);
        }
        if commits && depth == Depth::Lists {
            self.term.iter().for_each(|term| term.prefetch());
        }
        if let (Some(replica), Some(key)) = (&self.replica, entry) {
            replica.store.prefetch(depth, key);
            if commits {
                replica.dedup.prefetch(depth);
            }
        }
    }

    /// Reads `key` if this node serves it and can answer at once.
    pub(crate) fn peek(&mut self, cx: &Context, key: &[u8]) -> Option<Option<Bytes>> {
        self.owner(cx)?.peek(cx, key)
    }

    /// Runs this process's own write, if this node serves it and can commit it at once.
    pub(crate) fn write_alone(
        &mut self,
        cx: &mut Context,
        op: &Op,
    ) -> Option<Result<Reply, Error>> {
        self.owner(cx)?.write_alone(cx, op)
    }

    /// Runs one try of a call, and answers it now or later. No call is ever passed on.
    pub(crate) fn run(&mut self, cx: &mut Context, origin: &Origin, header: &Header, op: &Op) {
        let informed = !op.is_write()
            || self.local.as_ref().is_some_and(|local| header.settings_epoch <= local.view.epoch);
        match self.owner(cx) {
            Some(mut owner)
                if informed
                    && (owner.term.cluster, owner.term.since)
                        == (header.cluster, header.owner_since) =>
            {
                owner.run(cx, origin, header, op);
            }
            _ => cx.answer(origin, header.id, Answer::NotApplied),
        }
    }

    pub(crate) fn adopt(&mut self, catalog: &Arc<Catalog>) {
        if !Arc::ptr_eq(&self.catalog, catalog) {
            self.catalog = catalog.clone();
            let incoming =
                self.stream_in.as_mut().and_then(|stream_in| stream_in.incoming.as_mut());
            self.replica
                .iter_mut()
                .chain(incoming)
                .for_each(|replica| replica.store.adopt(catalog));
        }
    }

    /// Takes on the part that a new view gives this node.
    pub(crate) fn install(&mut self, cx: &mut Context, local: &Arc<LocalView>) {
        let LocalView { me, view } = &**local;
        let placement = &view.placements[cx.partition.index()];
        let old = self.local.replace(local.clone());
        let old = old.as_ref().map(|old| &*old.view);

        if !placement.involves(*me)
            || old.is_none_or(|old| {
                old.placements[cx.partition.index()].incarnation != placement.incarnation
            })
        {
            (self.replica, self.stream_in) = (None, None);
        }
        if let (Some(old), Some(replica)) =
            (old.filter(|old| old.cluster != view.cluster), &mut self.replica)
        {
            // This side of a split goes on alone. Only what it writes from now on is its own.
            (self.stream_in, replica.position) = (None, None);
            replica.last_write.take_if(|_| old.parent.is_none());
        }

        let wait = at_least(view.settings.lease);
        if let Some(mut term) = self.term.take() {
            let direct = old.is_some_and(|old| old.epoch.next() == placement.owner_since)
                && placement.incarnation < placement.owner_since;
            let goes_on = term.cluster == view.cluster
                && match (term.phase, placement.owner()) {
                    (Phase::Leaving { owner_since, .. }, _) => owner_since == placement.owner_since,
                    _ if term.since == placement.owner_since => true,
                    // Had there been an owner in between, it would be that one's to hand over.
                    (_, Some(to)) if direct && to != *me => {
                        term.phase = Phase::Leaving {
                            to,
                            owner_since: placement.owner_since,
                            give_up: cx.now + 2 * wait,
                        };
                        term.stop(cx);
                        true
                    }
                    _ => false,
                };
            if goes_on { self.term = Some(term) } else { term.abandon(cx) }
        }
        if self.term.is_none() && placement.owner() == Some(*me) {
            // A founder has waited out every earlier lease.
            let is_first = view.parent.is_none() && placement.owner_since == Epoch(1);
            self.term = Some(Term::new(
                cx,
                view.cluster,
                placement.owner_since,
                if is_first { cx.now } else { cx.now + wait },
                &self.catalog,
            ));
        }
        if let Some(term) = &mut self.term {
            term.follow(cx, view.epoch, placement);
        }
        self.progress(cx);
    }

    /// Discards everything.
    pub(crate) fn discard(&mut self, cx: &mut Context) -> Discarded {
        self.end_term(cx);
        let discarded = self.replica.as_ref().map(|replica| Discarded {
            last_write: replica.last_write,
            had_entries: replica.store.len() > 0,
        });
        *self = Self::new(self.catalog.clone());
        discarded.unwrap_or_default()
    }

    fn end_term(&mut self, cx: &mut Context) {
        if let Some(term) = self.term.take() {
            term.abandon(cx);
        }
    }

    /// Commits what it can, and moves the tenure on to the next phase that it is ready for.
    fn progress(&mut self, cx: &mut Context) {
        let (Some(term), Some(local)) = (&mut self.term, &self.local) else { return };
        term.commit(cx, self.replica.as_deref_mut());
        if term.phase == Phase::Serving {
            return;
        }
        let (epoch, placement) = (local.view.epoch, &local.view.placements[cx.partition.index()]);
        // Only a tenure that has never served can know that the loads were not overtaken.
        if let Some(handed) =
            self.handed.take_if(|handed| handed.term == (term.cluster, term.since))
        {
            term.clear_at = Instant::ZERO;
            if term.phase == Phase::Waiting {
                term.loads.inherit(cx, handed.loads);
            }
        }
        if term.phase == Phase::Waiting && term.clear_at <= cx.now {
            self.stream_in = None;
            let replica = self.replica.get_or_insert_with(|| Replica::new(cx, &self.catalog));
            term.replicator.start_from(replica.position.replace(term.replicator.position()));
            term.phase = Phase::Syncing;
            term.follow(cx, epoch, placement);
        }
        if term.phase == Phase::Syncing && term.replicator.backups_in_sync() {
            self.replica.iter_mut().for_each(|replica| replica.store.round_idle_clocks_up());
            term.phase = Phase::Serving;
            term.follow(cx, epoch, placement);
        }
        if term.hand_over(cx) {
            self.end_term(cx);
        }
    }

    /// Handles a message from another member about this partition's copies.
    pub(crate) fn receive(&mut self, cx: &mut Context, link: &Arc<Link>, message: Replication) {
        match message {
            Replication::Follow { stream, cluster, epoch, base } => {
                let wanted = |(local, placement): (&LocalView, &Placement)| {
                    (local.view.cluster == cluster
                        && local.view.epoch >= epoch
                        && placement.involves(local.me))
                        && (placement.owner(), placement.owner_since)
                            == (Some(link.id()), stream.owner_since)
                };
                if !self.placement(cx).is_some_and(wanted) {
                    return;
                }
                self.end_term(cx);
                if self.stream_in.as_ref().is_none_or(|stream_in| stream_in.stream < stream) {
                    self.stream_in = Some(IncomingStream::open(
                        cx,
                        link.id(),
                        stream,
                        base,
                        &mut self.replica,
                        &self.catalog,
                    ));
                }
                self.stream_in
                    .iter()
                    .for_each(|stream_in| stream_in.report(cx, link, self.replica.as_deref()));
            }
            Replication::Chunk { stream, changes, complete_at } => {
                if let Some(stream_in) =
                    self.stream_in.as_mut().filter(|stream_in| stream_in.is(link, stream))
                {
                    stream_in.take_chunk(cx, link, &changes, complete_at, &mut self.replica);
                }
                let bytes = chunk_cost(&changes);
                cx.shared.last_chunk.set(cx.now);
                match self.catalog.tier.as_ref().filter(|tier| tier.is_behind()) {
                    Some(tier) => {
                        tier.fetch(cx.partition, Vec::new(), Then::Acknowledge(link.clone(), bytes))
                    }
                    None => link.send(Message::Replication(
                        cx.partition,
                        Replication::ChunkTaken { bytes },
                    )),
                }
            }
            Replication::Record { stream, seq, changes } => {
                if let Some(stream_in) =
                    self.stream_in.as_mut().filter(|stream_in| stream_in.is(link, stream))
                {
                    stream_in.take_record(cx, link, seq, &changes, &mut self.replica);
                }
            }
            Replication::Touch { stream, touch } => {
                let stream_in =
                    self.stream_in.as_mut().filter(|stream_in| stream_in.is(link, stream));
                if let Some(replica) = stream_in
                    .and_then(|stream_in| stream_in.incoming.as_mut().or(self.replica.as_mut()))
                {
                    replica.store.apply(cx.now, &touch);
                }
            }
            Replication::NeedSnapshot { stream } => {
                let is_doomed = self.placement(cx).is_some_and(|(local, placement)| {
                    let leaves = |&id: &NodeId| local.view.member(id).is_some_and(|it| it.leaving);
                    placement.replicas.iter().all(leaves)
                });
                let urgency = if is_doomed { Urgency::Rescue } else { Urgency::Routine };
                if let Some(term) = &mut self.term {
                    term.replicator.needs_snapshot(cx, link, stream, urgency);
                }
            }
            Replication::ChunkTaken { bytes } => {
                cx.shared.last_chunk.set(cx.now);
                link.last_ack.set(cx.now);
                let in_flight = &mut link.snapshots.lock().in_flight;
                *in_flight = in_flight.saturating_sub(bytes);
            }
            Replication::Ack { stream, seq } => {
                link.last_ack.set(cx.now);
                self.term.iter_mut().for_each(|term| term.replicator.acked(link, stream, seq));
                self.progress(cx);
            }
            Replication::Shed { cache, bytes, disk } => {
                let relief = if disk { Relief::FreeDisk } else { Relief::Evict };
                self.evict(cx, Excess { cache, bytes, relief }, true);
            }
            Replication::DiskBehind => link.slow_until.set(cx.now + 5 * TICK),
            Replication::Handover { cluster, owner_since, loads } => {
                self.handed = Some(Handed { term: (cluster, owner_since), loads });
                self.progress(cx);
            }
        }
    }

    fn placement(&self, cx: &Context) -> Option<(&LocalView, &Placement)> {
        self.local.as_deref().map(|local| (local, &local.view.placements[cx.partition.index()]))
    }

    pub(crate) fn invalidated(&mut self, cx: &mut Context, link: &Arc<Link>, ticket: u64) {
        self.term.iter_mut().for_each(|term| term.readers.acknowledged(link, ticket));
        self.progress(cx);
    }

    /// Sends the next part of a snapshot over `link`. Tells its cost, and whether more is to come.
    pub(crate) fn send_snapshot(
        &mut self,
        cx: &Context,
        link: &Arc<Link>,
    ) -> Option<(usize, bool)> {
        self.term.as_mut()?.replicator.send_snapshot(cx, link, self.replica.as_ref()?)
    }

    /// Takes note that `link` has opened or closed.
    pub(crate) fn relink(&mut self, cx: &mut Context, link: &Arc<Link>) {
        self.term.iter_mut().for_each(|term| term.relink(cx, link));
        self.progress(cx);
    }

    /// Evicts or spills about `excess`, and tells whether anything went.
    pub(crate) fn evict(&mut self, cx: &mut Context, excess: Excess, spare_newest: bool) -> bool {
        if excess.relief == Relief::Spill {
            return self.spill(cx, excess, spare_newest);
        }
        self.owner(cx).is_some_and(|mut owner| {
            let spare_after = owner.replica.store.spare_after(spare_newest);
            owner.evict(cx, excess, spare_after)
        })
    }

    fn phase(&self) -> Option<Phase> {
        self.term.as_ref().map(|term| term.phase)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.phase() == Some(Phase::Serving)
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        matches!(self.phase(), Some(Phase::Leaving { .. }))
    }

    /// Adds what the next view should know of it.
    pub(crate) fn report(&self, cx: &Context, report: &mut Report) {
        let Some(term) = &self.term else { return };
        if term.phase == Phase::Serving {
            report.caught_up.extend(term.replicator.caught_up().map(|id| (cx.partition, id)));
        }
        for id in term.replicator.stalled(cx) {
            if !report.unreachable.contains(&id) {
                report.unreachable.push(id);
            }
        }
    }

    /// Tells when it next has something to do. Sweeps take their cost from `effort`.
    pub(crate) fn tick(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        self.term.iter_mut().for_each(|term| term.tick(cx));
        self.progress(cx);
        let sweeps = self.sweep_entries(cx, effort).min(self.sweep_dedup(cx));
        self.term.as_ref().map_or(sweeps, |term| term.due().min(sweeps))
    }

    fn sweep_entries(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        let Some(replica) = self.replica.as_ref().filter(|_| self.is_serving()) else {
            return Instant::NEVER;
        };
        let due = replica.store.next_expiry().max(self.sweep_at);
        if due <= cx.now
            && *effort > 0
            && let Some(mut owner) = self.owner(cx)
        {
            let removed = owner.expire(cx, SWEEP_AT_ONCE);
            // Passing over an entry costs far less than removing one.
            *effort = effort.saturating_sub(removed + owner.replica.store.len() / 64);
            self.sweep_at = if removed < SWEEP_AT_ONCE { cx.now + SWEEP_EVERY } else { cx.now };
        }
        due
    }

    fn sweep_dedup(&mut self, cx: &Context) -> Instant {
        let Some(replica) = &mut self.replica else { return Instant::NEVER };
        if self.sweep_dedup_at <= cx.now {
            let due = replica.dedup.sweep(cx.now);
            if due == Instant::NEVER {
                return due;
            }
            self.sweep_dedup_at = due;
        }
        self.sweep_dedup_at
    }
}
