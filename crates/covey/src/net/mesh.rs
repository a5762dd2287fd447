//! The links of one process: at most one to each other process, whichever end dialled.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use covey_core::{Access, Lane, Link, Message, NodeId, Notice, Observation, Remote, Wire};
use parking_lot::Mutex;
use quinn::{Connection, Endpoint, RecvStream};
use tokio::sync::{Notify, mpsc};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::hello::{self, DONE, Failure, Hello, Knock, MAX_RECORD, Opening};
use super::lanes::{self, Lanes};
use super::lifeline::Lifelines;
use super::{address, quic};
use crate::clock;
use crate::process::Process;
use crate::rights::MEMBER_NAME;
use crate::trust::Trust;

/// Two dials in opposite directions within this time count as simultaneous.
const CROSSING: Duration = Duration::from_secs(1);
/// How long a closed link may take to deliver what it was given.
const FLUSH: Duration = Duration::from_millis(500);
/// The pauses before an address is dialled again, and before one that refused is.
const REDIAL: Duration = Duration::from_millis(50);
const REDIAL_REFUSED: Duration = Duration::from_secs(1);
/// A dial that is answered sooner than this needs no knock on TCP.
const KNOCK_AFTER: Duration = Duration::from_millis(10);
/// The core believes a refusal only for a few seconds, and a dial may last longer.
const KNOCK_EVERY: Duration = Duration::from_secs(2);

/// A gossip message, with the advertised address of its sender.
pub(crate) type Rumour = (SocketAddr, Bytes);

pub(crate) struct Mesh {
    pub(crate) process: Arc<Process>,
    pub(crate) endpoint: Endpoint,
    /// `None` for a client.
    member: Option<Membership>,
    state: Mutex<State>,
    /// Signalled when a dialled address turns out to be another name for a node.
    pub(super) alias_found: Notify,
    /// Cancelled when the core has finished leaving.
    pub(crate) left: CancellationToken,
}

/// What only a member's links take part in.
pub(crate) struct Membership {
    pub(crate) lifelines: Arc<Lifelines>,
    pub(crate) rumours: mpsc::Sender<Rumour>,
}

struct State {
    trust: Arc<Trust>,
    links: HashMap<NodeId, Entry>,
    dialling: HashSet<SocketAddr>,
    /// Addresses at which this node reached itself.
    own_aliases: HashSet<SocketAddr>,
}

struct Entry {
    connection: Connection,
    lanes: Lanes,
    address: Option<SocketAddr>,
    /// Every address that was dialled and led to this process.
    aliases: HashSet<SocketAddr>,
    dialled: bool,
    since: Instant,
}

/// A connection on which both ends have said hello.
pub(super) struct Greeted {
    pub(super) connection: Connection,
    pub(super) ours: Hello,
    pub(super) theirs: Hello,
    pub(super) access: Access,
    pub(super) dialled: Option<SocketAddr>,
}

impl Mesh {
    pub(crate) fn new(
        process: Arc<Process>,
        endpoint: Endpoint,
        trust: Trust,
        member: Option<Membership>,
    ) -> Arc<Self> {
        let (links, dialling, own_aliases) = Default::default();
        let state = Mutex::new(State { trust: Arc::new(trust), links, dialling, own_aliases });
        let (alias_found, left) = Default::default();
        let mesh = Self { process, endpoint, member, state, alias_found, left };
        mesh.accept_by_trust();
        Arc::new(mesh)
    }

    fn accept_by_trust(&self) {
        let accepting = |_| quic::accepting(&self.process.config, &self.state.lock().trust);
        self.endpoint.set_server_config(self.member.as_ref().map(accepting));
    }

