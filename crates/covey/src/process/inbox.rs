//! Calls for other nodes' keys, on their way from callers' threads to the driver's.
//!
//! The driver's thread takes the answer, so it also makes the call. Then all that the core keeps
//! for a call stays in one processor's cache, which costs far less than to share it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

use covey_core::{Error, Instant, Op, Reply};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_CALLS: usize = 1 << 18;

/// The most calls that the driver takes at once.
pub(crate) const TURN: usize = 1024;

pub(crate) struct Queued {
    pub(crate) op: Op,
    pub(crate) began: Instant,
    pub(crate) sender: oneshot::Sender<Result<Reply, Error>>,
}

#[derive(Default)]
struct State {
    calls: VecDeque<Queued>,
    /// Set while the driver waits for calls.
    taker: Option<Waker>,
    closed: bool,
}

#[derive(Default)]
pub(crate) struct Inbox(Mutex<State>);

impl Inbox {
    pub(crate) fn push(&self, call: Queued) -> Result<(), Error> {
        let mut state = self.0.lock();
        if state.closed {
            return Err(Error::Stopped);
        }
        if state.calls.len() >= MAX_CALLS {
            return Err(Error::Overloaded);
        }
        state.calls.push_back(call);
        let taker = state.taker.take();
        drop(state);
        taker.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Waits for calls, and moves those that have gathered to the empty `batch`.
    pub(crate) async fn take(&self, batch: &mut VecDeque<Queued>) {
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if state.calls.is_empty() {
                state.taker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            if state.calls.len() <= TURN {
                mem::swap(&mut state.calls, batch);
            } else {
                batch.extend(state.calls.drain(..TURN));
            }
            Poll::Ready(())
        })
        .await;
    }

    /// The calls that are waiting. With `close`, no more are let in.
    pub(crate) fn drain(&self, close: bool) -> VecDeque<Queued> {
        let mut state = self.0.lock();
        state.closed |= close;
        mem::take(&mut state.calls)
    }
}
