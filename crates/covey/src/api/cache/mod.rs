//! The typed cache. Each method is a translation onto the core's operations.
//!
//! The handle is in `handle.rs`. Every other file adds one family of methods.

mod batch;
mod builder;
mod coordination;
mod entry;
mod events;
mod handle;
mod scan;
mod tags;

pub use builder::CacheBuilder;
pub use coordination::load::{LoadError, Loaded};
pub use coordination::once::{Once, Outcome};
pub use coordination::replay::Claim;
pub use coordination::transaction::Transaction;
pub use entry::Lifetime;
pub use events::Event;
pub(super) use handle::Attempt;
pub use handle::Cache;
