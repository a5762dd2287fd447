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
use std::time::Duration;

use covey_core::{Error, Instant, LARGE, NewCall, Op, PREFETCH_BATCH, Shards, Upcoming};
use parking_lot::Mutex;
use tokio::task::coop::consume_budget;
use tokio::task::yield_now;

use super::call::{Call, CallStats, Queued, Wake, span};
use super::large_calls::LargeCalls;
use super::{busy_poll, clock, cork};

const MAX_CALLS: usize = 1 << 18;

/// The most calls that the driver takes at once.
const TURN: usize = 1024;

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
    large: LargeCalls,
    pub(crate) stats: Arc<CallStats>,
}

impl Inbox {
    pub(super) fn new(shards: Arc<Shards<Wake>>, timeout: Duration) -> Self {
        Self {
            shards,
            queue: Mutex::default(),
            large: LargeCalls::new(timeout),
            stats: Arc::default(),
        }
    }

    /// Starts a call: here if this node owns its key, and otherwise on the driver's thread.
    /// If it `is_counted`, its error adds to the failed calls.
    pub(crate) fn submit(&self, now: Instant, new: NewCall, is_counted: bool) -> Call {
        let timed = !new.op.waits_for_others();
        let (size, kind) = (new.size(), span::kind(&new.op));
        let pending =
            |permit| Call::pending(timed.then_some(now), self.stats.clone(), is_counted, permit);
        // † Calls that wait for a lock have their turn here, so its holder must not need one.
        let is_large = size > LARGE && !new.op.holds_locks();
        let Ok(permit) = is_large.then(|| self.large.try_enter(size)).transpose() else {
            let (call, wake) = pending(None);
            self.large.wait(self.shards.clone(), Queued { new, wake });
            return call.traced(kind);
        };
        if self.shards.is_local(&new.op) {
            let mut waiting = None;
            let result = self.shards.call(now, new, || {
                let (call, wake) = pending(permit);
                waiting = Some(call);
                Some(wake)
            });
            return match waiting {
                Some(call) => call.traced(kind),
                None => self.stats.ended(result.unwrap_or(Err(Error::Stopped)), is_counted),
            };
        }
        let (call, wake) = pending(permit);
        let mut queue = self.queue.lock();
        if queue.closed {
            return self.stats.ended(Err(Error::Stopped), is_counted);
        }
        if queue.calls.len() >= MAX_CALLS {
            return self.stats.ended(Err(Error::Overloaded), is_counted);
        }
        queue.calls.push_back(Queued { new, wake });
        let driver = cork::to_wake(&mut queue.driver);
        drop(queue);
        driver.into_iter().for_each(Waker::wake);
        call.traced(kind)
    }

    /// Starts a call whose error no caller gets.
    pub(crate) fn submit_uncounted(&self, op: Op) -> Call {
        let now = clock::now();
        self.submit(now, NewCall::new(op, now), false)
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
                self.shards.prefetch(calls.range(batch).map(|call| Upcoming::from(&call.new.op)));
                let now = clock::now();
                calls.drain(batch).for_each(|call| call.start(now, &self.shards));
            }
            calls.shrink_to(TURN);
            // Callers that never pause must not keep the lanes and the leases from running.
            if burst { yield_now().await } else { consume_budget().await }
        }
    }

    /// Starts every call that is queued now.
    pub(crate) fn flush(&self) {
        let calls = mem::take(&mut self.queue.lock().calls);
        calls.into_iter().for_each(|call| call.start(clock::now(), &self.shards));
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
}
