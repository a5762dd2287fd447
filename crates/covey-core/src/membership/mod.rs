//! A process's place in a cluster: finding it, joining it, keeping a lease, and leaving.
//!
//! Gossip and silence only suggest. A view decides, and only the members' vote makes a view.

mod addresses;
mod contacts;
mod election;
mod founding;
mod heartbeat;
mod leaving;
mod outsider;
mod proposal;
mod seat;
mod start_over;
mod successor;
mod trouble;
mod views;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::addresses::Addresses;
use self::contacts::Contacts;
use self::election::Poll;
use self::heartbeat::Heartbeat;
use self::outsider::{Outsider, Writes};
use self::seat::Seat;
use crate::host::{Observation, Setup};
use crate::id::{ClusterId, Epoch, NodeId};
use crate::link::Link;
use crate::message::{Control, Report};
use crate::time::Instant;
use crate::view::View;
use crate::wishes::WishList;

/// Names a view.
type ViewId = (ClusterId, Epoch);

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
                if let Some(link) = self.contacts.link(id) {
                    self.greet(now, link);
                }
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
                if let State::Seated(seat) = &self.state
                    && link.remote.access.is_full()
                {
                    declarations.into_iter().for_each(|wish| self.forwarded.add(wish));
                    self.forwarded.settle(&seat.view.declarations);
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
        self.report = report;
        self.full = full;
        match self.state {
            State::Outside(_) => self.tick_outside(now),
            State::Seated(_) => self.tick_seated(now),
            State::Departing => {}
            State::Gone => return,
        }
        self.beat(now);
        let own = self.setup.profile.as_ref().map(|profile| profile.address);
        let due = self.addresses.due(now, own, view.as_deref(), &self.contacts);
        self.effects.extend(due.into_iter().map(Effect::Dial));
    }

    fn tick_seated(&mut self, now: Instant) {
        let State::Seated(seat) = &mut self.state else { return };
        seat.check_quorum(now, self.id, &self.contacts);
        self.report.leaving = self.leaving;
        self.report.unreachable.extend(self.silent(now));
        self.report.declarations.extend_from_slice(self.forwarded.as_slice());

        let has_news = self.has_news();
        self.poll(now, |seat, poll| seat.elect(poll, has_news));
        self.go_on_if_due(now);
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
        let Self { id, contacts, report, rng, .. } = self;
        act(seat, &mut Poll { now, me: *id, view: &view, contacts, report, rng });
        if let Some(chosen) = seat.election.chosen.take() {
            self.announce(now, chosen);
        }
    }

    /// Keeps what a reborn node must tell the next cluster that it joins.
    pub(crate) fn note_writes(&mut self, cluster: ClusterId, last: Vec<Option<Instant>>) {
        if let State::Outside(outsider) = &mut self.state {
            outsider.writes = Some(Writes { cluster, last });
        }
    }
}
