//! Joins the control plane and the data plane of one process.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;

use crate::client::near::NearTable;
use crate::control::{ControlPlane, Output};
use crate::data::api::Shards;
use crate::data::{DataPlane, Misbehaved};
use crate::host::{ControlStatus, Notice, Observation, Setup, TICK, Waiter};
use crate::link::{Link, Remote, Wire};
use crate::protocol::call::error::Error;
use crate::protocol::id::NodeId;
use crate::protocol::message::{Control, Message};
use crate::protocol::settings::Override;
use crate::store::disk::{DiskSetup, Fetch};
use crate::time::Instant;

/// How long a process that is ready to go waits for its own calls and handovers.
const LINGER: Duration = Duration::from_secs(1);

/// One process's part in a cluster, as a member or a remote client.
///
/// One driver owns it. That gives it links, their messages, observations and [ticks](Self::tick),
/// and after each acts on its [notices](Self::notices). Callers on other threads have only its
/// [shards](Self::shards).
pub struct Engine<W> {
    control: ControlPlane,
    data: DataPlane<W>,
    stage: Stage,
}

enum Stage {
    Running,
    /// Since then it has refused new calls. It will leave with this outcome.
    Draining(Instant, Result<(), Error>),
    Stopped,
}

impl<W: Waiter> Engine<W> {
    /// A process that knows no other yet.
    pub fn new(
        now: Instant,
        setup: Setup,
        near_table: Box<dyn NearTable>,
        disk: Option<DiskSetup>,
    ) -> Self {
        let mut rng = Rng::with_seed(setup.entropy[0]);
        let data = DataPlane::new(now, &setup, near_table, disk, &mut rng);
        let control = ControlPlane::new(now, setup, data.saved_caches(), rng);
        Self { control, data, stage: Stage::Running }
    }

    /// Where calls are made, on any thread.
    pub fn shards(&self) -> &Arc<Shards<W>> {
        &self.data.shards
    }

    /// This process's id. A node that joins again has a new one.
    pub fn id(&self) -> NodeId {
        self.control.id
    }

    /// The control plane's part of this process's health.
    pub fn status(&self, now: Instant) -> ControlStatus {
        let mut status = self.control.status(now);
        if let Stage::Stopped = self.stage {
            status.trouble = Some(Error::Stopped.to_string());
        }
        status
    }

    /// What the driver must do or know. Cheap when there is nothing.
    pub fn notices(&mut self) -> Vec<Notice> {
        self.data.notices().take()
    }

    /// Takes up a new connection. It replaces, and closes, any other to the same id.
    pub fn connected(&mut self, now: Instant, remote: Remote, wire: Box<dyn Wire>) -> Arc<Link> {
        let link = Arc::new(Link::new(remote, wire));
        if let Some(old) = self.data.link(link.id()) {
            self.disconnected(now, &old);
        }
        link.last_heard.set(now);
        self.control.connected(now, &link);
        self.data.connected(now, &link);
        link
    }

    /// Lets go of a connection. Harmless for one that the core has closed or replaced.
    pub fn disconnected(&mut self, now: Instant, link: &Arc<Link>) {
        if link.close() {
            self.control.disconnected(link);
            self.data.disconnected(now, link);
        }
    }

    /// Takes in what the driver has found out.
    pub fn observe(&mut self, now: Instant, observation: Observation) {
        self.control.observe(now, observation);
    }

    /// Handles one message. Those on a link that the core has closed are ignored.
    pub fn receive(&mut self, now: Instant, link: &Arc<Link>, message: Message) {
        match message {
            _ if !link.is_open() => {}
            Message::Control(message) => {
                let is_gone = matches!(*message, Control::Goodbye);
                link.last_heard.set(if is_gone { Instant::ZERO } else { now });
                if let Control::Ping(heartbeat) = &*message {
                    self.data.note_heartbeat(now, link, heartbeat);
                }
                self.control.receive(now, link, *message);
                self.publish(now);
                // Calls are taken from the moment at which the status says that they are.
                if self.data.shards.is_refusing() {
                    self.publish_availability(now);
                }
            }
            message => {
                if let Err(Misbehaved) = self.data.receive(now, link, message) {
                    self.disconnected(now, link);
                }
                self.data.shards.run_errands(now);
            }
        }
    }

