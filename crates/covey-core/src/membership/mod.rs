//! A process's place in a cluster: finding it, joining it, keeping a lease, and leaving.
//!
//! Gossip and silence only suggest. A view decides, and only the members' vote makes a view.

mod addresses;
mod contacts;
mod election;
mod founding;
mod heartbeat;
mod outsider;
mod proposal;
mod seat;
mod start_over;
mod successor;
mod views;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::addresses::Addresses;
use self::contacts::Contacts;
use self::election::Poll;
use self::founding::Founding;
use self::heartbeat::Heartbeat;
use self::outsider::{Outsider, Writes};
use self::seat::Seat;
use self::start_over::{Stranded, Way};
use self::successor::Amendment;
use crate::error::Error;
use crate::host::{Observation, Setup};
use crate::id::{ClusterId, NodeId};
use crate::link::Link;
use crate::message::{Control, Report};
use crate::time::Instant;
use crate::view::View;
use crate::wishes::WishList;

/// What the rest of the process must do, in this order.
pub(crate) enum Effect {
    Dial(std::net::SocketAddr),
    /// Route calls by this view and, if `seated`, take the part that it gives this node.
    View {
        view: Arc<View>,
        seated: bool,
    },
    /// Discard all data and close all links: this node has a new id.
    Reborn,
}

enum State {
    Outside(Outsider),
    Seated(Box<Seat>),
    /// It is leaving, and the view no longer has it.
    Departing,
    /// It has said goodbye.
    Gone,
}

/// The latest view of the cluster that this process follows.
struct Known {
    view: Arc<View>,
    /// No later than its cluster's founding.
    founded: Instant,
    /// When one of its members last said that it reaches a quorum.
    served: Instant,
}

pub(crate) struct Membership {
    pub(crate) id: NodeId,
    setup: Setup,
    started: Instant,
    rng: Rng,
    state: State,
    known: Option<Known>,
    contacts: Contacts,
    addresses: Addresses,
    heartbeat: Heartbeat,
    /// What this member would have the next view say, as of the last tick under this view.
    report: Report,
    /// The declarations of processes that are not members.
    forwarded: WishList,
    /// When it was last dropped, and how long it then paused.
    dropped: Option<(Instant, Duration)>,
    leaving: bool,
    full: bool,
    pub(crate) effects: Vec<Effect>,
}

impl Membership {
    pub(crate) fn new(now: Instant, setup: Setup, mut rng: Rng) -> Self {
        let id = if setup.profile.is_some() {
            NodeId::member(rng.u64(..))
        } else {
            NodeId::client(rng.u64(..))
        };
        Self {
            id,
            started: now,
            rng,
            state: State::Outside(Outsider::new(now, id, Duration::ZERO)),
            known: None,
            contacts: Contacts::new(now, setup.suspicion),
            addresses: Addresses::default(),
            heartbeat: Heartbeat::default(),
            report: Report::default(),
            forwarded: WishList::default(),
            dropped: None,
            leaving: false,
            full: false,
            effects: Vec::new(),
            setup,
        }
    }

    pub(crate) fn view(&self) -> Option<&Arc<View>> {
        self.known.as_ref().map(|known| &known.view)
    }

    fn seat(&self) -> Option<&Seat> {
        match &self.state {
            State::Seated(seat) => Some(seat),
            _ => None,
        }
    }

    /// Until when this node may serve.
    pub(crate) fn lease_end(&self) -> Instant {
        self.seat().and_then(|seat| seat.lease_end).unwrap_or(Instant::ZERO)
    }

    pub(crate) fn links(&self) -> Vec<Arc<Link>> {
        self.contacts.node_links().chain(self.contacts.client_links()).cloned().collect()
    }

    pub(crate) fn link(&self, id: NodeId) -> Option<Arc<Link>> {
        self.contacts.link(id).cloned()
    }

    pub(crate) fn connected(&mut self, now: Instant, link: &Arc<Link>) {
        self.contacts.notice_pause(now);
        self.contacts.connected(link);
        self.addresses.connected(link);
        self.greet(now, link);
    }

    pub(crate) fn disconnected(&mut self, link: &Arc<Link>) {
        self.contacts.disconnected(link);
    }

    pub(crate) fn observe(&mut self, now: Instant, observation: Observation) {
        self.contacts.notice_pause(now);
        match observation {
            Observation::Seeds { addresses, complete } => {
                self.addresses.set_seeds(addresses, complete)
            }
            Observation::Alive(addresses) => self.contacts.alive = addresses.into_iter().collect(),
            Observation::Refused(address) => self.addresses.refused(now, address),
            Observation::LifelineCut(id) => {
                self.contacts.lifeline_cut(now, id);
                // If it is alive after all, its answer says so.
                self.link(id).into_iter().for_each(|link| self.greet(now, &link));
            }
        }
    }

