//! The Redis port, as its clients see it.

mod caches;
mod cluster;
mod full;
mod generator;
#[cfg(feature = "lua")]
mod lua;
mod ordering;
mod safety;
#[cfg(feature = "lua")]
mod scripts;
mod talk;
mod transactions;
mod valkey;
