//! How a connection is made, from the first packet until it is a link or has been refused.

pub(crate) mod accept;
pub(crate) mod dial;
pub(crate) mod failure;
pub(crate) mod hello;
pub(crate) mod probe;
#[cfg(test)]
mod tests;
