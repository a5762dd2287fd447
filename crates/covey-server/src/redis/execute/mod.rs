//! From a command to calls on keys: alone, or in a transaction.

pub(crate) mod batch;
pub(crate) mod executor;
pub(crate) mod footprint;
pub(crate) mod plan;
pub(crate) mod survey;
pub(crate) mod work;
