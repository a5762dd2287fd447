//! The typed cache. Each method is a translation onto the core's operations.
//!
//! The handle is in `handle.rs`, and `contest.rs` and `hold.rs` serve the methods that wait for
//! other callers. Every other file adds one family of methods.

mod atomic;
mod batch;
mod builder;
mod claim;
mod contest;
mod entry;
mod events;
mod handle;
mod hold;
mod load;
mod once;
mod scan;

pub use builder::CacheBuilder;
pub use claim::Claim;
pub use entry::Lifetime;
pub use events::Event;
pub use handle::Cache;
pub use load::LoadError;
pub use once::{Once, Outcome};
