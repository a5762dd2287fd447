//! What a caller can do with a named lock.

use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::protocol::database::{Database, covers};

/// How long a holder or a waiter keeps its claim without renewing it. It outlasts a failover.
pub const LOCK_LEASE: Duration = Duration::from_secs(4);

const PREFIX: &[u8] = b"lock:";

/// One attempt to hold a lock. No two may be the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claimant(pub [u8; 12]);

impl Claimant {
    /// Whoever may have held a lock whose entry was lost.
    pub(crate) const UNKNOWN: Self = Self([0; _]);
}

/// What [`Action::Lock`](crate::Action::Lock) does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum LockAction {
    /// Takes it, if nobody holds it or waits for it.
    Try,
    /// Takes it if the claimant's turn has come, and otherwise takes or keeps a place in its queue.
    Wait,
    /// Keeps it for another lease.
    Renew,
    /// Gives up the lock, or the place.
    Release,
}

/// The key of the lock called `name`. No cache has it, so no removal or flush can free the lock.
pub fn lock_key(name: &str) -> Bytes {
    Database::INTERNAL.prefix(&[PREFIX, name.as_bytes()].concat())
}

pub(crate) fn is_lock(key: &[u8]) -> bool {
    matches!(Database::split(key), (Database::INTERNAL, name) if name.starts_with(PREFIX))
}

/// Whether a call that names `prefix` means some lock too.
pub(crate) fn covers_a_lock(prefix: &[u8]) -> bool {
    is_lock(prefix) || covers(prefix, &lock_key(""))
}
