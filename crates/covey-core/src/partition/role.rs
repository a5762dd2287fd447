//! A node's role in one partition, and how views and handovers change it.
//!
//! `Follower` → `Waiting` → `Owner` → `HandingOver` → `Follower`. A view can end a term at any step.

use std::mem;
use std::sync::Arc;

use super::context::Context;
use super::follower::Follower;
use super::owner::term::{Successor, Term};
use super::replica::Replica;
use super::{LocalView, Partition};
use crate::protocol::id::Epoch;
use crate::protocol::view::{Placement, View};
use crate::time::{Instant, at_least};

pub(super) enum PartitionRole {
    /// A backup, a learner, or no part at all.
    Follower(Follower),
    /// The view makes it the owner, but the former owner or its readers may still be serving.
    Waiting(Box<Term>, Follower),
    /// † It first makes every listed backup identical to its own replica, and then serves.
    Owner(Box<Term>, Box<Replica>),
    /// The view has given the partition to a successor, which waits for this node's handover.
    HandingOver(Box<Term>, Follower, Successor),
}

impl Default for PartitionRole {
    fn default() -> Self {
        Self::Follower(Follower::Empty)
    }
}

impl PartitionRole {
    pub(super) fn term(&self) -> Option<&Term> {
        match self {
            Self::Follower(_) => None,
            Self::Waiting(term, _) | Self::Owner(term, _) | Self::HandingOver(term, ..) => {
                Some(term)
            }
        }
    }

    /// The complete replica.
    pub(super) fn replica(&self) -> Option<&Replica> {
        match self {
            Self::Owner(_, replica) => Some(replica),
            Self::Follower(follower)
            | Self::Waiting(_, follower)
            | Self::HandingOver(_, follower, _) => follower.replica(),
        }
    }

    /// The term, the complete replica, and a snapshot that is coming in.
    pub(super) fn parts_mut(&mut self) -> (Option<&mut Term>, [Option<&mut Replica>; 2]) {
        match self {
            Self::Follower(follower) => (None, follower.replicas_mut()),
            Self::Owner(term, replica) => (Some(term), [Some(replica), None]),
            Self::Waiting(term, follower) | Self::HandingOver(term, follower, _) => {
                (Some(term), follower.replicas_mut())
            }
        }
    }

    pub(super) fn term_mut(&mut self) -> Option<&mut Term> {
        self.parts_mut().0
    }

    pub(super) fn replicas_mut(&mut self) -> impl Iterator<Item = &mut Replica> {
        self.parts_mut().1.into_iter().flatten()
    }

    pub(super) fn follower_mut(&mut self) -> Option<&mut Follower> {
        match self {
            Self::Owner(..) => None,
            Self::Follower(follower)
            | Self::Waiting(_, follower)
            | Self::HandingOver(_, follower, _) => Some(follower),
        }
    }

    fn take_apart(&mut self) -> (Option<Box<Term>>, Follower) {
        match mem::take(self) {
            Self::Follower(follower) => (None, follower),
            Self::Owner(term, replica) => (Some(term), Follower::Detached(replica)),
            Self::Waiting(term, follower) | Self::HandingOver(term, follower, _) => {
                (Some(term), follower)
            }
        }
    }

    /// Ends its term at once, if it has one, and keeps its replica.
    pub(super) fn step_down(&mut self, cx: &mut Context) {
        let (term, follower) = self.take_apart();
        *self = Self::Follower(follower);
        term.into_iter().for_each(|term| term.abandon(cx));
    }

    /// Keeps its term if `view` does, and otherwise hands it over or ends it.
    fn review_term(&mut self, cx: &mut Context, old: &View, LocalView { me, view }: &LocalView) {
        let placement = &view.placements[cx.partition.index()];
        let Placement { owner_since, incarnation, .. } = *placement;
        // Had there been an owner in between, it would be that one's to hand over.
        let is_direct = old.epoch.next() == owner_since && incarnation < owner_since;
        match (&*self, placement.owner()) {
            _ if old.cluster != view.cluster => self.step_down(cx),
            (Self::HandingOver(.., successor), _) if successor.since == owner_since => {}
            (Self::Waiting(term, _) | Self::Owner(term, _), _) if term.since == owner_since => {}
            (Self::Waiting(..) | Self::Owner(..), Some(id)) if is_direct && id != *me => {
                if let (Some(mut term), follower) = self.take_apart() {
                    term.stop(cx);
                    let give_up = cx.now + 2 * at_least(view.settings.lease);
                    *self = Self::HandingOver(
                        term,
                        follower,
                        Successor { id, since: owner_since, give_up },
                    );
                }
            }
            _ => self.step_down(cx),
        }
    }

