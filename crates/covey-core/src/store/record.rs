//! The bytes of one entry in a page.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | when it expires |
//! | 8 | its version |
//! | 4 | the lengths of its key and its body |
//! | 1 | how often it was used lately |
//! | 1 | its form, and flags |
//! | 16, with an idle limit | that limit, and its deadline |
//! | the rest | its key, then its body |

use std::time::Duration;

use crate::change::Remaining;
use crate::id::Version;
use crate::time::Instant;

const EXPIRES: usize = 0;
const VERSION: usize = 8;
const LENGTHS: usize = 16;
const USES: usize = 20;
const FLAGS: usize = 21;
pub(super) const HEAD_LEN: usize = 22;
const IDLE_LEN: usize = 16;

/// A body's length takes this many bits, and a key's the rest.
const BODY_BITS: u32 = 14;

const FORM: u8 = 0b11;
const PINNED: u8 = 1 << 2;
const IDLE: u8 = 1 << 3;
const DEAD: u8 = 1 << 4;

/// What a record's body is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Form {
    /// A small plain value.
    Inline = 0,
    /// Where a large value or a hash is in the annex.
    Annexed = 1,
    /// Where a plain value is on the disk.
    Spilled = 2,
    /// A part of a large value. Such a record is no entry.
    Piece = 3,
}

/// All of an entry but its key and its value.
#[derive(Clone, Copy)]
pub(super) struct Head {
    /// The earlier of its deadline and the end of its idle time.
    pub(super) expires: Instant,
    /// Its idle limit, and its deadline.
    pub(super) idle: Option<(Duration, Instant)>,
    pub(super) version: Version,
    pub(super) uses: u8,
    pub(super) pinned: bool,
}

impl Head {
    /// For a record that is no entry.
    pub(super) const NONE: Self =
        Self { expires: Instant::NEVER, idle: None, version: Version(0), uses: 0, pinned: false };

    pub(super) fn new(now: Instant, version: Version, life: Remaining, pinned: bool) -> Self {
        let deadline = now.after(life.ttl);
        let idle = life.idle.map(|idle| (idle, deadline));
        Self { expires: deadline.min(now.after(life.idle)), idle, version, uses: 0, pinned }
    }

    pub(super) fn life(&self, now: Instant) -> Remaining {
        let deadline = self.idle.map_or(self.expires, |(_, deadline)| deadline);
        Remaining { ttl: deadline.remaining(now), idle: self.idle.map(|(idle, _)| idle) }
    }
}

/// A record that is to be written.
pub(super) struct Draft<'a> {
    pub(super) head: Head,
    pub(super) key: &'a [u8],
    pub(super) form: Form,
    pub(super) body: &'a [u8],
}

impl Draft<'_> {
    pub(super) fn len(&self) -> usize {
        key_offset(self.head.idle.is_some()) + self.key.len() + self.body.len()
    }

    pub(super) fn write(&self, mut out: &mut [u8]) {
        let Self { head, key, form, body } = *self;
        let mut put = |part: &[u8]| {
            let here;
            (here, out) = std::mem::take(&mut out).split_at_mut(part.len());
            here.copy_from_slice(part);
        };
        let flag = |flag, set: bool| if set { flag } else { 0 };
        put(&head.expires.to_bits().to_le_bytes());
        put(&head.version.0.to_le_bytes());
        put(&((key.len() << BODY_BITS | body.len()) as u32).to_le_bytes());
        put(&[head.uses, form as u8 | flag(PINNED, head.pinned) | flag(IDLE, head.idle.is_some())]);
        if let Some((idle, deadline)) = head.idle {
            put(&(Instant::ZERO + idle).to_bits().to_le_bytes());
            put(&deadline.to_bits().to_le_bytes());
        }
        put(key);
        put(body);
    }
}

fn key_offset(idle: bool) -> usize {
    if idle { HEAD_LEN + IDLE_LEN } else { HEAD_LEN }
}

/// A page's bytes, from the start of a record on.
#[derive(Clone, Copy)]
pub(super) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    fn field<const N: usize>(self, offset: usize) -> [u8; N] {
        *self.0[offset..].first_chunk().expect("a record is written whole")
    }

    fn instant(self, offset: usize) -> Instant {
        Instant::from_bits(u64::from_le_bytes(self.field(offset)))
    }

    fn has(self, flag: u8) -> bool {
        self.0[FLAGS] & flag != 0
    }

    /// Where its key starts, where its body starts, and where it ends.
    fn bounds(self) -> [usize; 3] {
        let lengths = u32::from_le_bytes(self.field(LENGTHS)) as usize;
        let key = key_offset(self.has(IDLE));
        let body = key + (lengths >> BODY_BITS);
        [key, body, body + lengths % (1 << BODY_BITS)]
    }

    pub(super) fn len(self) -> usize {
        self.bounds()[2]
    }

    pub(super) fn key(self) -> &'a [u8] {
        let [key, body, _] = self.bounds();
        &self.0[key..body]
    }

    pub(super) fn body(self) -> &'a [u8] {
        let [_, body, end] = self.bounds();
        &self.0[body..end]
    }

    pub(super) fn form(self) -> Form {
        match self.0[FLAGS] & FORM {
            0 => Form::Inline,
            1 => Form::Annexed,
            2 => Form::Spilled,
            _ => Form::Piece,
        }
    }

    pub(super) fn is_alive(self) -> bool {
        !self.has(DEAD)
    }

    pub(super) fn expires(self) -> Instant {
        self.instant(EXPIRES)
    }

    pub(super) fn head(self) -> Head {
        let idle = || (self.instant(HEAD_LEN) - Instant::ZERO, self.instant(HEAD_LEN + 8));
        Head {
            expires: self.expires(),
            idle: self.has(IDLE).then(idle),
            version: Version(u64::from_le_bytes(self.field(VERSION))),
            uses: self.0[USES],
            pinned: self.has(PINNED),
        }
    }

    pub(super) fn draft(self) -> Draft<'a> {
        Draft { head: self.head(), key: self.key(), form: self.form(), body: self.body() }
    }
}

/// A record, for the changes that leave its length alone.
pub(super) struct RecordMut<'a>(&'a mut [u8]);

impl<'a> RecordMut<'a> {
    pub(super) fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }

    pub(super) fn uses(&mut self) -> &mut u8 {
        &mut self.0[USES]
    }

    pub(super) fn kill(&mut self) {
        self.0[FLAGS] |= DEAD;
    }

    pub(super) fn has_expired(&self, now: Instant) -> bool {
        Record(self.0).expires() <= now
    }

    /// Starts its idle time again. With `near`, it gains the quarter for which a near copy may be
    /// read without the owner's knowledge.
    pub(super) fn touch(&mut self, now: Instant, near: bool) {
        if let Head { expires, idle: Some((idle, deadline)), .. } = Record(self.0).head() {
            let grace = if near { idle / 4 } else { Duration::ZERO };
            let expires = expires.max(deadline.min(now + idle + grace));
            self.0[EXPIRES..VERSION].copy_from_slice(&expires.to_bits().to_le_bytes());
        }
    }
}
