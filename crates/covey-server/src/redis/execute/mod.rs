//! From a command to calls on keys: alone, or in a transaction.

pub(crate) mod batch;
pub(crate) mod keyspace;
pub(crate) mod merge;
pub(crate) mod overlay;
pub(crate) mod plan;
pub(crate) mod transaction;
pub(crate) mod turns;
