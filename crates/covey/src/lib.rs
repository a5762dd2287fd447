//! A peer-to-peer clustered cache that never serves a stale read.

pub mod admin;
mod client;
mod clock;
#[allow(dead_code)]
pub mod config;
#[allow(dead_code)]
mod copies;
mod driver;
#[allow(dead_code)]
mod feeds;
mod glob;
#[allow(dead_code)]
mod keys;
mod node;
pub mod raw;
#[allow(dead_code)]
mod rights;
#[allow(dead_code)]
pub mod status;
#[cfg(feature = "testing")]
pub mod testing;

pub use client::Client;
pub use config::Config;
pub use covey_core::{Access, Error};
pub use keys::Keys;
pub use node::Node;
pub use status::Status;
