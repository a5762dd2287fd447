//! One owner's term in one partition. It commits writes in order, and defers each reply until the
//! writes that it may have seen are committed.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;

use super::clear::Clears;
use super::invalidation::Readers;
use super::replication::Replicator;
use super::single_flight::Loads;
use super::stability::Stability;
use crate::link::{Link, Origin};
use crate::partition::context::Context;
use crate::partition::replica::Replica;
use crate::partition::transaction::errands::Errand;
use crate::partition::transaction::open::Transactions;
use crate::prefetch::prefetch_front;
use crate::protocol::change::Changes;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::message::{Answer, Commits, LARGE, Message, Replication, TryId};
use crate::protocol::view::Placement;
use crate::shrink::Shrink;
use crate::store::catalog::Catalog;
use crate::time::Instant;

/// The next owner, which waits for a handover until `give_up`.
pub(crate) struct Successor {
    pub(crate) id: NodeId,
    pub(crate) since: Epoch,
    pub(crate) give_up: Instant,
}

/// A reply that may depend on writes that are not committed yet.
pub(crate) struct Deferred {
    pub(crate) origin: Origin,
    pub(crate) id: TryId,
    pub(crate) answer: Answer,
    /// The key, if the caller would keep a near copy of this read.
    pub(crate) near: Option<Bytes>,
}

pub(crate) struct Term {
    pub(crate) cluster: ClusterId,
    pub(crate) since: Epoch,
    pub(crate) incarnation: Epoch,
    /// Whether its backups have been brought in sync, and it has not stopped since.
    pub(crate) serving: bool,
    /// † When every earlier owner's leases are over. Only a handover brings this forward; a
    /// death does not, because the dead owner's readers still trust their copies.
    pub(crate) clear_at: Instant,
    pub(crate) replicator: Replicator,
    pub(crate) readers: Readers,
    pub(crate) loads: Loads,
    /// Each with the last write that it may depend on.
    deferred: VecDeque<(u64, Deferred)>,
    errands: VecDeque<(u64, Vec<Errand>)>,
    pub(super) stability: Stability,
    pub(super) clears: Clears,
    pub(crate) transactions: Transactions,
}

impl Term {
    pub(crate) fn new(
        cx: &mut Context,
        cluster: ClusterId,
        placement: &Placement,
        clear_at: Instant,
        catalog: &Catalog,
    ) -> Box<Self> {
        let Placement { owner_since: since, incarnation, .. } = *placement;
        Box::new(Self {
            cluster,
            since,
            incarnation,
            serving: false,
            clear_at,
            replicator: Replicator::new(cluster, since),
            readers: Readers::new(cx, catalog.hasher.clone()),
            loads: Loads::default(),
            deferred: VecDeque::new(),
            errands: VecDeque::new(),
            stability: Stability::default(),
            clears: Clears::default(),
            transactions: Transactions::default(),
        })
    }

    pub(crate) fn deferred(&self) -> usize {
        self.deferred.len()
    }

    pub(crate) fn prefetch(&self) {
        prefetch_front(&self.deferred);
        self.replicator.prefetch();
    }

    /// Begins to serve, once its backups are identical to `replica`.
    pub(crate) fn serve(&mut self, cx: &Context, replica: &mut Replica) {
        replica.store.round_idle_clocks_up();
        for (&txn, prepared) in &replica.transactions.intents {
            let locks = prepared.intent.locks.iter();
            locks.for_each(|(key, mode)| self.transactions.locks.prepare(txn, key, *mode));
        }
        self.serving = true;
        self.note_stability(cx, replica);
    }

    fn note_stability(&mut self, cx: &Context, replica: &Replica) {
        if self.serving && self.replicator.is_drained() {
            self.stability.mark(replica.store.latest(), || cx.fresh_now());
        }
    }

