//! The cluster port: everything between the core and the network.
//!
//! [`mesh`] keeps one link to each other process. A QUIC connection ([`quic`]) goes out by
//! [`dial`] or comes in by the [`door`], starts with a [`hello`], and is then a [`link`] that
//! carries [`lanes`] of messages. [`discovery`], [`gossip`] and the [`lifeline`] tell the core who
//! is there.

pub(crate) mod address;
mod dial;
pub(crate) mod discovery;
pub(crate) mod door;
pub(crate) mod failure;
pub(crate) mod gossip;
pub(crate) mod hello;
pub(crate) mod knock;
mod lan;
mod lanes;
pub(crate) mod lifeline;
mod link;
pub(crate) mod mesh;
pub(crate) mod quic;
#[cfg(test)]
mod tests;
