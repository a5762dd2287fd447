//! What a host needs in order to pass changes and messages on to clients of its own.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::DataPlane;
use super::api::Shards;
use crate::host::Waiter;
use crate::link::Origin;
use crate::protocol::id::NodeId;
use crate::protocol::message::Near;
use crate::signal::{Invalidation, Signal};
use crate::time::Instant;

impl<W: Waiter> Shards<W> {
    /// Gives `receive` every signal from now on, and the events that would otherwise be notices. It runs
    /// under locks, so it must not call back into the core. Only the first call counts.
    pub fn take_signals(&self, me: NodeId, receive: impl Fn(Signal) + Send + Sync + 'static) {
        let shared = &self.common.shared;
        let links = shared.links.read();
        let receiver = shared.notices.signals.get_or_init(|| Arc::new(receive));
        shared.trackers.open(me, receiver.clone());
        links.keys().for_each(|&id| receiver(Signal::Linked(id)));
    }

    /// Sends the host of another node a [`Signal::Post`]. Those on one link arrive in order, until it closes.
    pub fn post(&self, to: NodeId, post: Bytes) {
        if let Some(link) = self.common.shared.link(to) {
            link.send(Near::Post(post));
        }
    }

    /// Whether there is a link with the node, on which few posts wait.
    pub fn takes_posts(&self, to: NodeId) -> bool {
        self.common.shared.link(to).is_some_and(|link| Origin::Remote(link).takes_large_reply(0))
    }

    /// Whether this process refuses calls, because it has no quorum or has stopped.
    pub fn is_refusing(&self) -> bool {
        self.refusing.load(Relaxed)
    }

    /// Whether this member's lease holds. One that was frozen has lost it before it starts to refuse.
    pub fn has_lease(&self, now: Instant) -> bool {
        now < self.common.shared.lease.get()
    }

    /// Whether this process has done all that it can for its partitions, and is about to stop.
    pub fn is_draining(&self) -> bool {
        self.common.closing.load(Relaxed)
    }

    /// While this is on, a node that has left keeps its links for up to a second, for its last posts.
    pub fn set_lingering(&self, on: bool) {
        self.lingers.store(on, Relaxed);
    }

    /// Starts or stops tracking. Invalidations then come as signals: for the keys of
    /// [`Op::Track`](crate::Op::Track) once, and for every write under `prefixes`, of which there may be
    /// [`MAX_PREFIXES`](crate::MAX_PREFIXES). An owner knows those once it has answered a later call.
    pub fn set_tracking(&self, prefixes: Option<Vec<Bytes>>) {
        let (shared, trackers) = (&self.common.shared, &self.common.shared.trackers);
        let (mut own, all) = (trackers.own.lock(), prefixes.clone().unwrap_or_default());
        trackers.is_on.store(prefixes.is_some(), Relaxed);
        *own = prefixes;
        trackers
            .loopback
            .get()
            .into_iter()
            .for_each(|link| trackers.set_prefixes(link, all.clone()));
        shared.links.read().values().for_each(|link| link.send(Near::TrackPrefixes(all.clone())));
    }

    /// Whether it tracks, and no write to a tracked key can return without its knowledge.
    pub fn hears_all(&self) -> bool {
        self.common.shared.trackers.hears_all.load(Relaxed)
    }

    /// Lets the write go on that has caused an invalidation.
    pub fn acknowledge(&self, now: Instant, invalidation: &Invalidation) {
        let &Invalidation { partition, number, ref link, .. } = invalidation;
        match (link, self.common.shared.trackers.loopback.get()) {
            (Some(link), _) => link.send(Near::Invalidated { partition, number }),
            (None, Some(link)) => {
                let mut shard = self.lock(partition);
                shard.act(now, &self.common, |it, cx| it.invalidated(cx, link, number));
                drop(shard);
                self.run_errands(now);
            }
            (None, None) => {}
        }
    }
}

impl<W: Waiter> DataPlane<W> {
    /// † Keeps a near lease from every owner while the host tracks, and tells it when one lapses: that
    /// owner's writes then wait for it no longer.
    pub(super) fn watch_owners(&self, now: Instant) {
        let (shared, trackers) = (self.shared(), &self.shared().trackers);
        let hears_all = trackers.is_on.load(Relaxed) && {
            let lease = shared.lease.get();
            trackers.loopback.get().into_iter().for_each(|link| link.granted.extend(lease, || ()));
            let is_heard = |id| shared.link(id).is_some_and(|link| link.held.holds(now));
            let unheard = self.local.as_ref().map(|local| {
                let owners = local.view.members.iter().filter(|it| it.holds_data());
                owners.filter(|owner| owner.id != local.me && !is_heard(owner.id)).count()
            });
            unheard == Some(0) && now < lease
        };
        self.set_hears_all(hears_all);
    }

    /// Tells the host if that is a change.
    pub(super) fn set_hears_all(&self, hears_all: bool) {
        let shared = self.shared();
        if shared.trackers.hears_all.swap(hears_all, Relaxed) != hears_all {
            shared.notices.signal(Signal::Lapse);
        }
    }
}
