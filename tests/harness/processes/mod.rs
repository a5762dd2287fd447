//! Runs real `covey` processes, and stops, kills, freezes and restarts them.
//!
//! ```no_run
//! # use covey_tests::processes::Processes;
//! let mut cluster = Processes::start("target/debug/covey", 3);
//! cluster.redis(0).call(&["SET", "tokens:abc", "1"]).unwrap();
//! cluster.kill(0);
//! cluster.settle();
//! assert_eq!(cluster.redis(1).call(&["GET", "tokens:abc"]).unwrap(), "1".into());
//! ```

mod caller;
mod cluster;
mod daemon;
mod network;
pub mod pressure;
mod redis;
pub mod register;
mod site;
mod wait;

pub use caller::{Caller, Failure};
pub use cluster::{Processes, web_client};
pub use daemon::Daemon;
pub use network::Network;
pub use redis::{Answer, Frame, Redis};
pub use site::{Site, plain_command};
pub use wait::until;
