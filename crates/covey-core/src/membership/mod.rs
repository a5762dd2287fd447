//! A process's place in a cluster: finding it, joining it, keeping a lease, and leaving.
//!
//! Gossip and silence only suggest. A view decides, and only the members' vote makes a view.

mod addresses;
mod asking;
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
use self::asking::Asking;
use self::contacts::Contacts;
use self::election::Poll;
use self::heartbeat::Heartbeat;
pub(crate) use self::leaving::Handover;
use self::leaving::{Leaving, Vacancies};
use self::outsider::{Outsider, Remains};
use self::seat::Seat;
use crate::host::{Dial, Observation, Setup};
use crate::id::{ClusterId, Epoch, NodeId};
use crate::link::Link;
use crate::message::{Control, Report};
use crate::partition::Discarded;
use crate::settings::{AskSet, Settings};
use crate::time::Instant;
use crate::view::View;

/// Names a view.
type ViewId = (ClusterId, Epoch);

/// What the rest of the process must do, in this order.
pub(crate) enum Effect {
    Dial(Dial),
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
    asking: Asking,
    /// Whether the asks in the report are worth a view of their own.
    has_urgent_asks: bool,
    /// The caches of the entries that the last process saved, until there is a first view.
    saved_caches: Option<Vec<(String, Settings)>>,
    /// When it was last told that another process advertises its address.
    address_shared: Option<Instant>,
    /// When it was last dropped, and how long it then paused.
    dropped: Option<(Instant, Duration)>,
    leaving: Option<Leaving>,
    vacancies: Vacancies,
    full: bool,
    pub(crate) effects: Vec<Effect>,
}

impl Membership {
    pub(crate) fn new(
        now: Instant,
        setup: Setup,
        saved_caches: Option<Vec<(String, Settings)>>,
        mut rng: Rng,
    ) -> Self {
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
            asking: Asking::default(),
            has_urgent_asks: false,
            saved_caches,
            address_shared: None,
            dropped: None,
            leaving: None,
            vacancies: Vacancies::default(),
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

    /// The time since 1970.
    fn wall_clock(&self, now: Instant) -> Duration {
        self.setup.wall_clock + (now - self.started)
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
        if !link.id().is_client() && !self.asking.own().is_empty() {
            self.declare_to(link);
        }
        self.greet(now, link);
    }

    /// A process that is not a member tells every node what it asks for, and they report it.
    fn declare_to(&self, link: &Link) {
        if matches!(self.state, State::Outside(_)) {
            link.send(Control::Declare(self.asking.own()));
        }
    }

    pub(crate) fn disconnected(&mut self, link: &Arc<Link>) {
        self.contacts.disconnected(link);
        self.asking.forget(link.id());
    }

    pub(crate) fn observe(&mut self, now: Instant, observation: Observation) {
        self.contacts.notice_pause(now);
        match observation {
            Observation::Seeds { addresses, complete } => {
                self.addresses.set_seeds(addresses, complete)
            }
            Observation::Alive(addresses) => self.contacts.alive = addresses.into_iter().collect(),
            Observation::Refused(address) => self.addresses.refused(now, address),
            Observation::Incompatible(address, reason) => {
                self.addresses.incompatible(now, address, reason)
            }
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
            Control::Goodbye if link.id().is_client() => self.asking.forget(link.id()),
            Control::WantView => self.tell_view(now, link.id()),
            Control::Declare(asks) => {
                if link.remote.access.is_full()
                    && self.view().is_none_or(|view| !view.has(link.id()))
                {
                    self.asking.relay(link.id(), &asks);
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
            Control::SharedAddress => self.note_shared_address(now),
            Control::Goodbye => self.contacts.died(now, link.id()),
        }
    }

    /// `report` has what the partitions want of the next view, and `asks` are this process's own.
    pub(crate) fn tick(&mut self, now: Instant, report: Report, asks: AskSet, full: bool) {
        self.contacts.notice_pause(now);
        if self.asking.set_own(asks) {
            self.contacts.node_links().for_each(|link| self.declare_to(link));
        }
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
        let due =
            self.addresses.due(now, own, self.seat().is_some(), view.as_deref(), &self.contacts);
        self.effects.extend(due.into_iter().map(Effect::Dial));
    }

    fn tick_seated(&mut self, now: Instant) {
        let State::Seated(seat) = &mut self.state else { return };
        seat.check_quorum(now, self.id, &self.contacts);
        let news = self.asking.news(self.id, &seat.view);
        (self.report.asks, self.has_urgent_asks) = (news.asks, news.urgent);
        self.report.leaving = self.leaving.is_some();
        self.report.unreachable.extend(self.silent(now));

        let has_news = self.has_news();
        self.poll(now, |seat, poll| seat.elect(poll, has_news));
        self.go_on_if_due(now);
    }

    /// Whether this member's report would change the view.
    fn has_news(&self) -> bool {
        let Report { caught_up, unreachable, .. } = &self.report;
        let unmarked = self.leaving.is_some()
            && self.view().and_then(|view| view.member(self.id)).is_some_and(|me| !me.leaving);
        unmarked || self.has_urgent_asks || !(caught_up.is_empty() && unreachable.is_empty())
    }

    /// Lets `act` work on the election, and announces its result if there is one.
    fn poll(&mut self, now: Instant, act: impl FnOnce(&mut Seat, &mut Poll)) {
        let wall_clock = self.wall_clock(now);
        let State::Seated(seat) = &mut self.state else { return };
        // A vote can be the first thing that a process sees when it wakes, before any tick.
        self.report.woke = self.contacts.just_woke(now);
        if self.report.woke {
            self.report.unreachable.clear();
        }
        let view = seat.view.clone();
        let Self { id, contacts, report, rng, .. } = self;
        act(seat, &mut Poll { now, wall_clock, me: *id, view: &view, contacts, report, rng });
        if let Some(chosen) = seat.election.chosen.take() {
            self.announce(now, chosen);
        }
    }

    /// Keeps what a reborn node must tell the next cluster that it joins.
    pub(crate) fn note_discarded(&mut self, cluster: ClusterId, copies: Vec<Discarded>) {
        if let State::Outside(outsider) = &mut self.state {
            outsider.remains = Some(Remains { cluster, copies });
        }
    }
}
