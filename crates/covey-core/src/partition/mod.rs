//! One partition on one node: its replica, if it has one, and its part as owner or backup.

mod backup_reads;
mod context;
mod deduplication;
mod disk;
pub(crate) mod evaluate;
mod eviction;
mod follower;
pub(crate) mod owner;
mod receive;
mod replica;
mod role;
pub(crate) mod subscribers;
pub(crate) mod trackers;
pub(crate) mod transaction;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

pub(crate) use self::context::{Context, Shared};
use self::owner::Owner;
use self::owner::term::Term;
use self::role::PartitionRole;
use crate::link::{Link, Origin};
use crate::prefetch::{Depth, prefetch_whole};
use crate::protocol::call::op::Op;
use crate::protocol::call::step::Ticket;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::message::{Answer, Discarded, Header, Message, Replication, Report};
use crate::protocol::view::View;
use crate::store::Store;
use crate::store::catalog::Catalog;
use crate::time::Instant;

/// Expired entries that nobody reads are looked for this often at most.
const EXPIRE_EVERY: Duration = Duration::from_millis(500);

/// The most entries that one tick removes from one partition.
const EXPIRE_AT_ONCE: usize = 512;

/// The view of a member, with that member's id.
pub(crate) struct LocalView {
    pub(crate) me: NodeId,
    pub(crate) view: Arc<View>,
}

/// A former owner's handover: the term that may start without waiting, and the loads that it
/// inherits.
struct Handed {
    term: (ClusterId, Epoch),
    loads: Vec<(Bytes, Ticket)>,
}

pub(crate) struct Partition {
    pub(crate) catalog: Arc<Catalog>,
    /// `None` while this process is not a member.
    local: Option<Arc<LocalView>>,
    role: PartitionRole,
    /// The last term that was handed to this node. The handover may arrive before the view.
    handed: Option<Handed>,
    expire_at: Instant,
    expire_dedup_at: Instant,
}

impl Partition {
    pub(crate) fn new(catalog: Arc<Catalog>) -> Self {
        Self {
            catalog,
            local: None,
            role: PartitionRole::default(),
            handed: None,
            expire_at: Instant::ZERO,
            expire_dedup_at: Instant::ZERO,
        }
    }

