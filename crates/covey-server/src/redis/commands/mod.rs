//! What each command does.

pub(crate) mod all_partitions;
pub(crate) mod collections;
pub(crate) mod command;
pub(crate) mod keys;
pub(crate) mod lcs;
pub(crate) mod lifetimes;
pub(crate) mod relocate;
pub(crate) mod server;
pub(crate) mod strings;
pub(crate) mod table;