    /// Uses `trust` from now on, and closes the links that it would not have let in. Returns
    /// whether it differs from the last.
    pub(crate) async fn retrust(&self, trust: Trust) -> bool {
        if self.state.lock().trust.same_as(&trust) {
            return false;
        }
        let trust = Arc::new(trust);
        self.state.lock().trust = trust.clone();
        self.accept_by_trust();
        for (connection, lanes) in self.all_links() {
            if !trust.accepts(&hello::chain(&connection)) {
                lanes.close();
            }
            // Thousands of signatures in a row would outlast a lease.
            tokio::task::yield_now().await;
        }
        true
    }

    fn all_links(&self) -> Vec<(Connection, Lanes)> {
        let state = self.state.lock();
        state.links.values().map(|link| (link.connection.clone(), link.lanes.clone())).collect()
    }

    /// Does what the core has asked for since the last time.
    pub(crate) fn heed_notices(self: &Arc<Self>) {
        for notice in self.process.peer.notices() {
            match notice {
                Notice::Dial(address) => self.dial(address),
                Notice::View(view) => self.process.feeds.tell_view(view),
                Notice::Event(event) => self.process.feeds.tell_event(event),
                Notice::Left => self.left.cancel(),
                // Each hello reads the id afresh.
                Notice::Reborn => {}
            }
        }
    }

    pub(super) fn hello(&self) -> Hello {
        Hello {
            cluster: self.process.cluster.get().cloned(),
            id: self.process.peer.id(),
            address: self.process.address,
            max_value: self.process.config.cluster.max_value,
        }
    }

    /// The advertised address of the process that answers at `address`, if this is it or has a
    /// link with it.
    pub(super) fn known_as(&self, address: SocketAddr) -> Option<SocketAddr> {
        let state = self.state.lock();
        if self.process.address == Some(address) || state.own_aliases.contains(&address) {
            return self.process.address;
        }
        let leads_there =
            |link: &&Entry| link.address == Some(address) || link.aliases.contains(&address);
        state.links.values().find(leads_there)?.address
    }

    /// The advertised addresses of the nodes with which there is a link.
    pub(super) fn linked(&self) -> Vec<SocketAddr> {
        self.state.lock().links.values().filter_map(|link| link.address).collect()
    }

    /// Drops the message if there is no link, or a busy one.
    pub(super) fn gossip(&self, to: SocketAddr, message: Bytes) {
        let state = self.state.lock();
        let links = state.links.values().filter(|link| link.address == Some(to));
        if let Some(link) = links.max_by_key(|link| link.since) {
            link.lanes.offer(Message::Gossip(message));
        }
    }

    /// Starts to connect to `address`, unless that is under way.
    fn dial(self: &Arc<Self>, address: SocketAddr) {
        if self.left.is_cancelled() || !self.state.lock().dialling.insert(address) {
            return;
        }
        let mesh = self.clone();
        tokio::spawn(async move {
            let pause = mesh.dial_once(address).await;
            sleep(pause).await;
            mesh.state.lock().dialling.remove(&address);
        });
    }

    /// Returns how long to leave the address alone.
    async fn dial_once(self: &Arc<Self>, address: SocketAddr) -> Duration {
        let Process { config, obstacles, .. } = &*self.process;
        let patience = config.cluster.suspicion.max(Duration::from_secs(1));
        let mut knock = Knock::Unanswered;
        let knocking = async {
            sleep(KNOCK_AFTER).await;
            loop {
                knock = Knock::at(address, patience).await;
                if knock == Knock::Refused {
                    self.process.observe(Observation::Refused(address));
                }
                sleep(KNOCK_EVERY).await;
            }
        };
        let outcome = tokio::select! {
            outcome = timeout(patience, self.greet(address)) => outcome,
            never = knocking => never,
        };
        match outcome.unwrap_or(Err(Failure::Silent)) {
            Ok(()) => obstacles.reached(address),
            // It has dialled in meanwhile.
            Err(Failure::Silent) if self.known_as(address).is_some() => {}
            Err(Failure::Silent) => obstacles.cannot_reach(address, knock.why_silent()),
            Err(failure) => {
                if let Some(reason) = failure.reason(config) {
                    obstacles.cannot_reach(address, &reason);
                    return REDIAL_REFUSED;
                }
            }
        }
        REDIAL
    }

