//! The protocol and the store of Covey. Services embed `covey-cache`, which drives this crate.
//!
//! Nothing here does I/O, reads a clock or draws randomness of its own. A [`Peer`] is given the
//! time and the messages, so the simulator runs the same code as a real node.

mod access;
mod blob;
mod calls;
mod catalog;
mod change;
mod disk;
mod error;
mod frame;
mod host;
mod id;
mod ledger;
mod limits;
mod link;
mod loss;
mod membership;
mod message;
mod near;
mod near_lease;
mod op;
mod partition;
pub mod paxos;
mod peer;
pub mod quorum;
mod reply;
mod ring;
mod saved;
mod settings;
mod shard;
mod slot;
mod status;
mod store;
mod subscribers;
mod time;
mod view;
mod warm;

pub use access::Access;
pub use disk::{Charge, Disk, DiskJob, DiskSetup, Fetch};
pub use error::Error;
pub use frame::{Inbound, Malformed, Outbound};
pub use host::{Dial, Notice, Observation, Setup, TICK, Waiter, shared_address};
pub use id::{ClusterId, Epoch, NodeId, PartitionId, Version};
pub use link::{Link, Remote, Wire};
pub use loss::{Cause, Loss};
pub use message::{Lane, Message, PROTOCOL};
pub use near::{Copies, NearCopy};
pub use op::{Action, Condition, LOAD_LEASE, Life, Limit, MAX_KEY, Op, Query, Step, Ticket};
pub use peer::{Peer, Upcoming, WARM_BATCH};
pub use reply::{Content, Effect, Event, EventKind, Found, Listed, Lookup, Reply};
pub use saved::{Saved, SavedEntry, Saving};
pub use settings::{
    Asks, Declaration, Declarations, Declared, Disagreement, MAX_CACHE_NAME, MAX_CACHES, Settings,
    Source, Terms, WhenFull, WhenSplit,
};
pub use slot::{PARTITIONS, SLOTS, cache_of, partition_of, slot_of};
pub use status::{CacheStats, Health};
pub use time::Instant;
pub use view::{Member, Nodes, Placement, Profile, Role, View};
