//! The protocol and the store of Covey. Services embed `covey-cache`, which drives this crate.
//!
//! Nothing here does I/O, reads a clock or draws randomness of its own. An [`Engine`] is given the
//! time and the messages, so the simulator runs the same code as a real node.
//!
//! Imports point one way: `engine` joins `control` and `data`, which do not know each other; the `coordinator`
//! of a transaction calls `data`, which is made of `client` and `partition`; and those stand on `store`, `link` and `protocol`.

mod atomics;
mod client;
mod control;
mod coordinator;
mod data;
mod engine;
mod host;
mod link;
mod partition;
mod prefetch;
mod protocol;
mod shrink;
mod signal;
mod store;
mod time;

pub use crate::client::calls::{NewCall, Order};
pub use crate::client::declarations::Declaration;
pub use crate::client::near::{NearCopy, NearTable};
pub use crate::control::consensus::paxos::{Acceptor, Round};
pub use crate::control::consensus::quorum::{Electorate, Grants};
pub use crate::coordinator::{Caller, Transaction, atomically};
pub use crate::data::api::Shards;
pub use crate::data::health::{Health, Keyspace};
pub use crate::data::prefetch::{PREFETCH_BATCH, Upcoming};
pub use crate::data::top::Largest;
pub use crate::engine::Engine;
pub use crate::host::{
    ControlStatus, Dial, Job, Notice, Observation, Setup, TICK, Waiter, shared_address,
};
pub use crate::link::{Link, Remote, Wire};
pub use crate::partition::evaluate::float::Float;
pub use crate::partition::evaluate::select::PAGE_ELEMENTS;
pub use crate::partition::trackers::MAX_PREFIXES;
pub use crate::protocol::call::access::Access;
pub use crate::protocol::call::elements::{
    FieldAction, ListAction, Pick, Scoring, Selection, Tell,
};
pub use crate::protocol::call::error::Error;
pub use crate::protocol::call::lock::{Claimant, LOCK_LEASE, LockAction, lock_key};
pub use crate::protocol::call::op::{Detail, LOAD_LEASE, MAX_KEY, MAX_REVOKED, Op};
pub use crate::protocol::call::reply::{
    Content, Details, Effect, Effects, Elements, Event, EventKind, EventKinds, Found, Listed,
    Lookup, Reply, Skip,
};
pub use crate::protocol::call::step::{
    Action, Condition, Life, Limit, Query, Step, Steps, Tags, Ticket,
};
pub use crate::protocol::call::transaction::{Decider, Grant, Mode, Part, TxnId, Verdict};
pub use crate::protocol::class::ByClass;
pub use crate::protocol::collection::{Edit, Kind, Packed, SLICE, Score};
pub use crate::protocol::database::{DATABASES, Database, covers};
pub use crate::protocol::id::{Ballot, ClusterId, Epoch, NodeId, PartitionId, Version};
pub use crate::protocol::limits::{MAX_CAUSE, MAX_PICKED};
pub use crate::protocol::message::frame::{Inbound, Malformed, Outbound};
pub use crate::protocol::message::{LARGE, Lane, Message, PROTOCOL};
pub use crate::protocol::settings::{
    Asks, CacheSettings, ClusterSettings, Declarations, Declared, MAX_CACHE_NAME, MAX_CACHES,
    Override, Source, WhenFull, WhenSplit,
};
pub use crate::protocol::slot::{PARTITIONS, SLOTS, cache_of, partition_of, slot_of};
pub use crate::protocol::view::disagreement::Disagreement;
pub use crate::protocol::view::history::{ClusterEvent, Departure, Happening};
pub use crate::protocol::view::loss::{Cause, Loss};
pub use crate::protocol::view::{HostPort, Member, Nodes, Placement, Profile, Role, View};
pub use crate::shrink::Shrink;
pub use crate::signal::{Invalidation, Signal};
pub use crate::store::counters::{CacheStats, ClassStats};
pub use crate::store::disk::saved::{Saved, SavedEntry, Saving};
pub use crate::store::disk::{Charge, Disk, DiskJob, DiskSetup, Fetch};
pub use crate::store::garbage::Garbage;
pub use crate::store::sampler::KeyCalls;
pub use crate::store::walk::FINE_BITS;
pub use crate::time::{Instant, at_least};
