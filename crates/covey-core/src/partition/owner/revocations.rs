//! The tags that were revoked while a partition's loads ran. All loads share one log.

use std::collections::VecDeque;

use crate::shrink::Shrink;

/// How many it keeps. A load that outlasts more may store no value that has any tag.
const MAX_KEPT: usize = 16_384;

#[derive(Default)]
pub(super) struct Revocations {
    /// Of the tags, oldest first. A collision only keeps a loaded value from being stored.
    hashes: VecDeque<u32>,
    /// The number of the oldest.
    first: u64,
}

impl Revocations {
    /// Tells its number.
    pub(super) fn add(&mut self, tag: &[u8]) -> u64 {
        if self.hashes.len() == MAX_KEPT {
            self.forget_before(self.first + 1);
        }
        self.hashes.push_back(crc32fast::hash(tag));
        self.end() - 1
    }

    fn end(&self) -> u64 {
        self.first + self.hashes.len() as u64
    }

    /// Whether `tag` may be among those from `number` on.
    pub(super) fn may_have(&self, tag: &[u8], number: u64) -> bool {
        let hash = crc32fast::hash(tag);
        let Some(earlier) = number.checked_sub(self.first) else { return true };
        self.hashes.iter().skip(earlier as usize).any(|&it| it == hash)
    }

    pub(super) fn forget_before(&mut self, number: u64) {
        let first = number.clamp(self.first, self.end());
        self.hashes.drain(..(first - self.first) as usize);
        self.first = first;
        self.hashes.shrink();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_exact_within_its_bound_and_suspects_every_tag_past_it() {
        let mut log = Revocations::default();
        let numbers = Vec::from_iter((0..MAX_KEPT).map(|it| log.add(it.to_string().as_bytes())));
        assert!(log.may_have(b"0", numbers[0]) && !log.may_have(b"0", numbers[1]));
        assert!(!log.may_have(b"other", numbers[0]));

        log.add(b"one more");
        assert_eq!(log.hashes.len(), MAX_KEPT);
        assert!(log.may_have(b"other", numbers[0]) && !log.may_have(b"other", numbers[1]));
        log.forget_before(numbers[7]);
        assert!(log.may_have(b"7", numbers[7]) && !log.may_have(b"6", numbers[7]));
    }
}
