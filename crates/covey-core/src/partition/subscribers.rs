//! Who is told of the changes that this node commits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use parking_lot::RwLock;

use crate::host::Notices;
use crate::link::{Link, Origin};
use crate::protocol::call::reply::{Event, EventKind, EventKinds};
use crate::protocol::change::Change;
use crate::protocol::message::Near;
use crate::protocol::slot::cache_of;
use crate::time::{Instant, SharedInstant};

/// The most caches that one process subscribes to.
const MAX_SUBSCRIPTIONS: usize = 4_096;

/// The time of the last commit is rounded up by this much, so that threads seldom write it.
const GRAIN: Duration = Duration::from_millis(1);

struct Subscription {
    since: Instant,
    origin: Origin,
    /// `cache:`, or empty for every key.
    prefix: Bytes,
    kinds: EventKinds,
    /// Whether it has missed an event and not yet been told so.
    skipped: AtomicBool,
}

impl Subscription {
    /// A subscriber never holds up a writer: what it has no room for is skipped.
    fn tell(&self, event: Event, notices: &Notices) {
        let told = match &self.origin {
            Origin::Local => notices.offer(event),
            Origin::Remote(link) => link.offer(Near::Event(event)),
        };
        if !told {
            self.skipped.store(true, Relaxed);
        }
    }

    fn report_gaps(&self, notices: &Notices) {
        if self.skipped.swap(false, Relaxed) {
            self.tell(Event::new(EventKind::Skipped, self.prefix.clone()), notices);
        }
    }
}

#[derive(Default)]
pub(crate) struct Subscribers {
    /// Lets a commit skip the lock.
    any: AtomicBool,
    /// No earlier than the last commit.
    last_commit: SharedInstant,
    by_prefix: RwLock<BTreeMap<Bytes, Vec<Subscription>>>,
}

impl Subscribers {
    pub(crate) fn is_any(&self) -> bool {
        self.any.load(Relaxed)
    }

    /// Tells whether `origin` had room for it. With no `kinds`, it ends the subscription.
    pub(crate) fn set(
        &self,
        now: Instant,
        origin: Origin,
        prefix: Bytes,
        kinds: EventKinds,
    ) -> bool {
        let same = |other: &Subscription| other.origin == origin;
        if kinds == EventKinds::NONE {
            self.retain(|other| !same(other) || other.prefix != prefix);
            return true;
        }
        let mut all = self.by_prefix.write();
        if let Some(old) = all.get_mut(&prefix).and_then(|all| all.iter_mut().find(|it| same(it))) {
            old.kinds = kinds;
            return true;
        }
        let room = all.values().flatten().filter(|other| same(other)).count() < MAX_SUBSCRIPTIONS;
        if room {
            let skipped = AtomicBool::new(false);
            let new = Subscription { since: now, origin, prefix: prefix.clone(), kinds, skipped };
            all.entry(prefix).or_default().push(new);
            self.any.store(true, Relaxed);
        }
        room
    }

    pub(crate) fn forget(&self, link: &Arc<Link>) {
        self.retain(|subscription| !subscription.origin.is(link));
    }

    fn retain(&self, keep: impl Fn(&Subscription) -> bool) {
        let mut all = self.by_prefix.write();
        all.retain(|_, subscriptions| {
            subscriptions.retain(&keep);
            !subscriptions.is_empty()
        });
        self.any.store(!all.is_empty(), Relaxed);
    }

    /// The messages that subscribe another node to all that this process does.
    pub(crate) fn local(&self) -> Vec<Near> {
        let all = self.by_prefix.read();
        all.values()
            .flatten()
            .filter(|one| one.origin.is_local())
            .map(|one| Near::Subscribe { prefix: one.prefix.clone(), kinds: one.kinds })
            .collect()
    }

    /// For how long there has been nothing to tell.
    pub(crate) fn quiet_for(&self, now: Instant) -> Duration {
        let last = self.last_commit.get();
        if last == Instant::ZERO { Duration::MAX } else { now - last }
    }

    /// † An owner that had no link with this process committed something, no later than `at`. Those
    /// who were listening by then are told of the gap now that it is over.
    pub(crate) fn missed(&self, at: Instant, notices: &Notices) {
        let all = self.by_prefix.read();
        for one in all.values().flatten().filter(|one| one.origin.is_local() && one.since <= at) {
            one.skipped.store(true, Relaxed);
            one.report_gaps(notices);
        }
    }

    pub(crate) fn notify(&self, now: Instant, changes: &[Change], notices: &Notices) {
        if self.last_commit.get() < now {
            self.last_commit.advance(now + GRAIN);
        }
        if !self.is_any() {
            return;
        }
        let all = self.by_prefix.read();
        // An edit that goes in slices is told once, with its last.
        let changes = match changes {
            [whole @ .., _, Change::Applied(_, at)] if at.edits > 0 => whole,
            all => all,
        };
        for event in changes.iter().filter_map(Change::event) {
            let tell = |subscription: &Subscription| {
                if subscription.kinds.has(event.kind) {
                    subscription.report_gaps(notices);
                    subscription.tell(event.clone(), notices);
                }
            };
            all.get(&[][..]).into_iter().flatten().for_each(tell);
            match cache_of(&event.key) {
                Some(cache) => {
                    all.get(&event.key[..=cache.len()]).into_iter().flatten().for_each(tell)
                }
                None if event.kind == EventKind::Cleared => {
                    all.values()
                        .flatten()
                        .filter(|one| !one.prefix.is_empty() && one.prefix.starts_with(&event.key))
                        .for_each(tell);
                }
                None => {}
            }
        }
    }

    /// Notes that events may have been lost: for every subscriber, or only for this process.
    pub(crate) fn skip(&self, remote_too: bool) {
        let all = self.by_prefix.read();
        let affected = all.values().flatten().filter(|one| remote_too || one.origin.is_local());
        affected.for_each(|one| one.skipped.store(true, Relaxed));
    }

    pub(crate) fn report_gaps(&self, notices: &Notices) {
        self.by_prefix
            .read()
            .values()
            .flatten()
            .for_each(|subscription| subscription.report_gaps(notices));
    }
}
