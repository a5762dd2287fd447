//! The control plane: membership, failure detection, consensus on views, and leases.
//!
//! Gossip and silence only suggest. A view decides, and only the members' vote makes a view. It sees
//! no key or value. What it publishes is a view, and a lease's deadline or the reason for none.

pub(crate) mod asks;
pub(crate) mod availability;
pub(crate) mod consensus;
pub(crate) mod dialing;
pub(crate) mod failure_detector;
mod heartbeat;
pub(crate) mod lease;
pub(crate) mod lifecycle;
mod logging;
mod overrides;
pub(crate) mod placement;

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;

use self::asks::AskRelay;
use self::consensus::election::Inputs;
use self::dialing::Dialer;
use self::failure_detector::FailureDetector;
use self::heartbeat::HeartbeatTimer;
use self::lease::MemberState;
use self::lifecycle::leaving::{Leaving, Vacancy};
use self::lifecycle::non_member::{NonMember, Remains};
use crate::host::{Dial, Observation, Setup};
use crate::link::Link;
use crate::protocol::class::Headroom;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::message::{Control, Discarded, Report};
use crate::protocol::settings::{AskSet, CacheSettings, Override};
use crate::protocol::view::View;
use crate::time::Instant;

/// Names a view.
type ViewId = (ClusterId, Epoch);

/// What the rest of the process must do, in this order.
pub(crate) enum Output {
    Dial(Dial),
    /// Route calls by this view and, if `is_member`, take the part that it gives this node.
    View {
        view: Arc<View>,
        is_member: bool,
    },
    /// Discard all data and close all links: this node has a new id.
    Rejoining,
}

enum Lifecycle {
    Outside(NonMember),
    Member(Box<MemberState>),
    /// It is leaving, and the view no longer has it.
    Departing {
        /// It was dropped while it held the last replica of a partition.
        too_soon: bool,
    },
    /// It has said goodbye.
    Gone,
}

/// The latest view of the cluster that this process follows.
struct KnownView {
    view: Arc<View>,
    /// When its cluster was founded, on this clock and erring early.
    founded: Instant,
    /// When one of its members last said that it reaches a quorum.
    served: Instant,
}

pub(crate) struct ControlPlane {
    pub(crate) id: NodeId,
    setup: Setup,
    started: Instant,
    rng: Rng,
    lifecycle: Lifecycle,
    known: Option<KnownView>,
    detector: FailureDetector,
    dialer: Dialer,
    timer: HeartbeatTimer,
    /// What this member would have the next view say, as of the last tick under this view.
    report: Report,
    asks: AskRelay,
    /// Whether the asks in the report are worth a view of their own.
    has_urgent_asks: bool,
    /// The operator's overrides that are not in force yet, each with its deadline.
    orders: Vec<(Override, Instant)>,
    /// The caches of the entries that the last process saved, until there is a first view.
    saved_caches: Option<Vec<(String, CacheSettings)>>,
    /// When it was last told that another process advertises its address.
    address_shared: Option<Instant>,
    /// When it was last dropped, and how long it then paused.
    dropped: Option<(Instant, Duration)>,
    leaving: Option<Leaving>,
    vacancies: Vec<Vacancy>,
    headroom: Headroom,
    pub(crate) outputs: Vec<Output>,
}

