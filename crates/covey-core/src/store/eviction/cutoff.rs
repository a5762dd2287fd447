//! The priority below which entries give way: a low quantile, by bytes, of the hand's last round.

use std::collections::VecDeque;

use super::heat::{Clock, TURNOVER};
use super::priority::Priority;

/// How many priorities stand for one round.
const SAMPLES: usize = 1024;

/// A round takes this many of them. Fewer would choose better victims, and pass more entries for
/// each.
const USUALLY_TAKEN: usize = SAMPLES / 32;
const MOST_TAKEN: usize = SAMPLES / 4;

#[derive(Default)]
pub(crate) struct Cutoff {
    priority: Option<Priority>,
    /// A priority for each `stride` bytes that were passed, oldest first.
    samples: VecDeque<Priority>,
    /// The turnover as of which they hold.
    as_of: u32,
    stride: u64,
    unsampled: u64,
    /// The samples since `priority` was worked out.
    fresh: usize,
    taken: usize,
    round: Round,
}

/// What the hand has met since it last came round.
#[derive(Default)]
struct Round {
    lowest: Option<Priority>,
    took_any: bool,
}

impl Cutoff {
    /// Says that `excess` should go, of the `bytes` that could. A large excess is taken in fewer rounds.
    pub(crate) fn aim(&mut self, excess: u64, bytes: u64, clock: &Clock) {
        self.stride = (bytes / SAMPLES as u64).max(1);
        self.taken = ((excess / self.stride / 2) as usize).clamp(USUALLY_TAKEN, MOST_TAKEN);
        let ticks = clock.turnover.wrapping_sub(self.as_of) as i32;
        if ticks.unsigned_abs() >= TURNOVER / 512 {
            let aged =
                |priority: &mut Priority| *priority = priority.aged(ticks.max(0) as u32, clock);
            self.samples.iter_mut().chain(&mut self.priority).for_each(aged);
            self.as_of = clock.turnover;
            self.work_out();
        }
    }

    /// Notes an entry that the hand passes, and tells whether it should go.
    pub(super) fn takes(&mut self, priority: Priority, bytes: u64) -> bool {
        self.unsampled += bytes;
        if self.unsampled >= self.stride {
            self.sample(priority);
        }
        let takes = Some(priority) <= self.priority;
        self.round.took_any |= takes;
        self.round.lowest = Some(self.round.lowest.map_or(priority, |lowest| lowest.min(priority)));
        takes
    }

    fn sample(&mut self, priority: Priority) {
        let count = (self.unsampled / self.stride).min(SAMPLES as u64) as usize;
        self.unsampled %= self.stride;
        self.samples.drain(..(self.samples.len() + count).saturating_sub(SAMPLES));
        self.samples.extend(std::iter::repeat_n(priority, count));
        self.fresh += count;
        if self.fresh >= USUALLY_TAKEN {
            self.work_out();
        }
    }

    fn work_out(&mut self) {
        if self.samples.len() == SAMPLES {
            let mut priorities = Vec::from(self.samples.clone());
            (self.priority, self.fresh) =
                (Some(*priorities.select_nth_unstable(self.taken - 1).1), 0);
        }
    }

    /// Tells whether the round met anything that could go. If so, the next takes some of it.
    pub(crate) fn end_round(&mut self) -> bool {
        let Round { lowest, took_any } = std::mem::take(&mut self.round);
        if !took_any {
            self.priority = self.priority.max(lowest);
        }
        lowest.is_some()
    }
}
