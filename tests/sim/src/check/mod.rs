//! The checkers of the promises.

mod graph;
pub mod history;
mod lists;
pub(crate) mod referee;
pub(crate) mod serial;
pub(crate) mod verdict;
