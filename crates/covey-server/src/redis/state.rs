//! What all of a port's connections share, and what each one remembers about its client.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Instant;

use covey::raw::{Database, Raw};
use ring::digest::{Digest, SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

use super::resp::value::Protocol;
use super::script::Scripts;

/// Clients choose features by this. Valkey reports the same one.
pub(crate) const REDIS_VERSION: &str = "7.2.4";

pub(crate) struct Server {
    pub(crate) raw: Raw,
    pub(crate) scripts: Arc<Scripts>,
    pub(crate) password: Option<Password>,
    pub(crate) max_clients: usize,
    /// One permit for each further client.
    pub(crate) room: Arc<Semaphore>,
    pub(crate) started: Instant,
}

/// Kept as a digest, so that comparing takes the same time whatever its length.
pub(crate) struct Password(Digest);

impl Password {
    pub(crate) fn new(password: &[u8]) -> Self {
        Self(digest(&SHA256, password))
    }

    pub(crate) fn is(&self, guess: &[u8]) -> bool {
        self.0.as_ref().ct_eq(Self::new(guess).0.as_ref()).into()
    }
}

/// One connection's client.
pub(crate) struct Session {
    pub(crate) server: Arc<Server>,
    pub(crate) id: u64,
    pub(crate) local: SocketAddr,
    pub(crate) remote: SocketAddr,
    pub(crate) authenticated: bool,
    pub(crate) protocol: Protocol,
    pub(crate) database: Database,
    pub(crate) name: String,
    pub(crate) library: String,
    pub(crate) library_version: String,
}

impl Session {
    pub(crate) fn new(server: Arc<Server>, id: u64, local: SocketAddr, remote: SocketAddr) -> Self {
        Self {
            authenticated: server.password.is_none(),
            server,
            id,
            local,
            remote,
            protocol: Protocol::default(),
            database: Database::default(),
            name: String::new(),
            library: String::new(),
            library_version: String::new(),
        }
    }

    pub(crate) fn reset(&mut self) {
        *self = Self::new(self.server.clone(), self.id, self.local, self.remote);
    }
}
