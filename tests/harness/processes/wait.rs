//! Waiting on a condition.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Long enough for anything that works, on a machine that is busy with other things.
pub(super) const PATIENCE: Duration = Duration::from_secs(60);

/// Polls `probe` until it gives a value, and fails the test if it never does.
#[track_caller]
pub fn until<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        sleep(Duration::from_millis(20));
    }
}
