//! An owner's side of its streams to backups and to new replicas.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use bytes::Bytes;

use super::invalidation::Readers;
use super::read_right::ReadRight;
use crate::host::TICK;
use crate::link::Link;
use crate::link::flow_control::Urgency;
use crate::partition::context::Context;
use crate::partition::replica::Replica;
use crate::prefetch::{prefetch_front, prefetch_whole};
use crate::protocol::change::{CHUNK, Change, Changes, in_chunks};
use crate::protocol::class::Headroom;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::message::{Commits, Message, Position, Replication, StreamId};
use crate::shrink::Shrink;
use crate::store::disk::{Then, size_of_wanted};
use crate::store::walk::Snapshot;
use crate::time::Instant;

/// What one part of a snapshot counts for in a link's window, however small it is.
pub(crate) fn chunk_cost(changes: &[Change]) -> usize {
    changes.iter().map(Change::size).sum::<usize>().max(1024)
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    /// It has not answered the stream's opening, which is repeated at this time.
    Opening(Instant),
    /// It waits its turn for a snapshot.
    Queued,
    /// It gets the snapshot, and live writes.
    Snapshot,
    /// The whole snapshot is sent. From here on, commits wait for it.
    Sealing,
    InSync,
}

struct FollowerState {
    id: NodeId,
    link: Option<Arc<Link>>,
    stream: StreamId,
    stage: Stage,
    /// How far its snapshot has come, while one is being sent.
    snapshot: Option<Box<Snapshot>>,
    /// Whether the view has it as a backup.
    listed: bool,
    /// The last write that it is known to have.
    acked: u64,
    /// Since when it has owed an answer, as far as the last tick knew.
    owing_since: Option<Instant>,
    right: ReadRight,
}

impl FollowerState {
    fn holds_up_commits(&self) -> bool {
        matches!(self.stage, Stage::Sealing | Stage::InSync)
    }

    fn is_backup(&self) -> bool {
        self.listed && self.stage == Stage::InSync
    }

    fn owes(&self, seq: u64) -> bool {
        self.stage != Stage::InSync || self.acked < seq
    }

    fn send(&self, cx: &Context, message: Replication) {
        if let Some(link) = &self.link {
            link.stamp(cx.now, cx.partition);
            link.send(Message::Replication(cx.partition, message));
        }
    }

    /// Tells whether its link has taken `message`, if it has one.
    fn offer(&self, cx: &Context, message: Replication) -> bool {
        self.link.as_ref().is_none_or(|link| {
            link.stamp(cx.now, cx.partition);
            link.offer(Message::Replication(cx.partition, message))
        })
    }
}

pub(crate) struct Replicator {
    all: Vec<FollowerState>,
    cluster: ClusterId,
    epoch: Epoch,
    /// The last stream that was opened.
    stream: StreamId,
    /// The position of the replica with which the term began, while nothing has been written.
    base: Option<Position>,
    /// The number of the last write. `log` holds the uncommitted ones, oldest first.
    seq: u64,
    log: VecDeque<Arc<Changes>>,
}

impl Replicator {
    pub(crate) fn new(cluster: ClusterId, owner_since: Epoch) -> Self {
        let stream = StreamId { owner_since, number: 0 };
        Self {
            all: Vec::new(),
            cluster,
            epoch: owner_since,
            stream,
            base: None,
            seq: 0,
            log: VecDeque::new(),
        }
    }

    pub(crate) fn prefetch(&self) {
        self.all.iter().for_each(prefetch_whole);
        prefetch_front(&self.log);
    }

    pub(crate) fn start_from(&mut self, base: Option<Position>) {
        self.base = base;
    }

    /// † Comes before a write that is made while backups are still being asked for their position.
    /// To be at the base is then no longer to be in sync.
    pub(crate) fn leave_base(&mut self, cx: &Context) {
        self.base = None;
        for at in 0..self.all.len() {
            if let Stage::Opening(_) = self.all[at].stage {
                self.restart(cx, at);
            }
        }
    }

    /// The position of the last write.
    pub(crate) fn position(&self) -> Position {
        Position { owner_since: self.stream.owner_since, seq: self.seq }
    }

