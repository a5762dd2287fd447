//! Since when a key's state has been committed. A read of several partitions is a snapshot if all
//! that it found was committed before it began.

use crate::protocol::id::Version;
use crate::time::Instant;

const MARKS: usize = 8;

/// Marks are kept about this far apart, so that they reach back beyond a round trip.
const SPACING: std::time::Duration = std::time::Duration::from_millis(1);

/// A store's latest version at the last few moments when all its writes were committed.
#[derive(Default)]
pub(crate) struct Stability {
    /// A ring. A mark that has never been set has no version.
    marks: [(Option<Version>, Instant); MARKS],
    newest: usize,
    /// When the newest mark took its place in the ring.
    opened: Instant,
}

impl Stability {
    /// † `now` must give a time that is no earlier than the commit itself.
    pub(crate) fn mark(&mut self, latest: Version, now: impl FnOnce() -> Instant) {
        if self.marks[self.newest].0 != Some(latest) {
            let now = now();
            if self.opened + SPACING <= now {
                (self.newest, self.opened) = ((self.newest + 1) % MARKS, now);
            }
            self.marks[self.newest] = (Some(latest), now);
        }
    }

    /// A time by which the write that made `version` was committed.
    pub(crate) fn since(&self, version: Version) -> Instant {
        let covers =
            |(latest, _): &&(Option<Version>, _)| latest.is_some_and(|it| version.0 <= it.0);
        self.marks.iter().filter(covers).map(|&(_, at)| at).min().unwrap_or(Instant::NEVER)
    }
}
