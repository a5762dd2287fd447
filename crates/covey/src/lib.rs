//! A peer-to-peer clustered cache that never serves a stale read.

mod clock;
mod glob;
pub mod raw;

pub use covey_core::Error;
