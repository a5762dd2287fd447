//! What transactions need of a process as a whole.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::api::Shards;
use crate::client::calls::NewCall;
use crate::host::{Job, Waiter};
use crate::partition::transaction::errands::Errand;
use crate::protocol::call::transaction::TxnId;
use crate::protocol::limits;
use crate::time::Instant;

impl<W: Waiter> Shards<W> {
    /// Lets other members forward transactions to this one. `run` is called under a lock, so it must
    /// not call back into the core. Only the first such function counts.
    pub fn take_jobs(&self, run: impl Fn(Job) + Send + Sync + 'static) {
        _ = self.common.shared.jobs.set(Box::new(run));
    }

    /// Follows a step of the host's clock, which is now at this time since 1970.
    pub fn set_wall_clock(&self, now: Instant, wall_clock: Duration) {
        self.common.shared.set_wall_clock(now, wall_clock);
    }

    /// How many of its partitions have a lock, a waiting call, an intent or a decision.
    pub fn transaction_traces(&self) -> usize {
        self.all.iter().filter(|shard| shard.lock().partition.has_transactions()).count()
    }

    pub(crate) fn wall_clock(&self, now: Instant) -> Duration {
        self.common.shared.wall_clock(now)
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.common.timeout
    }

    /// The name for a new attempt at a transaction that `started` then.
    pub(crate) fn new_txn(&self, started: u64) -> TxnId {
        TxnId { started, nonce: self.next_nonce.fetch_add(1, Relaxed) }
    }

    /// Does what partitions want of each other. No shard may be locked.
    pub(crate) fn run_errands(&self, now: Instant) {
        while let Some(errands) = self.common.shared.errands.take() {
            errands.into_iter().for_each(|errand| self.run_errand(now, errand));
        }
    }

    fn run_errand(&self, now: Instant, errand: Errand) {
        match errand {
            Errand::Call(op) => {
                if let Ok(partition) = limits::partition_for(&op, self.partitions()) {
                    self.lock(partition).start(now, &self.common, NewCall::new(op, now), || None);
                }
            }
            Errand::Confirm { decider, .. } if decider.0 >= self.partitions() => {}
            Errand::Confirm { decider, txn, participant } => {
                self.lock(decider).act(now, &self.common, |partition, cx| {
                    partition.owner(cx).map(|mut owner| owner.confirmed(cx, txn, participant))
                });
            }
        }
    }
}
