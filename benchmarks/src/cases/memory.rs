//! The memory set: what a full node keeps, what it takes, and how long it holds calls up.

use covey_tests::processes::pressure::Crowd;

use super::Product::CoveyServer;
use super::{Case, Setup, Work};
use crate::figures::Metric::{Cleared, Declared, Moved, Peak, Renamed, Shortfall};
use crate::hit_ratio::Trace;
use crate::pressure::{Flood, Pressure};

const fn values(size: usize, budgets: usize) -> Flood {
    Flood { size, fields: None, budgets }
}

const FLOODS: [(&str, &str, &[Flood]); 9] = [
    ("10B", "10-byte values", &[values(10, 10)]),
    ("4kB", "4,000-byte values", &[values(4000, 10)]),
    ("100kB", "100,000-byte values", &[values(100_000, 10)]),
    ("600kB", "600,000-byte values", &[values(600_000, 10)]),
    ("1MB", "1,100,000-byte values", &[values(1_100_000, 10)]),
    ("16MiB", "16 MiB values", &[values(16 << 20, 10)]),
    ("hashes", "hashes of 10 fields", &[Flood { size: 100, fields: Some(10), budgets: 10 }]),
    (
        "large-hashes",
        "hashes of 10,000 fields",
        &[Flood { size: 100, fields: Some(10_000), budgets: 10 }],
    ),
    (
        "shifts",
        "4,000-byte values, then two each of 500, 1,100,000, 1,500 and 20,000",
        &[
            values(4000, 10),
            values(500, 2),
            values(1_100_000, 2),
            values(1500, 2),
            values(20_000, 2),
        ],
    ),
];

const CROWDS: [(usize, usize, usize, bool); 8] = [
    (1000, 16, 100 << 10, false),
    (1000, 16, 100 << 10, true),
    (1000, 2, 1 << 20, false),
    (1000, 2, 1 << 20, true),
    (50, 2, 8 << 20, false),
    (50, 2, 8 << 20, true),
    (200, 2, 16 << 20, false),
    (200, 2, 16 << 20, true),
];

pub(super) fn cases() -> Vec<Case> {
    let [one, three] = [1, 3].map(|nodes| CoveyServer.times(nodes).set_up(Setup::Evicting));
    let mut cases = Vec::from_iter(Trace::ALL.map(|(name, title, trace)| {
        Case::new(format!("hits-{name}"), title)
            .entrant("three nodes", three.set_up(Setup::Small), Work::HitRatio(trace))
            .limit(Shortfall, 0.01)
    }));
    for (name, title, floods) in FLOODS {
        // Small entries would take three nodes minutes, and large ones are what links buffer.
        let (label, shape) =
            if floods[0].size > 4000 { ("three nodes", three) } else { ("one node", one) };
        let case = Case::new(format!("resident-{name}"), format!("Ten budgets of {title}"));
        cases.push(
            case.entrant(label, shape, Work::Pressure(Pressure::Floods(floods))).limit(Peak, 1.25),
        );
    }
    for (connections, pipeline, size, writes) in CROWDS {
        let (verb, kib) = (if writes { "SET" } else { "GET" }, size >> 10);
        let crowd = Crowd { connections, visits: 2, pipeline, size, writes };
        let title =
            format!("{connections} connections, each with {pipeline} `{verb}`s of {kib} KiB");
        let case = Case::new(format!("crowd-{}-{kib}KiB", verb.to_lowercase()), title);
        cases.push(
            case.entrant("three nodes", three, Work::Pressure(Pressure::Crowd(crowd)))
                .limit(Peak, 2.0),
        );
    }
    for writes in [false, true] {
        let verb = if writes { "put" } else { "get" };
        let case = Case::new(
            format!("crowd-clients-{verb}"),
            format!("250 clients, each with 4 `{verb}`s of 1 MiB"),
        );
        cases.push(
            case.entrant("one node", one, Work::Pressure(Pressure::Clients { writes }))
                .limit(Peak, 2.0),
        );
    }
    let pauses = |name: &str, title, work, metrics: [_; 3]| {
        let case = Case::new(name, title).entrant("three nodes", CoveyServer.times(3), work);
        metrics.into_iter().fold(case, |case, metric| case.limit(metric, 0.1))
    };
    cases.push(pauses(
        "pauses-entries",
        "Ten million entries",
        Work::PausesByEntries,
        [Declared, Moved, Cleared],
    ));
    cases.push(pauses(
        "pauses-hash",
        "A hash of a million fields",
        Work::PausesByHash,
        [Renamed, Moved, Cleared],
    ));
    cases
}
