//! Runs that are made up from a seed.

pub(crate) mod explore;
pub(crate) mod operate;
