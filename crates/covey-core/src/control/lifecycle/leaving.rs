//! When a node that wants to leave may go.
//!
//! A leaver hands its partitions to those who stay. When nobody stays, the cluster is either being
//! stopped, and all exit at once, or restarted too hastily. Then one member collects every
//! partition and waits for a newcomer.

use std::time::Duration;

use crate::control::{ControlPlane, Lifecycle};
use crate::protocol::call::error::Error;
use crate::protocol::id::NodeId;
use crate::protocol::message::{Control, JoinState};
use crate::protocol::view::{Member, Role, View};
use crate::time::Instant;

/// Members that begin to leave within this time of each other leave together.
const TOGETHER: Duration = Duration::from_millis(100);

/// Longer than `TOGETHER`, so that nodes which are stopped in turn never seem to leave together.
const LEAST_STAY: Duration = Duration::from_millis(150);

/// A member that went longer ago than this is not taken to be restarting.
const RESTART_TAKES: Duration = Duration::from_secs(10);

const WAIT_FOR_NEWCOMER: Duration = Duration::from_secs(5);

/// A leaver gives up after this long without progress. It is under the 30 seconds after which
/// Kubernetes kills a process by default.
const GIVE_UP_AFTER: Duration = Duration::from_secs(25);

pub(crate) struct Leaving {
    since: Instant,
    pub(crate) expects_newcomer: bool,
    /// How many replicas the members that stay hold, and when that last grew.
    inherited: (usize, Instant),
    /// Since when it has been the only member with data.
    alone_since: Option<Instant>,
}

/// A member with data that has lately gone.
pub(crate) struct Vacancy {
    /// When it began to go.
    began: Instant,
    /// When it will no longer be taken to be restarting.
    ends: Instant,
    /// The joiner that was admitted in its place.
    filled_by: Option<NodeId>,
}

impl ControlPlane {
    pub(crate) fn leave(&mut self, now: Instant) {
        let members = self.member_state().into_iter().flat_map(|state| &state.view.members);
        let going = members.filter(|member| member.holds_data()).filter_map(|member| {
            let crashed = || self.detector.is_dead(member.id).then_some(now - TOGETHER);
            self.detector.leaving_since(member.id).or_else(crashed)
        });
        // A joiner that does not yet know that it is a member has replaced nobody.
        let is_unaware = |id| {
            let view = self.view().filter(|view| id != self.id && view.has(id));
            view.is_some_and(|view| self.detector.member_health(now, id, view.cluster).is_none())
        };
        let recent = self.vacancies.iter().filter(|vacancy| now < vacancy.ends);
        let gone = recent.filter(|vacancy| vacancy.filled_by.is_none_or(is_unaware));
        // † The same goes for this node, if it is stopped before it is a member. Should it be admitted
        // after all, its heartbeats tell the others that a newcomer is still to come.
        let expects_newcomer = !self.is_member()
            || going.chain(gone.map(|vacancy| vacancy.began)).any(|began| now - began >= TOGETHER);
        self.leaving.get_or_insert(Leaving {
            since: now,
            expects_newcomer,
            inherited: (0, now),
            alone_since: None,
        });
    }

    pub(crate) fn note_vacancies(&mut self, now: Instant, old: &View, new: &View) {
        self.vacancies.retain(|vacancy| now < vacancy.ends);
        for member in old.members.iter().filter(|one| one.holds_data() && !new.has(one.id)) {
            // † A joiner that was stopped as it was admitted leaves its vacancy open again.
            let health = self.detector.member_health(now, member.id, old.cluster);
            if health.is_none_or(|health| health.expects_newcomer) {
                self.vacancies
                    .iter_mut()
                    .for_each(|it| _ = it.filled_by.take_if(|id| *id == member.id));
            }
            let began = self.detector.leaving_since(member.id).unwrap_or(now - TOGETHER);
            self.vacancies.push(Vacancy { began, ends: now + RESTART_TAKES, filled_by: None });
        }
        let joined = new.members.iter().filter(|one| one.holds_data() && !old.has(one.id));
        let open = self.vacancies.iter_mut().filter(|vacancy| vacancy.filled_by.is_none());
        open.zip(joined).for_each(|(vacancy, joiner)| vacancy.filled_by = Some(joiner.id));
    }

