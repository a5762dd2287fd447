//! Links coming and going, and the messages on them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Helm, Peer, written_cache};
use crate::host::{Notice, Observation, Waiter};
use crate::link::{Link, Origin, Remote, Wire};
use crate::protocol::call::op::{MAX_KEY, Op};
use crate::protocol::call::reply::{Event, EventKind};
use crate::protocol::id::PartitionId;
use crate::protocol::limits;
use crate::protocol::message::{Answer, Message, Near, Replication, Request, Response};
use crate::time::{Instant, at_most};

/// The bytes of snapshots that may be on their way over one link.
const SNAPSHOT_WINDOW: usize = 128 * 1024;

impl<W: Waiter> Peer<W> {
    /// Takes up a new connection. It replaces, and closes, any other to the same id.
    pub fn connected(&self, now: Instant, remote: Remote, wire: Box<dyn Wire>) -> Arc<Link> {
        let (mut helm, link) = (self.helm.lock(), Arc::new(Link::new(remote, wire)));
        if let Some(old) = helm.membership.link(link.id()) {
            self.drop_link(now, &mut helm, &old);
        }
        helm.membership.connected(now, &link);
        if !link.id().is_client() {
            let shared = &self.process.shared;
            shared.links.write().insert(link.id(), link.clone());
            let prefixes = shared.subscribers.local();
            let any = !prefixes.is_empty();
            prefixes.into_iter().for_each(|prefix| link.send(Near::Subscribe { prefix, on: true }));
            if any {
                link.send(Near::CatchUp);
            }
            self.relink(now, &link);
        }
        link
    }

    /// Lets go of a connection. Harmless for one that the core has closed or replaced.
    pub fn disconnected(&self, now: Instant, link: &Arc<Link>) {
        self.drop_link(now, &mut self.helm.lock(), link);
    }

    pub(super) fn drop_link(&self, now: Instant, helm: &mut Helm, link: &Arc<Link>) {
        if !link.close() {
            return;
        }
        let shared = &self.process.shared;
        helm.membership.disconnected(link);
        shared.links.write().remove(&link.id());
        shared.subscribers.forget(link);
        if link.sent_events.load(Relaxed)
            || helm.routing.as_ref().is_some_and(|view| view.has(link.id()))
        {
            shared.subscribers.skip(false);
        }
        self.relink(now, link);
    }

    fn relink(&self, now: Instant, link: &Arc<Link>) {
        for (_, mut shard) in self.all_shards() {
            shard.calls.relink(link);
            shard.act(now, &self.process, |partition, cx| partition.relink(cx, link));
        }
    }

    /// Takes in what the driver has found out.
    pub fn observe(&self, now: Instant, observation: Observation) {
        self.helm.lock().membership.observe(now, observation);
    }

    /// Handles one message. Those on a link that the core has closed are ignored.
    pub fn receive(&self, now: Instant, link: &Arc<Link>, message: Message) {
        let known = |partition: PartitionId| partition.0 < self.partitions();
        let from_node = !link.id().is_client();
        match message {
            _ if !link.is_open() => {}
            Message::Request(request) => self.requested(now, link, &request),
            Message::Response(Response { partition, id, answer })
                if from_node && known(partition) =>
            {
                self.shard(partition).answered(now, &self.process, link, id, answer);
            }
            Message::Replication(partition, replication) if from_node && known(partition) => {
                let frees_window = matches!(
                    replication,
                    Replication::NeedSnapshot { .. } | Replication::ChunkTaken { .. }
                );
                self.shard(partition).act(now, &self.process, |partition, cx| {
                    partition.receive(cx, link, replication)
                });
                if frees_window {
                    self.send_snapshots(now, link);
                }
            }
            Message::Near(
                Near::Invalidate { partition, .. } | Near::Invalidated { partition, .. },
            ) if !known(partition) => {}
            Message::Near(near) => self.receive_near(now, link, near),
            Message::Control(control) => {
                let mut helm = self.helm.lock();
                helm.membership.receive(now, link, *control);
                self.steer(now, &mut helm);
                // Calls are taken from the moment at which `health` says that they are.
                if self.refusing.load(Relaxed) {
                    self.publish_availability(now, &helm);
                }
            }
            Message::Gossip(_) | Message::Response(_) | Message::Replication(..) => {}
        }
    }

