//! This member's summary, and the others' as gossip has brought them.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

use chitchat::{ChitchatId, NodeState};
use covey_core::Instant;
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Process, clock};
use crate::status::ClusterStatus;
use crate::status::cluster::summary::{MemberSummary, Reading, Summary};
use crate::status::latency::Latency;

pub(crate) struct Summaries {
    own: Mutex<Own>,
    pub(crate) gossiped: OnceLock<watch::Receiver<BTreeMap<ChitchatId, NodeState>>>,
}

/// The last summary, and when it was made.
struct Own {
    summary: Summary,
    at: Instant,
    latency: Latency,
}

impl Summaries {
    pub(super) fn new() -> Self {
        let own =
            Own { summary: Summary::default(), at: clock::now(), latency: Latency::default() };
        Self { own: Mutex::new(own), gossiped: OnceLock::new() }
    }
}

impl Process {
    /// Its counts now, and its last summary with all but the rates brought up to date.
    fn read(&self) -> (Reading, Summary) {
        let health = self.health();
        let reading = Reading {
            served_entries: self.shards.served_entries(),
            state_evictions: health.classes.state.evictions,
            latency: self.inbox.stats.latency.read(),
            caches: health.caches,
        };
        let last = &self.summaries.own.lock().summary;
        let member = MemberSummary {
            id: Some(health.id),
            version: env!("CARGO_PKG_VERSION").into(),
            memory_used: health.memory_used + self.near_bytes(),
            clients: self.linked_clients.load(Relaxed),
            ..last.member.clone()
        };
        let caches = reading.figures(last);
        (reading, Summary { member, caches })
    }

    /// Ends a period, and gives its summary. It visits every table, so it is not for the driver's thread.
    pub(crate) fn summarize(&self) -> Summary {
        let ((reading, fresh), now) = (self.read(), clock::now());
        let own = &mut *self.summaries.own.lock();
        own.summary.member = fresh.member;
        own.summary.follow(clock::wall().as_secs(), now - own.at, &reading, &own.latency);
        (own.at, own.latency) = (now, reading.latency);
        own.summary.clone()
    }

    pub(crate) fn cluster_status(&self) -> ClusterStatus {
        // Gossip waits for whoever borrows its states.
        let states = self.summaries.gossiped.get().map(|states| states.borrow().clone());
        let others =
            states.iter().flat_map(BTreeMap::values).map(|it| Summary::decode(it.key_values()));
        let summaries = Vec::from_iter([self.read().1].into_iter().chain(others));
        let health = self.health();
        let view = health.view.clone();
        ClusterStatus::of(
            self.status_of(health),
            view.as_deref(),
            &summaries,
            clock::wall().as_secs(),
        )
    }
}
