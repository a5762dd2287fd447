//! One member's part in choosing the view that follows its own.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use super::paxos::{Acceptor, Round};
use super::proposal;
use crate::control::failure_detector::FailureDetector;
use crate::protocol::id::{Ballot, NodeId};
use crate::protocol::message::{Control, Report, Vote};
use crate::protocol::view::View;
use crate::time::Instant;

/// What an election works with.
pub(crate) struct Inputs<'a> {
    pub(crate) now: Instant,
    pub(crate) wall_clock: Duration,
    pub(crate) me: NodeId,
    pub(crate) view: &'a View,
    pub(crate) detector: &'a FailureDetector,
    /// This member's own report.
    pub(crate) report: &'a Report,
    pub(crate) rng: &'a mut Rng,
}

struct Running {
    round: Round<Arc<View>>,
    began: Instant,
    reports: BTreeMap<NodeId, Report>,
}

#[derive(Default)]
pub(crate) struct Election {
    acceptor: Acceptor<Arc<View>>,
    running: Option<Running>,
    highest_round: u64,
    /// Until when a round that is under way, here or elsewhere, is left to finish.
    quiet_until: Instant,
    /// The rounds that this member has begun without a result.
    failures: u32,
    pub(crate) chosen: Option<Arc<View>>,
}

impl Election {
    pub(crate) fn grants_leases(&self) -> bool {
        self.acceptor.grants_leases()
    }

    /// Begins a round if one is `wanted`. † Having accepted a proposal is reason enough: this
    /// member grants no lease until it learns the result, and the proposer may be gone.
    pub(crate) fn tick(&mut self, inputs: &mut Inputs, wanted: impl FnOnce(&Inputs) -> bool) {
        self.propose(inputs);
        if self.quiet_until <= inputs.now && (!self.grants_leases() || wanted(inputs)) {
            self.highest_round += 1;
            let ballot = Ballot { round: self.highest_round, proposer: inputs.me };
            let round = Round::new(ballot, inputs.detector.electorate(inputs.view, inputs.now));
            self.running = Some(Running { round, began: inputs.now, reports: BTreeMap::new() });
            self.keep_quiet(inputs);
            self.failures += 1;
            self.broadcast(inputs, ballot, &Vote::Prepare);
        }
    }

    /// The time is random, so that two proposers do not keep outbidding each other.
    fn keep_quiet(&mut self, inputs: &mut Inputs) {
        let beats = (1.5 + inputs.rng.f32()) * (1 + self.failures.min(3)) as f32;
        self.quiet_until = inputs.now + inputs.view.settings.beat().mul_f32(beats);
    }

    fn broadcast(&mut self, inputs: &mut Inputs, ballot: Ballot, vote: &Vote) {
        let (me, view) = (inputs.me, inputs.view);
        for id in view.ids().filter(|&id| id != me).chain([me]) {
            self.send(inputs, id, ballot, vote.clone());
        }
    }

    fn send(&mut self, inputs: &mut Inputs, to: NodeId, ballot: Ballot, vote: Vote) {
        if to == inputs.me {
            self.receive(inputs, to, ballot, vote);
        } else {
            inputs
                .detector
                .send(to, Control::Vote(inputs.view.cluster, inputs.view.epoch, ballot, vote));
        }
    }

    pub(crate) fn receive(
        &mut self,
        inputs: &mut Inputs,
        from: NodeId,
        ballot: Ballot,
        vote: Vote,
    ) {
        self.highest_round = self.highest_round.max(ballot.round);
        let running = self.running.as_mut().filter(|running| running.round.ballot() == ballot);
        let answer = match (vote, running) {
            (Vote::Prepare, _) => self
                .acceptor
                .prepare(ballot)
                .map(|accepted| Vote::Promise { accepted, report: inputs.report.clone() }),
            (Vote::Accept(view), _) => self.acceptor.accept(ballot, view).map(|()| Vote::Accepted),
            (Vote::Promise { accepted, report }, Some(running)) => {
                running.round.promised(from, accepted);
                running.reports.insert(from, report);
                return self.propose(inputs);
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
            self.keep_quiet(inputs);
        }
        self.send(inputs, from, ballot, answer.unwrap_or_else(Vote::Outbid));
    }

    /// Begins the second phase, once every member that may be alive has had its time to answer.
    fn propose(&mut self, inputs: &mut Inputs) {
        let Some(Running { round, began, reports }) = &mut self.running else { return };
        if !round.may_propose() {
            return;
        }
        let all_answered =
            inputs.view.ids().all(|id| reports.contains_key(&id) || inputs.detector.is_dead(id));
        let waited = inputs.now - *began;
        if !all_answered && waited < inputs.view.settings.beat() {
            return;
        }
        let ballot = round.ballot();
        let fresh = || proposal::propose(inputs, reports).map(Arc::new);
        match round.propose(fresh) {
            Some(view) => self.broadcast(inputs, ballot, &Vote::Accept(view)),
            // A late report may yet call for a change, as a leaver's does over a slow link.
            None if !all_answered && waited < inputs.view.settings.lease => {
                self.quiet_until = self.quiet_until.max(*began + inputs.view.settings.lease)
            }
            // There is nothing to change.
            None => (self.running, self.failures) = (None, 0),
        }
    }
}
