//! Who is told of the changes that this node commits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::RwLock;

use crate::change::Change;
use crate::host::{Notice, Notices};
use crate::link::{Link, Origin};
use crate::message::Near;
use crate::reply::{Event, EventKind};

/// Past this many subscriptions, a link that asks for one more is closed.
const MAX_SUBSCRIPTIONS: usize = 16_384;

struct Subscription {
    origin: Origin,
    prefix: Bytes,
    /// Whether it has missed an event and not yet been told so.
    skipped: AtomicBool,
}

impl Subscription {
    /// A subscriber never holds up a writer: what it has no room for is skipped.
    fn tell(&self, event: Event, notices: &Notices) {
        let told = match &self.origin {
            Origin::Local => notices.offer(Notice::Event(event)),
            Origin::Remote(link) => link.offer(Near::Event(event)),
        };
        if !told {
            self.skipped.store(true, Relaxed);
        }
    }

    fn own_up(&self, notices: &Notices) {
        if self.skipped.swap(false, Relaxed) {
            self.tell(Event { kind: EventKind::Skipped, key: self.prefix.clone() }, notices);
        }
    }
}

#[derive(Default)]
pub(crate) struct Subscribers {
    /// Lets a commit skip the lock.
    any: AtomicBool,
    all: RwLock<Vec<Subscription>>,
}

impl Subscribers {
    /// Tells whether there was room.
    pub(crate) fn set(&self, origin: Origin, prefix: Bytes, on: bool) -> bool {
        self.retain(|other| {
            let same = match &origin {
                Origin::Local => matches!(other.origin, Origin::Local),
                Origin::Remote(link) => other.origin.is(link),
            };
            !same || other.prefix != prefix
        });
        let mut all = self.all.write();
        let room = all.len() < MAX_SUBSCRIPTIONS;
        if on && room {
            all.push(Subscription { origin, prefix, skipped: AtomicBool::new(false) });
            self.any.store(true, Relaxed);
        }
        room
    }

    pub(crate) fn forget(&self, link: &Arc<Link>) {
        self.retain(|subscription| !subscription.origin.is(link));
    }

    fn retain(&self, keep: impl Fn(&Subscription) -> bool) {
        let mut all = self.all.write();
        all.retain(keep);
        self.any.store(!all.is_empty(), Relaxed);
    }

    /// The prefixes that this process itself subscribes to.
    pub(crate) fn local(&self) -> Vec<Bytes> {
        let all = self.all.read();
        all.iter()
            .filter(|one| matches!(one.origin, Origin::Local))
            .map(|one| one.prefix.clone())
            .collect()
    }

    pub(crate) fn publish(&self, changes: &[Change], notices: &Notices) {
        if !self.any.load(Relaxed) {
            return;
        }
        let all = self.all.read();
        for event in changes.iter().filter_map(Change::event) {
            let wider =
                |prefix: &[u8]| event.kind == EventKind::Cleared && prefix.starts_with(&event.key);
            for subscription in
                all.iter().filter(|one| event.key.starts_with(&one.prefix) || wider(&one.prefix))
            {
                subscription.own_up(notices);
                subscription.tell(event.clone(), notices);
            }
        }
    }

    /// Notes that events may have been lost: for every subscriber, or only for this process.
    pub(crate) fn skip(&self, remote_too: bool) {
        let all = self.all.read();
        let affected = all.iter().filter(|one| remote_too || matches!(one.origin, Origin::Local));
        affected.for_each(|one| one.skipped.store(true, Relaxed));
    }

    pub(crate) fn own_up(&self, notices: &Notices) {
        self.all.read().iter().for_each(|subscription| subscription.own_up(notices));
    }
}
