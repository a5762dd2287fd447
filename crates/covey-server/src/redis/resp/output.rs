//! Encoded replies that wait to be sent.

use std::collections::VecDeque;
use std::io::IoSlice;
use std::mem;

use bytes::{Buf, Bytes, BytesMut};
use covey::raw::Shrink;

/// A value of this size is not copied, and no buffer that has grown past it is kept.
const LARGE: usize = 16 * 1024;

#[derive(Default)]
pub(crate) struct Output {
    sealed: VecDeque<Bytes>,
    sealed_len: usize,
    /// What comes after the sealed parts.
    pub(super) open: BytesMut,
}

impl Output {
    pub(super) fn put_value(&mut self, value: &Bytes) {
        if value.len() < LARGE {
            self.open.extend_from_slice(value);
        }
        if value.len() >= LARGE || self.open.len() >= 4 * LARGE {
            let open = self.open.split().freeze();
            self.seal(open);
        }
        if value.len() >= LARGE {
            self.seal(value.clone());
        }
    }

    fn seal(&mut self, part: Bytes) {
        self.sealed_len += part.len();
        self.sealed.push_back(part);
    }

    pub(crate) fn len(&self) -> usize {
        self.sealed_len + self.open.len()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// All of it, if it is in one piece.
    pub(crate) fn whole(&self) -> Option<&[u8]> {
        self.sealed.is_empty().then_some(&self.open)
    }

    /// Its first few pieces.
    pub(crate) fn pieces(&self) -> Vec<IoSlice<'_>> {
        let pieces = self.sealed.iter().map(|part| &part[..]).chain([&self.open[..]]);
        pieces.take(64).map(IoSlice::new).collect()
    }

    /// Drops the bytes that have been sent.
    pub(crate) fn advance(&mut self, mut sent: usize) {
        while let Some(part) = self.sealed.front_mut() {
            let from_it = sent.min(part.len());
            (sent, self.sealed_len) = (sent - from_it, self.sealed_len - from_it);
            part.advance(from_it);
            if !part.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        self.sealed.shrink();
        if sent == self.open.len() && self.open.capacity() > LARGE {
            drop(mem::take(&mut self.open));
        } else {
            self.open.advance(sent);
        }
    }
}
