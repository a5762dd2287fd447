//! From a caller's keys and values to the bytes that are stored, and back.

pub(crate) mod glob;
pub(crate) mod key;
pub(crate) mod value;
