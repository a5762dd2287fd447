//! What all of a port's connections share, and what each one remembers about its client.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ahash::RandomState;
use bytes::Bytes;
use covey::raw::Shrink;
use covey::raw::{Database, NodeId, Raw, View};
use indexmap::IndexSet;
use parking_lot::Mutex;

use super::commands::server::tracking::Tracking;
use super::credentials::Credentials;
use super::error::Outcome;
use super::push::Hub;
use super::push::mailbox::{Closure, Mailbox};
use super::push::topics::{Scheme, Topic};
use super::resp::value::Protocol;
use super::script::Scripts;
use super::stats::Stats;

/// Clients choose features by this. Valkey reports the same one.
pub(crate) const REDIS_VERSION: &str = "7.2.4";

pub(crate) struct Server {
    pub(crate) raw: Raw,
    pub(crate) scripts: Arc<Scripts>,
    pub(crate) credentials: Arc<Credentials>,
    pub(crate) max_clients: usize,
    pub(crate) clients: Mutex<BTreeMap<u64, Arc<Client>>>,
    pub(crate) hub: Arc<Hub>,
    pub(crate) stats: Stats,
    pub(crate) started: Instant,
    /// Once the node is leaving: its id, and the view from before that.
    pub(crate) leaving: OnceLock<(NodeId, Arc<View>)>,
}

/// A connection, as the others see it.
pub(crate) struct Client {
    pub(crate) id: u64,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) since: Instant,
    pub(crate) mailbox: Arc<Mailbox>,
    pub(crate) details: Mutex<Details>,
}

/// What `CLIENT LIST` shows of it, as of its last commands.
#[derive(Default)]
pub(crate) struct Details {
    pub(crate) name: String,
    pub(crate) library: String,
    pub(crate) library_version: String,
    pub(crate) database: Database,
    pub(crate) protocol: Protocol,
    /// How many it subscribes to, by their scheme.
    pub(crate) topics: [usize; 3],
    pub(crate) is_tracking: bool,
    pub(crate) command: Option<&'static str>,
    pub(crate) active: Option<Instant>,
}

/// One connection's client.
pub(crate) struct Session {
    pub(crate) server: Arc<Server>,
    pub(crate) client: Arc<Client>,
    pub(crate) authenticated: bool,
    pub(crate) protocol: Protocol,
    pub(crate) database: Database,
    /// What it subscribes to, by scheme.
    pub(crate) topics: [IndexSet<Bytes, RandomState>; 3],
    pub(crate) tracking: Option<Tracking>,
}

impl Session {
    pub(crate) fn new(server: Arc<Server>, id: u64, local: SocketAddr, remote: SocketAddr) -> Self {
        let (details, protocol, database, topics) = Default::default();
        let (since, mailbox) = (Instant::now(), Mailbox::new(id));
        let client = Arc::new(Client { id, local, remote, since, mailbox, details });
        server.clients.lock().insert(id, client.clone());
        let authenticated = server.credentials.is_open();
        Self { server, client, authenticated, protocol, database, topics, tracking: None }
    }

    pub(crate) fn reset(&mut self) {
        self.stop_listening();
        self.authenticated = self.server.credentials.is_open();
        (self.protocol, self.database, *self.client.details.lock()) = Default::default();
    }

    /// Lets other clients see it as it is after `command`. Tells the time.
    pub(crate) fn show(&self, command: &'static str) -> Instant {
        let (details, now) = (&mut *self.client.details.lock(), Instant::now());
        (details.database, details.protocol) = (self.database, self.protocol);
        details.topics = self.topics.each_ref().map(IndexSet::len);
        details.is_tracking = self.tracking.is_some();
        (details.command, details.active) = (Some(command), Some(now));
        now
    }

    pub(crate) fn is_subscribed(&self) -> bool {
        self.topics.iter().any(|names| !names.is_empty())
    }

    /// Tells whether the subscription is new.
    pub(crate) fn subscribe(&mut self, topic: &Topic) -> Outcome<bool> {
        let names = &mut self.topics[topic.scheme as usize];
        if names.contains(&topic.name) {
            return Ok(false);
        }
        self.server.hub.subscribe(topic, &self.client.mailbox)?;
        Ok(names.insert(Bytes::copy_from_slice(&topic.name)))
    }

    pub(crate) fn unsubscribe(&mut self, topic: &Topic) {
        if self.topics[topic.scheme as usize].swap_remove(&topic.name) {
            self.topics[topic.scheme as usize].shrink();
            self.server.hub.unsubscribe(topic, &self.client.mailbox);
        }
    }

    pub(crate) fn stop_tracking(&mut self) {
        if self.tracking.take().is_some() {
            self.server.hub.tracking.stop(self.client.id);
        }
    }

    pub(crate) fn stop_listening(&mut self) {
        self.stop_tracking();
        for (scheme, names) in Scheme::ALL.into_iter().zip(std::mem::take(&mut self.topics)) {
            for name in names {
                self.server.hub.unsubscribe(&Topic { scheme, name }, &self.client.mailbox);
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.stop_listening();
        self.client.mailbox.close(Closure::Asked);
        self.server.clients.lock().remove(&self.client.id);
    }
}
