//! Commands about the connection, the node and the cluster.

pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod config;
pub(crate) mod connection;
pub(crate) mod describe;
pub(crate) mod info;
pub(crate) mod pubsub;
pub(crate) mod replication;
pub(crate) mod tracking;
pub(crate) mod unsupported;