    /// Keeps the streams to `backups` and `learners`, and ends all others.
    pub(crate) fn retain(
        &mut self,
        cx: &Context,
        readers: &mut Readers,
        epoch: Epoch,
        (backups, learners): (&[NodeId], &[NodeId]),
    ) {
        // A view that this node never saw may have told a learner to discard its replica.
        let learners = if epoch <= self.epoch.next() { learners } else { &[] };
        let committed = self.committed();
        self.epoch = epoch;
        self.all.retain_mut(|follower| {
            follower.listed = backups.contains(&follower.id);
            if !follower.listed {
                follower.right.revoke(cx, readers, committed);
            }
            follower.listed || learners.contains(&follower.id)
        });
    }

    /// Lets the backups answer reads, and tells them what is committed.
    pub(crate) fn grant_reads(&mut self, cx: &Context) {
        let committed = self.committed();
        for follower in self.all.iter_mut().filter(|follower| follower.is_backup()) {
            if let Some(link) = &follower.link {
                follower.right.grant(cx, link, follower.stream, committed);
            }
        }
    }

    pub(crate) fn revoke_reads(&mut self, cx: &Context, readers: &mut Readers) {
        let committed = self.committed();
        self.all.iter_mut().for_each(|follower| follower.right.revoke(cx, readers, committed));
    }

    /// † Whether there is one backup, and no other follower that commits wait for.
    pub(crate) fn has_sole_backup(&self) -> bool {
        let mut counted = self.all.iter().filter(|it| it.listed || it.holds_up_commits());
        counted.next().is_some_and(FollowerState::is_backup) && counted.next().is_none()
    }

    /// Opens a stream to each of `nodes` that has none.
    pub(crate) fn add(&mut self, cx: &Context, nodes: impl Iterator<Item = NodeId>, listed: bool) {
        for id in nodes {
            if self.all.iter().all(|follower| follower.id != id) {
                let (link, stream, stage) = (cx.shared.link(id), self.stream, Stage::Queued);
                self.all.push(FollowerState {
                    id,
                    link,
                    stream,
                    stage,
                    snapshot: None,
                    listed,
                    acked: 0,
                    owing_since: None,
                    right: ReadRight::default(),
                });
                self.restart(cx, self.all.len() - 1);
            }
        }
    }

    fn restart(&mut self, cx: &Context, at: usize) {
        self.stream.number += 1;
        (self.all[at].stream, self.all[at].snapshot) = (self.stream, None);
        self.open(cx, at);
    }

    /// A follower ignores this until it has the view, so it is repeated.
    fn open(&mut self, cx: &Context, at: usize) {
        let follower = &mut self.all[at];
        follower.stage = Stage::Opening(cx.now + 2 * TICK);
        let base = self.base.filter(|_| follower.listed);
        follower.send(
            cx,
            Replication::Follow {
                stream: follower.stream,
                cluster: self.cluster,
                epoch: self.epoch,
                base,
            },
        );
    }

    pub(crate) fn backups_in_sync(&self) -> bool {
        self.all.iter().all(|follower| !follower.listed || follower.stage == Stage::InSync)
    }

    fn links(&self) -> impl Iterator<Item = &Arc<Link>> {
        self.all.iter().filter_map(|follower| follower.link.as_ref())
    }

    /// What all its followers can still take.
    pub(crate) fn headroom(&self) -> Headroom {
        self.links().map(|link| link.replication.headroom.get()).fold(
            Headroom::default(),
            |all, one| Headroom {
                protected: all.protected && one.protected,
                cached: all.cached.min(one.cached),
            },
        )
    }

    pub(crate) fn uncommitted_keys(&self) -> BTreeSet<Bytes> {
        self.log
            .iter()
            .flat_map(|changes| changes.iter())
            .filter_map(Change::key)
            .cloned()
            .collect()
    }

    /// Whether a follower has lately said that its disk is behind.
    pub(crate) fn any_slow(&self, now: Instant) -> bool {
        self.links().any(|link| now < link.replication.slow_until.get())
    }

    /// Whether commits wait for any follower.
    pub(crate) fn hold_up_commits(&self) -> bool {
        self.all.iter().any(FollowerState::holds_up_commits)
    }

