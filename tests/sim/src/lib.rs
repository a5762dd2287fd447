//! Runs the production core on a simulated network and clock. One seed gives one run, exactly.
//!
//! A [`World`] is a cluster that a test can tell a story about. [`explore`] makes up a story from
//! a seed. Either way, [`World::finish`] checks the promises.

mod check;
mod runs;
mod transact;
mod world;

pub use crate::check::history;
pub use crate::runs::explore::{Summary, explore};
pub use crate::transact::caller::SimCaller;
pub use crate::transact::jobs::run_script;
pub use crate::transact::tasks::Task;
pub use crate::world::disk::DiskPlan;
pub use crate::world::plan::{HostConfig, Plan, Seeds};
pub use crate::world::{Ticket, World};

/// A number of milliseconds.
pub const fn ms(millis: u64) -> std::time::Duration {
    std::time::Duration::from_millis(millis)
}