    /// Takes in the values of a fetch, in its order, with `None` for each that cannot be read.
    pub fn fetched(&mut self, now: Instant, fetch: Fetch, values: Vec<Option<Bytes>>) {
        self.data.fetched(now, fetch, values);
    }

    /// Lets time pass. Tells how soon to call it again.
    pub fn tick(&mut self, now: Instant) -> Duration {
        let (report, busy) = self.data.tick_shards(now);
        self.data.shards.run_errands(now);
        self.control.tick(now, report, self.data.asks(), self.data.headroom());
        self.publish(now);
        self.data.maintain(now);
        self.advance_leaving(now, busy);
        self.publish_availability(now);
        if self.data.take_has_slices() {
            return TICK / 4;
        }
        // To wake up is most of what an idle process costs. It still has near leases to renew.
        let idle = !busy && matches!(self.stage, Stage::Running);
        let Some(view) = self.control.view().filter(|_| idle) else { return TICK };
        let longest = view.settings.beat() / 2;
        if self.id().is_client() {
            return longest;
        }
        (self.control.due(now).min(self.data.due()) - now).min(longest).max(TICK)
    }

    /// Goes on as a new and empty cluster, at the operator's command. Refused while there is a
    /// quorum.
    pub fn start_over(&mut self, now: Instant) -> Result<(), Error> {
        self.control.start_over(now)?;
        self.publish(now);
        Ok(())
    }

    /// Asks the cluster to put an operator's `order` in force. Refused without a quorum.
    pub fn order(&mut self, now: Instant, order: Override) -> Result<(), Error> {
        self.control.order(now, order)
    }

    /// Whether `order` is in force, here and at each member that answers.
    pub fn is_obeyed(&self, now: Instant, order: &Override) -> bool {
        self.control.is_obeyed(now, order)
    }

    /// Hands this node's partitions on, lets its calls finish and gives up its near leases. It
    /// serves and takes calls meanwhile. [`Notice::Left`] tells when it is done.
    pub fn leave(&mut self, now: Instant) {
        self.control.leave(now);
        self.tick(now);
    }

    /// Ends every call, now and later, with [`Error::Stopped`] or [`Error::OutcomeUnknown`].
    pub fn stop(&mut self, now: Instant) {
        self.data.links().iter().for_each(|link| _ = link.close());
        self.control.say_goodbye();
        self.data.stop(now);
        self.stage = Stage::Stopped;
    }

    /// Gives the data plane what the control plane has decided.
    fn publish(&mut self, now: Instant) {
        for output in mem::take(&mut self.control.outputs) {
            match output {
                Output::Dial(dial) => self.data.notices().push(Notice::Dial(dial)),
                Output::View { view, is_member } => {
                    self.data.install(now, self.id(), view, is_member)
                }
                Output::Rejoining => {
                    if let Some((cluster, replicas)) = self.data.discard(now) {
                        self.control.note_discarded(cluster, replicas);
                    }
                    self.data.links().iter().for_each(|link| self.disconnected(now, link));
                    self.data.notices().push(Notice::Rejoining);
                }
            }
        }
        // † A lease under a new view is shown only once every partition knows that view.
        self.data.set_lease(self.control.lease_end());
    }

    fn publish_availability(&self, now: Instant) {
        if let Stage::Running = self.stage {
            self.data.set_availability(self.control.availability(now));
        }
    }

    fn advance_leaving(&mut self, now: Instant, busy: bool) {
        let (last_chunk, has_entries) = (self.data.last_chunk(), self.data.has_entries());
        match (&self.stage, self.control.may_go(now, last_chunk, has_entries)) {
            (Stage::Running, Some(outcome)) => {
                self.stage = Stage::Draining(now, outcome);
                self.data.set_draining(true);
            }
            // † An heir has turned up while its last calls were finishing.
            (Stage::Draining(..), None) if self.control.is_member() => {
                self.stage = Stage::Running;
                self.data.set_draining(false);
            }
            _ => {}
        }
        if let Stage::Draining(since, outcome) = &self.stage
            && (!busy || now - *since >= LINGER)
        {
            let left = Notice::Left(outcome.clone());
            self.stage = Stage::Stopped;
            self.data.close(now);
            self.control.say_goodbye();
            self.data.notices().push(left);
        }
    }
}
