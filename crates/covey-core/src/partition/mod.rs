//! One partition on one node: its copy, if it has one, and its part as owner or backup.

mod context;
mod followers;
mod loads;
mod read;
mod readers;
mod receipts;
mod replica;
mod serve;
mod spilled;
mod tenure;
mod write;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::context::{Context, Shared};
use self::followers::chunk_cost;
use self::replica::{Feed, Replica};
use self::serve::Owner;
use self::tenure::{Phase, Tenure};
use crate::catalog::{Catalog, Excess, Relief};
use crate::disk::Then;
use crate::error::Error;
use crate::host::TICK;
use crate::id::{ClusterId, Epoch, NodeId};
use crate::link::{Link, Origin, Urgency};
use crate::message::{Answer, Copying, Header, Message, Report};
use crate::op::{Op, Ticket};
use crate::reply::Reply;
use crate::time::{Instant, at_least};
use crate::view::{Placement, View};
use crate::warm::{Depth, prefetch_whole};

/// Expired entries that nobody reads are looked for this often at most.
const SWEEP_EVERY: Duration = Duration::from_millis(500);

/// The most entries that one tick removes from one partition.
const SWEEP_AT_ONCE: usize = 512;

/// The view of a member, with that member's id.
pub(crate) struct Seat {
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
    tenure: (ClusterId, Epoch),
    loads: Vec<(Bytes, Ticket)>,
}

pub(crate) struct Partition {
    pub(crate) catalog: Arc<Catalog>,
    seat: Option<Arc<Seat>>,
    replica: Option<Box<Replica>>,
    /// While it is a backup, or is becoming one.
    feed: Option<Feed>,
    /// While it is the owner, and until it has handed over.
    tenure: Option<Box<Tenure>>,
    /// The last tenure that was handed to this node. The word may come before the view does.
    handed: Option<Handed>,
    sweep_at: Instant,
    sweep_receipts_at: Instant,
}

