//! Lets a node's transactions on one key run one at a time, so that they do not undo each other.

use std::time::{Duration, Instant};

use tokio::sync::{Mutex, MutexGuard};

const QUEUES: usize = 4096;

/// How many transactions run back to back before other nodes get a chance.
const STREAK: u32 = 16;

pub(crate) struct Turns {
    queues: Box<[Mutex<Streak>]>,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct Streak {
    turns: u32,
    /// How long the last turn took, which follows the network's delay.
    last: Duration,
}

/// The right to run, until it is dropped.
pub(crate) struct Turn<'a> {
    streak: MutexGuard<'a, Streak>,
    started: Instant,
}

impl Turns {
    pub(crate) fn new() -> Self {
        let queues = std::iter::repeat_with(Mutex::default).take(QUEUES).collect();
        Self { queues, hasher: ahash::RandomState::new() }
    }

    /// Waits for the transactions on `key` that came earlier.
    ///
    /// The key's owner reads and commits with no round trip between, so a busy owner would win
    /// every race. Unless this node is `alone`, a long streak is therefore broken by a pause.
    pub(crate) async fn take(&self, key: &[u8], alone: bool) -> Turn<'_> {
        let queue = &self.queues[self.hasher.hash_one(key) as usize % QUEUES];
        let (mut streak, waited) = match queue.try_lock() {
            Ok(streak) => (streak, false),
            Err(_) => (queue.lock().await, true),
        };
        streak.turns = if waited && !alone { streak.turns + 1 } else { 0 };
        if streak.turns >= STREAK {
            streak.turns = 0;
            tokio::time::sleep((streak.last * 3).min(Duration::from_millis(20))).await;
        }
        Turn { streak, started: Instant::now() }
    }
}

impl Turn<'_> {
    /// Notes that another node won a race, and so needs no pause.
    pub(crate) fn lost(&mut self) {
        self.streak.turns = 0;
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.streak.last = self.started.elapsed();
    }
}
