//! Covey's test harness.

pub mod processes;
