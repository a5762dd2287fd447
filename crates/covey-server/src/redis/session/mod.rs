//! One client's connection, from its bytes to the order of its commands.

pub(crate) mod connection;
pub(crate) mod multi;
pub(crate) mod pipeline;
pub(crate) mod socket;
