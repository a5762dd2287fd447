//! What the passing of time sets off, and the way out of a cluster.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::shard::Availability;
use super::{Helm, Peer, logging};
use crate::control::HandoverProgress;
use crate::host::{Notice, TICK, Waiter};
use crate::protocol::call::error::Error;
use crate::protocol::message::{Near, Report};
use crate::time::Instant;

/// The most expired entries that one tick removes, so that calls never wait long behind it.
const SWEEP_EFFORT: usize = 4096;

/// How long a process that is ready to go waits for its own calls and handovers.
const LINGER: Duration = Duration::from_secs(1);

impl<W: Waiter> Peer<W> {
    /// Lets time pass. Tells how soon to call it again.
    pub fn tick(&self, now: Instant) -> Duration {
        let helm = &mut *self.helm.lock();
        let (report, busy) = self.tick_shards(now, helm);
        let full = helm.member_view.is_some() && !helm.catalog.node_has_room(0);
        helm.membership.tick(now, report, self.process.asks.all(), full);
        self.steer(now, helm);

        self.keep_within_limits(now, &helm.catalog);
        self.renew_near_leases(now, helm);
        self.process.shared.subscribers.own_up(&self.process.shared.notices);

        let handover = HandoverProgress {
            last_chunk: self.process.shared.last_chunk.get(),
            has_entries: helm.catalog.used.bytes.get() > 0,
        };
        if helm.closing.is_none()
            && let Some(outcome) = helm.membership.may_go(now, handover)
        {
            (helm.closing, helm.gave_up) = (Some(now), outcome.err());
        }
        if let Some(since) = helm.closing {
            self.close(now, since, helm, busy);
        }
        self.publish_availability(now, helm);
        // A host may run hundreds of clients, and an idle one has only near leases to renew.
        let idle = helm.membership.id.is_client() && !busy && helm.closing.is_none();
        helm.routing.as_ref().filter(|_| idle).map_or(TICK, |view| view.settings.beat() / 2)
    }

    /// Gathers the partitions' report, and tells whether a call or a handover is under way.
    fn tick_shards(&self, now: Instant, helm: &mut Helm) -> (Report, bool) {
        let (mut report, mut busy, mut effort) = (Report::default(), false, SWEEP_EFFORT);
        let first = helm.first_to_tick;
        for index in
            (first..self.shards.len()).chain(0..first).filter(|&index| self.due[index].get() <= now)
        {
            if effort > 0 {
                helm.first_to_tick = index;
            }
            let mut shard = self.shards[index].lock();
            shard.retry(now, &self.process);
            let due = shard.act(now, &self.process, |partition, cx| {
                let due = partition.tick(cx, &mut effort);
                partition.report(cx, &mut report);
                due
            });
            busy |= !shard.calls.is_empty() || shard.partition.is_handing_over();
            self.due[index].set(if shard.calls.is_empty() { due } else { Instant::ZERO });
        }
        (report, busy)
    }

    fn renew_near_leases(&self, now: Instant, helm: &Helm) {
        let Some(view) = &helm.routing else { return };
        for link in self
            .process
            .shared
            .links
            .read()
            .values()
            .filter(|link| link.held.should_renew(now, view.settings.beat()))
        {
            link.send(Near::Renew { sent: now });
        }
    }

    pub(super) fn publish_availability(&self, now: Instant, helm: &Helm) {
        if helm.closing.is_none() {
            let trouble = helm.membership.trouble(now);
            let refusal = trouble
                .clone()
                .filter(|_| helm.membership.is_hopeless(now))
                .map(Error::Unavailable);
            if refusal.is_some() != self.refusing.load(Relaxed) {
                logging::tell_refusal(refusal.as_ref());
            }
            self.set_availability(Availability {
                trouble,
                refusal,
                cut_off: helm.membership.cut_off(now),
            });
        }
    }

    fn set_availability(&self, availability: Availability) {
        if *self.process.availability.read() != availability {
            let refusing = availability.refusal.is_some();
            *self.process.availability.write() = availability;
            self.refusing.store(refusing, Relaxed);
        }
    }

    /// Hands this node's partitions on, lets its calls finish and gives up its near leases. It
    /// serves and takes calls meanwhile. [`Notice::Left`] tells when it is done.
    pub fn leave(&self, now: Instant) {
        self.helm.lock().membership.leave(now);
        self.tick(now);
    }

    fn close(&self, now: Instant, since: Instant, helm: &mut Helm, busy: bool) {
        self.process.closing.store(true, Relaxed);
        if since == Instant::NEVER || (busy && now - since < LINGER) {
            return;
        }
        for link in self.process.shared.links.read().values() {
            link.held.end();
            link.send(Near::Release);
        }
        let caches = helm.catalog.stats();
        let saved = self.save(now, helm);
        if helm.member_view.as_ref().is_some_and(|view| view.has(helm.membership.id)) {
            let unsaved = caches.iter().filter(|cache| !saved || cache.settings.disk != Some(true));
            logging::tell_abandoned(unsaved.map(|cache| cache.entries).sum());
        }
        self.shut_down(now, helm);
        helm.membership.say_goodbye();
        self.process.shared.notices.push(Notice::Left(helm.gave_up.take().map_or(Ok(()), Err)));
    }

    /// Ends every call, now and later, with [`Error::Stopped`] or [`Error::OutcomeUnknown`].
    pub fn stop(&self, now: Instant) {
        let helm = &mut *self.helm.lock();
        helm.membership.links().iter().for_each(|link| _ = link.close());
        helm.membership.say_goodbye();
        self.shut_down(now, helm);
    }

    fn shut_down(&self, now: Instant, helm: &mut Helm) {
        helm.closing = Some(Instant::NEVER);
        self.process.shared.lease.set(Instant::ZERO);
        self.process.closing.store(true, Relaxed);
        self.set_availability(Availability {
            refusal: Some(Error::Stopped),
            ..Availability::default()
        });
        for (_, mut shard) in self.all_shards() {
            shard.shut_down(now);
            shard.act(now, &self.process, |partition, cx| partition.discard(cx));
        }
    }
}
