//! Keeps a caller's right to load a key, or its `once` record, alive while its own code runs.

use std::time::Duration;

use covey_core::Op;
use tokio_util::task::AbortOnDropHandle;

use crate::api::raw::Raw;

/// How often a right is renewed.
const BEAT: Duration = Duration::from_millis(500);

/// Repeats `renew` until it is dropped, from the node's own thread: the caller's may be blocked by its work.
pub(super) fn heartbeat(raw: &Raw, renew: Op) -> AbortOnDropHandle<()> {
    let uncounted = raw.uncounted();
    AbortOnDropHandle::new(raw.runtime().spawn(async move {
        loop {
            tokio::time::sleep(BEAT).await;
            // The next beat is the retry.
            let _ = uncounted.call(renew.clone()).await;
        }
    }))
}

/// Makes a call when it is dropped, so that a cancelled or panicking caller gives its right up.
pub(crate) struct Guard {
    raw: Raw,
    give_up: Option<Op>,
    heartbeat: AbortOnDropHandle<()>,
}

impl Guard {
    /// Repeats `renew` until then.
    pub(crate) fn new(raw: &Raw, renew: Op, give_up: Op) -> Self {
        Self { raw: raw.uncounted(), give_up: Some(give_up), heartbeat: heartbeat(raw, renew) }
    }

    /// Gives the right up by `op` instead.
    pub(crate) fn give_up_by(mut self, op: Op) {
        self.give_up = Some(op);
    }

    /// Disarms the guard when there is nothing left to give up.
    pub(crate) fn settle(mut self) {
        self.give_up = None;
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.heartbeat.abort();
        if let Some(give_up) = self.give_up.take() {
            // A call runs to its end without being awaited.
            drop(self.raw.call(give_up));
        }
    }
}
