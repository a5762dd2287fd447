//! Runs the production core on a simulated network and clock. One seed gives one run, exactly.
//!
//! A [`World`] is a cluster that a test can tell a story about. [`explore`] makes up a story from
//! a seed. Either way, [`World::finish`] checks the promises.

mod disk;
mod explore;
mod faults;
pub mod history;
mod network;
mod operate;
mod plan;
mod process;
mod referee;
mod verdict;
mod workload;
mod world;

pub use disk::DiskPlan;
pub use explore::{Summary, explore};
pub use plan::{HostConfig, Plan, Seeds};
pub use world::{Ticket, World};

/// A number of milliseconds.
pub const fn ms(millis: u64) -> std::time::Duration {
    std::time::Duration::from_millis(millis)
}
