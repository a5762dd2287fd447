//! One client's connection, from its bytes to the order of its commands.

mod allowance;
mod caching;
pub(crate) mod connection;
mod control;
mod flow;
mod leaving;
mod listening;
mod mail;
pub(crate) mod multi;
pub(crate) mod pipeline;
mod reply_sizes;
pub(crate) mod socket;
