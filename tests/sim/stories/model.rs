//! A model check of view choice and leases, on the production acceptor, round and quorum code.
//!
//! A request, once sent, can reach any member at any later time, any number of times. Its answer
//! arrives at once or is lost; a late answer is the same as a proposer that acts late. Members die
//! at any time, and a proposer may know of any of those deaths.

use std::collections::BTreeSet;
use std::time::Duration;

use covey_core::{Acceptor, Ballot, Electorate, Grants, Instant, NodeId, Round};
use stateright::{Checker, Model, Property};

#[derive(Clone, Copy)]
struct Cluster {
    members: usize,
    /// How many of them, from the last, the view marks as leaving.
    leavers: usize,
    rounds: usize,
    lease_requests: usize,
    flaw: Option<Flaw>,
}

/// A wrong rule, for the check to find.
#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    /// A member that is only silent may be taken for dead.
    TrustsSilence,
    /// Leavers still count each other's votes, while the rest no longer count them.
    LeaversCountEachOther,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Attempt {
    proposer: usize,
    round: Round<usize>,
    proposed: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Request {
    electorate: Electorate,
    /// Whether the next view had been chosen when it was sent.
    late: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct State {
    /// `None` for a member that has died.
    acceptors: Vec<Option<Acceptor<usize>>>,
    attempts: Vec<Attempt>,
    chosen: BTreeSet<usize>,
    /// Whether a view was chosen while no member that stays had accepted one.
    chosen_unseen: bool,
    /// The member that asks for a lease, its requests, and their answers.
    asker: usize,
    requests: Vec<Request>,
    grants: Grants,
}

#[derive(Clone, Debug, PartialEq)]
enum Action {
    Die(usize),
    Begin { proposer: usize, highest: bool, dead: BTreeSet<NodeId> },
    Prepare { attempt: usize, member: usize, answered: bool },
    Propose(usize),
    Accept { attempt: usize, member: usize, answered: bool },
    Ask { dead: BTreeSet<NodeId> },
    Grant { request: usize, member: usize },
}

fn id(member: usize) -> NodeId {
    NodeId::member(2 * member as u64)
}

fn sent(request: usize) -> Instant {
    Instant::ZERO + Duration::from_secs(request as u64)
}

impl State {
    /// The request from which the asker counts its lease.
    fn lease(&self) -> Option<&Request> {
        let request = |time: Instant| &self.requests[(time - Instant::ZERO).as_secs() as usize];
        self.grants.lease_start(|time| request(time).electorate.clone()).map(request)
    }
}

impl Cluster {
    fn stayers(&self) -> usize {
        self.members - self.leavers
    }

    fn electorate(&self, of: usize, dead: BTreeSet<NodeId>) -> Electorate {
        let counts_all = self.flaw == Some(Flaw::LeaversCountEachOther) && of >= self.stayers();
        let size = if counts_all { self.members } else { self.stayers() };
        Electorate { size, leavers: (size..self.members).map(id).collect(), dead }
    }

    /// Members of one kind are alike, so the nth to act is one of the first n of its kind.
    fn may_be_nth(&self, member: usize, nth: usize) -> bool {
        member.checked_sub(self.stayers()).unwrap_or(member) <= nth
    }

    /// What `member` may believe of who is dead. One death is all that the half rule can use.
    fn beliefs(&self, state: &State, member: usize) -> impl Iterator<Item = BTreeSet<NodeId>> {
        let dead = (0..self.stayers()).filter(move |&other| {
            other != member
                && (self.flaw == Some(Flaw::TrustsSilence) || state.acceptors[other].is_none())
        });
        dead.map(|other| BTreeSet::from([id(other)])).chain([BTreeSet::new()])
    }
}

impl Model for Cluster {
    type State = State;
    type Action = Action;

    fn init_states(&self) -> Vec<State> {
        let asks = |&member: &usize| {
            member == 0 || (self.lease_requests > 0 && self.may_be_nth(member, self.rounds))
        };
        let acceptors = vec![Some(Acceptor::default()); self.members];
        let state = |asker| State {
            acceptors: acceptors.clone(),
            attempts: Vec::new(),
            chosen: BTreeSet::new(),
            chosen_unseen: false,
            asker,
            requests: Vec::new(),
            grants: Grants::default(),
        };
        (0..self.members).filter(asks).map(state).collect()
    }

    fn actions(&self, state: &State, actions: &mut Vec<Action>) {
        for member in (0..self.members).filter(|&member| state.acceptors[member].is_some()) {
            actions.push(Action::Die(member));
            if state.attempts.len() < self.rounds && self.may_be_nth(member, state.attempts.len()) {
                // A proposer that has not heard of the other attempts may have the lowest ballot.
                let unaware = state.attempts.iter().all(|attempt| attempt.proposer != member);
                for highest in [true, state.attempts.is_empty() || !unaware] {
                    actions.extend(self.beliefs(state, member).map(|dead| Action::Begin {
                        proposer: member,
                        highest,
                        dead,
                    }));
                }
            }
            if state.requests.len() < self.lease_requests && member == state.asker {
                actions.extend(self.beliefs(state, member).map(|dead| Action::Ask { dead }));
            }
            actions
                .extend((0..state.requests.len()).map(|request| Action::Grant { request, member }));
            for (attempt, Attempt { proposer, proposed, .. }) in state.attempts.iter().enumerate() {
                let listens = state.acceptors[*proposer].is_some();
                actions.extend((member == *proposer).then_some(Action::Propose(attempt)));
                for answered in [false, listens] {
                    actions.push(Action::Prepare {
                        attempt,
                        member,
                        answered: answered && proposed.is_none(),
                    });
                    actions.extend(proposed.map(|_| Action::Accept { attempt, member, answered }));
                }
            }
        }
    }

    fn next_state(&self, last: &State, action: Action) -> Option<State> {
        let mut state = last.clone();
        match action {
            Action::Die(member) => state.acceptors[member] = None,
            Action::Begin { proposer, highest, dead } => {
                let (first, later) = (self.rounds as u64, state.attempts.len() as u64);
                let ballot = Ballot {
                    round: if highest { first + later } else { first - later },
                    proposer: id(proposer),
                };
                state.attempts.push(Attempt {
                    proposer,
                    round: Round::new(ballot, self.electorate(proposer, dead)),
                    proposed: None,
                });
            }
            Action::Prepare { attempt, member, answered } => {
                let round = &mut state.attempts[attempt].round;
                let accepted = state.acceptors[member].as_mut()?.prepare(round.ballot()).ok()?;
                if answered {
                    round.promised(id(member), accepted);
                }
            }
            Action::Propose(index) => {
                let attempt = &mut state.attempts[index];
                attempt.proposed = Some(attempt.round.propose(|| Some(index))?);
            }
            Action::Accept { attempt, member, answered } => {
                let Attempt { round, proposed, .. } = &mut state.attempts[attempt];
                state.acceptors[member].as_mut()?.accept(round.ballot(), (*proposed)?).ok()?;
                if answered {
                    state.chosen.extend(round.accepted(id(member)));
                    let mut stayers = state.acceptors[..self.stayers()].iter();
                    state.chosen_unseen |= !state.chosen.is_empty()
                        && stayers.all(|one| one.as_ref().is_some_and(Acceptor::grants_leases));
                }
            }
            Action::Ask { dead } => state.requests.push(Request {
                electorate: self.electorate(state.asker, dead),
                late: !state.chosen.is_empty(),
            }),
            Action::Grant { request, member } => {
                (state.acceptors[state.asker].is_some()
                    && state.acceptors[member].as_ref()?.grants_leases())
                .then_some(())?;
                state.grants.note(id(member), sent(request));
            }
        }
        Some(state)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        vec![
            Property::always("one view is chosen at most", |_, state: &State| {
                state.chosen.len() <= 1
            }),
            Property::always(
                "no lease begins after the next view is chosen",
                |_, state: &State| state.lease().is_none_or(|request| !request.late),
            ),
            Property::always(
                "leavers choose no view without those who stay",
                |_, state: &State| !state.chosen_unseen,
            ),
            Property::sometimes(
                "those who stay choose a view alone",
                |cluster: &Self, state: &State| {
                    let untouched = Some(Acceptor::default());
                    !state.chosen.is_empty()
                        && state.acceptors[cluster.stayers()..].iter().all(|one| *one == untouched)
                },
            ),
            Property::sometimes("a lease is held", |cluster: &Self, state: &State| {
                cluster.lease_requests == 0 || state.lease().is_some()
            }),
        ]
    }
}

fn check(members: usize, rounds: usize, lease_requests: usize) {
    check_with_leavers(members, 0, rounds, lease_requests);
}

fn check_with_leavers(members: usize, leavers: usize, rounds: usize, lease_requests: usize) {
    let cluster = Cluster { members, leavers, rounds, lease_requests, flaw: None };
    let checker = cluster.checker().spawn_dfs().join();
    println!(
        "{members} members, {leavers} leaving, {rounds} rounds, {lease_requests} lease requests: {} states",
        checker.unique_state_count()
    );
    checker.assert_properties();
}

#[test]
fn two_members_agree_and_no_lease_outlives_a_view() {
    check(2, 2, 2);
    check(2, 3, 0);
}

#[test]
fn three_members_agree_and_no_lease_outlives_a_view() {
    check(3, 2, 0);
    check(3, 1, 2);
}

#[test]
fn leavers_propose_accept_and_hold_leases_but_only_those_who_stay_decide() {
    for leavers in [1, 2] {
        check_with_leavers(3, leavers, 2, 0);
        check_with_leavers(3, leavers, 1, 1);
    }
}

#[test]
fn the_check_finds_the_faults_of_leavers_that_vote_in_the_view_that_marks_them() {
    let flaw = Some(Flaw::LeaversCountEachOther);
    let cluster = Cluster { members: 3, leavers: 2, rounds: 2, lease_requests: 0, flaw };
    let checker = cluster.checker().spawn_dfs().join();
    checker.assert_any_discovery("one view is chosen at most");
    checker.assert_any_discovery("leavers choose no view without those who stay");
}

#[test]
fn four_members_hold_no_lease_that_outlives_a_view() {
    check(4, 1, 1);
}

#[test]
#[ignore = "takes minutes without optimisation"]
fn four_members_agree() {
    check(4, 2, 0);
}

#[test]
fn the_check_finds_both_faults_of_a_half_rule_that_trusts_silence() {
    let flaw = Some(Flaw::TrustsSilence);
    let cluster = Cluster { members: 2, leavers: 0, rounds: 2, lease_requests: 1, flaw };
    let checker = cluster.checker().spawn_dfs().join();
    checker.assert_any_discovery("one view is chosen at most");
    checker.assert_any_discovery("no lease begins after the next view is chosen");
}
