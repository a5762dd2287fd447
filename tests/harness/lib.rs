//! Covey's test harness.

mod names;
pub mod processes;

pub use names::NameServer;

/// Says that a test is skipped for lack of a tool. Under `CI`, which installs them all, it fails.
#[track_caller]
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "{why}");
    eprintln!("skipped: {why}");
}

/// Makes each Rust example of the manual a test.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../docs/clients.md")]
    mod clients {}
    #[doc = include_str!("../../docs/embedding.md")]
    mod embedding {}
    #[doc = include_str!("../../docs/migrating.md")]
    mod migrating {}
    #[doc = include_str!("../../docs/tower.md")]
    mod tower {}
    #[doc = include_str!("../../README.md")]
    mod readme {}
}
