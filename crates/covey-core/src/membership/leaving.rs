//! When a node that wants to leave may go.
//!
//! A leaver hands its partitions to those who stay. When nobody stays, the cluster is either being
//! stopped, and all exit at once, or restarted too hastily. Then one member collects every
//! partition and waits for a newcomer.

use std::collections::VecDeque;
use std::time::Duration;

use super::{Membership, State};
use crate::error::Error;
use crate::message::{Control, Stance};
use crate::time::Instant;
use crate::view::{Member, Role, View};

/// Members that begin to leave within this time of each other leave together.
const TOGETHER: Duration = Duration::from_millis(100);

/// A leaver stays longer than that, so that stops which wait for each other never look alike.
const LEAST_STAY: Duration = Duration::from_millis(150);

/// A member that went longer ago than this is not taken to be restarting.
const RESTART_TAKES: Duration = Duration::from_secs(10);

const WAIT_FOR_NEWCOMER: Duration = Duration::from_secs(5);

/// A leaver gives up after this long without progress. It is under the 30 seconds after which
/// Kubernetes kills a process by default.
const GIVE_UP_AFTER: Duration = Duration::from_secs(25);

pub(super) struct Leaving {
    since: Instant,
    pub(super) expects_newcomer: bool,
    /// How many copies leavers hold, and when that last changed.
    held: (usize, Instant),
    /// Since when it has been the only member with data.
    alone_since: Option<Instant>,
}

/// The members with data that have lately gone, and in whose place none has come: when each began
/// to go, and when it was gone.
#[derive(Default)]
pub(super) struct Vacancies(VecDeque<(Instant, Instant)>);

/// What the partitions can tell a leaver.
pub(crate) struct Handover {
    /// When a part of a snapshot last arrived, here or from here.
    pub(crate) last_chunk: Instant,
    pub(crate) has_entries: bool,
}

impl Membership {
    pub(crate) fn leave(&mut self, now: Instant) {
        let members = self.seat().into_iter().flat_map(|seat| &seat.view.members);
        let going = members.filter(|member| member.holds_data()).filter_map(|member| {
            let crashed = || self.contacts.is_dead(member.id).then_some(now - TOGETHER);
            self.contacts.leaving_since(member.id).or_else(crashed)
        });
        let gone = self.vacancies.0.iter().filter(|(_, gone)| now - *gone < RESTART_TAKES);
        let expects_newcomer =
            going.chain(gone.map(|(began, _)| *began)).any(|began| now - began >= TOGETHER);
        self.leaving.get_or_insert(Leaving {
            since: now,
            expects_newcomer,
            held: (0, now),
            alone_since: None,
        });
    }

    pub(super) fn note_vacancies(&mut self, now: Instant, old: &View, new: &View) {
        let vacancies = &mut self.vacancies.0;
        vacancies.retain(|(_, gone)| now - *gone < RESTART_TAKES);
        for member in old.members.iter().filter(|one| one.holds_data() && !new.has(one.id)) {
            let began = self.contacts.leaving_since(member.id).unwrap_or(now - TOGETHER);
            vacancies.push_back((began, now));
        }
        let joined = new.members.iter().filter(|one| one.holds_data() && !old.has(one.id));
        vacancies.drain(..joined.count().min(vacancies.len()));
    }

    /// Whether a leaver may go now, and with an error if it is giving up.
    pub(crate) fn may_go(&mut self, now: Instant, handover: Handover) -> Option<Result<(), Error>> {
        let stayed = now - self.leaving.as_ref()?.since >= LEAST_STAY;
        let done = match (&self.state, self.view().cloned()) {
            (State::Seated(_), Some(view)) => self.is_not_needed(now, &view, handover.has_entries),
            (State::Departing, Some(view)) => stayed && self.has_spread(now, &view),
            (State::Gone, _) => return None,
            // A node may have been admitted just as it stopped asking.
            _ => stayed || self.id.is_client(),
        };
        let progress = self.leaving.as_ref()?.held.1.max(handover.last_chunk);
        if done {
            Some(Ok(()))
        } else if now - progress.max(self.contacts.woke()) >= GIVE_UP_AFTER {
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
        let (contacts, me) = (&self.contacts, self.id);
        let living = || view.members.iter().filter(|member| !contacts.is_dead(member.id));
        let others = || living().filter(|member| member.holds_data() && member.id != me);
        let seated = |member: &Member| contacts.seated(now, member.id, view.cluster);
        let stays =
            |member: &Member| !member.leaving && seated(member).is_none_or(|it| !it.leaving);
        let can_have_quorum =
            contacts.electorate(view, now).is_quorum(&living().map(|member| member.id).collect());
        let has_newcomer = self.has_newcomer(now, view);
        let Some(leaving) = &mut self.leaving else { return false };

        let leavers =
            Vec::from_iter(view.members.iter().filter(|one| one.leaving).map(|one| one.id));
        let replicas = view.placements.iter().flat_map(|placement| &placement.replicas);
        let held = replicas.filter(|id| leavers.contains(id)).count();
        if held != leaving.held.0 {
            leaving.held = (held, now);
        }
        leaving.expects_newcomer |= others().filter_map(seated).any(|it| it.expects_newcomer);
        let is_alone = others().next().is_none();
        leaving.alone_since = is_alone.then(|| leaving.alone_since.unwrap_or(now));

        let has_waited = |since| !has_entries || now - since >= WAIT_FOR_NEWCOMER;
        let waits = leaving.expects_newcomer && !leaving.alone_since.is_some_and(has_waited);
        !(can_have_quorum && (others().any(stays) || has_newcomer || waits))
    }

    /// Whether a node that could take partitions over is on its way into the cluster.
    fn has_newcomer(&self, now: Instant, view: &View) -> bool {
        let mut outside = self.contacts.standings(now).filter(|(id, _)| !view.has(*id));
        outside.any(|(_, standing)| match &standing.stance {
            Stance::Fresh { profile, terms, .. } | Stance::Joining { profile, terms, .. } => {
                profile.role == Role::Member && terms.lease == view.terms.lease
            }
            // It has been admitted by a view that this member has yet to learn.
            Stance::Member(_) => standing
                .knows
                .is_some_and(|(cluster, epoch)| cluster == view.cluster && epoch > view.epoch),
            Stance::Aside => false,
        })
    }

    /// † Whether a majority of the voters of `view`, or all that can be reached, have it.
    fn has_spread(&self, now: Instant, view: &View) -> bool {
        let has_it = |id| {
            let known = self.contacts.knows(id);
            known.is_some_and(|(cluster, epoch)| cluster != view.cluster || epoch >= view.epoch)
        };
        let mut reachable = view.voters().filter(|&id| self.contacts.reaches(now, id));
        2 * view.voters().filter(|&id| has_it(id)).count() > view.voters().count()
            || reachable.all(has_it)
    }

    pub(crate) fn say_goodbye(&mut self) {
        self.state = State::Gone;
        self.links().iter().for_each(|link| link.send(Control::Goodbye));
    }
}
