//! What two-phase commit replicates: a participant's intents, and a decider's decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::protocol::call::transaction::TxnId;
use crate::protocol::change::{Change, Intent};
use crate::protocol::id::PartitionId;
use crate::store::catalog::Catalog;
use crate::store::reserved::Reserved;
use crate::time::Instant;

pub(crate) struct Prepared {
    pub(crate) intent: Arc<Intent>,
    pub(crate) since: Instant,
    /// When an owner last asked for its verdict, and whether that was to abort it.
    pub(crate) asked: (Instant, bool),
    _room: Reserved,
}

pub(crate) struct Decision {
    /// The participants that are not known to have committed their resolution.
    pub(crate) unconfirmed: Vec<PartitionId>,
    /// When an owner tells them next.
    pub(crate) tell_at: Instant,
}

/// A transaction without a decision has not committed, or has no intent left.
#[derive(Default)]
pub(crate) struct TransactionLog {
    pub(crate) intents: BTreeMap<TxnId, Prepared>,
    pub(crate) decisions: BTreeMap<TxnId, Decision>,
}

impl TransactionLog {
    pub(crate) fn is_empty(&self) -> bool {
        self.intents.is_empty() && self.decisions.is_empty()
    }

    pub(crate) fn apply(&mut self, now: Instant, catalog: &Catalog, change: &Change) {
        match change {
            Change::Prepare(intent, age) => {
                let _room = Reserved::for_changes(catalog, &intent.changes);
                let prepared = Prepared {
                    intent: intent.clone(),
                    since: now - *age,
                    asked: (now, false),
                    _room,
                };
                self.intents.insert(intent.txn, prepared);
            }
            Change::Resolved(txn) => drop(self.intents.remove(txn)),
            Change::Decide(txn, participants) => {
                let decision = Decision { unconfirmed: participants.clone(), tell_at: now };
                self.decisions.insert(*txn, decision);
            }
            Change::Forget(txn) => drop(self.decisions.remove(txn)),
            _ => {}
        }
    }

    pub(crate) fn snapshot(&self, now: Instant) -> impl Iterator<Item = Change> {
        let intents =
            self.intents.values().map(move |it| Change::Prepare(it.intent.clone(), now - it.since));
        let decisions =
            self.decisions.iter().map(|(txn, it)| Change::Decide(*txn, it.unconfirmed.clone()));
        intents.chain(decisions)
    }
}
