//! How much room to reserve for a command's reply, judging by the connection's last ones.
//!
//! A reply that is larger is not sent, and its command runs again with enough room.

/// The least room, and what a command gets that has the connection to itself.
const LEAST: usize = 256;
const ALONE: usize = 16 * 1024;

/// More than this is reserved only right after a reply that needed it.
const MOST_USUAL: usize = 32 * 1024;

/// A large reply is forgotten after this many others, or twice as many.
const MEMORY: u32 = 256;

#[derive(Default)]
pub(crate) struct ReplySizes {
    last: usize,
    /// The largest in this run of replies, and in the one before.
    largest: [usize; 2],
    count: u32,
}

impl ReplySizes {
    pub(crate) fn note(&mut self, size: usize) {
        if self.count == MEMORY {
            (self.largest, self.count) = ([0, self.largest[0]], 0);
        }
        (self.last, self.largest[0], self.count) =
            (size, self.largest[0].max(size), self.count + 1);
    }

    pub(crate) fn room(&self, is_alone: bool) -> usize {
        let usual = 2 * self.largest[0].max(self.largest[1]);
        let usual = usual.clamp(if is_alone { ALONE } else { LEAST }, MOST_USUAL);
        usual.max(self.last + self.last / 8)
    }
}
