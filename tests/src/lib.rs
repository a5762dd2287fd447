//! Covey's test harness.

pub mod processes;

/// Makes each Rust example of the manual a test.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/clients.md")]
    mod clients {}
    #[doc = include_str!("../../docs/embedding.md")]
    mod embedding {}
    #[doc = include_str!("../../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../../README.md")]
    mod readme {}
}
