//! Delay-based congestion control for snapshots, in the manner of LEDBAT.
//!
//! QUIC fills a slow link's queue until packets are lost, and heartbeats then wait in that queue for
//! longer than a lease. So snapshots give way as soon as their round trips lengthen.

use std::time::Duration;

use crate::time::Instant;

/// Bytes. Even on a fast link little is in flight, because live writes queue behind it.
const LEAST: usize = 4 * 1024;
const MOST: usize = 128 * 1024;

/// The most that a round trip may take beyond the link's shortest, before the window shrinks.
const TARGET_DELAY: Duration = Duration::from_millis(40);

/// How many bytes of snapshots may be on their way over one link.
pub(crate) struct Window {
    size: usize,
    in_flight: usize,
    /// When the part that is being timed was sent, and the bytes in flight up to its end.
    timed: Option<(Instant, usize)>,
    shortest: Duration,
    /// Whether it has had to shrink since it was last at its largest.
    has_shrunk: bool,
}

impl Default for Window {
    fn default() -> Self {
        Self { size: LEAST, in_flight: 0, timed: None, shortest: Duration::MAX, has_shrunk: false }
    }
}

impl Window {
    pub(super) fn has_room(&self) -> bool {
        self.in_flight < self.size
    }

    pub(super) fn has_shrunk(&self) -> bool {
        self.has_shrunk
    }

    pub(crate) fn sent(&mut self, now: Instant, bytes: usize) {
        self.in_flight += bytes;
        self.timed.get_or_insert((now, self.in_flight));
    }

    /// Gives back room that was held for values on their way from the disk.
    pub(crate) fn release(&mut self, bytes: usize) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
        let timed = self.timed.map(|(sent, ahead)| (sent, ahead.min(self.in_flight)));
        self.timed = timed.filter(|(_, ahead)| *ahead > 0);
    }

    pub(crate) fn acknowledged(&mut self, now: Instant, bytes: usize) {
        self.in_flight = self.in_flight.saturating_sub(bytes);
        match self.timed.take() {
            Some((sent, ahead)) if ahead > bytes => self.timed = Some((sent, ahead - bytes)),
            Some((sent, _)) => {
                self.shortest = self.shortest.min(now - sent);
                let is_queueing = now - sent > self.shortest + TARGET_DELAY;
                let size = if is_queueing { self.size / 2 } else { self.size + LEAST };
                self.size = size.clamp(LEAST, MOST);
                self.has_shrunk = is_queueing || (self.has_shrunk && self.size < MOST);
            }
            None => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// Sends over a link with this round trip, which takes `each` to carry a part. Tells the window
    /// at the end, and the longest that a part waited in the link's queue.
    fn send(round_trip: Duration, each: Duration) -> (usize, Duration) {
        let (mut window, mut acks) = (Window::default(), VecDeque::new());
        let (mut now, mut free_at, mut longest) = (Instant::ZERO, Instant::ZERO, Duration::ZERO);
        for _ in 0..5000 {
            while window.has_room() {
                window.sent(now, LEAST);
                longest = longest.max(free_at.max(now) - now);
                free_at = free_at.max(now) + each;
                acks.push_back(free_at + round_trip);
            }
            now = acks.pop_front().unwrap();
            window.acknowledged(now, LEAST);
        }
        (window.size, longest)
    }

    #[test]
    fn a_slow_link_s_queue_stays_short_and_a_distant_one_gets_the_whole_window() {
        let ms = Duration::from_millis;
        assert!(send(ms(1), ms(16)).1 < 2 * TARGET_DELAY);
        assert_eq!(send(ms(120), Duration::from_micros(30)).0, MOST);
    }
}
