//! The bytes of one entry in a page.
//!
//! | Bytes | Hold |
//! |---|---|
//! | 8 | when it expires |
//! | 6 | its version |
//! | 4 | the lengths of its key and its body, and whether the body is a packed collection |
//! | 4 | how often and how lately it was used |
//! | 1 | its form, its class, and flags |
//! | 16, with an idle limit | that limit, and its deadline |
//! | the rest | its key, then its body |

use std::time::Duration;

use crate::protocol::change::Remaining;
use crate::protocol::class::Class;
use crate::protocol::collection::Kind;
use crate::protocol::id::Version;
use crate::time::Instant;

const EXPIRES: usize = 0;
const VERSION: usize = 8;
const LENGTHS: usize = 14;
const USES: usize = 18;
const FLAGS: usize = 22;
pub(crate) const HEAD_LEN: usize = 23;
pub(crate) const VERSION_BITS: u32 = 8 * (LENGTHS - VERSION) as u32;
const IDLE_LEN: usize = 16;

/// A body's length takes this many bits, and a key's the rest below [`PACKED`].
const BODY_BITS: u32 = 14;

/// With this bit of the lengths, the bits of the form are a collection's kind.
const PACKED: u32 = 1 << 31;

const FORM: u8 = 0b11;
const CLASS_SHIFT: u8 = 2;
const IDLE: u8 = 1 << 4;
const DEAD: u8 = 1 << 5;
const ROUNDED: u8 = 1 << 6;
const UNREPORTED: u8 = 1 << 7;

/// Backups know an idle entry's end to within this part of its idle limit.
const IDLE_STEPS: u32 = 8;

/// What a record's body is.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    /// A small plain value.
    Inline,
    /// Where a large value or collection is in the overflow.
    Overflow,
    /// Where a plain value is on the disk.
    Spilled,
    /// A part of a large value. Such a record is no entry.
    Piece,
    /// A small collection's elements.
    Packed(Kind),
}

/// All of an entry but its key and its value.
#[derive(Clone, Copy)]
pub(crate) struct Head {
    /// The earlier of its deadline and the end of its idle time.
    pub(crate) expires: Instant,
    /// Its idle limit, and its deadline.
    pub(crate) idle: Option<(Duration, Instant)>,
    pub(crate) version: Version,
    pub(crate) class: Class,
    /// As its cache's clock packs them.
    pub(crate) uses: u32,
    /// Whether its uses have changed much since the backups were last told them.
    pub(crate) unreported: bool,
    /// Whether `expires` has been rounded up since its last use, by a new owner.
    pub(crate) rounded: bool,
}

impl Head {
    /// For a record that is no entry.
    pub(crate) const NONE: Self = Self {
        expires: Instant::NEVER,
        idle: None,
        version: Version(0),
        class: Class::Cached,
        uses: 0,
        unreported: false,
        rounded: false,
    };

    pub(crate) fn new(now: Instant, version: Version, life: Remaining) -> Self {
        let deadline = now.after(life.ttl);
        let idle = life.idle.map(|idle| (idle, deadline));
        Self { expires: deadline.min(now.after(life.idle)), idle, version, ..Self::NONE }
    }

    pub(crate) fn life(&self, now: Instant) -> Remaining {
        let deadline = self.idle.map_or(self.expires, |(_, deadline)| deadline);
        Remaining::new(deadline.remaining(now), self.idle.map(|(idle, _)| idle))
    }
}

/// A record that is to be written.
pub(crate) struct Draft<'a> {
    pub(crate) head: Head,
    pub(crate) key: &'a [u8],
    pub(crate) form: Form,
    pub(crate) body: &'a [u8],
}

impl Draft<'_> {
    pub(crate) fn len(&self) -> usize {
        key_offset(self.head.idle.is_some()) + self.key.len() + self.body.len()
    }

    pub(crate) fn write(&self, mut out: &mut [u8]) {
        let Self { head, key, form, body } = *self;
        let mut put = |part: &[u8]| {
            let here;
            (here, out) = std::mem::take(&mut out).split_at_mut(part.len());
            here.copy_from_slice(part);
        };
        let flag = |flag, set: bool| if set { flag } else { 0 };
        put(&head.expires.to_bits().to_le_bytes());
        put(&head.version.0.to_le_bytes()[..LENGTHS - VERSION]);
        let (form, packed) = match form {
            Form::Inline => (0, 0),
            Form::Overflow => (1, 0),
            Form::Spilled => (2, 0),
            Form::Piece => (3, 0),
            Form::Packed(kind) => (kind as u8, PACKED),
        };
        put(&((key.len() << BODY_BITS | body.len()) as u32 | packed).to_le_bytes());
        let idle = flag(IDLE, head.idle.is_some()) | flag(ROUNDED, head.rounded);
        put(&head.uses.to_le_bytes());
        put(&[form | (head.class as u8) << CLASS_SHIFT | idle | flag(UNREPORTED, head.unreported)]);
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
pub(crate) struct Record<'a>(&'a [u8]);

