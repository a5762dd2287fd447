//! Runs that are made up from seeds. `covey-sim FIRST COUNT` runs more of them.

use covey_sim::{Summary, explore};

fn keep_the_promises(seeds: std::ops::Range<u64>) {
    let mut total = Summary::default();
    for seed in seeds {
        total += std::panic::catch_unwind(|| explore(seed))
            .unwrap_or_else(|_| panic!("replay it with TRACE=1 covey-sim {seed}"));
    }
    assert!(
        total.near_hits > total.runs && total.unknown > 0 && total.views > 3 * total.runs,
        "{total:?}"
    );
    assert!(total.operations > total.runs && total.rivals < total.runs / 20, "{total:?}");
    assert!(total.transactions > 20 * total.runs && total.in_doubt > total.runs, "{total:?}");
    assert!(total.fetched > total.runs && total.restored > 0, "{total:?}");
}

#[test]
fn the_first_thousand_seeds_keep_the_promises() {
    keep_the_promises(0..1000);
}

#[test]
fn the_second_thousand_seeds_keep_the_promises() {
    keep_the_promises(1000..2000);
}

#[test]
fn a_seed_replays_exactly() {
    assert_eq!(Vec::from_iter((0..20).map(explore)), Vec::from_iter((0..20).map(explore)));
}
