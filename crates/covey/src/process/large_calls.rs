//! Lets large calls into the core in the order in which they were made, a few at a time.
//!
//! A full lane or owner refuses a try, and each retry sends it whole. So a crowd of large calls
//! would waste the link, and the unlucky ones would time out.

use std::sync::Arc;
use std::time::Duration;

use covey_core::{Error, Shards, Waiter};
use tokio::runtime::Handle;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, TryAcquireError};

use super::call::{Queued, Wake};
use super::clock;

/// The bytes that may be under way. A lane takes as many without refusing any.
pub(crate) const UNDER_WAY: usize = 4 << 20;

const MAX_WAITING: usize = 16_384;

pub(super) struct LargeCalls {
    bytes: Arc<Semaphore>,
    waiting: Arc<Semaphore>,
    timeout: Duration,
    runtime: Handle,
}

/// A call that ends as `Stopped` if its task is dropped, since it has certainly not run.
struct Unstarted(Option<Queued>);

impl Unstarted {
    fn take(&mut self) -> Option<Queued> {
        self.0.take()
    }
}

impl Drop for Unstarted {
    fn drop(&mut self) {
        self.take()
            .into_iter()
            .for_each(|call| call.wake.finish(clock::now(), Err(Error::Stopped)));
    }
}

fn permits(size: usize) -> u32 {
    size.min(UNDER_WAY) as u32
}

impl LargeCalls {
    /// Must be made on the driver's thread.
    pub(super) fn new(timeout: Duration) -> Self {
        let [bytes, waiting] =
            [UNDER_WAY, MAX_WAITING].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { bytes, waiting, timeout, runtime: Handle::current() }
    }

    pub(super) fn try_enter(&self, size: usize) -> Result<OwnedSemaphorePermit, TryAcquireError> {
        self.bytes.clone().try_acquire_many_owned(permits(size))
    }

    /// Starts `call` when its turn comes, unless its deadline comes first.
    pub(super) fn wait(&self, shards: Arc<Shards<Wake>>, call: Queued) {
        let Ok(waiting) = self.waiting.clone().try_acquire_owned() else {
            return call.wake.finish(clock::now(), Err(Error::Overloaded));
        };
        let turn = self.bytes.clone().acquire_many_owned(permits(call.new.size()));
        let (deadline, mut unstarted) = (call.new.began + self.timeout, Unstarted(Some(call)));
        self.runtime.spawn(async move {
            let turn = tokio::time::timeout(deadline - clock::now(), turn).await;
            drop(waiting);
            let Some(mut call) = unstarted.take() else { return };
            let Ok(permit) = turn else {
                return call.wake.finish(clock::now(), Err(Error::Overloaded));
            };
            call.wake.permit = permit.ok();
            call.start(clock::now(), &shards);
        });
    }
}
