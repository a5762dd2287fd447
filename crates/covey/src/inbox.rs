//! Calls for other nodes' keys, on their way from callers' threads to the driver's.
//!
//! The driver's thread takes the answer, so it also makes the call. Then all that the core keeps
//! for a call stays in one processor's cache, which costs far less than to share it.

use std::future::poll_fn;
use std::mem;
use std::task::{Poll, Waker};

use covey_core::{Error, Instant, Op, Reply};
use parking_lot::Mutex;
use tokio::sync::oneshot;

const MAX_CALLS: usize = 1 << 18;

pub(crate) struct Queued {
    pub(crate) op: Op,
    pub(crate) began: Instant,
    pub(crate) sender: oneshot::Sender<Result<Reply, Error>>,
}

#[derive(Default)]
struct State {
    calls: Vec<Queued>,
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
        state.calls.push(call);
        let taker = state.taker.take();
        drop(state);
        taker.into_iter().for_each(Waker::wake);
        Ok(())
    }

    /// Waits for calls, and exchanges all that have gathered for the empty `batch`.
    pub(crate) async fn take(&self, batch: &mut Vec<Queued>) {
        poll_fn(|cx| {
            let mut state = self.0.lock();
            if state.calls.is_empty() {
                state.taker = Some(cx.waker().clone());
                return Poll::Pending;
            }
            mem::swap(&mut state.calls, batch);
            Poll::Ready(())
        })
        .await;
    }

    /// The calls that are waiting. With `close`, no more are let in.
    pub(crate) fn drain(&self, close: bool) -> Vec<Queued> {
        let mut state = self.0.lock();
        state.closed |= close;
        mem::take(&mut state.calls)
    }
}
