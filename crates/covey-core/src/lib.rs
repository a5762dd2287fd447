//! The protocol and the store of Covey. Services embed `covey-cache`, which drives this crate.
//!
//! Nothing here does I/O, reads a clock or draws randomness of its own. A [`Peer`] is given the
//! time and the messages, so the simulator runs the same code as a real node.
#![allow(dead_code)]

mod access;
mod blob;
mod draft;
mod error;
mod host;
mod id;
mod op;
mod reply;
mod settings;
mod slot;
mod status;
mod time;
mod view;

pub use access::Access;
pub use draft::*;
pub use error::Error;
pub use host::{Notice, Observation, Setup, TICK, Waiter};
pub use id::{ClusterId, Epoch, NodeId, PartitionId, Version};
pub use op::{Action, Condition, LOAD_LEASE, Life, Limit, MAX_KEY, Op, Query, Step, Ticket};
pub use reply::{Content, Effect, Event, EventKind, Found, Listed, Lookup, Reply};
pub use settings::{
    Declaration, Declarations, Declared, MAX_CACHES, Settings, Terms, WhenFull, WhenSplit,
};
pub use slot::{PARTITIONS, SLOTS, cache_of, partition_of, slot_of};
pub use status::{CacheStats, Health};
pub use time::Instant;
pub use view::{Member, Nodes, Placement, Profile, Role, View};