    async fn greet(self: &Arc<Self>, address: SocketAddr) -> Result<(), Failure> {
        let config = &self.process.config;
        address::allowed(config, address).map_err(Failure::Refused)?;
        let dialling = quic::dialling(config, &self.state.lock().trust);
        let connecting = self.endpoint.connect_with(dialling, address, MEMBER_NAME);
        let connection = connecting.map_err(|error| Failure::Refused(error.to_string()))?.await?;
        let (mut send, mut receive) = connection.open_bi().await?;
        let ours = self.hello();
        hello::write(&mut send, &Opening::Link(ours.clone())).await?;
        let theirs: Hello = hello::read(&mut receive, MAX_RECORD).await?;
        if let Some(name) = &theirs.cluster {
            self.process.cluster.get_or_init(|| name.clone());
        }
        // TLS has checked that the certificate names a member.
        self.hello().admits(&theirs, true)?;
        if theirs.address != Some(address) {
            self.alias_found.notify_one();
        }
        if theirs.id == ours.id {
            self.state.lock().own_aliases.insert(address);
            connection.close(DONE, b"");
            return Ok(());
        }
        // Dropping `send` ends its stream, which tells the other end to go ahead.
        let access = Access::default();
        self.adopt(Greeted { connection, ours, theirs, access, dialled: Some(address) });
        Ok(())
    }

    /// Makes the connection a link, or closes it if there is a better one.
    pub(super) fn adopt(self: &Arc<Self>, greeted: Greeted) {
        let Greeted { connection, ours, theirs, access, dialled } = greeted;
        let mut state = self.state.lock();
        let mut aliases = HashSet::from_iter(dialled);
        let mut wanted = ours.id == self.process.peer.id() && !self.left.is_cancelled();
        if let Some(old) = state.links.get_mut(&theirs.id).filter(|old| !old.lanes.is_closed()) {
            old.aliases.extend(dialled);
            aliases.clone_from(&old.aliases);
            wanted &= old.gives_way(dialled.is_some(), ours.id < theirs.id);
        }
        // The trust may have changed since the handshake began.
        if !wanted || !state.trust.accepts(&hello::chain(&connection)) {
            return connection.close(DONE, b"");
        }
        let max_value = if ours.id.is_client() { theirs.max_value } else { ours.max_value };
        let lanes = Lanes::new(max_value);
        let entry = Entry {
            connection: connection.clone(),
            lanes: lanes.clone(),
            address: theirs.address,
            aliases,
            dialled: dialled.is_some(),
            since: Instant::now(),
        };
        state.links.insert(theirs.id, entry);
        self.count_links(&state);
        drop(state);

        theirs.address.inspect(|address| self.process.obstacles.reached(address));
        let remote = Remote { id: theirs.id, address: theirs.address, dialled, access };
        let link = self.process.peer.connected(clock::now(), remote, Box::new(lanes.clone()));
        let running = Running { mesh: self.clone(), connection, lanes, link, theirs, max_value };
        tokio::spawn(Arc::new(running).run());
    }

    fn count_links(&self, state: &State) {
        let clients = state.links.keys().filter(|id| id.is_client()).count();
        self.process.linked_clients.store(clients, Ordering::Relaxed);
        self.process.linked_nodes.store(state.links.len() - clients, Ordering::Relaxed);
    }

    /// Lets every link deliver what it holds, then tells its other end that it is closed.
    pub(crate) async fn close(&self) {
        self.left.cancel();
        let links = self.all_links();
        links.iter().for_each(|(_, lanes)| lanes.close());
        for (connection, _) in links {
            connection.closed().await;
        }
        self.endpoint.close(DONE, b"");
        // Long enough to send the last packets. Nobody need wait for their echoes.
        let _ = timeout(Duration::from_millis(2), self.endpoint.wait_idle()).await;
    }
}

