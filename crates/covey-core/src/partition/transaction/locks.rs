//! The lock table: for each key, those who hold it and then those who wait, in their order of arrival.
//!
//! Deadlocks are broken by wound-wait. A waiter that holds other locks *presses*: it wounds the
//! holders that are younger than itself.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bytes::Bytes;
use smallvec::SmallVec;

use crate::protocol::call::transaction::{Mode, TxnId};
use crate::shrink::Shrink;

/// Distinct keys, each with the mode in which it is wanted.
pub(crate) type Wants = SmallVec<[(Bytes, Mode); 1]>;

#[derive(Clone, Copy, PartialEq)]
enum Claimant {
    Holder(TxnId),
    /// A holder that has an intent.
    Prepared(TxnId),
    /// The waiting call with this number, and the oldest transaction that presses through it.
    Waiter(u64, Option<TxnId>),
}

#[derive(Clone, Copy)]
struct Claim {
    by: Claimant,
    mode: Mode,
}

impl Claim {
    fn holder(&self) -> Option<TxnId> {
        match self.by {
            Claimant::Holder(txn) | Claimant::Prepared(txn) => Some(txn),
            Claimant::Waiter(..) => None,
        }
    }

    fn waiter(&self) -> Option<u64> {
        if let Claimant::Waiter(number, _) = self.by { Some(number) } else { None }
    }

    fn pressure(&self) -> Option<TxnId> {
        if let Claimant::Waiter(_, pressure) = self.by { pressure } else { None }
    }
}

#[derive(Default)]
pub(crate) struct LockTable {
    keys: BTreeMap<Bytes, SmallVec<[Claim; 1]>>,
    /// The keys whose claims have changed while others wait.
    stirred: VecDeque<Bytes>,
}

impl LockTable {
    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn shrink(&mut self) {
        self.keys.shrink();
        self.stirred.shrink();
    }

    fn claims(&self, key: &[u8]) -> &[Claim] {
        self.keys.get(key).map_or(&[], |claims| claims)
    }

    pub(crate) fn holders(&self, key: &[u8]) -> impl Iterator<Item = TxnId> {
        self.claims(key).iter().map_while(Claim::holder)
    }

    /// † Such a key neither expires nor is evicted.
    pub(crate) fn is_held(&self, key: &[u8]) -> bool {
        self.holders(key).next().is_some()
    }

    /// † Such a key cannot be read: its change may have been committed elsewhere already.
    pub(crate) fn has_intent(&self, key: &[u8]) -> bool {
        let first = self.claims(key).first();
        matches!(first, Some(Claim { by: Claimant::Prepared(_), mode: Mode::Exclusive }))
    }

    pub(crate) fn holds(&self, txn: TxnId, key: &[u8], mode: Mode) -> bool {
        let mut held = self.claims(key).iter().take_while(|claim| claim.holder().is_some());
        held.any(|claim| claim.holder() == Some(txn) && claim.mode >= mode)
    }

    /// Whether the waiter `number`, or else a newcomer, conflicts with nobody before it.
    pub(crate) fn is_turn_of(&self, number: Option<u64>, wants: &Wants) -> bool {
        wants.iter().all(|(key, mode)| {
            let claims = self.claims(key).iter();
            let mut before = claims.take_while(|it| number.is_none() || it.waiter() != number);
            before.all(|claim| claim.mode.max(*mode) == Mode::Shared)
        })
    }

    pub(crate) fn hold(&mut self, txn: TxnId, key: &Bytes, mode: Mode) {
        let claim = Claim { by: Claimant::Holder(txn), mode };
        self.keys.entry(key.clone()).or_default().insert(0, claim);
    }

    /// Takes the place of the transaction's lock, if it has one.
    pub(crate) fn prepare(&mut self, txn: TxnId, key: &Bytes, mode: Mode) {
        let claims = self.keys.entry(key.clone()).or_default();
        let claim = Claim { by: Claimant::Prepared(txn), mode };
        match claims.iter_mut().find(|claim| claim.holder() == Some(txn)) {
            Some(held) => *held = claim,
            None => claims.insert(0, claim),
        }
    }

    pub(crate) fn release(&mut self, txn: TxnId, key: &Bytes) {
        self.remove(key, |claim| claim.holder() == Some(txn));
    }