impl<'a> Record<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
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
        let lengths = (u32::from_le_bytes(self.field(LENGTHS)) & !PACKED) as usize;
        let key = key_offset(self.has(IDLE));
        let body = key + (lengths >> BODY_BITS);
        [key, body, body + lengths % (1 << BODY_BITS)]
    }

    pub(crate) fn len(self) -> usize {
        self.bounds()[2]
    }

    pub(crate) fn key(self) -> &'a [u8] {
        let [key, body, _] = self.bounds();
        &self.0[key..body]
    }

    pub(crate) fn body(self) -> &'a [u8] {
        let [_, body, end] = self.bounds();
        &self.0[body..end]
    }

    pub(crate) fn form(self) -> Form {
        match self.0[FLAGS] & FORM {
            kind if u32::from_le_bytes(self.field(LENGTHS)) & PACKED != 0 => {
                Form::Packed(Kind::ALL[usize::from(kind)])
            }
            0 => Form::Inline,
            1 => Form::Overflow,
            2 => Form::Spilled,
            _ => Form::Piece,
        }
    }

    pub(crate) fn class(self) -> Class {
        match self.0[FLAGS] >> CLASS_SHIFT & 0b11 {
            0 => Class::Cached,
            1 => Class::State,
            _ => Class::Protected,
        }
    }

    pub(crate) fn uses(self) -> u32 {
        u32::from_le_bytes(self.field(USES))
    }

    pub(crate) fn is_unreported(self) -> bool {
        self.has(UNREPORTED)
    }

    pub(crate) fn is_alive(self) -> bool {
        !self.has(DEAD)
    }

    pub(crate) fn expires(self) -> Instant {
        self.instant(EXPIRES)
    }

    pub(crate) fn head(self) -> Head {
        let idle = || (self.instant(HEAD_LEN) - Instant::ZERO, self.instant(HEAD_LEN + 8));
        Head {
            expires: self.expires(),
            idle: self.has(IDLE).then(idle),
            version: Version(u64::from_le_bytes(self.field(VERSION)) % (1 << VERSION_BITS)),
            class: self.class(),
            uses: self.uses(),
            unreported: self.is_unreported(),
            rounded: self.has(ROUNDED),
        }
    }

    pub(crate) fn draft(self) -> Draft<'a> {
        Draft { head: self.head(), key: self.key(), form: self.form(), body: self.body() }
    }
}

/// A record, for the changes that leave its length alone.
pub(crate) struct RecordMut<'a>(&'a mut [u8]);

impl<'a> RecordMut<'a> {
    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        Self(bytes)
    }

    pub(crate) fn set_uses(&mut self, uses: u32, unreported: bool) {
        self.0[USES..FLAGS].copy_from_slice(&uses.to_le_bytes());
        self.0[FLAGS] = self.0[FLAGS] & !UNREPORTED | if unreported { UNREPORTED } else { 0 };
    }

    pub(crate) fn kill(&mut self) {
        self.0[FLAGS] |= DEAD;
    }

    /// Starts its idle time again. With `near`, it gains the quarter for which a near copy may be
    /// read without the owner's knowledge. Tells whether backups must hear of it: its end has moved
    /// into another step.
    pub(crate) fn touch(&mut self, now: Instant, near: bool) -> bool {
        let Head { expires, idle: Some((idle, deadline)), rounded, .. } = Record(self.0).head()
        else {
            return false;
        };
        let later = deadline.min(now + idle + if near { idle / 4 } else { Duration::ZERO });
        if later <= expires {
            return false;
        }
        self.end_at(later, false);
        let step =
            |end: Instant| u128::from(end.to_bits()).checked_div((idle / IDLE_STEPS).as_nanos());
        rounded || step(later) != step(expires)
    }

    /// Puts off the end of its idle time by one step, for the reads that a former owner did not
    /// tell of. It does so once between two uses.
    pub(crate) fn round_up(&mut self) {
        if let Head { expires, idle: Some((idle, _)), rounded: false, .. } = Record(self.0).head() {
            self.end_at(expires + idle / IDLE_STEPS, true);
        }
    }

    /// Sets the end of its idle time, if it has an idle limit.
    pub(crate) fn end_at(&mut self, end: Instant, rounded: bool) {
        if let Some((_, deadline)) = Record(self.0).head().idle {
            self.0[EXPIRES..VERSION].copy_from_slice(&end.min(deadline).to_bits().to_le_bytes());
            self.0[FLAGS] = self.0[FLAGS] & !ROUNDED | if rounded { ROUNDED } else { 0 };
        }
    }
}
