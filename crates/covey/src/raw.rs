//! Untyped calls on whole `cache:key` byte strings: what typed caches, the Redis port and the
//! command line are built on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
pub use covey_core::{
    Action, Condition, Content, Effect, Found, Life, Limit, Listed, Lookup, MAX_KEY, Member, Op,
    PARTITIONS, PartitionId, Placement, Query, Reply, SLOTS, Step, Version, View, cache_of,
    partition_of, slot_of,
};
use covey_core::{Error, Peer, Waiter};
use tokio::sync::oneshot;

use crate::clock;
pub use crate::glob::Glob;

/// A node's or a client's untyped way into the cluster. Cheap to clone.
#[derive(Clone)]
pub struct Raw {
    pub(crate) peer: Arc<Peer<Wake>>,
}

impl Raw {
    /// Reads a plain value if this process can do so without waiting: it owns the key or has a
    /// near copy. On `None`, [`call`](Self::call) with [`Op::Get`].
    pub fn peek(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.peer.peek(clock::now(), key)
    }

    /// Starts a call at once. It runs to its end whether or not the result is awaited, so calls
    /// that are started together travel together.
    pub fn call(&self, op: Op) -> Call {
        let mut waiting = None;
        let ready = self.peer.call(clock::now(), op, || {
            let (sender, receiver) = oneshot::channel();
            waiting = Some(receiver);
            Wake(sender)
        });
        Call { ready, waiting }
    }

    /// The view by which calls are routed, once there is one.
    pub fn view(&self) -> Option<Arc<View>> {
        self.peer.view()
    }
}

/// The result of [`Raw::call`].
#[derive(Debug)]
pub struct Call {
    ready: Option<Result<Reply, Error>>,
    waiting: Option<oneshot::Receiver<Result<Reply, Error>>>,
}

impl Future for Call {
    type Output = Result<Reply, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match &mut self.waiting {
            Some(receiver) => {
                Pin::new(receiver).poll(cx).map(|sent| sent.unwrap_or(Err(Error::OutcomeUnknown)))
            }
            None => Poll::Ready(self.ready.take().unwrap_or(Err(Error::Stopped))),
        }
    }
}

pub(crate) struct Wake(oneshot::Sender<Result<Reply, Error>>);

impl Waiter for Wake {
    fn finish(self, result: Result<Reply, Error>) {
        // The caller may have stopped waiting.
        let _ = self.0.send(result);
    }
}
