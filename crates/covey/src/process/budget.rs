//! The one budget for callers' requests and replies in flight, on every port of a node.
//!
//! Room is reserved before a request is read or a reply is built. Those who wait for it do so in
//! order, and one at a time may overdraw it, so they cannot deadlock on what each already holds.
//!
//! † The links between nodes never draw on it. They carry membership, replication and the answers
//! that free it. Nor do small frames, such as a client's acknowledgements.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use tokio::sync::{Mutex, Notify};

/// The bytes in flight, and their limit.
#[derive(Debug)]
pub struct Budget {
    limit: usize,
    used: AtomicUsize,
    is_overdrawn: AtomicBool,
    waiters: AtomicUsize,
    /// The first waiter holds this, and the others queue for it.
    first: Mutex<()>,
    freed: Notify,
}

/// Some of a [`Budget`], until it is dropped.
#[derive(Debug)]
pub struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
    overdraws: bool,
}

impl Budget {
    /// That of a node with this `memory` setting.
    pub(super) fn new(memory: u64) -> Arc<Self> {
        Arc::new(Self {
            limit: (memory / 8 * 3).max(24 << 20).try_into().unwrap_or(usize::MAX / 2),
            used: AtomicUsize::new(0),
            is_overdrawn: AtomicBool::new(false),
            waiters: AtomicUsize::new(0),
            first: Mutex::new(()),
            freed: Notify::new(),
        })
    }

    /// An empty reservation.
    pub fn reservation(self: &Arc<Self>) -> Reservation {
        Reservation { budget: self.clone(), bytes: 0, overdraws: false }
    }

    /// Its size in bytes.
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(SeqCst)
    }

    /// The bytes that are not reserved.
    pub fn left(&self) -> usize {
        self.limit.saturating_sub(self.used())
    }

    /// Whether what is left should be kept for callers that have nothing in flight yet.
    pub fn is_crowded(&self) -> bool {
        self.used() > self.limit / 4
    }

    /// Whether to refuse even the replies that cannot wait for room. They may take up to a quarter more
    /// than the limit, so those who can wait never keep them out. A call gets more of that with
    /// each of its `tries`, so the oldest goes first.
    pub(crate) fn is_spent(&self, tries: u16) -> bool {
        self.used() > self.limit + self.limit / 1024 * usize::from(tries.min(224) + 32)
    }

    /// Whether anyone waits for room.
    pub fn is_awaited(&self) -> bool {
        self.waiters.load(SeqCst) > 0
    }
}

impl Reservation {
    /// The budget that it is from.
    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    /// Its size.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Changes its size whatever the limit, to give room back or to count what exists already.
    pub fn set(&mut self, bytes: usize) {
        let (budget, was) = (&self.budget, std::mem::replace(&mut self.bytes, bytes));
        if bytes != was {
            budget.used.fetch_add(bytes.wrapping_sub(was), SeqCst);
        }
        if bytes < was {
            if self.overdraws && (bytes == 0 || budget.used() <= budget.limit) {
                self.overdraws = false;
                budget.is_overdrawn.store(false, SeqCst);
            }
            if budget.is_awaited() {
                budget.freed.notify_one();
            }
        }
    }

    /// Grows to at least `bytes` if there is room and nobody waits. Tells whether it is that large.
    pub fn try_grow(&mut self, bytes: usize) -> bool {
        bytes <= self.bytes || (!self.budget.is_awaited() && self.grow_within_limit(bytes))
    }

    fn grow_within_limit(&mut self, bytes: usize) -> bool {
        let Budget { used, limit, .. } = &*self.budget;
        let grown = |used: usize| Some(used + (bytes - self.bytes)).filter(|used| used <= limit);
        let fits = used.fetch_update(SeqCst, SeqCst, grown).is_ok();
        if fits {
            self.bytes = bytes;
        }
        fits
    }

    /// Grows to at least `bytes`, when its turn comes.
    pub async fn grow(&mut self, bytes: usize) {
        if self.try_grow(bytes) {
            return;
        }
        if !self.overdraws {
            let budget = self.budget.clone();
            let _waiter = Waiter::new(&budget.waiters);
            let _first = budget.first.lock().await;
            while !self.overdraws && !self.grow_within_limit(bytes) {
                self.overdraws = !budget.is_overdrawn.swap(true, SeqCst);
                if !self.overdraws {
                    budget.freed.notified().await;
                }
            }
        }
        self.set(bytes);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Counts as waiting until it is dropped.
struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a AtomicUsize) -> Self {
        waiters.fetch_add(1, SeqCst);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt as _;

    use super::*;

    #[test]
    fn one_at_a_time_may_overdraw_and_the_rest_wait_in_order() {
        let budget = Budget::new(0);
        let limit = budget.limit();
        let [mut first, mut second, mut third, mut fourth] = [(); 4].map(|()| budget.reservation());
        assert!(first.try_grow(limit - 1) && !second.try_grow(2));
        assert!(second.grow(limit).now_or_never().is_some());
        assert!(second.grow(2 * limit).now_or_never().is_some(), "it keeps its overdraft");

        let mut waiting = Box::pin(third.grow(limit));
        assert!(waiting.as_mut().now_or_never().is_none());
        drop(second);
        assert!(!fourth.try_grow(1), "there is room, but another came first");
        assert!(waiting.now_or_never().is_some());
        drop((first, third));
        assert_eq!((budget.used(), budget.is_awaited()), (0, false));
    }

    #[tokio::test]
    async fn holders_that_all_need_more_do_not_deadlock() {
        let budget = Budget::new(0);
        let step = budget.limit() / 10;
        let holder = || async {
            let mut reservation = budget.reservation();
            for steps in 1..=8 {
                reservation.grow(steps * step).await;
                assert!(budget.used() <= 18 * step + 10);
                tokio::task::yield_now().await;
            }
        };
        futures_util::future::join_all((0..50).map(|_| holder())).await;
        assert_eq!(budget.used(), 0);
    }
}