    pub(crate) fn receive(&mut self, now: Instant, link: &Arc<Link>, message: Control) {
        self.contacts.notice_pause(now);
        self.contacts.heard_from(link.id());
        match message {
            _ if matches!(self.state, State::Gone) => {}
            Control::WantView => self.tell_view(now, link.id()),
            Control::Declare(declarations) => {
                if let Some(view) = self
                    .seat()
                    .map(|seat| seat.view.clone())
                    .filter(|_| link.remote.access.is_full())
                {
                    declarations
                        .into_iter()
                        .for_each(|declaration| self.forwarded.add(declaration));
                    self.forwarded.settle(&view.declarations);
                }
            }
            _ if link.id().is_client() => {}
            Control::Ping(standing) => self.pinged(now, link, standing),
            Control::Pong { echo, knows, lease } => self.ponged(now, link, echo, knows, lease),
            Control::View(view, age) => self.learn(now, link.id(), view, age),
            Control::Vote(cluster, epoch, ballot, vote) => {
                self.heard_of(now, link.id(), (cluster, epoch));
                self.poll(now, |seat, poll| {
                    if (seat.view.cluster, seat.view.epoch) == (cluster, epoch)
                        && seat.view.has(link.id())
                    {
                        seat.election.receive(poll, link.id(), ballot, vote);
                    }
                });
            }
            Control::Goodbye => self.contacts.died(now, link.id()),
        }
    }

    /// `report` has what the partitions and this process's declarations want of the next view.
    pub(crate) fn tick(&mut self, now: Instant, report: Report, full: bool) {
        self.contacts.notice_pause(now);
        let view = self.view().cloned();
        self.contacts.tick(now, view.as_deref());
        (self.report, self.full) = (report, full);
        match self.state {
            State::Outside(_) => self.tick_outside(now),
            State::Seated(_) => self.tick_seated(now),
            State::Departing => {}
            State::Gone => return,
        }
        self.beat(now);
        let own = self.setup.profile.as_ref().map(|profile| profile.address);
        self.effects.extend(
            self.addresses
                .due(now, own, view.as_deref(), &self.contacts)
                .into_iter()
                .map(Effect::Dial),
        );
    }

    fn tick_outside(&mut self, now: Instant) {
        let (State::Outside(outsider), Some(profile)) = (&mut self.state, &self.setup.profile)
        else {
            return;
        };
        let view = self.known.as_ref().map(|known| &*known.view);
        let Some(last_size) = outsider
            .may_found(now, profile.address, view, &self.contacts, &self.addresses)
            .filter(|_| !self.leaving)
        else {
            outsider.waiting_for = match view.and_then(|view| self.setup.terms.disagreement(&view.terms)) {
                Some(difference) => format!("cannot join the cluster: {difference}"),
                None => "waiting to be admitted to the cluster, which takes a quorum and an answer from every member".into(),
            };
            return;
        };
        let founding = Founding {
            now,
            me: self.id,
            profile,
            setup: &self.setup,
            contacts: &self.contacts,
            addresses: &self.addresses,
        };
        outsider.backing = founding.founder(outsider.backing);
        match founding.members(outsider.backing, outsider.since, last_size) {
            Ok(joiners) => {
                let blank = successor::blank(
                    ClusterId(self.rng.u32(..)),
                    self.setup.terms,
                    self.setup.partitions,
                );
                let declarations = self.report.declarations.clone();
                self.announce(
                    now,
                    Amendment { joiners, declarations, ..Amendment::default() }
                        .apply_to(&blank)
                        .into(),
                );
            }
            Err(waiting_for) => outsider.waiting_for = waiting_for,
        }
    }

    fn tick_seated(&mut self, now: Instant) {
        let State::Seated(seat) = &mut self.state else { return };
        seat.check_quorum(now, self.id, &self.contacts);
        let report = &mut self.report;
        report.leaving = self.leaving;
        report
            .unreachable
            .extend(seat.view.ids().filter(|&id| id != self.id && !self.contacts.reaches(now, id)));
        report.declarations.extend_from_slice(self.forwarded.as_slice());

        let has_news = self.has_news();
        self.poll(now, |seat, poll| seat.elect(poll, has_news));
        if let Some(way) =
            self.stranded(now).and_then(|stranded| stranded.way(self.setup.expected_members))
        {
            self.go_on(now, way);
        }
    }

    /// Whether this member's report would change the view.
    fn has_news(&self) -> bool {
        let Report { caught_up, unreachable, declarations, .. } = &self.report;
        let unmarked = self.leaving
            && self.view().and_then(|view| view.member(self.id)).is_some_and(|me| !me.leaving);
        unmarked || !(caught_up.is_empty() && unreachable.is_empty() && declarations.is_empty())
    }

    /// Lets `act` work on the election, and announces its result if there is one.
    fn poll(&mut self, now: Instant, act: impl FnOnce(&mut Seat, &mut Poll)) {
        let State::Seated(seat) = &mut self.state else { return };
        // A vote can be the first thing that a process sees when it wakes, before any tick.
        self.report.woke = self.contacts.just_woke(now);
        if self.report.woke {
            self.report.unreachable.clear();
        }
        let view = seat.view.clone();
        act(
            seat,
            &mut Poll {
                now,
                me: self.id,
                view: &view,
                contacts: &self.contacts,
                report: &self.report,
                rng: &mut self.rng,
            },
        );
        if let Some(chosen) = seat.election.chosen.take() {
            self.announce(now, chosen);
        }
    }