impl Entry {
    /// Whether a new connection with the same process replaces this one.
    ///
    /// A dial from here never does: the other end has not taken it up yet, and writes would wait
    /// out the near leases of the link that it replaced. If each end has taken up its own dial,
    /// both keep the one from the lower id. Otherwise a process that dials again has lost this link.
    fn gives_way(&self, new_is_dialled: bool, we_are_lower: bool) -> bool {
        let crossed = self.dialled && self.since.elapsed() < CROSSING;
        !(new_is_dialled || (crossed && we_are_lower))
    }
}

/// One link, from its adoption to its end.
struct Running {
    mesh: Arc<Mesh>,
    connection: Connection,
    lanes: Lanes,
    link: Arc<Link>,
    theirs: Hello,
    max_value: u64,
}

impl Running {
    async fn run(self: Arc<Self>) {
        let Self { mesh, connection, lanes, theirs, .. } = &*self;
        let mut writers: JoinSet<_> = Lane::ALL
            .map(|lane| lanes.clone().write(lane, connection.clone()))
            .into_iter()
            .collect();
        let mut lifelines = JoinSet::new();
        if let (Some(member), Some(address)) = (&mesh.member, theirs.address) {
            let confirm = member.lifelines.clone().confirm(connection.clone());
            lifelines.spawn(async { drop(confirm.await) });
            lifelines.spawn(member.lifelines.clone().keep(connection.clone(), theirs.id, address));
        }
        tokio::select! {
            () = self.read_lanes() => lanes.close(),
            () = lanes.closed() => {}
        }
        mesh.process.peer.disconnected(clock::now(), &self.link);
        let _ = timeout(FLUSH, async { while writers.join_next().await.is_some() {} }).await;
        connection.close(DONE, b"");

        let mut state = mesh.state.lock();
        let current = state.links.get(&theirs.id).map(|link| link.connection.stable_id());
        if current == Some(connection.stable_id()) {
            state.links.remove(&theirs.id);
            mesh.count_links(&state);
        }
    }

    /// Ends when the connection has closed and all that arrived is read, or a reader fails.
    async fn read_lanes(self: &Arc<Self>) {
        let mut readers = JoinSet::new();
        loop {
            tokio::select! {
                stream = self.connection.accept_uni() => match stream {
                    Ok(stream) => drop(readers.spawn(self.clone().read_lane(stream))),
                    Err(error) => break self.report(&error.into()),
                },
                Some(ended) = readers.join_next() => if ended.is_err() { return },
            }
        }
        while readers.join_next().await.is_some() {}
    }

    async fn read_lane(self: Arc<Self>, stream: RecvStream) {
        let Self { mesh, link, theirs, .. } = &*self;
        let deliver = |now, message| match message {
            Message::Gossip(rumour) => {
                // Only a member's certificate lets a hello carry an address.
                if let (Some(member), Some(from)) = (&mesh.member, theirs.address) {
                    let _ = member.rumours.try_send((from, rumour));
                }
            }
            message => mesh.process.peer.receive(now, link, message),
        };
        if let Err(fault) =
            lanes::read(stream, self.max_value, deliver, || mesh.heed_notices()).await
        {
            let failure = Failure::Refused(fault.to_string());
            self.report(&failure);
            failure.close(&self.connection);
        }
    }

    fn report(&self, failure: &Failure) {
        let Process { config, obstacles, .. } = &*self.mesh.process;
        match (failure.reason(config), self.theirs.address) {
            (Some(reason), Some(address)) => obstacles.cannot_reach(address, &reason),
            (Some(reason), None) => {
                obstacles.turned_away(self.connection.remote_address().ip(), &reason)
            }
            (None, _) => {}
        }
    }
}
