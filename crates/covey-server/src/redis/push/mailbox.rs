//! The pushes that wait for one client's connection.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use bytes::Bytes;
use covey::raw::{Budget, Reservation};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::tracking::Acknowledgement;
use crate::redis::resp::value::{Protocol, Value};

/// A client is dropped when its backlog is over a quarter of what is left of the node's budget, but never
/// under the first of these, and always over the second.
const LEAST_BACKLOG: usize = 256 << 10;
const MOST_BACKLOG: usize = 32 << 20;

/// On RESP2, invalidations are messages on this channel.
const INVALIDATE: &str = "__redis__:invalidate";

pub(crate) enum Body {
    Message(Value),
    /// Of these keys, or of all.
    Invalidation(Option<Vec<Bytes>>),
}

/// One push, which all its clients share.
pub(crate) struct Push {
    body: Body,
    room: Reservation,
    /// The write that waits until the last of them has been sent it.
    _write: Option<Arc<Acknowledgement>>,
}

impl Push {
    pub(super) fn new(
        budget: &Arc<Budget>,
        body: Body,
        write: Option<Arc<Acknowledgement>>,
    ) -> Arc<Self> {
        let mut room = budget.reservation();
        room.set(
            size_of::<Self>()
                + match &body {
                    Body::Message(value) => value.size(),
                    Body::Invalidation(keys) => {
                        keys.iter().flatten().map(|it| size_of::<Bytes>() + it.len()).sum()
                    }
                },
        );
        Arc::new(Self { body, room, _write: write })
    }

    pub(crate) fn is_urgent(&self) -> bool {
        matches!(self.body, Body::Invalidation(_))
    }

    pub(crate) fn is_a_flush(&self) -> bool {
        matches!(self.body, Body::Invalidation(None))
    }

    /// The channel or the pattern by whose subscription a message has come.
    pub(crate) fn topic(&self) -> Option<&Bytes> {
        let Body::Message(Value::Push(words)) = &self.body else { return None };
        if let Value::Bulk(name) = words.get(1)? { Some(name) } else { None }
    }

    /// Shows `write` what it is to a client. One that can take no push gets none.
    pub(crate) fn show(&self, protocol: Protocol, is_subscribed: bool, write: impl FnOnce(&Value)) {
        let names = |keys: &Option<Vec<Bytes>>| keys.clone().map(Value::array).into();
        match (&self.body, protocol) {
            (Body::Message(value), _) => write(value),
            (Body::Invalidation(keys), Protocol::Resp3) => {
                write(&Value::Push(vec!["invalidate".into(), names(keys)]))
            }
            (Body::Invalidation(keys), Protocol::Resp2) if is_subscribed => {
                write(&Value::Push(vec!["message".into(), INVALIDATE.into(), names(keys)]))
            }
            (Body::Invalidation(_), Protocol::Resp2) => {}
        }
    }
}

/// Why a mailbox has closed its connection.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Closure {
    #[error("it reads its messages too slowly")]
    Slow,
    #[error("it may have missed a message or an invalidation")]
    Gap,
    #[error("a client has asked for that")]
    Asked,
}

pub(crate) struct Mailbox {
    pub(crate) client: u64,
    queue: Mutex<Queue>,
    arrived: Notify,
    closed: CancellationToken,
    why: OnceLock<Closure>,
}

#[derive(Default)]
struct Queue {
    pushes: VecDeque<Arc<Push>>,
    bytes: usize,
    /// How many of them a write may wait for.
    urgent: usize,
    /// While its only subscriptions await their confirmation: whether there has been a gap meanwhile.
    unconfirmed: Option<bool>,
}

impl Mailbox {
    pub(crate) fn new(client: u64) -> Arc<Self> {
        let (queue, arrived, closed, why) = Default::default();
        Arc::new(Self { client, queue, arrived, closed, why })
    }

    /// Adds a push, or closes the connection if too many wait. Tells whether its backlog is long.
    pub(super) fn put(&self, push: &Arc<Push>) -> bool {
        let mut queue = self.queue.lock();
        let allowed = || (push.room.budget().left() / 4).min(MOST_BACKLOG);
        if self.is_closed() {
            return false;
        }
        if queue.bytes > LEAST_BACKLOG && queue.bytes > allowed() {
            drop(queue);
            self.close(Closure::Slow);
            return false;
        }
        queue.bytes += push.room.bytes();
        queue.urgent += usize::from(push.is_urgent());
        if queue.pushes.is_empty() || push.is_urgent() {
            self.arrived.notify_waiters();
        }
        queue.pushes.push_back(push.clone());
        queue.bytes > LEAST_BACKLOG / 2
    }

    /// The next push, if it `may_go`. If the connection `is_full`, only while an urgent one waits.
    pub(crate) fn take(
        &self,
        is_full: bool,
        may_go: impl FnOnce(&Push) -> bool,
    ) -> Option<Arc<Push>> {
        let mut queue = self.queue.lock();
        let push = (!is_full || queue.urgent > 0)
            .then(|| queue.pushes.pop_front_if(|it| may_go(it)))??;
        queue.bytes -= push.room.bytes();
        queue.urgent -= usize::from(push.is_urgent());
        if queue.pushes.is_empty() {
            queue.pushes.shrink_to(64);
        }
        Some(push)
    }

    /// Waits until [`take`](Self::take) would give something. A connection waits both ways at once, so
    /// every waiter is woken.
    pub(crate) async fn wait(&self, is_full: bool) {
        let is_ready = |queue: &Queue| queue.urgent > 0 || !(is_full || queue.pushes.is_empty());
        loop {
            let arrived = self.arrived.notified();
            if is_ready(&self.queue.lock()) {
                return;
            }
            arrived.await;
            // Other publishers get their turns first, so that their messages share one write.
            if self.queue.lock().urgent == 0 {
                tokio::task::yield_now().await;
            }
        }
    }

    /// Its client has no subscription yet, so it is owed no message until [`confirm`](Self::confirm).
    pub(crate) fn await_confirmation(&self) {
        self.queue.lock().unconfirmed = Some(false);
    }

    /// Tells whether it is now owed every message. After a gap, it has to settle again first.
    pub(super) fn confirm(&self) -> bool {
        let unconfirmed = &mut self.queue.lock().unconfirmed;
        *unconfirmed = unconfirmed.filter(|&had_gap| had_gap).map(|_| false);
        unconfirmed.is_none()
    }

    /// Closes the connection, and tells so, unless it is owed no message. Then its messages begin anew.
    pub(super) fn note_gap(&self) -> bool {
        let mut queue = self.queue.lock();
        if queue.unconfirmed.is_none() {
            drop(queue);
            self.close(Closure::Gap);
            return true;
        }
        queue.unconfirmed = Some(true);
        queue.pushes.retain(|push| push.is_urgent());
        queue.bytes = queue.pushes.iter().map(|push| push.room.bytes()).sum();
        false
    }

    /// Ends the client's connection at once, so that it knows that it may have missed something.
    pub(crate) fn close(&self, why: Closure) {
        self.why.get_or_init(|| why);
        self.closed.cancel();
        let dropped = std::mem::take(&mut *self.queue.lock());
        drop(dropped);
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.why.get().is_some()
    }

    /// Waits until it is closed, and tells why.
    pub(crate) async fn closed(&self) -> Closure {
        self.closed.cancelled().await;
        self.why.get().copied().unwrap_or(Closure::Asked)
    }
}