    /// The waiters that cannot run before the locks on `held` end, directly or through each other.
    pub(crate) fn kept_waiting<'a>(
        &self,
        held: &[Bytes],
        wants_of: impl Fn(u64) -> Option<&'a Wants>,
    ) -> BTreeSet<u64> {
        let blocked = |key| self.claims(key).iter().skip_while(|it| it.mode == Mode::Shared);
        let direct = held.iter().flat_map(|key| blocked(key)).filter_map(Claim::waiter);
        let mut found = BTreeSet::from_iter(direct);
        let mut unvisited = Vec::from_iter(found.iter().copied());
        while let Some(number) = unvisited.pop() {
            for (key, _) in wants_of(number).into_iter().flatten() {
                let waiters = self.claims(key).iter().filter_map(Claim::waiter);
                let next = waiters.skip_while(|&other| other != number).nth(1);
                unvisited.extend(next.filter(|&next| found.insert(next)));
            }
        }
        found
    }

    /// Adds a waiter, behind all but those that it `passes`. One that presses for one key also passes the
    /// younger ones that press. It would wound each as it came to hold the key, and so waste its turn.
    pub(crate) fn enqueue(
        &mut self,
        number: u64,
        pressure: Option<TxnId>,
        wants: &Wants,
        passes: &BTreeSet<u64>,
    ) {
        let is_passed = |claim: &&Claim| claim.waiter().is_some_and(|it| passes.contains(&it));
        for (key, mode) in wants {
            let claim = Claim { by: Claimant::Waiter(number, pressure), mode: *mode };
            let claims = self.keys.entry(key.clone()).or_default();
            let last = claims.len() - claims.iter().rev().take_while(is_passed).count();
            let age = pressure.filter(|_| wants.len() == 1);
            let is_younger =
                |it: &Claim| age.zip(it.pressure()).is_some_and(|(age, other)| age < other);
            claims.insert(claims[..last].iter().position(is_younger).unwrap_or(last), claim);
            self.stirred.extend(pressure.map(|_| key.clone()));
        }
    }

    pub(crate) fn dequeue(&mut self, number: u64, wants: &Wants) {
        wants.iter().for_each(|(key, _)| self.remove(key, |claim| claim.waiter() == Some(number)));
    }

    fn remove(&mut self, key: &Bytes, is_it: impl Fn(&Claim) -> bool) {
        let Some(claims) = self.keys.get_mut(key) else { return };
        if let Some(at) = claims.iter().position(is_it) {
            claims.remove(at);
        }
        match claims.last() {
            None => drop(self.keys.remove(key)),
            Some(last) => self.stirred.extend(last.waiter().map(|_| key.clone())),
        }
    }

    /// A key for which a waiter's turn may have come, or whose holder may have to be wounded.
    pub(crate) fn next_stirred(&mut self) -> Option<Bytes> {
        self.stirred.pop_front()
    }

    /// The waiters that nobody keeps from `key`.
    pub(crate) fn first_waiters(&self, key: &[u8]) -> impl Iterator<Item = u64> {
        let claims = self.claims(key);
        let sharers = claims.iter().take_while(|claim| claim.mode == Mode::Shared).count();
        claims.iter().take(sharers.max(1)).filter_map(Claim::waiter)
    }

    /// The holders of `key` that keep an older transaction waiting.
    pub(crate) fn wounded(&self, key: &[u8]) -> SmallVec<[TxnId; 1]> {
        let blocked = self.claims(key).iter().skip_while(|claim| claim.mode == Mode::Shared);
        let oldest = blocked.filter_map(Claim::pressure).min();
        self.holders(key).filter(|&holder| oldest.is_some_and(|oldest| oldest < holder)).collect()
    }

    /// Lets a waiter for several keys press for those behind it. They wait for all that it waits for.
    pub(crate) fn pass_pressure_on(&mut self, number: u64, wants: &Wants) {
        let behind = wants.iter().flat_map(|(key, _)| {
            self.claims(key).iter().skip_while(|claim| claim.waiter() != Some(number))
        });
        let Some(oldest) = behind.filter_map(Claim::pressure).min() else { return };
        for (key, _) in wants {
            let claims = self.keys.get_mut(key).into_iter().flatten();
            for claim in claims.filter(|claim| claim.waiter() == Some(number)) {
                claim.by = Claimant::Waiter(number, Some(oldest));
                self.stirred.push_back(key.clone());
            }
        }
    }
}
