//! The table of links: at most one to each other process, whichever end dialled.

use std::collections::{HashMap, HashSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use covey_core::{NodeId, Remote};
use quinn::Connection;

use super::transport::lanes::Lanes;

/// Two dials in opposite directions within this time count as simultaneous.
const CROSSING: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Registry {
    links: HashMap<NodeId, Entry>,
    dialling: HashSet<SocketAddr>,
    /// Addresses at which this node reached itself.
    pub(super) own_aliases: HashSet<SocketAddr>,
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

impl Registry {
    /// Enters a link of the process `own`, unless it has a better one with `remote`.
    pub(super) fn insert(
        &mut self,
        own: NodeId,
        remote: &Remote,
        connection: &Connection,
        lanes: &Lanes,
    ) -> bool {
        let mut aliases = HashSet::from_iter(remote.dialled);
        if let Some(old) = self.links.get_mut(&remote.id).filter(|old| !old.lanes.is_closed()) {
            old.aliases.extend(remote.dialled);
            if !old.gives_way(remote.dialled.is_some(), own < remote.id) {
                return false;
            }
            aliases.clone_from(&old.aliases);
        }
        let entry = Entry {
            connection: connection.clone(),
            lanes: lanes.clone(),
            address: remote.address,
            aliases,
            dialled: remote.dialled.is_some(),
            since: Instant::now(),
        };
        self.links.insert(remote.id, entry);
        true
    }

    /// Forgets the link with `id`, unless a newer connection has taken the place of `connection`.
    pub(super) fn remove(&mut self, id: NodeId, connection: &Connection) {
        let current = self.links.get(&id).map(|link| link.connection.stable_id());
        if current == Some(connection.stable_id()) {
            self.links.remove(&id);
        }
    }

    /// Notes a dial. `false` if one is under way, or the address is known to lead back here.
    pub(super) fn begin_dial(&mut self, address: SocketAddr) -> bool {
        !self.own_aliases.contains(&address) && self.dialling.insert(address)
    }

    pub(super) fn end_dial(&mut self, address: SocketAddr) {
        self.dialling.remove(&address);
    }

    pub(super) fn all(&self) -> Vec<(Connection, Lanes)> {
        self.links.values().map(|link| (link.connection.clone(), link.lanes.clone())).collect()
    }

    /// How many links there are with nodes, and how many with clients.
    pub(super) fn count(&self) -> (usize, usize) {
        let clients = self.links.keys().filter(|id| id.is_client()).count();
        (self.links.len() - clients, clients)
    }

    /// The advertised addresses of the nodes with which there is a link.
    pub(super) fn addresses(&self) -> Vec<SocketAddr> {
        self.links.values().filter_map(|link| link.address).collect()
    }

    /// The advertised address of the linked node that answers at `address`.
    pub(super) fn known_as(&self, address: SocketAddr) -> Option<SocketAddr> {
        let leads_there =
            |link: &&Entry| link.address == Some(address) || link.aliases.contains(&address);
        self.links.values().find(leads_there)?.address
    }

    /// The newest link with a node that advertises `address`.
    pub(super) fn lanes_to(&self, address: SocketAddr) -> Option<&Lanes> {
        let links = self.links.values().filter(|link| link.address == Some(address));
        links.max_by_key(|link| link.since).map(|link| &link.lanes)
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
