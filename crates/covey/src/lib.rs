#![doc = include_str!("../README.md")]

pub mod admin;
mod blocking;
mod cache;
mod client;
mod clock;
pub mod config;
mod copies;
#[cfg_attr(not(feature = "disk"), path = "disk/absent.rs")]
mod disk;
mod driver;
mod feed;
mod glob;
mod inbox;
mod key;
mod latency;
mod listeners;
mod membership;
mod net;
mod node;
mod obstacles;
mod process;
pub mod raw;
mod rights;
mod secret;
pub mod status;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod trust;
mod value;
mod vigil;

pub use blocking::Blocking;
pub use cache::{Cache, CacheBuilder, Claim, Event, Lifetime, LoadError, Once, Outcome};
pub use client::Client;
pub use config::Config;
pub use covey_core::{Access, Error, Profile};
pub use feed::Feed;
pub use key::{AsKey, Key};
pub use latency::Latency;
pub use membership::Membership;
#[doc(hidden)]
pub use net::quic::bare_endpoint;
pub use node::Node;
pub use secret::Secret;
pub use status::Status;
pub use value::{AsValue, Value};
