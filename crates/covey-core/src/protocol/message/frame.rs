//! Messages as bytes on a lane.
//!
//! A frame is a little-endian `u32` length and then that many bytes of postcard. A length with its
//! top bit set marks an attachment: a large value that belongs to the next message.

use std::collections::VecDeque;
use std::mem;

use bytes::Bytes;

use super::Message;
use crate::protocol::attachment::{ATTACH_FROM, ATTACHED};
use crate::protocol::limits::max_message;
use crate::shrink::Shrink;

const HEADER: usize = 4;
const ATTACHMENT: u32 = 1 << 31;

/// Encoded frames that wait for one lane's writer.
#[derive(Debug, Default)]
pub struct Outbound {
    sealed: Vec<Bytes>,
    sealed_len: usize,
    open: Vec<u8>,
}

impl Outbound {
    /// Adds a message at the end.
    pub fn push(&mut self, message: &Message) {
        let start = self.open.len();
        self.open.extend([0; HEADER]);
        postcard::serialize_with_flavor(message, Append(&mut self.open))
            .expect("a message has no part that postcard refuses");
        let len = (self.open.len() - start - HEADER) as u32;
        self.open[start..][..HEADER].copy_from_slice(&len.to_le_bytes());

        ATTACHED.with_borrow_mut(|attached| {
            if !attached.is_empty() {
                let frame = self.open.split_off(start);
                attached.drain(..).for_each(|value| self.attach(value));
                self.open.extend(frame);
            }
        });
    }

    fn attach(&mut self, value: Bytes) {
        self.open.extend((value.len() as u32 | ATTACHMENT).to_le_bytes());
        self.sealed_len += self.open.len() + value.len();
        self.sealed.extend([mem::take(&mut self.open).into(), value]);
    }

    /// The bytes that wait.
    pub fn len(&self) -> usize {
        self.sealed_len + self.open.len()
    }

    /// Whether nothing waits.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Moves all that waits to the end of `chunks`. A large value is a chunk of its own, uncopied.
    pub fn take(&mut self, chunks: &mut Vec<Bytes>) {
        chunks.append(&mut self.sealed);
        self.sealed.shrink();
        self.sealed_len = 0;
        if !self.open.is_empty() {
            // The next batch is likely to be as large as this one.
            let next = Vec::with_capacity(self.open.len().clamp(256, 16 * 1024));
            chunks.push(mem::replace(&mut self.open, next).into());
        }
    }
}

/// Postcard's own flavours add a byte at a time, or go through `io::Write`.
struct Append<'a>(&'a mut Vec<u8>);

impl postcard::ser_flavors::Flavor for Append<'_> {
    type Output = ();

    #[inline]
    fn try_push(&mut self, byte: u8) -> postcard::Result<()> {
        self.0.push(byte);
        Ok(())
    }

    #[inline]
    fn try_extend(&mut self, bytes: &[u8]) -> postcard::Result<()> {
        // Most are numbers of one byte, for which a call to copy memory costs far more.
        match bytes {
            [byte] => self.0.push(*byte),
            _ => self.0.extend_from_slice(bytes),
        }
        Ok(())
    }

    fn finalize(self) -> postcard::Result<()> {
        Ok(())
    }
}

/// Bytes that are not a message. The connection cannot go on.
#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    /// A length was over the limit.
    #[error("malformed frame: a message of {size} bytes is over the limit of {limit}")]
    TooLong {
        /// The length that was announced.
        size: u64,
        /// The most that is accepted.
        limit: u64,
    },
    /// A frame did not decode.
    #[error("malformed frame: {0}")]
    Undecodable(#[from] postcard::Error),
    /// A frame had bytes or attachments that its message does not use.
    #[error("malformed frame: it holds more than its message")]
    Leftover,
}

/// Turns one lane's bytes back into messages.
#[derive(Debug)]
pub struct Inbound {
    limit: u64,
    /// The header of the frame that is being read, once it is whole.
    header: Option<u32>,
    /// The start of a header or a frame that spans chunks.
    partial: Vec<u8>,
    attached: VecDeque<Bytes>,
    attached_len: u64,
}

impl Inbound {
    /// Accepts every message that a cluster with this `max_value` can send.
    pub fn new(max_value: u64) -> Self {
        Self {
            limit: max_message(max_value),
            header: None,
            partial: Vec::new(),
            attached: VecDeque::new(),
            attached_len: 0,
        }
    }

    /// Accepts the messages of a cluster with this `max_value` from now on.
    pub fn allow(&mut self, max_value: u64) {
        self.limit = max_message(max_value);
    }

    /// The bytes that the message which is coming in is known to have.
    pub fn awaited(&self) -> usize {
        self.attached_len as usize + self.header.map_or(0, |header| (header & !ATTACHMENT) as usize)
    }

