//! One connection's part of the node's budget for requests and replies in flight.

use covey::raw::{Budget, Raw, Reservation};

/// What a connection may hold without drawing on the budget, so small commands never wait for it.
const FREE: usize = 32 * 1024;

/// It reserves in steps of this size.
const STEP: usize = 8 * 1024;

/// Each method takes all the bytes that the connection holds, or is about to.
pub(crate) struct Allowance(Reservation);

fn drawn(held: usize) -> usize {
    held.saturating_sub(FREE).next_multiple_of(STEP)
}

impl Allowance {
    pub(crate) fn new(raw: &Raw) -> Self {
        Self(raw.budget().reservation())
    }

    pub(crate) fn budget(&self) -> &Budget {
        self.0.budget()
    }

    pub(crate) fn covers(&self, held: usize) -> bool {
        held <= FREE + self.0.bytes()
    }

    pub(crate) fn is_drawn(&self) -> bool {
        self.0.bytes() > 0
    }

    /// Whether it has something that others wait for.
    pub(crate) fn is_in_the_way(&self) -> bool {
        self.is_drawn() && self.budget().is_awaited()
    }

    /// Gives back what it does not need, or counts what is there already.
    pub(crate) fn settle(&mut self, held: usize) {
        self.0.set(drawn(held));
    }

    pub(crate) fn try_cover(&mut self, held: usize) -> bool {
        self.0.try_grow(drawn(held))
    }

    pub(crate) async fn cover(&mut self, held: usize) {
        self.0.grow(drawn(held)).await;
    }
}
