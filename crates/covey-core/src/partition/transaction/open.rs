//! The transactions that hold locks in a partition and are not prepared, and the calls that wait.

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

use super::locks::{LockTable, Wants};
use crate::link::Origin;
use crate::partition::context::Context;
use crate::partition::evaluate::Draft;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::transaction::TxnId;
use crate::protocol::message::{Answer, Header};
use crate::shrink::Shrink;
use crate::store::reserved::Reserved;
use crate::time::Instant;

pub(crate) struct Open {
    /// Where its coordinator runs. † A call over any other link may repeat one whose reply was lost.
    pub(super) coordinator: Origin,
    pub(super) since: Instant,
    pub(super) until: Instant,
    pub(super) keys: Vec<Bytes>,
    pub(super) draft: Draft,
    pub(super) room: Reserved,
    /// The call that it was forwarded by, which is answered when it ends.
    pub(super) forwarded: Option<Box<(Origin, Header)>>,
    pub(super) paused: Option<Box<Paused>>,
}

/// A call whose evaluation goes in slices. `header` is as it was at `since`.
pub(super) struct Paused {
    pub(super) header: Header,
    pub(super) op: Op,
    pub(super) since: Instant,
}

impl Open {
    /// Why it cannot go on, if so. Its coordinator, or whoever waits for that, may have died.
    pub(super) fn lapse(&self, cx: &Context) -> Option<Error> {
        let remote = self.forwarded.as_ref().map_or(&self.coordinator, |call| &call.0);
        // A client sends signs of life only while it holds a lock, so its silence counts from the grant.
        // A member's counts from its last heartbeat. Otherwise each queued call of a dead member would
        // block the key for the whole period in its turn.
        let is_silent = remote.remote().is_some_and(|link| {
            let since = if link.id().is_client() { self.since } else { Instant::ZERO };
            link.last_heard.get().max(since) + cx.shared.suspicion * 2 / 3 < cx.now
        });
        // A paused call goes on without its caller.
        let is_silent = is_silent && self.paused.is_none();
        if self.until <= cx.now {
            Some(Error::Timeout)
        } else {
            (remote.is_closed() || is_silent).then_some(Error::Conflict)
        }
    }
}

/// A call that waits for a lock or an intent.
pub(super) struct Parked {
    pub(super) origin: Origin,
    pub(super) header: Header,
    pub(super) op: Op,
    pub(super) since: Instant,
    pub(super) wants: Wants,
    pub(super) _room: Reserved,
}

#[derive(Default)]
pub(crate) struct Transactions {
    pub(crate) locks: LockTable,
    pub(super) open: BTreeMap<TxnId, Open>,
    /// The calls that wait in the lock table, by their numbers there.
    pub(super) queued: BTreeMap<u64, Parked>,
    pub(super) last_number: u64,
    /// Reads and wide calls take no locks. Those that wait are tried again whenever one is released.
    pub(super) blocked: VecDeque<Parked>,
    pub(super) has_released: bool,
}

impl Transactions {
    pub(crate) fn is_empty(&self) -> bool {
        self.locks.is_empty() && self.open.is_empty() && self.blocked.is_empty()
    }

    pub(crate) fn shrink(&mut self) {
        self.locks.shrink();
        self.open.shrink();
        self.queued.shrink();
        self.blocked.shrink();
    }

    /// † Such a key's value must stay in memory: a later slice cannot wait for the disk.
    pub(crate) fn is_paused_on(&self, key: &[u8]) -> bool {
        self.locks.holders(key).any(|txn| self.open.get(&txn).is_some_and(|it| it.paused.is_some()))
    }

    pub(super) fn release<'a>(&mut self, txn: TxnId, keys: impl IntoIterator<Item = &'a Bytes>) {
        keys.into_iter().for_each(|key| self.locks.release(txn, key));
        self.has_released = true;
    }

    /// Ends a transaction's locks, and drops its draft.
    pub(super) fn abort(&mut self, cx: &mut Context, txn: TxnId, why: &Error) {
        if let Some(open) = self.open.remove(&txn) {
            self.discard(cx, txn, open, Err(why.clone()));
        }
    }

    pub(super) fn discard(
        &mut self,
        cx: &mut Context,
        txn: TxnId,
        open: Open,
        why: Result<Reply, Error>,
    ) {
        self.release(txn, &open.keys);
        if let Some(Paused { header, op, .. }) = open.paused.as_deref() {
            // A lone write knows no conflict, and is simply tried again. No earlier try of it has run.
            let is_over = matches!(op, Op::Part(_)) || why == Err(Error::Timeout);
            let answer = if is_over { Answer::Done(why.clone()) } else { Answer::NotApplied };
            cx.answer(&open.coordinator, header.id, answer);
        }
        if let Some((origin, header)) = open.forwarded.as_deref() {
            cx.answer(origin, header.id, Answer::Done(why));
        }
    }

    /// † Aborts the holders of the keys that are about to change without a lock.
    pub(crate) fn abort_holders(&mut self, cx: &mut Context, changes: impl Fn(&[u8]) -> bool) {
        let holders = self.open.iter().filter(|(_, open)| open.keys.iter().any(|key| changes(key)));
        for txn in Vec::from_iter(holders.map(|(&txn, _)| txn)) {
            self.abort(cx, txn, &Error::Conflict);
        }
    }

    /// Ends all, as the term stops serving.
    pub(crate) fn stop(&mut self, cx: &mut Context) {
        while let Some((txn, open)) = self.open.pop_first() {
            self.discard(cx, txn, open, Err(Error::Conflict));
        }
        let Self { queued, blocked, .. } = std::mem::take(self);
        for call in queued.into_values().chain(blocked) {
            cx.answer(&call.origin, call.header.id, Answer::NotApplied);
        }
    }
}