    fn stranded(&self, now: Instant) -> Option<Stranded<'_>> {
        let seat = self.seat().filter(|seat| seat.stranded_since.is_some() && !self.leaving)?;
        Some(Stranded { now, me: self.id, seat, contacts: &self.contacts })
    }

    fn go_on(&mut self, now: Instant, way: Way) {
        let cluster = ClusterId(self.rng.u32(..));
        if let Some(view) = self.stranded(now).map(|stranded| stranded.go_on(way, cluster)) {
            self.announce(now, view.into());
        }
    }

    pub(crate) fn start_over(&mut self, now: Instant) -> Result<(), Error> {
        if self.stranded(now).is_some() {
            self.go_on(now, Way::StartOver);
            return Ok(());
        }
        let anyone_seated = self.contacts.anyone_seated(now);
        if let State::Outside(outsider) = &mut self.state
            && outsider.heard_member.take_if(|_| !anyone_seated).is_some()
        {
            return Ok(());
        }
        Err(Error::Invalid(match self.seat() {
            Some(_) => {
                "this node has a quorum, so there is no need to start over; `clear` empties a cache"
                    .into()
            }
            None => {
                "this node is not a member of a cluster; ask a member, or lower `expected_members`"
                    .into()
            }
        }))
    }

    /// Keeps what a reborn node must tell the next cluster that it joins.
    pub(crate) fn note_writes(&mut self, cluster: ClusterId, last: Vec<Option<Instant>>) {
        if let State::Outside(outsider) = &mut self.state {
            outsider.writes = Some(Writes { cluster, last });
        }
    }

    pub(crate) fn leave(&mut self) {
        self.leaving = true;
    }

    /// † Whether a leaver is no longer needed: a majority of a view without it has that view.
    pub(crate) fn may_go(&self, now: Instant) -> bool {
        match (&self.state, self.view()) {
            (State::Seated(seat), _) => {
                self.leaving && seat.has_no_heir(now, self.id, &self.contacts)
            }
            (State::Departing, Some(view)) => {
                let has_it = |id| {
                    self.contacts.knows(id).is_some_and(|(cluster, epoch)| {
                        cluster != view.cluster || epoch >= view.epoch
                    })
                };
                let reachable = || view.ids().filter(|&id| self.contacts.reaches(now, id));
                2 * view.ids().filter(|&id| has_it(id)).count() > view.members.len()
                    || reachable().all(has_it)
            }
            (State::Gone, _) => false,
            _ => self.leaving,
        }
    }

    pub(crate) fn say_goodbye(&mut self) {
        self.state = State::Gone;
        self.links().iter().for_each(|link| link.send(Control::Goodbye));
    }

    /// The members that have not answered for too long.
    pub(crate) fn silent(&self, now: Instant) -> Vec<NodeId> {
        let members = self.seat().into_iter().flat_map(|seat| seat.view.ids());
        members.filter(|&id| id != self.id && !self.contacts.reaches(now, id)).collect()
    }

    /// Why this process cannot serve.
    pub(crate) fn trouble(&self, now: Instant) -> Option<String> {
        match &self.state {
            State::Seated(seat) if seat.has_lease(now) => None,
            State::Seated(seat) if seat.stranded_since.is_some() => {
                let silent = self.silent(now);
                let names = seat
                    .view
                    .members
                    .iter()
                    .filter(|member| silent.contains(&member.id))
                    .map(|member| &member.profile.name);
                Some(format!(
                    "no quorum: of {} members, {:?} do not answer",
                    seat.view.members.len(),
                    Vec::from_iter(names)
                ))
            }
            State::Seated(_) => Some("waiting for a quorum to renew this node's lease".into()),
            State::Outside(outsider) if !self.id.is_client() => Some(outsider.waiting_for.clone()),
            State::Outside(_) if self.is_served(now) => None,
            State::Outside(_) if self.contacts.node_links().next().is_none() => {
                Some("no server answers".into())
            }
            State::Outside(_) => Some("no server that answers has a quorum".into()),
            State::Departing | State::Gone => Some("this node is leaving the cluster".into()),
        }
    }

    /// Whether a member has lately said that it reaches a quorum.
    fn is_served(&self, now: Instant) -> bool {
        self.known.as_ref().is_some_and(|known| {
            now - known.served < self.setup.suspicion || self.contacts.just_woke(now)
        })
    }

    /// Whether calls should be refused at once. They wait during a process's first timeout, and
    /// while a lease has merely lapsed.
    pub(crate) fn is_hopeless(&self, now: Instant) -> bool {
        now - self.started >= self.setup.timeout
            && self.seat().map_or_else(
                || !self.is_served(now),
                |seat| seat.stranded_since.is_some() && !seat.has_lease(now),
            )
    }
}