    /// Sends errands out once every write so far is committed.
    pub(crate) fn after_commit(&mut self, cx: &Context, errands: Vec<Errand>) {
        if self.replicator.is_drained() {
            cx.shared.errands.add(errands);
        } else {
            self.errands.push_back((self.replicator.position().seq, errands));
        }
    }

    /// Whether a write would wait for no lock, and no other process has to hear of it.
    pub(crate) fn is_alone(&self, cx: &Context) -> bool {
        let has_readers = !self.readers.is_empty() || cx.shared.trackers.has_prefixes();
        self.replicator.is_empty() && !has_readers && self.transactions.is_empty()
    }

    /// Registers `origin` as a reader of `key`, and tells whether there was room for that.
    pub(crate) fn track(&mut self, cx: &mut Context, origin: &Origin, key: &[u8]) -> bool {
        let link = match origin {
            Origin::Local => cx.shared.trackers.loopback.get(),
            Origin::Remote(link) => Some(link),
        };
        let seq = self.next_seq();
        let link = link.filter(|_| self.readers.make_room(cx, seq));
        link.inspect(|link| self.readers.register(cx, key, link)).is_some()
    }

    fn next_seq(&self) -> u64 {
        self.replicator.position().seq + 1
    }

    /// Replicates to the backups that `placement` lists and, once it serves, to new replicas too.
    pub(crate) fn set_followers(&mut self, cx: &Context, epoch: Epoch, placement: &Placement) {
        let kept = (placement.backups(), &placement.targets[..]);
        self.replicator.retain(cx, &mut self.readers, epoch, kept);
        self.replicator.add(cx, placement.backups().iter().copied(), true);
        if self.serving {
            let learners =
                placement.targets.iter().copied().filter(|&id| Some(id) != placement.owner());
            self.replicator.add(cx, learners, false);
        }
    }

    /// Sends out, as one write, changes that have been applied to `replica`. If it waits for nothing but
    /// one backup, that one answers the `writer`.
    pub(crate) fn replicate(
        &mut self,
        cx: &mut Context,
        replica: &mut Replica,
        changes: Changes,
        writer: Option<NodeId>,
    ) {
        let seq = self.next_seq();
        for change in &changes {
            self.readers.invalidate(cx, change, seq);
            self.loads.changed(cx, change);
        }
        if !self.readers.is_waiting() && self.replicator.skip() {
            cx.shared.subscribers.notify(cx.now, &changes, &cx.shared.notices);
            self.note_stability(cx, replica);
        } else {
            // † Not while this write or an earlier one waits for an invalidation.
            let is_sole =
                self.serving && !self.readers.is_waiting() && self.replicator.has_sole_backup();
            let commits = if is_sole { Commits::OnArrival(writer) } else { Commits::Later };
            self.replicator.append(cx, Arc::new(changes), commits);
            if !self.replicator.hold_up_commits() {
                self.commit(cx, Some(replica));
            }
        }
        replica.position = Some(self.replicator.position());
    }

    /// † Backups see no reads, so they are told when one has moved an idle entry's end far enough.
    /// The uses that reads add go the same way.
    pub(crate) fn pass_on_touches(&self, cx: &Context, replica: &mut Replica) {
        let touches = replica.store.take_touches();
        if !touches.is_empty() {
            self.replicator.touch(cx, &touches);
        }
    }

    /// † No reply leaves, not even a read's, before the writes that it may have seen are committed.
    pub(crate) fn reply(&mut self, cx: &mut Context, replica: &mut Replica, deferred: Deferred) {
        let seq = self.replicator.position().seq;
        if self.replicator.is_drained() {
            self.release(cx, Some(replica), seq, deferred);
        } else {
            self.deferred.push_back((seq, deferred));
        }
    }

