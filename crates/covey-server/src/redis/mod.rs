//! The Redis port.
//!
//! A `connection` parses each `request`, finds it in the `table`, makes a `plan` of it and hands
//! that to its `pipeline`. The `commands` are written against a `keyspace`: either one call to the
//! key's owner, or a `transaction`, which a `batch` retries until it commits.

mod argument;
mod batch;
mod commands;
mod connection;
mod describe;
mod halt;
mod keyspace;
mod merge;
mod multi;
mod overlay;
mod pipeline;
mod plan;
mod port;
mod request;
mod script;
mod server;
mod socket;
mod table;
mod transaction;
mod turns;
mod value;

pub(crate) use port::Port;
