//! The cluster port: everything between the core and the network.
//!
//! [`mesh`] keeps one link to each other process. A link is a QUIC connection ([`quic`]) that
//! starts with a [`hello`] and then carries [`lanes`] of messages. [`discovery`], [`gossip`] and
//! the [`lifeline`] tell the core who is there.

pub(crate) mod address;
pub(crate) mod discovery;
pub(crate) mod door;
pub(crate) mod gossip;
pub(crate) mod hello;
mod lan;
mod lanes;
pub(crate) mod lifeline;
pub(crate) mod mesh;
pub(crate) mod quic;
#[cfg(test)]
mod tests;
