//! Commands about the server and the connection rather than about keys.

pub(crate) mod client;
pub(crate) mod cluster;
pub(crate) mod command;
pub(crate) mod info;
pub(crate) mod unsupported;