    /// The way to run calls, if this node serves the partition and its lease holds.
    pub(crate) fn owner(&mut self, cx: &Context) -> Option<Owner<'_>> {
        let PartitionRole::Owner(term, replica) = &mut self.role else { return None };
        let max_value = self.local.as_ref()?.view.largest_value;
        (term.serving && cx.now < cx.shared.lease.get()).then_some(Owner {
            term,
            replica,
            max_value,
        })
    }

    /// Runs one try of a call, and answers it now or later. No call is ever passed on.
    pub(crate) fn run(&mut self, cx: &mut Context, origin: &Origin, header: &Header, op: &Op) {
        let knows_settings = !op.may_change()
            || self.local.as_ref().is_some_and(|local| header.settings_epoch <= local.view.epoch);
        let is_meant =
            |term: &Term| (term.cluster, term.since) == (header.cluster, header.owner_since);
        match self.owner(cx) {
            Some(mut owner) if knows_settings && is_meant(owner.term) => {
                owner.execute(cx, origin, header, op)
            }
            _ => cx.answer(origin, header.id, Answer::NotApplied),
        }
    }

    /// Prefetches the record of the key `entry` and, if `commits`, the state that a commit touches.
    pub(crate) fn prefetch(&self, depth: Depth, entry: Option<&[u8]>, commits: bool) {
        let (term, replica) = (self.role.term(), self.role.replica());
        if depth == Depth::Parts {
            term.into_iter().for_each(prefetch_whole);
            return replica.into_iter().for_each(prefetch_whole);
        }
        if commits && depth == Depth::Lists {
            term.into_iter().for_each(Term::prefetch);
        }
        if let (Some(replica), Some(key)) = (replica, entry) {
            replica.store.prefetch(depth, key);
            if commits {
                replica.dedup.prefetch(depth);
            }
        }
    }

    pub(crate) fn adopt(&mut self, catalog: &Arc<Catalog>) {
        if !Arc::ptr_eq(&self.catalog, catalog) {
            self.catalog = catalog.clone();
            self.role.replicas_mut().for_each(|replica| replica.store.adopt(catalog));
        }
    }

    /// Discards everything.
    pub(crate) fn discard(&mut self, cx: &mut Context) -> Discarded {
        self.role.step_down(cx);
        let discarded = self.role.replica().map(|replica| Discarded {
            last_write: replica.last_write,
            had_entries: replica.store.len() > 0,
        });
        *self = Self::new(self.catalog.clone());
        discarded.unwrap_or_default()
    }

    pub(crate) fn invalidated(&mut self, cx: &mut Context, link: &Arc<Link>, number: u64) {
        self.role.term_mut().into_iter().for_each(|term| term.readers.acknowledged(link, number));
        self.progress(cx);
    }

    /// Sends the next part of a snapshot over `link`. Tells its cost, and whether more is to come.
    pub(crate) fn send_snapshot(
        &mut self,
        cx: &Context,
        link: &Arc<Link>,
    ) -> Option<(usize, bool)> {
        let (term, [replica, _]) = self.role.parts_mut();
        let (term, replica) = term.zip(replica)?;
        // † Whichever node has the partition when this cluster loses a merge must know of its writes.
        if let Some(at) = replica.last_write {
            link.send(Message::Replication(cx.partition, Replication::LastWrite(cx.now - at)));
        }
        term.replicator.send_snapshot(cx, link, replica)
    }

    /// Takes note that `link` has opened or closed.
    pub(crate) fn relink(&mut self, cx: &mut Context, link: &Arc<Link>) {
        self.role.term_mut().into_iter().for_each(|term| term.relink(cx, link));
        self.progress(cx);
    }

    /// The store from which it serves, if it does.
    pub(crate) fn served(&self) -> Option<&Store> {
        self.role.replica().filter(|_| self.is_serving()).map(|replica| &replica.store)
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.role.term().is_some_and(|term| term.serving)
    }

    pub(crate) fn is_handing_over(&self) -> bool {
        matches!(self.role, PartitionRole::HandingOver(..))
    }

    pub(crate) fn has_transactions(&self) -> bool {
        self.role.term().is_some_and(|term| !term.transactions.is_empty())
            || self.role.replica().is_some_and(|replica| !replica.transactions.is_empty())
    }

    /// Adds what the next view should know of it.
    pub(crate) fn report(&self, cx: &Context, report: &mut Report) {
        let Some(term) = self.role.term() else { return };
        if term.serving {
            report.caught_up.extend(term.replicator.caught_up().map(|id| (cx.partition, id)));
        }
        for id in term.replicator.stalled(cx) {
            if !report.unreachable.contains(&id) {
                report.unreachable.push(id);
            }
        }
    }

    /// Tells when it next has something to do. Expiry, sorting and slices take their cost from `effort`.
    pub(crate) fn tick(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        self.role.term_mut().into_iter().for_each(|term| term.tick(cx));
        self.progress(cx);
        let chores = self.expire(cx, effort).min(self.expire_dedup(cx)).min(self.sort(effort));
        let chores = chores.min(self.tick_transactions(cx, effort));
        chores.min(match &self.role {
            PartitionRole::Follower(_) => Instant::NEVER,
            PartitionRole::Waiting(term, _) => term.clear_at,
            PartitionRole::Owner(term, _) | PartitionRole::HandingOver(term, ..) => term.due(),
        })
    }

    fn tick_transactions(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        self.role.replicas_mut().for_each(|replica| replica.transactions.shrink());
        let PartitionRole::Owner(term, replica) = &mut self.role else { return Instant::NEVER };
        if term.transactions.is_empty() && replica.transactions.is_empty() {
            return Instant::NEVER;
        }
        self.owner(cx).into_iter().for_each(|mut owner| owner.tick_transactions(cx, effort));
        Instant::ZERO
    }

    fn sort(&mut self, effort: &mut usize) -> Instant {
        let sorting = self.role.replicas_mut().filter(|replica| replica.store.is_sorting());
        sorting
            .map(|replica| replica.store.sort_some(effort))
            .last()
            .map_or(Instant::NEVER, |()| Instant::ZERO)
    }

    fn expire(&mut self, cx: &mut Context, effort: &mut usize) -> Instant {
        let Some(store) = self.served() else { return Instant::NEVER };
        let due = store.next_expiry().max(self.expire_at);
        if due <= cx.now
            && *effort > 0
            && let Some(mut owner) = self.owner(cx)
        {
            let removed = owner.expire(cx, EXPIRE_AT_ONCE);
            // Passing over an entry costs far less than removing one.
            *effort = effort.saturating_sub(removed + owner.replica.store.len() / 64);
            self.expire_at = if removed < EXPIRE_AT_ONCE { cx.now + EXPIRE_EVERY } else { cx.now };
        }
        due
    }

    fn expire_dedup(&mut self, cx: &Context) -> Instant {
        let (_, [Some(replica), _]) = self.role.parts_mut() else { return Instant::NEVER };
        if self.expire_dedup_at <= cx.now {
            let due = replica.dedup.expire(cx.now);
            if due == Instant::NEVER {
                return due;
            }
            self.expire_dedup_at = due;
        }
        self.expire_dedup_at
    }
}
