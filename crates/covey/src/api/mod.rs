//! What a program that embeds Covey calls.

pub(crate) mod blocking;
pub(crate) mod cache;
pub(crate) mod client;
pub(crate) mod feed;
pub(crate) mod limiter;
pub(crate) mod lock;
pub(crate) mod membership;
pub(crate) mod node;
#[cfg_attr(not(feature = "internal"), allow(unused))]
pub mod raw;