    /// Consumes `chunk` up to the end of the next message. `None` means that it is used up.
    pub fn next(&mut self, chunk: &mut &[u8]) -> Result<Option<Message>, Malformed> {
        while let Some(header) = self.header(chunk) {
            let len = (header & !ATTACHMENT) as usize;
            let size = self.attached_len + (HEADER + len) as u64;
            if size > self.limit {
                return Err(Malformed::TooLong { size, limit: self.limit });
            }
            let is_message = header & ATTACHMENT == 0;
            if !is_message && len < ATTACH_FROM {
                return Err(Malformed::Leftover);
            }
            if is_message
                && self.partial.is_empty()
                && let Some(frame) = chunk.split_off(..len)
            {
                return self.decode(frame).map(Some);
            }
            if !self.gather(chunk, len) {
                break;
            }
            let frame = mem::take(&mut self.partial);
            if is_message {
                return self.decode(&frame).map(Some);
            }
            self.attached.push_back(frame.into());
            (self.header, self.attached_len) = (None, size);
        }
        Ok(None)
    }

    fn header(&mut self, chunk: &mut &[u8]) -> Option<u32> {
        if self.header.is_none()
            && self.partial.is_empty()
            && let Some((header, rest)) = chunk.split_first_chunk()
        {
            (self.header, *chunk) = (Some(u32::from_le_bytes(*header)), rest);
        } else if self.header.is_none() && self.gather(chunk, HEADER) {
            self.header = self.partial.first_chunk().copied().map(u32::from_le_bytes);
            self.partial.clear();
        }
        self.header
    }

    /// Moves bytes to `partial`, and tells whether it now has `len` of them.
    fn gather(&mut self, chunk: &mut &[u8], len: usize) -> bool {
        let missing = len - self.partial.len();
        let (taken, rest) = chunk.split_at(missing.min(chunk.len()));
        self.partial.reserve_exact(missing);
        self.partial.extend_from_slice(taken);
        *chunk = rest;
        taken.len() == missing
    }

    fn decode(&mut self, frame: &[u8]) -> Result<Message, Malformed> {
        (self.header, self.attached_len) = (None, 0);
        ATTACHED.with_borrow_mut(|attached| attached.append(&mut self.attached));
        let decoded = postcard::take_from_bytes(frame);
        let unused = ATTACHED.with_borrow_mut(|attached| attached.drain(..).count());
        match decoded? {
            (message, []) if unused == 0 => Ok(message),
            _ => Err(Malformed::Leftover),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::call::reply::Reply;
    use crate::protocol::id::PartitionId;
    use crate::protocol::message::{Answer, Response, TryId};

    fn carrying(value: Bytes) -> Message {
        let answer = Answer::Done(Ok(Reply::Value(Some(value))));
        Message::Response(Response {
            partition: PartitionId(1),
            id: TryId { number: 2, attempt: 3 },
            answer,
        })
    }

    fn encoded(messages: &[Message]) -> Vec<Bytes> {
        let (mut outbound, mut chunks) = (Outbound::default(), Vec::new());
        messages.iter().for_each(|message| outbound.push(message));
        let len = outbound.len();
        outbound.take(&mut chunks);
        assert_eq!(len, chunks.concat().len());
        chunks
    }

    fn decoded(bytes: &[u8], cut: usize) -> Result<Vec<Message>, Malformed> {
        let (mut inbound, mut messages) = (Inbound::new(1 << 20), Vec::new());
        for mut chunk in bytes.chunks(cut) {
            while let Some(message) = inbound.next(&mut chunk)? {
                messages.push(message);
            }
        }
        Ok(messages)
    }

    #[test]
    fn messages_survive_wherever_the_stream_is_cut() {
        let sent = [0, 100, 20_000, 5, 70_000].map(|len| carrying(vec![len as u8; len].into()));
        let bytes = encoded(&sent).concat();
        for cut in [1, 3, 7, 1200, bytes.len()] {
            assert_eq!(format!("{:?}", decoded(&bytes, cut).unwrap()), format!("{sent:?}"));
        }
    }

    #[test]
    fn a_large_value_is_sent_without_a_copy() {
        let value = Bytes::from(vec![7; 100_000]);
        assert!(
            encoded(&[carrying(value.clone())])
                .iter()
                .any(|chunk| chunk.as_ptr() == value.as_ptr())
        );
    }

    #[test]
    fn a_length_over_the_limit_is_refused_before_its_bytes_come() {
        assert!(matches!(decoded(&(1u32 << 30).to_le_bytes(), 4), Err(Malformed::TooLong { .. })));
    }

    #[test]
    fn an_attachment_that_is_shorter_than_any_sender_makes_is_refused() {
        assert!(decoded(&ATTACHMENT.to_le_bytes(), 4).is_err());
    }

    #[test]
    fn damaged_frames_are_refused_or_decoded_and_never_panic() {
        let mut rng = fastrand::Rng::with_seed(1);
        let clean =
            encoded(&[carrying(vec![1; 40].into()), Message::Gossip(vec![2; 9].into())]).concat();
        let damaged = (0..50_000).map(|_| {
            let mut bytes = clean.clone();
            for _ in 0..rng.usize(1..6) {
                let span = if rng.bool() { 12 } else { bytes.len() };
                bytes[rng.usize(..span)] = if rng.bool() { rng.u8(..8) } else { rng.u8(..) };
            }
            decoded(&bytes, rng.usize(1..80))
        });
        assert!(damaged.filter(Result::is_err).count() > 10_000);
    }
}
