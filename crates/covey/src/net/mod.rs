//! The cluster port: everything between the core and the network.
//!
//! [`mesh`] keeps one link to each other process. A QUIC connection ([`quic`]) goes out by
//! [`dial`] or comes in by the [`accept`], starts with a [`hello`], and is then a [`link`] that
//! carries [`lanes`] of messages. [`discovery`], [`gossip`] and the [`lifeline`] tell the core who
//! is there.

pub(crate) mod address;
pub(crate) mod connect;
pub(crate) mod discovery;
pub(crate) mod link;
pub(crate) mod mesh;
pub(crate) mod quic;
pub(crate) mod trust;
