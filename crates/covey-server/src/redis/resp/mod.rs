//! The Redis protocol: requests, their arguments, and replies.

pub(crate) mod argument;
pub(crate) mod output;
pub(crate) mod request;
pub(crate) mod value;