    /// Sends out the next write.
    pub(crate) fn append(&mut self, cx: &Context, changes: Arc<Changes>, commits: Commits) {
        self.seq += 1;
        for at in 0..self.all.len() {
            let follower = &mut self.all[at];
            let keeps_up = follower.snapshot.as_mut().is_none_or(|it| it.keep_up(&changes));
            let commits = if follower.is_backup() { commits } else { Commits::Later };
            if commits != Commits::Later {
                follower.right.told = self.seq;
            }
            let write = Replication::Write {
                stream: follower.stream,
                seq: self.seq,
                changes: changes.clone(),
                commits,
            };
            match (follower.stage, &follower.link) {
                (Stage::Sealing | Stage::InSync, _) => follower.send(cx, write),
                // Nothing slows writers down for a learner, so one that falls behind starts again.
                (Stage::Snapshot, Some(_)) if !keeps_up || !follower.offer(cx, write) => {
                    self.restart(cx, at)
                }
                _ => {}
            }
        }
        cx.shared.uncommitted.add(size_of_changes(&changes));
        self.log.push_back(changes);
    }

    /// Whether there is no follower, and no write that waits.
    pub(crate) fn is_empty(&self) -> bool {
        self.all.is_empty() && self.log.is_empty()
    }

    /// Counts the next write as committed if nobody else must hear of it, and tells whether so.
    pub(crate) fn skip(&mut self) -> bool {
        let alone = self.is_empty();
        self.seq += u64::from(alone);
        alone
    }

    pub(crate) fn committed(&self) -> u64 {
        self.seq - self.log.len() as u64
    }

    pub(crate) fn is_drained(&self) -> bool {
        self.log.is_empty()
    }

    /// † Commits, in order, the writes up to `limit` that every backup has.
    pub(crate) fn commit(&mut self, cx: &Context, limit: u64) {
        let acked = self
            .all
            .iter()
            .filter(|follower| follower.holds_up_commits())
            .map(|follower| follower.acked);
        let limit = acked.fold(limit, u64::min);
        while self.committed() < limit
            && let Some(changes) = self.log.pop_front()
        {
            cx.shared.uncommitted.sub(size_of_changes(&changes));
            cx.shared.subscribers.notify(cx.now, &changes, &cx.shared.notices);
        }
    }

    /// Gives up the writes that are not committed.
    pub(crate) fn abandon(&mut self, cx: &Context) {
        if !self.log.is_empty() {
            cx.shared.subscribers.skip(true);
        }
        self.log.drain(..).for_each(|changes| cx.shared.uncommitted.sub(size_of_changes(&changes)));
    }

    fn on(&mut self, link: &Link, stream: StreamId) -> Option<&mut FollowerState> {
        self.all.iter_mut().find(|follower| follower.id == link.id() && follower.stream == stream)
    }

    pub(crate) fn acked(&mut self, link: &Link, stream: StreamId, seq: u64) {
        let written = self.seq > 0;
        match self.on(link, stream) {
            Some(follower) if follower.holds_up_commits() || (follower.listed && !written) => {
                (follower.stage, follower.owing_since) = (Stage::InSync, None);
                follower.acked = follower.acked.max(seq);
            }
            _ => {}
        }
    }

    pub(crate) fn needs_snapshot(
        &mut self,
        cx: &Context,
        link: &Link,
        stream: StreamId,
        urgency: Urgency,
    ) {
        if let Some(follower) =
            self.on(link, stream).filter(|follower| matches!(follower.stage, Stage::Opening(_)))
        {
            follower.stage = Stage::Queued;
            // Calls wait for a listed backup, and nobody waits for a learner.
            let urgency = if follower.listed { Urgency::Now } else { urgency };
            link.replication.snapshots.lock().queue(cx.partition, urgency);
        }
    }

    /// Tells the followers what reads have done to entries.
    pub(crate) fn touch(&self, cx: &Context, touches: &[Change]) {
        for follower in &self.all {
            if let Stage::Snapshot | Stage::Sealing | Stage::InSync = follower.stage {
                follower.offer(
                    cx,
                    Replication::Touch { stream: follower.stream, touches: touches.to_vec() },
                );
            }
        }
    }

