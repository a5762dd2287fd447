//! The links of one process: at most one to each other process, whichever end dialled.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use bytes::Bytes;
use covey_core::{Access, Dial, Error, Message, NodeId, Notice, Remote, Wire};
use parking_lot::Mutex;
use quinn::{Connection, Endpoint};
use tokio::sync::{Notify, mpsc};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::connect::dial;
use super::connect::failure::DONE;
use super::connect::hello;
use super::connect::hello::{Hello, PROTOCOLS};
use super::link::Running;
use super::link::lanes::Lanes;
use super::link::lifeline::Lifelines;
use super::quic;
use super::trust::Trust;
use crate::process::Process;
use crate::process::clock;

/// Two dials in opposite directions within this time count as simultaneous.
const CROSSING: Duration = Duration::from_secs(1);

/// A gossip message, with the advertised address of its sender.
pub(crate) type GossipMessage = (SocketAddr, Bytes);

pub(crate) struct Mesh {
    pub(crate) process: Arc<Process>,
    pub(crate) endpoint: Endpoint,
    /// `None` for a client.
    pub(super) member: Option<MemberOnly>,
    state: Mutex<State>,
    /// Signalled when a dialled address turns out to be another name for a node.
    pub(super) alias_found: Notify,
    /// Signalled when the core has learned something that its next tick will act on.
    news: Notify,
    /// Cancelled when the core has finished leaving.
    left: CancellationToken,
    /// Set before that, if it gave up.
    gave_up: OnceLock<Error>,
}

/// What only a member's links take part in.
pub(crate) struct MemberOnly {
    pub(crate) lifelines: Arc<Lifelines>,
    pub(crate) gossip: mpsc::Sender<GossipMessage>,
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
        member: Option<MemberOnly>,
    ) -> Arc<Self> {
        let state = State {
            trust: Arc::new(trust),
            links: HashMap::new(),
            dialling: HashSet::new(),
            own_aliases: HashSet::new(),
        };
        let mesh = Self {
            process,
            endpoint,
            member,
            state: Mutex::new(state),
            alias_found: Notify::new(),
            news: Notify::new(),
            left: CancellationToken::new(),
            gave_up: OnceLock::new(),
        };
        mesh.accept_by_trust();
        Arc::new(mesh)
    }

    pub(super) fn trust(&self) -> Arc<Trust> {
        self.state.lock().trust.clone()
    }

    /// A client accepts no connection.
    fn accept_by_trust(&self) {
        if self.member.is_some() {
            let accepting = quic::accepting(&self.process.config, &self.trust());
            self.endpoint.set_server_config(Some(accepting));
        }
    }

    /// Uses `trust` from now on, and closes the links that it would not have let in. Returns
    /// whether it differs from the last.
    pub(crate) async fn retrust(&self, trust: Trust) -> bool {
        if self.trust().same_as(&trust) {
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
                Notice::Dial(dial) => self.dial(dial),
                Notice::View(view) => {
                    self.process.listeners.tell_view(view);
                    self.hasten_tick();
                }
                Notice::Event(event) => self.process.listeners.tell_event(event),
                Notice::Left(outcome) => {
                    _ = outcome.map_err(|error| self.gave_up.set(error));
                    self.left.cancel();
                }
                // Each hello reads the id afresh.
                Notice::Rejoining => {}
            }
        }
    }

    /// Waits until the core has finished leaving, or has given up.
    pub(crate) async fn left(&self) -> Result<(), Error> {
        self.left.cancelled().await;
        self.gave_up.get().cloned().map_or(Ok(()), Err)
    }

    /// The core dials, and sends the calls that waited for a route, only at a tick. So new seeds, a
    /// new view or a new link should not wait for the usual one.
    pub(super) fn hasten_tick(&self) {
        self.news.notify_one();
    }

    /// Waits until the next tick is due: for `pause` at most.
    pub(crate) async fn rest(&self, pause: Duration) {
        let _ = timeout(pause, self.news.notified()).await;
    }

    pub(super) fn hello(&self) -> Hello {
        Hello {
            cluster: self.process.cluster.get().cloned(),
            id: self.process.peer.id(),
            address: self.process.address,
            protocols: PROTOCOLS,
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

    /// Starts to connect, unless that is under way or is known to lead back here.
    fn dial(self: &Arc<Self>, dial: Dial) {
        let (address, mut state) = (dial.address, self.state.lock());
        if self.left.is_cancelled()
            || state.own_aliases.contains(&address)
            || !state.dialling.insert(address)
        {
            return;
        }
        let mesh = self.clone();
        tokio::spawn(async move {
            dial::run(&mesh, dial).await;
            mesh.state.lock().dialling.remove(&address);
        });
    }

    pub(super) fn note_own_alias(&self, address: SocketAddr) {
        self.state.lock().own_aliases.insert(address);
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
        let lanes = Lanes::new(self.process.peer.largest_value());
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

        if let Some(address) = theirs.address {
            self.process.obstacles.reached(address);
            self.hasten_tick();
        }
        let remote = Remote { id: theirs.id, address: theirs.address, dialled, access };
        let link = self.process.peer.connected(clock::now(), remote, Box::new(lanes.clone()));
        let running = Running { mesh: self.clone(), connection, lanes, link, theirs };
        tokio::spawn(Arc::new(running).run());
    }

    /// Forgets the link with `id`, unless a newer connection has taken the place of `connection`.
    pub(super) fn forget(&self, id: NodeId, connection: &Connection) {
        let mut state = self.state.lock();
        let current = state.links.get(&id).map(|link| link.connection.stable_id());
        if current == Some(connection.stable_id()) {
            state.links.remove(&id);
            self.count_links(&state);
        }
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
