//! What a caller can ask of a partition, and what it is answered.

pub(crate) mod access;
pub(crate) mod availability;
pub(crate) mod elements;
pub(crate) mod error;
pub(crate) mod lock;
pub(crate) mod op;
pub(crate) mod reply;
pub(crate) mod step;
pub(crate) mod transaction;
