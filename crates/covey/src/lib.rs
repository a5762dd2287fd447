//! A peer-to-peer clustered cache that never serves a stale read.

pub mod admin;
mod blocking;
mod cache;
mod client;
mod clock;
#[allow(dead_code)]
pub mod config;
#[allow(dead_code)]
mod copies;
mod driver;
mod feed;
#[allow(dead_code)]
mod feeds;
mod glob;
mod key;
#[allow(dead_code)]
mod keys;
mod latency;
mod membership;
mod node;
pub mod raw;
#[allow(dead_code)]
mod rights;
#[allow(dead_code)]
pub mod status;
#[cfg(feature = "testing")]
pub mod testing;
mod value;

pub use blocking::Blocking;
pub use cache::{Cache, CacheBuilder, Claim, Event, Lifetime, LoadError, Once, Outcome};
pub use client::Client;
pub use config::Config;
pub use covey_core::{Access, Error, Profile};
pub use feed::Feed;
pub use key::{AsKey, Key};
pub use keys::Keys;
pub use latency::Latency;
pub use membership::Membership;
pub use node::Node;
pub use status::Status;
pub use value::{AsValue, Value};
