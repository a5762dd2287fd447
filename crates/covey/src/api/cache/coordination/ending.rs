//! The write that ends a `once` call, which is retried through an outage.

use std::mem;
use std::time::Duration;

use covey_core::{Action, Error, Op, Step};
use tokio::time::{sleep, timeout};
use tokio_util::task::task_tracker::TaskTrackerToken;

use crate::api::raw::Raw;
use crate::process::call::Call;

const RETRY_EVERY: Duration = Duration::from_millis(500);
const RETRY_FOR: Duration = Duration::from_secs(10 * 60);

/// The write that a call owes its record. Once this is dropped, it is made in the background.
pub(super) struct Ending {
    raw: Raw,
    /// Alternatives, the best first. Each applies only while the record is this call's, so a late or
    /// repeated one changes nothing.
    writes: Vec<Step>,
    run: TaskTrackerToken,
}

impl Ending {
    /// Fails if the process is shutting down.
    pub(super) fn new(raw: &Raw) -> Result<Self, Error> {
        let run = raw.counted(raw.process().runs.begin())?;
        Ok(Self { raw: raw.clone(), writes: Vec::new(), run })
    }

    /// Owes the first of `writes` that the cluster takes, in place of what was owed.
    pub(super) fn owe(&mut self, writes: impl IntoIterator<Item = Step>) {
        self.writes = Vec::from_iter(writes);
    }

    /// Tries the write now.
    pub(super) async fn write(&mut self) -> Result<(), Error> {
        write_first(&mut self.writes, |op| self.raw.call(op)).await
    }
}

impl Drop for Ending {
    fn drop(&mut self) {
        let mut writes = mem::take(&mut self.writes);
        let Some(best) = writes.first() else { return };
        // At once, so that it goes ahead of the caller's next call.
        drop(self.raw.uncounted().call(best.clone().into()));
        let Some(room) = self.raw.process().runs.reserve(writes.iter().map(size).sum()) else {
            return tracing::warn!("too many `once` records await a retry; one may stay in doubt");
        };
        // Not a `Raw`, which would keep the node or client running.
        let (process, run) = (self.raw.driver.process.clone(), self.run.clone());
        let call = move |op| process.inbox.submit_uncounted(op);
        self.raw.runtime().spawn(async move {
            let _held = (room, run);
            let retries = async {
                while write_first(&mut writes, &call).await.is_err_and(|it| it.is_transient()) {
                    sleep(RETRY_EVERY).await;
                }
            };
            if timeout(RETRY_FOR, retries).await.is_err() {
                tracing::warn!("a `once` record could not be reached, and stays in doubt");
            }
        });
    }
}

/// Leaves in `writes` what is still worth trying, and gives the last error that it met.
async fn write_first(writes: &mut Vec<Step>, call: impl Fn(Op) -> Call) -> Result<(), Error> {
    let mut result = Ok(());
    while let Some(write) = writes.first() {
        match call(write.clone().into()).await {
            Ok(_) => writes.clear(),
            Err(error) if error.is_transient() => return Err(error),
            Err(error) => {
                writes.remove(0);
                result = Err(error);
            }
        }
    }
    result
}

fn size(step: &Step) -> usize {
    step.key.len() + if let Action::Put { value, .. } = &step.action { value.len() } else { 0 }
}
