//! The nodes whose clients keep copies of their own. Such a node is a reader like any other, even of
//! its own partitions, but it acknowledges an invalidation only once it has passed it on.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use crate::link::{Link, Remote, Wire};
use crate::protocol::database::Database;
use crate::protocol::id::NodeId;
use crate::protocol::message::{Message, Near};
use crate::signal::{Invalidation, Receiver, Signal};
use crate::time::Instant;

/// The most prefixes that one node tracks. Every write is compared with them all.
pub const MAX_PREFIXES: usize = 64;

#[derive(Default)]
pub(crate) struct Trackers {
    /// How this node's partitions reach its own host.
    pub(crate) loopback: OnceLock<Arc<Link>>,
    /// The prefixes that its own host tracks, while that tracks anything.
    pub(crate) own: Mutex<Option<Vec<Bytes>>>,
    pub(crate) is_on: AtomicBool,
    /// Whether it holds a near lease from every owner.
    pub(crate) hears_all: AtomicBool,
    /// Lets a write skip the lock.
    has_prefixes: AtomicBool,
    prefixes: RwLock<Vec<(Arc<Link>, Vec<Bytes>)>>,
}

impl Trackers {
    pub(crate) fn open(&self, me: NodeId, receiver: Receiver) {
        let remote = Remote { id: me, address: None, dialled: None, access: Default::default() };
        self.loopback.get_or_init(|| Arc::new(Link::new(remote, Box::new(Loopback(receiver)))));
    }

    /// Has `link` told of every write to a key that starts with one of `prefixes`, in any database.
    pub(crate) fn set_prefixes(&self, link: &Arc<Link>, prefixes: Vec<Bytes>) {
        let mut all = self.prefixes.write();
        all.retain(|(other, _)| !Arc::ptr_eq(other, link));
        all.extend((!prefixes.is_empty()).then(|| (link.clone(), prefixes)));
        self.has_prefixes.store(!all.is_empty(), Relaxed);
    }

    /// † Its node may not know that `link` has closed, so its prefixes stay until its lease ends.
    pub(crate) fn forget_closed(&self, now: Instant) {
        let is_over = |link: &Link| !link.is_open() && link.granted.until() <= now;
        for link in self.covering(None).iter().filter(|link| is_over(link)) {
            self.set_prefixes(link, Vec::new());
        }
    }

    pub(crate) fn has_prefixes(&self) -> bool {
        self.has_prefixes.load(Relaxed)
    }

    /// The links whose prefixes cover `key` or, without one, all that have any.
    pub(crate) fn covering(&self, key: Option<&[u8]>) -> Vec<Arc<Link>> {
        let name = key.map(Database::split);
        if !self.has_prefixes() || name.is_some_and(|(database, _)| database == Database::INTERNAL)
        {
            return Vec::new();
        }
        let covers = |prefix: &Bytes| name.is_none_or(|(_, name)| name.starts_with(prefix));
        let all = self.prefixes.read();
        let covering = all.iter().filter(|(_, prefixes)| prefixes.iter().any(covers));
        covering.map(|(link, _)| link.clone()).collect()
    }
}

struct Loopback(Receiver);

impl Wire for Loopback {
    fn send(&self, message: Message) {
        if let Message::Near(Near::Invalidate { partition, key, written, number }) = message {
            let invalidation = Invalidation { partition, key, written, number, link: None };
            self.0(Signal::Invalidation(invalidation));
        }
    }

    fn offer(&self, _: Message) -> bool {
        false
    }

    fn takes_large_reply(&self, _: u16) -> bool {
        false
    }

    fn close(&self) {}
}
