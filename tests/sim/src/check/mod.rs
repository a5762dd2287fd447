//! The checkers of the promises.

pub mod history;
pub(crate) mod referee;
pub(crate) mod verdict;
