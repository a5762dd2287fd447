//! What a simulated cluster is made of, and each host's settings.

use std::time::Duration;

use covey_core::{ClusterSettings, Declaration, Role};

use super::disk::DiskPlan;
use crate::ms;

/// The shape of a simulated cluster. Hosts count from 0: first the nodes, then the clients.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Decides everything that is left to chance.
    pub seed: u64,
    /// The hosts that run nodes.
    pub nodes: usize,
    /// How many of them, from the first, are seeds. That is `expected_members` too.
    pub seeds: usize,
    /// How many of them, from the last, are witnesses.
    pub witnesses: usize,
    /// The hosts that run remote clients.
    pub clients: usize,
    /// The cluster's settings.
    pub settings: ClusterSettings,
    /// A few partitions make for many more runs, and more meetings between calls.
    pub partitions: u16,
    /// Each process's memory.
    pub memory: u64,
    /// Each node's disk.
    pub disk: Option<DiskPlan>,
    /// Each call's deadline.
    pub timeout: Duration,
    /// What every process declares when it starts.
    pub declarations: Vec<Declaration>,
    /// The longest that a message usually takes. One in fifty may take eight times as long.
    pub delay: Duration,
    /// The longest time between a process's ticks.
    pub tick: Duration,
    /// The most that a clock is fast or slow, in thousandths.
    pub drift: u32,
    /// Whether to print faults, views and calls as they happen.
    pub trace: bool,
    /// Whether to print every message too.
    pub trace_messages: bool,
}

impl Plan {
    /// A cluster of `nodes` with the default settings, on a good network.
    pub fn of(nodes: usize) -> Self {
        Self {
            seed: 0,
            nodes,
            seeds: nodes,
            witnesses: 0,
            clients: 0,
            settings: ClusterSettings::default(),
            partitions: 16,
            memory: 64 << 20,
            disk: None,
            timeout: ms(5000),
            declarations: Vec::new(),
            delay: ms(1),
            tick: covey_core::TICK,
            drift: 0,
            trace: std::env::var_os("TRACE").is_some(),
            trace_messages: std::env::var_os("TRACE").is_some_and(|level| level == "messages"),
        }
    }
}

/// The settings with which a host's process next starts.
#[derive(Clone, Debug)]
pub struct HostConfig {
    /// Where it looks for the cluster.
    pub seeds: Seeds,
    /// Whether it holds data.
    pub role: Role,
    /// The cluster settings that it asks for.
    pub settings: ClusterSettings,
    /// Its memory.
    pub memory: u64,
    /// Its zone.
    pub zone: Option<String>,
    /// The host whose address it advertises, which is a mistake unless that is its own.
    pub advertise: usize,
    /// What it declares when it starts.
    pub declarations: Vec<Declaration>,
    /// Whether it runs the transactions that others forward.
    pub takes_jobs: bool,
}

/// How a host finds the others.
#[derive(Clone, Debug)]
pub enum Seeds {
    /// A list of hosts, whose length is `expected_members`.
    List(Vec<usize>),
    /// A name with an address for each running node.
    Dns {
        /// More than half of this many found a cluster.
        expected_members: usize,
    },
}

impl Plan {
    pub(crate) fn config(&self, host: usize) -> HostConfig {
        HostConfig {
            seeds: Seeds::List((0..self.seeds).collect()),
            role: if host + self.witnesses >= self.nodes { Role::Witness } else { Role::Member },
            settings: self.settings,
            memory: self.memory,
            zone: None,
            advertise: host,
            declarations: self.declarations.clone(),
            takes_jobs: host % 4 != 3,
        }
    }
}