    /// Commits what has become ready, and sends the replies that waited for it.
    pub(crate) fn commit(&mut self, cx: &mut Context, mut replica: Option<&mut Replica>) {
        self.replicator.commit(cx, self.readers.cleared_through());
        let committed = self.replicator.committed();
        replica.iter().for_each(|replica| self.note_stability(cx, replica));
        // Several backups never learn of a commit with the write, so they are told only at ticks.
        if self.serving && self.replicator.has_sole_backup() {
            self.replicator.grant_reads(cx);
        }
        while let Some((_, errands)) = self.errands.pop_front_if(|(seq, _)| *seq <= committed) {
            cx.shared.errands.add(errands);
        }
        while let Some((seq, deferred)) = self.deferred.pop_front_if(|(seq, _)| *seq <= committed) {
            self.release(cx, replica.as_deref_mut(), seq, deferred);
        }
    }

    /// † A reader is registered as its reply enters the lane, and only if no later write has
    /// been applied. So the copy is current, and the next write's invalidation comes after it.
    fn release(
        &mut self,
        cx: &mut Context,
        replica: Option<&mut Replica>,
        seq: u64,
        deferred: Deferred,
    ) {
        let Deferred { origin, id, mut answer, near } = deferred;
        if let (Some(key), Origin::Remote(link), Some(replica), Answer::Done(Ok(reply))) =
            (near, &origin, replica, &answer)
            && seq + 1 == self.next_seq()
            && self.serving
            && reply.plain().is_some()
            && reply.size() <= LARGE
            && link.is_open()
            && self.readers.make_room(cx, seq + 1)
        {
            self.readers.register(cx, &key, link);
            answer = Answer::Keep(reply.clone(), replica.store.lend(cx.now, &key));
            self.pass_on_touches(cx, replica);
        }
        cx.answer(&origin, id, answer);
    }

    /// † Stops serving. The revocations enter their lanes before any later renewal can.
    pub(crate) fn stop(&mut self, cx: &mut Context) {
        self.serving = false;
        self.readers.revoke(cx, b"", self.next_seq());
        self.replicator.revoke_reads(cx, &mut self.readers);
        self.loads.wake_all(cx);
        self.transactions.stop(cx);
    }

    /// Ends the term at once. Callers take their uncommitted writes to the next owner.
    pub(crate) fn abandon(mut self: Box<Self>, cx: &mut Context) {
        self.stop(cx);
        self.replicator.abandon(cx);
        self.deferred
            .drain(..)
            .for_each(|(_, deferred)| cx.answer(&deferred.origin, deferred.id, Answer::Abandoned));
    }

    /// † Hands over once no near copy and no write is left in doubt, and this term's own wait
    /// for earlier owners has ended. Tells whether the term is over.
    pub(crate) fn hand_over(&self, cx: &Context, successor: &Successor) -> bool {
        let Successor { id, since: owner_since, give_up } = *successor;
        let done =
            !self.readers.is_waiting() && self.replicator.is_drained() && self.clear_at <= cx.now;
        if done && let Some(link) = cx.shared.link(id) {
            link.send(Message::Replication(
                cx.partition,
                Replication::Handover {
                    cluster: self.cluster,
                    owner_since,
                    loads: self.loads.running(),
                },
            ));
        }
        done || give_up <= cx.now
    }

    pub(crate) fn relink(&mut self, cx: &Context, link: &Arc<Link>) {
        self.replicator.relink(cx, link.id(), Some(link).filter(|link| link.is_open()));
        if !link.is_open() {
            self.readers.link_closed(link);
            self.loads.link_closed(link);
        }
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.readers.tick(cx);
        self.replicator.tick(cx);
        if self.serving {
            self.replicator.grant_reads(cx);
        }
        self.loads.tick(cx);
        self.deferred.shrink();
        self.errands.shrink();
        self.transactions.shrink();
    }

    /// When it next needs a tick.
    pub(crate) fn due(&self) -> Instant {
        let is_at_rest = self.serving && self.replicator.is_at_rest() && self.loads.is_empty();
        if is_at_rest { self.readers.due() } else { Instant::ZERO }
    }
}
