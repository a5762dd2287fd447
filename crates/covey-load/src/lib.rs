//! Puts a cache under load and times it. It knows no particular cache, so that Covey and the
//! systems that it is compared with run the same loop.

pub mod agent;
mod keys;
mod load;
mod report;

pub use keys::{Keys, key};
pub use load::{Load, Plan, Target};
pub use report::Report;
