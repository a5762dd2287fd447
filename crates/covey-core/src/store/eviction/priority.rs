//! The order in which entries give way.

use std::time::Duration;

use super::heat::{Clock, STATE_TICK, TURNOVER};
use crate::protocol::class::{Class, Retention};
use crate::store::table::entry::Entry;
use crate::time::Instant;

/// A cached entry is new for this many ticks after each use, which lets it earn its first read.
const NEW_FOR: u32 = TURNOVER / 10;

/// State with no lifetime that is idle for this long counts as cached.
const ABANDONED_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// The lowest gives way first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Priority {
    Abandoned,
    /// A cached entry, by its score.
    Cached(i32),
    /// The same, in a cache that the others give way to.
    Sheltered(i32),
    /// A cached entry among the newest tenth, by the ticks for which it stays so.
    New {
        left: u32,
        score: i32,
    },
    /// By when it was last touched.
    State(i64),
}

impl Priority {
    /// `None` for an entry that never gives way.
    pub(super) fn of(
        entry: Entry,
        retention: Retention,
        clock: &Clock,
        is_sheltered: bool,
    ) -> Option<Self> {
        let score = || clock.score(retention, entry.weight());
        let is_abandoned =
            || entry.expires() == Instant::NEVER && STATE_TICK * retention.age > ABANDONED_AFTER;
        Some(match retention.class {
            Class::Protected => return None,
            Class::State if is_abandoned() => Self::Abandoned,
            Class::State => Self::State(clock.touched(retention)),
            Class::Cached if retention.age < NEW_FOR => {
                Self::New { left: NEW_FOR - retention.age, score: score() }
            }
            Class::Cached if is_sheltered => Self::Sheltered(score()),
            Class::Cached => Self::Cached(score()),
        })
    }

    /// What it is `ticks` later, if its entry is not used.
    pub(super) fn aged(self, ticks: u32, clock: &Clock) -> Self {
        let older = |score: i32| score.saturating_sub(clock.fading(ticks));
        match self {
            Self::New { left, score } if left > ticks => {
                Self::New { left: left - ticks, score: older(score) }
            }
            Self::New { score, .. } | Self::Cached(score) => Self::Cached(older(score)),
            Self::Sheltered(score) => Self::Sheltered(older(score)),
            Self::Abandoned | Self::State(_) => self,
        }
    }
}
