//! What each command does.

pub(crate) mod client;
pub(crate) mod cluster;
mod float;
pub(crate) mod hashes;
pub(crate) mod info;
pub(crate) mod keys;
pub(crate) mod lcs;
mod search;
pub(crate) mod strings;
pub(crate) mod sweep;
pub(crate) mod unsupported;
