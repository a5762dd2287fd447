//! The atomics that keep a near read from being stale. Unit tests get loom's, and so can try every
//! order in which threads may see them.

#[cfg(not(test))]
pub(crate) use std::{
    sync::atomic::{AtomicU32, AtomicU64},
    thread_local,
};

#[cfg(test)]
pub(crate) use loom::{
    sync::atomic::{AtomicU32, AtomicU64},
    thread_local,
};
