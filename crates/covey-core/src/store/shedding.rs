//! The victims that a follower has named to their owner. They count as gone until it answers.

use std::sync::Arc;

use super::catalog::Catalog;
use super::counters::{Counters, Gauge};
use super::disk::Tier;
use super::eviction::Victim;
use super::room::Relief;
use crate::protocol::class::{ByClass, Class};

/// Victims of one cache, which count as gone until this is dropped.
pub(crate) struct Shedding {
    counters: Arc<Counters>,
    /// The disk, if it is room there that they free.
    tier: Option<Arc<Tier>>,
    bytes: ByClass<u64>,
}

impl Shedding {
    /// `None` if there are no victims.
    pub(crate) fn new(catalog: &Catalog, relief: Relief, victims: &[Victim]) -> Option<Self> {
        let counters = catalog.of(&victims.first()?.key).counters.clone();
        let mut bytes = ByClass::default();
        victims.iter().for_each(|victim| bytes[victim.class] += victim.bytes);
        let tier = catalog.tier.clone().filter(|_| relief == Relief::FreeDisk);
        let shedding = Self { counters, tier, bytes };
        shedding.count(Gauge::add);
        Some(shedding)
    }

    fn count(&self, change: fn(&Gauge, u64)) {
        if let Some(tier) = &self.tier {
            return change(&tier.shedding, self.bytes.sum());
        }
        for tally in [&self.counters.tally, &self.counters.node.tally] {
            Class::ALL
                .into_iter()
                .for_each(|class| change(&tally.shedding[class], self.bytes[class]));
        }
    }
}

impl Drop for Shedding {
    fn drop(&mut self) {
        self.count(Gauge::sub);
    }
}

impl Catalog {
    /// Whether to name more victims. While owners do not answer, this node evicts only its own.
    pub(crate) fn may_shed(&self) -> bool {
        let shedding = &self.used.tally.shedding;
        shedding.cached.get() + shedding.state.get() < self.budget / 16
    }
}
