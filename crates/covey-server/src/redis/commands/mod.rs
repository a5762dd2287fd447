//! What each command does.

pub(crate) mod all_partitions;
pub(crate) mod hashes;
pub(crate) mod keys;
pub(crate) mod lcs;
pub(crate) mod server;
pub(crate) mod strings;
pub(crate) mod table;
