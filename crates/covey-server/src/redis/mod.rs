//! The Redis port.
//!
//! A `connection` parses each `request`, finds it in the `table` and hands it to its `pipeline`. The
//! `commands` translate it to a `plan`: steps for the keys' owners, and how to format their effects.
//! A plan on one key is one call. Any other, like `EXEC` and a script, is a `batch`: a transaction.
//! Messages and invalidations, which answer no request, are `push`es.

mod commands;
pub(crate) mod credentials;
mod error;
mod execute;
mod port;
mod push;
mod resp;
mod script;
mod session;
mod state;
mod stats;

pub(crate) use self::execute::plan::max_value;
pub(crate) use self::port::Port;