    /// Sends the next part of a snapshot over `link`. Tells its cost, and whether more is to come.
    /// A part that waits for the disk queues the partition again when it is ready.
    pub(crate) fn send_snapshot(
        &mut self,
        cx: &Context,
        link: &Arc<Link>,
        replica: &Replica,
    ) -> Option<(usize, bool)> {
        let committed = self.committed();
        let follower = self.all.iter_mut().find(|follower| follower.id == link.id())?;
        if follower.stage == Stage::Queued {
            (follower.stage, follower.snapshot) = (Stage::Snapshot, Some(Box::default()));
        }
        let snapshot = follower.snapshot.as_mut().filter(|_| follower.stage == Stage::Snapshot)?;
        if let Some((tier, cursor)) = replica.store.catalog().tier.as_ref().zip(snapshot.cursor) {
            let wanted = replica.store.wanted_ahead(0, b"", cursor, usize::MAX, CHUNK);
            if !wanted.is_empty() {
                let cost = size_of_wanted(&wanted);
                tier.fetch(cx.partition, wanted, Then::Snapshot(link.clone()));
                return Some((cost, false));
            }
        }
        let mut changes = replica.store.snapshot(cx.now, snapshot);
        let more = !snapshot.is_done();
        if !more {
            changes.extend(replica.store.watermarks(cx.now).chain(replica.dedup.snapshot(cx.now)));
            changes.extend(replica.transactions.snapshot(cx.now));
            (follower.stage, follower.acked, follower.snapshot) = (Stage::Sealing, committed, None);
        }
        let (mut chunks, mut cost) = (in_chunks(changes, Change::size).peekable(), 0);
        while let Some(changes) = chunks.next() {
            cost += chunk_cost(&changes);
            let complete_at = (!more && chunks.peek().is_none()).then_some(self.seq);
            follower.send(cx, Replication::Chunk { stream: follower.stream, changes, complete_at });
        }
        Some((cost, more))
    }

    /// Takes up or drops the link to `id`. A backup gets what it may have missed, and any other
    /// follower starts again.
    pub(crate) fn relink(&mut self, cx: &Context, id: NodeId, link: Option<&Arc<Link>>) {
        let Some(at) = self.all.iter().position(|follower| follower.id == id) else { return };
        self.all[at].link = link.cloned();
        let follower = &self.all[at];
        if follower.stage != Stage::InSync {
            return self.restart(cx, at);
        }
        for (seq, changes) in
            (self.committed() + 1..).zip(&self.log).filter(|(seq, _)| *seq > follower.acked)
        {
            follower.send(
                cx,
                Replication::Write {
                    stream: follower.stream,
                    seq,
                    changes: changes.clone(),
                    commits: Commits::Later,
                },
            );
        }
    }

    /// Whether every follower is a listed backup that has every write, and may answer reads.
    pub(crate) fn is_at_rest(&self) -> bool {
        let is_told =
            |it: &FollowerState| it.link.iter().all(|link| it.right.is_current(link, self.seq));
        self.all
            .iter()
            .all(|follower| follower.listed && !follower.owes(self.seq) && is_told(follower))
    }

    pub(crate) fn tick(&mut self, cx: &Context) {
        self.log.shrink();
        for at in 0..self.all.len() {
            let follower = &mut self.all[at];
            follower.owing_since =
                follower.owes(self.seq).then(|| follower.owing_since.unwrap_or(cx.now));
            if matches!(follower.stage, Stage::Opening(again) if again <= cx.now) {
                self.open(cx, at);
            }
        }
    }

    /// The learners that commits now wait for, and that have a complete replica.
    pub(crate) fn caught_up(&self) -> impl Iterator<Item = NodeId> {
        self.all
            .iter()
            .filter(|follower| !follower.listed && follower.stage == Stage::InSync)
            .map(|follower| follower.id)
    }

    /// The followers that hold up calls, and have long acknowledged nothing for any partition.
    pub(crate) fn stalled(&self, cx: &Context) -> impl Iterator<Item = NodeId> {
        let long_ago = cx.now - 2 * cx.shared.suspicion;
        let stalled = move |follower: &&FollowerState| {
            (follower.listed || follower.holds_up_commits())
                && follower.owing_since.is_some_and(|since| since < long_ago)
                && follower
                    .link
                    .as_ref()
                    .is_none_or(|link| link.replication.last_ack.get() < long_ago)
        };
        self.all.iter().filter(stalled).map(|follower| follower.id)
    }
}

fn size_of_changes(changes: &[Change]) -> u64 {
    changes.iter().map(|change| change.size() as u64).sum()
}