    /// Drops a replica that `view` has no use for.
    fn review_replica(&mut self, cx: &Context, old: &View, LocalView { me, view }: &LocalView) {
        let Some(follower) = self.follower_mut() else { return };
        let [was, placement] = [old, view].map(|view| &view.placements[cx.partition.index()]);
        if !placement.involves(*me) || was.incarnation != placement.incarnation {
            *follower = Follower::Empty;
        } else if old.cluster != view.cluster
            && let Some(mut replica) = follower.take_replica()
        {
            // This side of a split goes on alone. Only what it writes from now on is its own.
            replica.position = None;
            replica.last_write.take_if(|_| old.parent.is_none());
            *follower = Follower::Detached(replica);
        }
    }
}

impl Partition {
    /// Takes on the role that a new view gives this node.
    pub(crate) fn install(&mut self, cx: &mut Context, local: &Arc<LocalView>) {
        if let Some(old) = self.local.replace(local.clone()) {
            self.role.review_term(cx, &old.view, local);
            self.role.review_replica(cx, &old.view, local);
        }
        let (view, placement) = (&local.view, &local.view.placements[cx.partition.index()]);
        match &mut self.role {
            PartitionRole::Follower(follower) if placement.owner() == Some(local.me) => {
                // A founder has waited out every earlier lease.
                let is_first = view.parent.is_none() && placement.owner_since == Epoch(1);
                let clear_at =
                    if is_first { cx.now } else { cx.now + at_least(view.settings.lease) };
                let term = Term::new(cx, view.cluster, placement, clear_at, &self.catalog);
                self.role = PartitionRole::Waiting(term, mem::take(follower));
            }
            PartitionRole::Owner(term, _) => term.set_followers(cx, view.epoch, placement),
            PartitionRole::HandingOver(term, ..) => {
                let kept = (&placement.replicas[..], &[][..]);
                term.replicator.retain(cx, &mut term.readers, view.epoch, kept)
            }
            PartitionRole::Follower(_) | PartitionRole::Waiting(..) => {}
        }
        self.progress(cx);
    }

    /// Commits what it can, and takes each next step that the role is ready for.
    pub(super) fn progress(&mut self, cx: &mut Context) {
        let is_waiting = matches!(self.role, PartitionRole::Waiting(..));
        let ((Some(term), [replica, _]), Some(local)) = (self.role.parts_mut(), &self.local) else {
            return;
        };
        term.commit(cx, replica);
        if term.serving {
            return;
        }
        if let Some(handed) = self.handed.take_if(|it| it.term == (term.cluster, term.since)) {
            term.clear_at = Instant::ZERO;
            // Once this term has served, a write may have made a running load stale.
            if is_waiting {
                term.loads.inherit(cx, handed.loads);
            }
        }
        let (epoch, placement) = (local.view.epoch, &local.view.placements[cx.partition.index()]);
        if is_waiting
            && term.clear_at <= cx.now
            && let (Some(mut term), mut follower) = self.role.take_apart()
        {
            let replica = follower.take_replica();
            let mut replica = replica.unwrap_or_else(|| Replica::new(cx, &self.catalog));
            term.replicator.start_from(replica.position.replace(term.replicator.position()));
            term.set_followers(cx, epoch, placement);
            self.role = PartitionRole::Owner(term, replica);
        }
        match &mut self.role {
            PartitionRole::Owner(term, replica) if term.replicator.backups_in_sync() => {
                term.serve(cx, replica);
                term.set_followers(cx, epoch, placement);
            }
            PartitionRole::HandingOver(term, _, successor) if term.hand_over(cx, successor) => {
                self.role.step_down(cx)
            }
            _ => {}
        }
    }
}
