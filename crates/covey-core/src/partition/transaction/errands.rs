//! What one partition wants done in another. No thread waits for one shard's lock while it holds
//! another's, so the work is queued here until the first is released.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::protocol::call::op::Op;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::transaction::TxnId;
use crate::protocol::id::PartitionId;

pub(crate) enum Errand {
    Call(Op),
    Confirm { decider: PartitionId, txn: TxnId, participant: PartitionId },
}

impl Errand {
    /// What follows from the reply to an errand's call.
    pub(crate) fn after(op: &Op, reply: &Reply) -> Option<Self> {
        match (op, reply) {
            (&Op::Inquire { txn, participant, .. }, &Reply::Verdict(Some(verdict))) => {
                Some(Self::Call(Op::Resolve {
                    partition: participant,
                    txn,
                    verdict,
                    decider: None,
                }))
            }
            (&Op::Resolve { partition, txn, decider: Some(decider), .. }, _) => {
                Some(Self::Confirm { decider, txn, participant: partition })
            }
            _ => None,
        }
    }
}

#[derive(Default)]
pub(crate) struct Errands {
    any: AtomicBool,
    queue: Mutex<Vec<Errand>>,
}

impl Errands {
    pub(crate) fn add(&self, errands: impl IntoIterator<Item = Errand>) {
        self.queue.lock().extend(errands);
        self.any.store(true, Ordering::Release);
    }

    pub(crate) fn take(&self) -> Option<Vec<Errand>> {
        let any = self.any.load(Ordering::Relaxed) && self.any.swap(false, Ordering::AcqRel);
        any.then(|| std::mem::take(&mut *self.queue.lock()))
    }
}