impl ControlPlane {
    pub(crate) fn new(
        now: Instant,
        setup: Setup,
        saved_caches: Option<Vec<(String, CacheSettings)>>,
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
            lifecycle: Lifecycle::Outside(NonMember::new(now, id, Duration::ZERO)),
            known: None,
            detector: FailureDetector::new(now, setup.suspicion),
            dialer: Dialer::default(),
            timer: HeartbeatTimer::default(),
            report: Report::default(),
            asks: AskRelay::default(),
            has_urgent_asks: false,
            orders: Vec::new(),
            saved_caches,
            address_shared: None,
            dropped: None,
            leaving: None,
            vacancies: Vec::new(),
            headroom: Headroom::default(),
            outputs: Vec::new(),
            setup,
        }
    }

    pub(crate) fn view(&self) -> Option<&Arc<View>> {
        self.known.as_ref().map(|known| &known.view)
    }

    fn member_state(&self) -> Option<&MemberState> {
        match &self.lifecycle {
            Lifecycle::Member(state) => Some(state),
            _ => None,
        }
    }

    pub(crate) fn is_member(&self) -> bool {
        self.member_state().is_some()
    }

    /// The time since 1970.
    fn wall_clock(&self, now: Instant) -> Duration {
        self.setup.wall_clock + (now - self.started)
    }

    /// Until when this node may serve.
    pub(crate) fn lease_end(&self) -> Instant {
        self.member_state().and_then(|state| state.lease_end).unwrap_or(Instant::ZERO)
    }

    pub(crate) fn connected(&mut self, now: Instant, link: &Arc<Link>) {
        self.detector.notice_pause(now);
        self.detector.connected(link);
        self.dialer.connected(link);
        if !link.id().is_client() && !self.asks.own().is_empty() {
            self.declare_to(link);
        }
        self.greet(now, link);
    }

    /// A process that is not a member tells every node what it asks for, and they report it.
    fn declare_to(&self, link: &Link) {
        if matches!(self.lifecycle, Lifecycle::Outside(_)) {
            link.send(Control::Declare(self.asks.own()));
        }
    }

    pub(crate) fn disconnected(&mut self, link: &Arc<Link>) {
        self.detector.disconnected(link);
        self.asks.forget(link.id());
    }

    pub(crate) fn observe(&mut self, now: Instant, observation: Observation) {
        self.detector.notice_pause(now);
        match observation {
            Observation::Seeds { addresses, complete } => {
                self.dialer.set_seeds(addresses, complete)
            }
            Observation::Alive(addresses) => self.detector.alive = addresses.into_iter().collect(),
            Observation::Refused(address) => self.dialer.refused(now, address),
            Observation::Incompatible(address, reason) => {
                self.dialer.incompatible(now, address, reason)
            }
            Observation::LifelineCut(id) => {
                self.detector.note_sign_of_death(now, id);
                // If it is alive after all, its answer says so.
                if let Some(link) = self.detector.link(id) {
                    self.greet(now, link);
                }
            }
        }
    }

    pub(crate) fn receive(&mut self, now: Instant, link: &Arc<Link>, message: Control) {
        self.detector.notice_pause(now);
        self.detector.heard_from(now, link.id());
        match message {
            _ if matches!(self.lifecycle, Lifecycle::Gone) => {}
            Control::Goodbye if link.id().is_client() => self.asks.forget(link.id()),
            Control::WantView => self.tell_view(now, link.id()),
            Control::Declare(asks) => {
                if link.remote.access.is_full()
                    && self.view().is_none_or(|view| !view.has(link.id()))
                {
                    self.asks.relay(link.id(), &asks);
                }
            }
            _ if link.id().is_client() => {}
            Control::Ping(heartbeat) => self.pinged(now, link, heartbeat),
            Control::Pong { echo, knows, lease } => self.ponged(now, link, echo, knows, lease),
            Control::View(view, age) => self.learn(now, link.id(), view, age),
            Control::Vote(cluster, epoch, ballot, vote) => {
                self.heard_of(now, link.id(), (cluster, epoch));
                self.with_election(now, |state, inputs| {
                    if (state.view.cluster, state.view.epoch) == (cluster, epoch)
                        && state.view.has(link.id())
                    {
                        state.election.receive(inputs, link.id(), ballot, vote);
                    }
                });
            }
            Control::SharedAddress => self.note_shared_address(now),
            Control::Goodbye => self.detector.died(now, link.id()),
        }
    }

    /// `report` has what the partitions want of the next view, and `asks` are this process's own.
    pub(crate) fn tick(&mut self, now: Instant, report: Report, asks: AskSet, headroom: Headroom) {
        self.detector.notice_pause(now);
        if self.asks.set_own(asks) {
            self.detector.node_links().for_each(|link| self.declare_to(link));
        }
        let view = self.view().cloned();
        self.detector.tick(now, view.as_deref());
        self.report = report;
        self.headroom = headroom;
        match self.lifecycle {
            Lifecycle::Outside(_) => self.tick_outside(now),
            Lifecycle::Member(_) => self.tick_as_member(now),
            Lifecycle::Departing { .. } => {}
            Lifecycle::Gone => return,
        }
        self.beat(now);
        let own = self.setup.profile.as_ref().map(|profile| profile.address);
        let due = self.dialer.due(now, own, self.is_member(), view.as_deref(), &self.detector);
        self.outputs.extend(due.into_iter().map(Output::Dial));
    }

    fn tick_as_member(&mut self, now: Instant) {
        let Lifecycle::Member(state) = &mut self.lifecycle else { return };
        state.check_quorum(now, self.id, &self.detector);
        let news = self.asks.news(self.id, &state.view);
        (self.report.asks, self.has_urgent_asks) = (news.asks, news.urgent);
        self.report.leaving = self.leaving.is_some();
        self.report.overrides = self.pending_orders(now);
        self.report.unreachable.extend(self.silent(now));

        let has_news = self.has_news();
        self.with_election(now, |state, inputs| state.elect(inputs, has_news));
        self.recover_if_due(now);
    }

    /// Whether this member's report would change the view.
    fn has_news(&self) -> bool {
        let Report { caught_up, unreachable, overrides, .. } = &self.report;
        let unmarked = self.leaving.is_some()
            && self.view().and_then(|view| view.member(self.id)).is_some_and(|me| !me.leaving);
        unmarked
            || self.has_urgent_asks
            || !(caught_up.is_empty() && unreachable.is_empty() && overrides.is_empty())
    }

    /// Lets `act` work on the election, and announces its result if there is one.
    fn with_election(&mut self, now: Instant, act: impl FnOnce(&mut MemberState, &mut Inputs)) {
        let wall_clock = self.wall_clock(now);
        let Lifecycle::Member(state) = &mut self.lifecycle else { return };
        // A vote can be the first thing that a process sees when it wakes, before any tick.
        self.report.woke = self.detector.just_woke(now);
        if self.report.woke {
            self.report.unreachable.clear();
        }
        let view = state.view.clone();
        let Self { id, detector, report, rng, .. } = self;
        act(state, &mut Inputs { now, wall_clock, me: *id, view: &view, detector, report, rng });
        if let Some(chosen) = state.election.chosen.take() {
            self.announce(now, chosen);
        }
    }

    /// Keeps what a node that has discarded its data must tell the next cluster that it joins.
    pub(crate) fn note_discarded(&mut self, cluster: ClusterId, replicas: Vec<Discarded>) {
        if let Lifecycle::Outside(non_member) = &mut self.lifecycle {
            non_member.remains = Some(Remains { cluster, replicas });
        }
    }
}
