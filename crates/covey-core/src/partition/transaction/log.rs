//! What two-phase commit replicates: a participant's intents, and a decider's decisions.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::protocol::call::transaction::TxnId;
use crate::protocol::change::{Change, Changes, Intent, Progress};
use crate::protocol::id::PartitionId;
use crate::shrink::Shrink;
use crate::store::catalog::Catalog;
use crate::store::reserved::Reserved;
use crate::time::Instant;

pub(crate) struct Prepared {
    pub(crate) intent: Arc<Intent>,
    pub(crate) since: Instant,
    /// When an owner last asked for its verdict, and whether that was to abort it.
    pub(crate) asked: (Instant, bool),
    /// How much of it is applied, once it is known to have committed. No verdict counts after that.
    pub(crate) applied: Option<Progress>,
    _room: Reserved,
}

impl Prepared {
    /// Its next changes, of up to `room` elements, and where they end if more follow.
    pub(crate) fn next_slice(&self, now: Instant, mut room: usize) -> (Changes, Option<Progress>) {
        let (mut slice, mut at) = (Changes::new(), self.applied.unwrap_or_default());
        for change in self.intent.changes.iter().skip(at.change) {
            if room == 0 && change.elements() > 0 {
                return (slice, Some(at));
            }
            slice.push(change.clone().aged(now - self.since));
            if let Some(Change::Edit { edits, replace, .. }) = slice.last_mut() {
                (*edits, *replace) = (edits.skip(at.edits, at.offset), *replace && at.edits == 0);
                if let Some((first, _)) = edits.split(room) {
                    (at.edits, at.offset) = (at.edits + room, at.offset + first.byte_len());
                    *edits = first;
                    return (slice, Some(at));
                }
                room -= edits.len();
            }
            at = Progress { change: at.change + 1, ..Progress::default() };
        }
        (slice, None)
    }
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

    pub(crate) fn shrink(&mut self) {
        self.intents.shrink();
        self.decisions.shrink();
    }

    pub(crate) fn apply(&mut self, now: Instant, catalog: &Catalog, change: &Change) {
        match change {
            Change::Prepare(intent, age) => {
                let _room = Reserved::for_changes(catalog, &intent.changes);
                let prepared = Prepared {
                    intent: intent.clone(),
                    since: now - *age,
                    asked: (now, false),
                    applied: None,
                    _room,
                };
                self.intents.insert(intent.txn, prepared);
            }
            Change::Applied(txn, progress) => {
                self.intents.entry(*txn).and_modify(|it| it.applied = Some(*progress));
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
        let applied =
            self.intents.iter().filter_map(|(txn, it)| Some(Change::Applied(*txn, it.applied?)));
        intents.chain(applied).chain(decisions)
    }
}
