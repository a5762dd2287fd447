//! One member's part in choosing the view that follows its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::contacts::Contacts;
use super::proposal;
use crate::id::NodeId;
use crate::message::{Control, Report, Vote};
use crate::paxos::{Acceptor, Ballot, Round};
use crate::time::Instant;
use crate::view::View;

/// What an election works with.
pub(super) struct Poll<'a> {
    pub(super) now: Instant,
    pub(super) wall_clock: Duration,
    pub(super) me: NodeId,
    pub(super) view: &'a View,
    pub(super) contacts: &'a Contacts,
    /// This member's own report.
    pub(super) report: &'a Report,
    pub(super) rng: &'a mut Rng,
}

struct Running {
    round: Round<Arc<View>>,
    began: Instant,
    reports: BTreeMap<NodeId, Report>,
}

#[derive(Default)]
pub(super) struct Election {
    acceptor: Acceptor<Arc<View>>,
    running: Option<Running>,
    highest_round: u64,
    /// Until when a round that is under way, here or elsewhere, is left to finish.
    quiet_until: Instant,
    /// The rounds that this member has begun without a result.
    failures: u32,
    pub(super) chosen: Option<Arc<View>>,
}

impl Election {
    pub(super) fn grants_leases(&self) -> bool {
        self.acceptor.grants_leases()
    }

    /// Begins a round if one is `wanted`. † Having accepted a proposal is reason enough: this
    /// member grants no lease until it learns the result, and the proposer may be gone.
    pub(super) fn tick(&mut self, poll: &mut Poll, wanted: impl FnOnce(&Poll) -> bool) {
        self.propose(poll);
        if self.quiet_until <= poll.now && (!self.grants_leases() || wanted(poll)) {
            self.highest_round += 1;
            let ballot = Ballot { round: self.highest_round, proposer: poll.me };
            let round = Round::new(ballot, poll.contacts.electorate(poll.view, poll.now));
            self.running = Some(Running { round, began: poll.now, reports: BTreeMap::new() });
            self.keep_quiet(poll);
            self.failures += 1;
            self.broadcast(poll, ballot, &Vote::Prepare);
        }
    }

    /// The time is random, so that two proposers do not keep outbidding each other.
    fn keep_quiet(&mut self, poll: &mut Poll) {
        let beats = (1.5 + poll.rng.f32()) * (1 + self.failures.min(3)) as f32;
        self.quiet_until = poll.now + poll.view.terms.beat().mul_f32(beats);
    }

    fn broadcast(&mut self, poll: &mut Poll, ballot: Ballot, vote: &Vote) {
        let (me, view) = (poll.me, poll.view);
        for id in view.ids().filter(|&id| id != me).chain([me]) {
            self.send(poll, id, ballot, vote.clone());
        }
    }

    fn send(&mut self, poll: &mut Poll, to: NodeId, ballot: Ballot, vote: Vote) {
        if to == poll.me {
            self.receive(poll, to, ballot, vote);
        } else {
            poll.contacts.send(to, Control::Vote(poll.view.cluster, poll.view.epoch, ballot, vote));
        }
    }

    pub(super) fn receive(&mut self, poll: &mut Poll, from: NodeId, ballot: Ballot, vote: Vote) {
        self.highest_round = self.highest_round.max(ballot.round);
        let running = self.running.as_mut().filter(|running| running.round.ballot() == ballot);
        let answer = match (vote, running) {
            (Vote::Prepare, _) => self
                .acceptor
                .prepare(ballot)
                .map(|accepted| Vote::Promise { accepted, report: poll.report.clone() }),
            (Vote::Accept(view), _) => self.acceptor.accept(ballot, view).map(|()| Vote::Accepted),
            (Vote::Promise { accepted, report }, Some(running)) => {
                running.round.promised(from, accepted);
                running.reports.insert(from, report);
                return self.propose(poll);
            }
            (Vote::Accepted, Some(running)) => {
                self.chosen = running.round.accepted(from);
                return;
            }
            (Vote::Outbid(higher), _) => {
                self.highest_round = self.highest_round.max(higher.round);
                return;
            }
            (Vote::Promise { .. } | Vote::Accepted, None) => return,
        };
        if answer.is_ok() {
            self.keep_quiet(poll);
        }
        self.send(poll, from, ballot, answer.unwrap_or_else(Vote::Outbid));
    }

    /// Begins the second phase, once every member that may be alive has had its time to answer.
    fn propose(&mut self, poll: &mut Poll) {
        let Some(Running { round, began, reports }) = &mut self.running else { return };
        if !round.may_propose() {
            return;
        }
        let all_answered =
            poll.view.ids().all(|id| reports.contains_key(&id) || poll.contacts.is_dead(id));
        let waited = poll.now - *began;
        if !all_answered && waited < poll.view.terms.beat() {
            return;
        }
        let ballot = round.ballot();
        let fresh = || proposal::propose(poll, reports).map(Arc::new);
        match round.propose(fresh) {
            Some(view) => self.broadcast(poll, ballot, &Vote::Accept(view)),
            // A late report may yet call for a change, as a leaver's does over a slow link.
            None if !all_answered && waited < poll.view.terms.lease => {
                self.quiet_until = self.quiet_until.max(*began + poll.view.terms.lease)
            }
            // There is nothing to change.
            None => (self.running, self.failures) = (None, 0),
        }
    }
}