    fn requested(&self, now: Instant, link: &Arc<Link>, Request { header, op }: &Request) {
        let Ok(partition) = limits::partition_for(op, self.partitions()) else { return };
        // A partition remembers only so many callers, and one link must not use them all up.
        if header
            .write
            .is_some_and(|write| *link.caller.get_or_init(|| write.caller) != write.caller)
        {
            return self.disconnected(now, link);
        }
        let origin = Origin::Remote(link.clone());
        let mut shard = self.shard(partition);
        let allowed = link
            .remote
            .access
            .check(op)
            .and_then(|()| limits::check(op, self.max_value.load(Relaxed)));
        shard.act(now, &self.process, |owner, cx| match allowed {
            Ok(()) => owner.run(cx, &origin, header, op),
            Err(error) => cx.answer(&origin, header.id, Answer::Done(Err(error))),
        });
        let written = written_cache(&shard, op);
        self.after_write(now, partition, shard, written);
    }

    fn receive_near(&self, now: Instant, link: &Arc<Link>, message: Near) {
        let (shared, near) = (&self.process.shared, &self.process.near);
        match message {
            Near::Renew { sent } => {
                // A near lease never outlasts this node's own.
                let until = shared.lease.get();
                link.grant.extend(until, || link.send(Near::Renewed { sent, lasts: until - now }));
            }
            Near::Release => link.grant.release(),
            Near::Invalidated { partition, ticket } => {
                self.shard(partition)
                    .act(now, &self.process, |owner, cx| owner.invalidated(cx, link, ticket));
            }
            Near::Subscribe { prefix, on } => {
                let allowed = link.remote.access.covers(&prefix) && prefix.len() <= MAX_KEY;
                if !allowed {
                    // Its listener would otherwise take silence to mean that nothing happens.
                    link.send(Near::Event(Event { kind: EventKind::Skipped, key: prefix }));
                } else if !shared.subscribers.set(now, Origin::Remote(link.clone()), prefix, on) {
                    self.disconnected(now, link);
                }
            }
            Near::CatchUp => link.send(Near::QuietFor(shared.subscribers.quiet_for(now))),
            _ if link.id().is_client() => {}
            Near::QuietFor(quiet) => {
                shared.subscribers.missed(now - at_most(quiet), &shared.notices)
            }
            Near::Renewed { sent, lasts } => near.renewed(&link.held, sent, lasts),
            Near::Invalidate { partition, key, written, ticket } => {
                let held = key.as_ref().is_some_and(|key| near.invalidate(key));
                if key.is_none() {
                    near.revoke(partition);
                }
                link.send(Near::Invalidated { partition, ticket });
                if let Some(key) = key.filter(|_| held && written) {
                    let mut shard = self.shard(partition);
                    if shard.partition.catalog.of(&key).settings.refresh == Some(true) {
                        shard.start(now, &self.process, Op::Get { key }, || None);
                    }
                }
            }
            Near::Event(event) => {
                link.sent_events.store(true, Relaxed);
                if !shared.notices.offer(Notice::Event(event)) {
                    shared.subscribers.skip(false);
                }
            }
        }
    }

    /// Sends parts of snapshots, one partition after another, while the link's window has room.
    pub(super) fn send_snapshots(&self, now: Instant, link: &Arc<Link>) {
        let next = || {
            let mut snapshots = link.snapshots.lock();
            if snapshots.in_flight < SNAPSHOT_WINDOW { snapshots.next() } else { None }
        };
        while let Some(partition) = next() {
            let sent = self
                .shard(partition)
                .act(now, &self.process, |owner, cx| owner.send_snapshot(cx, link));
            if let Some((cost, more)) = sent {
                let mut snapshots = link.snapshots.lock();
                snapshots.in_flight += cost;
                if more {
                    snapshots.resume(partition);
                }
            }
        }
    }
}
