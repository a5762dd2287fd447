//! Asking the processor for memory ahead of its use.
//!
//! A call follows about five pointers, each to memory that is likely to be cold. For one call the
//! waits add up. For a batch they can overlap: each pass, to the next [`Depth`], follows one more
//! pointer for every call, and asks for what lies behind it without waiting. Nothing here changes
//! any result.

use std::collections::VecDeque;

const CACHE_LINE: usize = 64;

/// How far to follow the pointers, from a shard to the record of a key.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Depth {
    /// The shard's calls, term and replica.
    Parts,
    /// The lists that those hold.
    Lists,
    /// The key's place in the index.
    Index,
    Record,
}

pub(crate) fn prefetch<T>(start: *const T, bytes: usize) {
    let skew = start.addr() % CACHE_LINE;
    for offset in (0..skew + bytes).step_by(CACHE_LINE) {
        branches::prefetch_read_data::<T, 0>(
            start.wrapping_byte_add(offset).wrapping_byte_sub(skew),
        );
    }
}

pub(crate) fn prefetch_whole<T>(value: &T) {
    prefetch(value, size_of::<T>());
}

/// Asks for the first item, or for where the next will go.
pub(crate) fn prefetch_front<T>(queue: &VecDeque<T>) {
    if queue.capacity() > 0 {
        prefetch(queue.as_slices().0.as_ptr(), size_of::<T>());
    }
}