impl Partition {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        let (sweep_at, sweep_receipts_at) = (Instant::ZERO, Instant::ZERO);
        Self {
            catalog,
            seat: None,
            replica: None,
            feed: None,
            tenure: None,
            handed: None,
            sweep_at,
            sweep_receipts_at,
        }
    }

    fn owner(&mut self, cx: &Context) -> Option<Owner<'_>> {
        let tenure = self.tenure.as_deref_mut().filter(|tenure| tenure.serves(cx))?;
        Some(Owner {
            tenure,
            replica: self.replica.as_deref_mut()?,
            max_value: self.seat.as_ref()?.view.largest_value,
        })
    }

    /// Asks for the memory of an `entry`, and of what `commits` writes.
    pub(crate) fn warm(&self, depth: Depth, entry: Option<&[u8]>, commits: bool) {
        if depth == Depth::Parts {
            self.tenure.as_deref().into_iter().for_each(prefetch_whole);
            return self.replica.as_deref().into_iter().for_each(prefetch_whole);
        }
        if commits && depth == Depth::Lists {
            self.tenure.iter().for_each(|tenure| tenure.warm());
        }
        if let (Some(replica), Some(key)) = (&self.replica, entry) {
            replica.store.warm(depth, key);
            if commits {
                replica.receipts.warm(depth);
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
            || self.seat.as_ref().is_some_and(|seat| header.settings_epoch <= seat.view.epoch);
        match self.owner(cx) {
            Some(mut owner)
                if informed
                    && (owner.tenure.cluster, owner.tenure.since)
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
            let incoming = self.feed.as_mut().and_then(|feed| feed.incoming.as_mut());
            self.replica
                .iter_mut()
                .chain(incoming)
                .for_each(|replica| replica.store.adopt(catalog));
        }
    }

    /// Takes on the part that a new view gives this node.
    pub(crate) fn install(&mut self, cx: &mut Context, seat: &Arc<Seat>) {
        let Seat { me, view } = &**seat;
        let placement = &view.placements[cx.partition.index()];
        let old = self.seat.replace(seat.clone());
        let old = old.as_ref().map(|old| &*old.view);

        if !placement.involves(*me)
            || old.is_none_or(|old| old.placements[cx.partition.index()].born != placement.born)
        {
            (self.replica, self.feed) = (None, None);
        }
        if let (Some(old), Some(replica)) =
            (old.filter(|old| old.cluster != view.cluster), &mut self.replica)
        {
            // This side of a split goes on alone. Only what it writes from now on is its own.
            (self.feed, replica.position) = (None, None);
            replica.last_write.take_if(|_| old.parent.is_none());
        }

        let wait = at_least(view.terms.lease);
        if let Some(mut tenure) = self.tenure.take() {
            let direct = old.is_some_and(|old| old.epoch.next() == placement.owner_since)
                && placement.born < placement.owner_since;
            let goes_on = tenure.cluster == view.cluster
                && match (tenure.phase, placement.owner()) {
                    (Phase::Leaving { owner_since, .. }, _) => owner_since == placement.owner_since,
                    _ if tenure.since == placement.owner_since => true,
                    // Had there been an owner in between, it would be that one's to hand over.
                    (_, Some(to)) if direct && to != *me => {
                        tenure.phase = Phase::Leaving {
                            to,
                            owner_since: placement.owner_since,
                            give_up: cx.now + 2 * wait,
                        };
                        tenure.stop(cx);
                        true
                    }
                    _ => false,
                };
            if goes_on { self.tenure = Some(tenure) } else { tenure.abandon(cx) }
        }
        if self.tenure.is_none() && placement.owner() == Some(*me) {
            // A founder has waited out every earlier lease.
            let is_first = view.parent.is_none() && placement.owner_since == Epoch(1);
            self.tenure = Some(Tenure::new(
                cx,
                view.cluster,
                placement.owner_since,
                if is_first { cx.now } else { cx.now + wait },
                &self.catalog,
            ));
        }
        if let Some(tenure) = &mut self.tenure {
            tenure.follow(cx, view.epoch, placement);
        }
        self.progress(cx);
    }

    /// Discards everything.
    pub(crate) fn discard(&mut self, cx: &mut Context) -> Discarded {
        self.end_tenure(cx);
        let discarded = self.replica.as_ref().map(|replica| Discarded {
            last_write: replica.last_write,
            had_entries: replica.store.len() > 0,
        });
        *self = Self::new(self.catalog.clone());
        discarded.unwrap_or_default()
    }

    fn end_tenure(&mut self, cx: &mut Context) {
        if let Some(tenure) = self.tenure.take() {
            tenure.abandon(cx);
        }
    }

    /// Commits what it can, and moves the tenure on to the next phase that it is ready for.
    fn progress(&mut self, cx: &mut Context) {
        let (Some(tenure), Some(seat)) = (&mut self.tenure, &self.seat) else { return };
        tenure.commit(cx, self.replica.as_deref_mut());
        if tenure.phase == Phase::Serving {
            return;
        }
        let (epoch, placement) = (seat.view.epoch, &seat.view.placements[cx.partition.index()]);
        // Only a tenure that has never served can know that the loads were not overtaken.
        if let Some(handed) =
            self.handed.take_if(|handed| handed.tenure == (tenure.cluster, tenure.since))
        {
            tenure.clear_at = Instant::ZERO;
            if tenure.phase == Phase::Waiting {
                tenure.loads.inherit(cx, handed.loads);
            }
        }
        if tenure.phase == Phase::Waiting && tenure.clear_at <= cx.now {
            self.feed = None;
            let replica = self.replica.get_or_insert_with(|| Replica::new(cx, &self.catalog));
            tenure.followers.start_from(replica.position.replace(tenure.followers.position()));
            tenure.phase = Phase::Syncing;
            tenure.follow(cx, epoch, placement);
        }
        if tenure.phase == Phase::Syncing && tenure.followers.backups_in_sync() {
            self.replica.iter_mut().for_each(|replica| replica.store.round_idle_clocks_up());
            tenure.phase = Phase::Serving;
            tenure.follow(cx, epoch, placement);
        }
        if tenure.hand_over(cx) {
            self.end_tenure(cx);
        }
    }

    /// Handles a message from another member about this partition's copies.
    pub(crate) fn receive(&mut self, cx: &mut Context, link: &Arc<Link>, message: Copying) {
        match message {
            Copying::Follow { stream, cluster, epoch, base } => {
                let wanted = |(seat, placement): (&Seat, &Placement)| {
                    (seat.view.cluster == cluster
                        && seat.view.epoch >= epoch
                        && placement.involves(seat.me))
                        && (placement.owner(), placement.owner_since)
                            == (Some(link.id()), stream.owner_since)
                };
                if !self.placement(cx).is_some_and(wanted) {
                    return;
                }
                self.end_tenure(cx);
                if self.feed.as_ref().is_none_or(|feed| feed.stream < stream) {
                    self.feed = Some(Feed::open(
                        cx,
                        link.id(),
                        stream,
                        base,
                        &mut self.replica,
                        &self.catalog,
                    ));
                }
                self.feed.iter().for_each(|feed| feed.report(cx, link, self.replica.as_deref()));
            }
            Copying::Chunk { stream, changes, complete_at } => {
                if let Some(feed) = self.feed.as_mut().filter(|feed| feed.is(link, stream)) {
                    feed.take_chunk(cx, link, &changes, complete_at, &mut self.replica);
                }
                let bytes = chunk_cost(&changes);
                cx.shared.last_chunk.set(cx.now);
                match self.catalog.tier.as_ref().filter(|tier| tier.is_behind()) {
                    Some(tier) => {
                        tier.fetch(cx.partition, Vec::new(), Then::Acknowledge(link.clone(), bytes))
                    }
                    None => link.send(Message::Copy(cx.partition, Copying::ChunkTaken { bytes })),
                }
            }
            Copying::Record { stream, seq, changes } => {
                if let Some(feed) = self.feed.as_mut().filter(|feed| feed.is(link, stream)) {
                    feed.take_record(cx, link, seq, &changes, &mut self.replica);
                }
            }
            Copying::Touch { stream, touch } => {
                let feed = self.feed.as_mut().filter(|feed| feed.is(link, stream));
                if let Some(replica) =
                    feed.and_then(|feed| feed.incoming.as_mut().or(self.replica.as_mut()))
                {
                    replica.store.apply(cx.now, &touch);
                }
            }
            Copying::NeedSnapshot { stream } => {
                let is_doomed = self.placement(cx).is_some_and(|(seat, placement)| {
                    let leaves = |&id: &NodeId| seat.view.member(id).is_some_and(|it| it.leaving);
                    placement.replicas.iter().all(leaves)
                });
                let urgency = if is_doomed { Urgency::Rescue } else { Urgency::Routine };
                if let Some(tenure) = &mut self.tenure {
                    tenure.followers.needs_snapshot(cx, link, stream, urgency);
                }
            }
            Copying::ChunkTaken { bytes } => {
                cx.shared.last_chunk.set(cx.now);
                link.last_stored.set(cx.now);
                let in_flight = &mut link.snapshots.lock().in_flight;
                *in_flight = in_flight.saturating_sub(bytes);
            }
            Copying::Stored { stream, seq } => {
                link.last_stored.set(cx.now);
                self.tenure
                    .iter_mut()
                    .for_each(|tenure| tenure.followers.stored(link, stream, seq));
                self.progress(cx);
            }
            Copying::Shed { cache, bytes, disk } => {
                let relief = if disk { Relief::FreeDisk } else { Relief::Evict };
                self.evict(cx, Excess { cache, bytes, relief }, true);
            }
            Copying::DiskBehind => link.slow_until.set(cx.now + 5 * TICK),
            Copying::Handover { cluster, owner_since, loads } => {
                self.handed = Some(Handed { tenure: (cluster, owner_since), loads });
                self.progress(cx);
            }
        }
    }

    fn placement(&self, cx: &Context) -> Option<(&Seat, &Placement)> {
        self.seat.as_deref().map(|seat| (seat, &seat.view.placements[cx.partition.index()]))
    }

    pub(crate) fn invalidated(&mut self, cx: &mut Context, link: &Arc<Link>, ticket: u64) {
        self.tenure.iter_mut().for_each(|tenure| tenure.readers.acknowledged(link, ticket));
        self.progress(cx);
    }

    /// Sends the next part of a snapshot over `link`. Tells its cost, and whether more is to come.
    pub(crate) fn send_snapshot(
        &mut self,
        cx: &Context,
        link: &Arc<Link>,
    ) -> Option<(usize, bool)> {
        self.tenure.as_mut()?.followers.send_snapshot(cx, link, self.replica.as_ref()?)
    }

    /// Takes note that `link` has opened or closed.
    pub(crate) fn relink(&mut self, cx: &mut Context, link: &Arc<Link>) {
        self.tenure.iter_mut().for_each(|tenure| tenure.relink(cx, link));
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
        self.tenure.as_ref().map(|tenure| tenure.phase)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.phase() == Some(Phase::Serving)
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        matches!(self.phase(), Some(Phase::Leaving { .. }))
    }

    /// Adds what the next view should know of it.
    pub(crate) fn report(&self, cx: &Context, report: &mut Report) {
        let Some(tenure) = &self.tenure else { return };
        if tenure.phase == Phase::Serving {
            report.caught_up.extend(tenure.followers.caught_up().map(|id| (cx.partition, id)));
        }
        for id in tenure.followers.stalled(cx) {
            if !report.unreachable.contains(&id) {
                report.unreachable.push(id);
            }
        }
    }

    /// Tells when it next has something to do. Sweeps take their cost from `effort`.
    pub(crate) fn tick(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        self.tenure.iter_mut().for_each(|tenure| tenure.tick(cx));
        self.progress(cx);
        let sweeps = self.sweep_entries(cx, effort).min(self.sweep_receipts(cx));
        self.tenure.as_ref().map_or(sweeps, |tenure| tenure.due().min(sweeps))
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

    fn sweep_receipts(&mut self, cx: &Context) -> Instant {
        let Some(replica) = &mut self.replica else { return Instant::NEVER };
        if self.sweep_receipts_at <= cx.now {
            let due = replica.receipts.sweep(cx.now);
            if due == Instant::NEVER {
                return due;
            }
            self.sweep_receipts_at = due;
        }
        self.sweep_receipts_at
    }
}
