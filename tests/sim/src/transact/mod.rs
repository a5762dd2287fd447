//! Runs the production coordinator of transactions on the simulated processes.

pub(crate) mod caller;
pub(crate) mod jobs;
pub(crate) mod run;
pub(crate) mod tasks;
pub(crate) mod workload;
