//! The Redis port.
//!
//! A `connection` parses each `request`, finds it in the `table`, makes a `plan` of it and hands
//! that to its `pipeline`. The `commands` are written against a `keyspace`: either one call to the
//! key's owner, or a `transaction`, which a `batch` retries until it commits.

mod commands;
pub(crate) mod error;
pub(crate) mod execute;
mod port;
pub(crate) mod resp;
mod script;
pub(crate) mod session;
mod state;

pub(crate) use self::port::Port;
