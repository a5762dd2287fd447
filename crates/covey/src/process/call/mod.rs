//! The two ends of a call that is under way: its caller's future, and what the core wakes it with.

pub(super) mod span;

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use covey_core::{Error, Instant, NewCall, Reply, Shards, Waiter};
use tokio::sync::{OwnedSemaphorePermit, oneshot};

use self::span::CallSpan;
use crate::status::failures::Failures;
use crate::status::latency::Histogram;
use crate::status::obstacles::Obstacles;

/// How a process's calls have ended.
#[derive(Debug, Default)]
pub(crate) struct CallStats {
    pub(super) latency: Histogram,
    pub(crate) failures: Failures,
}

impl CallStats {
    fn count(&self, result: &Result<Reply, Error>, is_counted: bool) {
        if is_counted && let Err(error) = result {
            self.failures.record(error);
        }
    }

    /// A call that ended without waiting.
    pub(crate) fn ended(&self, result: Result<Reply, Error>, is_counted: bool) -> Call {
        self.count(&result, is_counted);
        Call::ended(result)
    }
}

/// The result of a call, now or later.
#[derive(Debug)]
pub struct Call {
    pub(crate) ready: Option<Result<Reply, Error>>,
    pub(crate) waiting: Option<oneshot::Receiver<Result<Reply, Error>>>,
    /// The core cannot know why there is no link, so that is added to its error.
    pub(crate) unlinked: Option<Arc<Obstacles>>,
    pub(crate) span: CallSpan,
}

impl Call {
    pub(crate) fn ended(result: Result<Reply, Error>) -> Self {
        Self { ready: Some(result), waiting: None, unlinked: None, span: CallSpan::default() }
    }

    /// A call that has to wait, and what ends it. It is timed from `began`, if that is given.
    pub(super) fn pending(
        began: Option<Instant>,
        stats: Arc<CallStats>,
        is_counted: bool,
        permit: Option<OwnedSemaphorePermit>,
    ) -> (Self, Wake) {
        let (sender, receiver) = oneshot::channel();
        let span = CallSpan::default();
        let call = Self { ready: None, waiting: Some(receiver), unlinked: None, span };
        (call, Wake { sender, began, stats, is_counted, permit })
    }

    /// Opens its span. That runs a subscriber's code, so no lock may be held.
    pub(super) fn traced(mut self, kind: &'static str) -> Self {
        self.span = CallSpan::open(kind);
        self
    }
}

impl Future for Call {
    type Output = Result<Reply, Error>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let result = match (self.ready.take(), &mut self.waiting) {
            (Some(result), _) => result,
            (None, Some(receiver)) => {
                ready!(Pin::new(receiver).poll(cx)).unwrap_or(Err(Error::OutcomeUnknown))
            }
            (None, None) => Err(Error::Stopped),
        };
        self.span.close(&result);
        Poll::Ready(match (result, &self.unlinked) {
            (Err(Error::Unavailable(why)), Some(obstacles)) => {
                Err(Error::Unavailable(obstacles.explain(why)))
            }
            (result, _) => result,
        })
    }
}

/// Carries a call's result to the task that waits for it.
#[derive(Debug)]
pub struct Wake {
    sender: oneshot::Sender<Result<Reply, Error>>,
    /// When the call started, if it is timed.
    began: Option<Instant>,
    stats: Arc<CallStats>,
    /// Whether its error counts as a failed call.
    is_counted: bool,
    /// A large call's share of the bytes that may be under way.
    pub(super) permit: Option<OwnedSemaphorePermit>,
}

impl Waiter for Wake {
    fn finish(self, now: Instant, result: Result<Reply, Error>) {
        if let Some(began) = self.began {
            self.stats.latency.record(now - began);
        }
        self.stats.count(&result, self.is_counted);
        // The caller may have stopped waiting.
        let _ = self.sender.send(result);
    }
}

/// A call that waits to be given to the core.
pub(super) struct Queued {
    pub(super) new: NewCall,
    pub(super) wake: Wake,
}

impl Queued {
    pub(super) fn start(self, now: Instant, shards: &Shards<Wake>) {
        let mut wake = Some(self.wake);
        let result = shards.call(now, self.new, || wake.take());
        if let Some((wake, result)) = wake.zip(result) {
            wake.finish(now, result);
        }
    }
}