    /// Whether a leaver may go now, and with an error if it is giving up. `last_chunk` is when a
    /// part of a snapshot last arrived, here or from here.
    pub(crate) fn may_go(
        &mut self,
        now: Instant,
        last_chunk: Instant,
        has_entries: bool,
    ) -> Option<Result<(), Error>> {
        let stayed = now - self.leaving.as_ref()?.since >= LEAST_STAY;
        let done = match (&self.lifecycle, self.view().cloned()) {
            (Lifecycle::Member(_), Some(view)) => self.is_not_needed(now, &view, has_entries),
            (Lifecycle::Departing { too_soon: true }, _) => {
                return Some(Err(Error::Unavailable(
                    "the other members dropped this node before it had handed its partitions on, so entries were lost".into(),
                )));
            }
            (Lifecycle::Departing { .. }, Some(view)) => stayed && self.has_spread(now, &view),
            (Lifecycle::Gone, _) => return None,
            // A node may have been admitted just as it stopped asking.
            _ => stayed || self.id.is_client(),
        };
        let progress = self.leaving.as_ref()?.inherited.1.max(last_chunk);
        if done {
            Some(Ok(()))
        } else if now - progress.max(self.detector.woke()) >= GIVE_UP_AFTER {
            let why = self.trouble(now).unwrap_or("no partition has moved".into());
            Some(Err(Error::Unavailable(format!(
                "this node gave up handing its partitions on, after {GIVE_UP_AFTER:?} without \
                 progress: {why}"
            ))))
        } else {
            None
        }
    }

    /// Whether a leaver that is still a member has nobody to wait for.
    fn is_not_needed(&mut self, now: Instant, view: &View, has_entries: bool) -> bool {
        let (detector, me) = (&self.detector, self.id);
        let living = || view.members.iter().filter(|member| !detector.is_dead(member.id));
        let others = || living().filter(|member| member.holds_data() && member.id != me);
        let member_health = |member: &Member| detector.member_health(now, member.id, view.cluster);
        let stays =
            |member: &Member| !member.leaving && member_health(member).is_none_or(|it| !it.leaving);
        let can_have_quorum =
            detector.electorate(view, now).is_quorum(&living().map(|member| member.id).collect());
        let has_newcomer = self.has_newcomer(now, view);
        let Some(leaving) = &mut self.leaving else { return false };

        let stayers =
            Vec::from_iter(view.members.iter().filter(|one| !one.leaving).map(|one| one.id));
        let replicas = view.placements.iter().flat_map(|placement| &placement.replicas);
        let (inherited, (before, since)) =
            (replicas.filter(|id| stayers.contains(id)).count(), leaving.inherited);
        // That another leaver has given up is no progress.
        leaving.inherited = (inherited, if inherited > before { now } else { since });
        leaving.expects_newcomer |=
            others().filter_map(member_health).any(|it| it.expects_newcomer);
        let is_alone = others().next().is_none();
        leaving.alone_since = is_alone.then(|| leaving.alone_since.unwrap_or(now));

        let has_waited = |since| !has_entries || now - since >= WAIT_FOR_NEWCOMER;
        let waits = leaving.expects_newcomer && !leaving.alone_since.is_some_and(has_waited);
        !(can_have_quorum && (others().any(stays) || has_newcomer || waits))
    }

    /// Whether a node that could take partitions over is on its way into the cluster.
    fn has_newcomer(&self, now: Instant, view: &View) -> bool {
        let mut outside = self.detector.heartbeats(now).filter(|(id, _)| !view.has(*id));
        outside.any(|(_, heartbeat)| match &heartbeat.join_state {
            JoinState::Fresh { profile, settings, .. }
            | JoinState::Joining { profile, settings, .. } => {
                profile.role == Role::Member && settings.lease == view.settings.lease
            }
            // It has been admitted by a view that this member has yet to learn.
            JoinState::Member(_) => heartbeat
                .knows
                .is_some_and(|(cluster, epoch)| cluster == view.cluster && epoch > view.epoch),
            JoinState::Aside => false,
        })
    }

    /// † Whether a majority of the voters of `view`, or all that can be reached, have it.
    fn has_spread(&self, now: Instant, view: &View) -> bool {
        let has_it = |id| {
            let known = self.detector.knows(id);
            known.is_some_and(|(cluster, epoch)| cluster != view.cluster || epoch >= view.epoch)
        };
        let mut reachable = view.voters().filter(|&id| self.detector.reaches(now, id));
        2 * view.voters().filter(|&id| has_it(id)).count() > view.voters().count()
            || reachable.all(has_it)
    }

    pub(crate) fn say_goodbye(&mut self) {
        self.lifecycle = Lifecycle::Gone;
        let links = self.detector.node_links().chain(self.detector.client_links());
        links.for_each(|link| link.send(Control::Goodbye));
    }
}
