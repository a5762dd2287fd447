//! A simulated process, as a coordinator uses it.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use covey_core::{Caller, Error, Instant, NewCall, Op, Reply, Shards};
use parking_lot::Mutex;

use crate::world::process::Waiting;

/// What a process shares with its tasks.
#[derive(Default)]
pub(crate) struct Runtime {
    /// The world's time, and the process's own.
    pub(crate) now: Cell<(Duration, Instant)>,
    /// A process that has ended sends nothing, not even as its tasks are dropped.
    pub(crate) has_ended: Cell<bool>,
    /// How long the task that was polled last wants to sleep.
    pub(crate) sleep: Cell<Option<Duration>>,
}

/// What a task makes its calls through.
#[derive(Clone)]
pub struct SimCaller {
    pub(crate) shards: Arc<Shards<Waiting>>,
    pub(crate) runtime: Rc<Runtime>,
    pub(crate) room: Option<u32>,
}

/// A call's result, and the task that waits for it.
#[derive(Clone, Default)]
pub struct Promise(Arc<Mutex<PromiseState>>);

#[derive(Default)]
struct PromiseState {
    result: Option<Result<Reply, Error>>,
    waker: Option<Waker>,
}

impl Promise {
    pub(crate) fn fulfil(&self, result: Result<Reply, Error>) {
        let mut state = self.0.lock();
        state.result = Some(result);
        state.waker.take().into_iter().for_each(Waker::wake);
    }
}

impl Future for Promise {
    type Output = Result<Reply, Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context) -> Poll<Self::Output> {
        let mut state = self.0.lock();
        state.waker = Some(cx.waker().clone());
        state.result.take().map_or(Poll::Pending, Poll::Ready)
    }
}

impl SimCaller {
    /// Lets the world go on for a while.
    pub async fn sleep(&self, duration: Duration) {
        let until = self.world_time() + duration;
        poll_fn(|_| {
            let left = until.checked_sub(self.world_time()).filter(|left| !left.is_zero());
            self.runtime.sleep.set(left);
            if left.is_some() { Poll::Pending } else { Poll::Ready(()) }
        })
        .await
    }

    /// Makes a call outside any transaction. A near copy may answer it.
    pub async fn call(&self, op: Op) -> Result<Reply, Error> {
        if let Op::Get { key } = &op
            && let Some(value) = self.shards.peek(self.now(), key)
        {
            return Ok(Reply::Value(value));
        }
        self.start(NewCall::new(op, self.now())).await
    }

    /// The true time, which no process knows. It is for checkers.
    pub fn world_time(&self) -> Duration {
        self.runtime.now.get().0
    }
}

impl Caller for SimCaller {
    type Waiter = Waiting;
    type Call = Promise;

    fn shards(&self) -> &Shards<Waiting> {
        &self.shards
    }

    fn now(&self) -> Instant {
        self.runtime.now.get().1
    }

    fn start(&self, call: NewCall) -> Promise {
        let promise = Promise::default();
        let waiting = || Some(Waiting::Task(promise.clone()));
        if !self.runtime.has_ended.get()
            && let Some(result) = self.shards.call(self.now(), call, waiting)
        {
            promise.fulfil(result);
        }
        promise
    }

    fn room(&self) -> Option<u32> {
        self.room
    }
}
