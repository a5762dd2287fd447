//! The leader and the rate limit, under load, through a freeze and a rolling restart.

use covey_tests::processes::until;
use rustix::process::Signal;

use crate::deployment::Deployment;
use crate::load::Load;

/// The numbers in each line of the log that has `words`.
fn numbers<const N: usize>(deployment: &Deployment, words: &str) -> Vec<[u64; N]> {
    let of = |line: &str| Vec::from_iter(line.split(' ').filter_map(|it| it.parse().ok()));
    let log = deployment.log();
    log.lines()
        .filter(|line| line.contains(words))
        .filter_map(|it| of(it).try_into().ok())
        .collect()
}

/// When each token was first and last seen to be held, and the token.
fn ended_terms(deployment: &Deployment) -> Vec<[u64; 3]> {
    let terms = numbers(deployment, "was held from").into_iter();
    terms.map(|[token, from, to]| [from, to, token]).collect()
}

/// Waits for a leader whose token is not `old`, and returns its gateway and its token.
fn leader_after(deployment: &Deployment, old: Option<u64>) -> (usize, u64) {
    until("there is a new leader", || {
        let [token, process] = numbers(deployment, "is held by").pop()?;
        Some((deployment.gateway_of(process as u32)?, token)).filter(|_| Some(token) != old)
    })
}

#[test]
fn there_is_one_leader_at_a_time_and_the_rate_holds_through_a_freeze_and_a_rolling_restart() {
    let mut deployment = Load::deployment();
    let load = Load::start(&deployment);
    let (frozen, first) = leader_after(&deployment, None);
    load.goes_on();

    deployment.signal(frozen, Signal::STOP);
    assert_ne!(leader_after(&deployment, Some(first)).0, frozen);
    load.goes_on();
    deployment.signal(frozen, Signal::CONT);
    deployment.settle();

    for gateway in 0..3 {
        load.goes_on();
        deployment.restart(gateway);
    }
    // A term is logged when it ends.
    let (last, token) = leader_after(&deployment, None);
    load.goes_on();
    deployment.restart(last);
    load.assert_within_rate();

    let mut terms = ended_terms(&deployment);
    terms.sort_unstable();
    let has = |token| terms.iter().any(|term| term[2] == token);
    assert!(terms.len() >= 3 && has(first) && has(token), "{}", deployment.log());
    for &[[_, ended, earlier], [began, _, later]] in terms.array_windows() {
        assert!(ended < began, "two leaders at once: {terms:?}");
        assert!(earlier < later, "a token did not rise: {terms:?}");
    }
}
