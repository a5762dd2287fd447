//! Takes a call from its caller's thread into the core.
//!
//! A call that this node can answer alone runs on the caller's thread. Any other is queued for the
//! driver's thread, which will also receive the answer. So all that the core keeps for the call
//! stays in one processor's cache.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::sync::Arc;
use std::task::{Poll, Waker};

use covey_core::{Error, Instant, Op, PREFETCH_BATCH, Shards, Upcoming, Waiter};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::call::{Call, Wake};
use super::{busy_poll, clock};
use crate::status::latency::Histogram;

const MAX_CALLS: usize = 1 << 18;

/// The most calls that the driver takes at once.
const TURN: usize = 1024;

struct Queued {
    op: Op,
    began: Instant,
    wake: Wake,
}

#[derive(Default)]
struct Queue {
    calls: VecDeque<Queued>,
    /// Set while the driver waits for calls.
    driver: Option<Waker>,
    closed: bool,
}

pub(crate) struct Inbox {
    shards: Arc<Shards<Wake>>,
    queue: Mutex<Queue>,
    /// How long the calls took that had to wait.
    pub(super) latency: Arc<Histogram>,
}

impl Inbox {
    pub(super) fn new(shards: Arc<Shards<Wake>>) -> Self {
        Self { shards, queue: Mutex::default(), latency: Arc::default() }
    }

    /// Starts a call: here if this node owns its key, and otherwise on the driver's thread.
    pub(crate) fn submit(&self, op: Op) -> Call {
        let began = clock::now();
        // To wait for another caller says nothing of the cluster's speed.
        let timed = !matches!(op, Op::Load { .. } | Op::Await { .. });
        let pending = || Call::pending(began, timed.then_some(&self.latency));
        if self.shards.is_local(&op) {
            let mut waiting = None;
            let result = self.shards.call(began, op, || {
                let (call, wake) = pending();
                waiting = Some(call);
                Some(wake)
            });
            return waiting.unwrap_or_else(|| Call::ended(result.unwrap_or(Err(Error::Stopped))));
        }
        let (call, wake) = pending();
        let mut queue = self.queue.lock();
        if queue.closed {
            return Call::ended(Err(Error::Stopped));
        }
        if queue.calls.len() >= MAX_CALLS {
            return Call::ended(Err(Error::Overloaded));
        }
        queue.calls.push_back(Queued { op, began, wake });
        let driver = queue.driver.take();
        drop(queue);
        driver.into_iter().for_each(Waker::wake);
        call
    }

    /// Starts the queued calls as they come, on the driver's thread.
    pub(crate) async fn run(&self) {
        let mut calls = VecDeque::new();
        loop {
            self.take(&mut calls).await;
            busy_poll::note_work();
            let burst = calls.len() == TURN;
            while !calls.is_empty() {
                let batch = ..calls.len().min(PREFETCH_BATCH);
                self.shards.prefetch(calls.range(batch).map(|call| Upcoming::from(&call.op)));
                calls.drain(batch).for_each(|call| self.start(call));
            }
            calls.shrink_to(TURN);
            // Callers that never pause must not keep the lanes and the leases from running.
            if burst { yield_now().await } else { consume_budget().await }
        }
    }

    /// Starts every call that is queued now.
    pub(crate) fn flush(&self) {
        let calls = mem::take(&mut self.queue.lock().calls);
        calls.into_iter().for_each(|call| self.start(call));
    }

    /// Flushes the queue, and lets no more calls into it.
    pub(crate) fn close(&self) {
        self.queue.lock().closed = true;
        self.flush();
    }

    /// Waits for calls, and moves those that have gathered to the empty `batch`.
    async fn take(&self, batch: &mut VecDeque<Queued>) {
        poll_fn(|cx| {
            let mut queue = self.queue.lock();
            if queue.calls.is_empty() {
                queue.driver = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if queue.calls.len() <= TURN {
                mem::swap(&mut queue.calls, batch);
            } else {
                batch.extend(queue.calls.drain(..TURN));
            }
            Poll::Ready(())
        })
        .await;
    }

    fn start(&self, Queued { op, began, wake }: Queued) {
        let mut wake = Some(wake);
        let result = self.shards.call(began, op, || wake.take());
        if let Some((wake, result)) = wake.zip(result) {
            wake.finish(clock::now(), result);
        }
    }
}
