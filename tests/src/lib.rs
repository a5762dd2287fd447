//! Covey's test harness.
