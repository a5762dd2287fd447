//! One client's connection, from its bytes to the order of its commands.

mod allowance;
pub(crate) mod connection;
mod flow;
mod footprint;
pub(crate) mod multi;
pub(crate) mod pipeline;
mod reply_sizes;
pub(crate) mod socket;
