//! One stored entry, in as few bytes as it can be.

use std::time::Duration;

use ahash::RandomState;
use bytes::Bytes;
use indexmap::IndexMap;

use crate::blob::ATTACH_FROM;
use crate::change::{Edit, Remaining};
use crate::id::Version;
use crate::ledger::Usage;
use crate::saved::Spilled;
use crate::time::Instant;

const VERSION_LEN: usize = 8;

/// What an entry takes in its table's list and index, with their spare room.
const TABLE_SHARE: usize = 48;

/// What a field takes in its hash's list and index, with their spare room.
const FIELD_SHARE: usize = 96;

/// To spill a smaller value would free next to nothing.
const MIN_SPILLED: usize = 64;

pub(crate) struct Entry {
    body: Body,
    /// The earlier of its deadline and the end of its idle time.
    pub(super) expires: Instant,
    pub(super) hash: u32,
    packed_key_len: u16,
    /// How often it was used lately.
    pub(super) uses: u8,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Ordinary,
    Pinned,
    /// In place of its plain value, its body has that value's id on the disk and its length.
    Spilled,
}

enum Body {
    /// The version, key and value of a small plain entry with no idle limit.
    Packed(Box<[u8]>),
    Wide(Box<Wide>),
}

struct Wide {
    key: Box<[u8]>,
    value: Value,
    version: Version,
    deadline: Instant,
    idle: Option<Duration>,
}

enum Value {
    Plain(Bytes),
    Hash(Box<Fields>),
}

/// A hash's fields.
pub(crate) struct Fields {
    pub(crate) map: IndexMap<Box<[u8]>, Bytes, RandomState>,
    bytes: u64,
}

impl Fields {
    pub(crate) fn weight_of(field: &[u8], value: &[u8]) -> u64 {
        (FIELD_SHARE + allocation(field.len()) + allocation(value.len())) as u64
    }

    fn edit(&mut self, (field, value): &Edit) {
        let old = match value {
            Some(value) => {
                self.bytes += Self::weight_of(field, value);
                self.map.insert(field[..].into(), owned(value))
            }
            None => self.map.swap_remove(&field[..]),
        };
        self.bytes -= old.map_or(0, |old| Self::weight_of(field, &old));
        if self.map.len() < self.map.capacity() / 4 {
            self.map.shrink_to_fit();
        }
    }
}

/// What an allocator sets aside for `len` bytes: it has four sizes for each power of two.
fn allocation(len: usize) -> usize {
    len.next_multiple_of((len.next_power_of_two() / 8).clamp(16, 4096))
}

/// A small value is copied, because it may be a slice that keeps a whole buffer alive.
fn owned(value: &Bytes) -> Bytes {
    if value.len() < ATTACH_FROM { Bytes::copy_from_slice(value) } else { value.clone() }
}

impl Entry {
    pub(super) fn plain(
        now: Instant,
        key: &[u8],
        value: &Bytes,
        version: Version,
        life: Remaining,
        pinned: bool,
    ) -> Self {
        let kind = if pinned { Kind::Pinned } else { Kind::Ordinary };
        if life.idle.is_some() || key.len() + value.len() >= ATTACH_FROM {
            return Self::wide(now, key, Value::Plain(owned(value)), version, life, kind);
        }
        let body = Body::Packed([&version.0.to_le_bytes()[..], key, value].concat().into());
        Self {
            body,
            expires: now.after(life.ttl),
            hash: 0,
            packed_key_len: key.len() as u16,
            uses: 0,
            kind,
        }
    }

    pub(super) fn empty_hash(now: Instant, key: &[u8], hasher: RandomState) -> Self {
        let fields = Box::new(Fields { map: IndexMap::with_hasher(hasher), bytes: 0 });
        Self::wide(
            now,
            key,
            Value::Hash(fields),
            Version::default(),
            Remaining::default(),
            Kind::Ordinary,
        )
    }

    fn wide(
        now: Instant,
        key: &[u8],
        value: Value,
        version: Version,
        life: Remaining,
        kind: Kind,
    ) -> Self {
        let wide = Wide {
            key: key.into(),
            value,
            version,
            deadline: now.after(life.ttl),
            idle: life.idle,
        };
        let expires = wide.deadline.min(now.after(life.idle));
        Self {
            body: Body::Wide(Box::new(wide)),
            expires,
            hash: 0,
            packed_key_len: 0,
            uses: 0,
            kind,
        }
    }

    /// What a packed entry with a key and a value of this length takes.
    pub(crate) fn weight_of(len: usize) -> u64 {
        (TABLE_SHARE + allocation(VERSION_LEN + len)) as u64
    }

    pub(crate) fn weight(&self) -> u64 {
        match &self.body {
            Body::Packed(bytes) => Self::weight_of(bytes.len() - VERSION_LEN),
            Body::Wide(wide) => {
                let value = match &wide.value {
                    Value::Plain(value) => allocation(value.len()) as u64,
                    Value::Hash(fields) => size_of::<Fields>() as u64 + fields.bytes,
                };
                Self::weight_of(wide.key.len()) + size_of::<Wide>() as u64 + value
            }
        }
    }

    pub(super) fn usage(&self, largest_spilled: usize) -> Usage {
        let bytes = self.weight();
        let only_if = |counts: bool| if counts { bytes } else { 0 };
        let spillable = only_if(largest_spilled > 0 && self.can_spill(largest_spilled));
        Usage { entries: 1, bytes, pinned_bytes: only_if(self.is_pinned()), spillable }
    }

    pub(crate) fn key(&self) -> &[u8] {
        match &self.body {
            Body::Packed(bytes) => &bytes[VERSION_LEN..][..self.packed_key_len.into()],
            Body::Wide(wide) => &wide.key,
        }
    }

    pub(crate) fn version(&self) -> Version {
        match &self.body {
            Body::Packed(bytes) => {
                Version(bytes.first_chunk().copied().map_or(0, u64::from_le_bytes))
            }
            Body::Wide(wide) => wide.version,
        }
    }

    /// Its value, unless it is a hash or is on the disk.
    pub(crate) fn value(&self) -> Option<&[u8]> {
        self.held().filter(|_| !self.is_spilled())
    }

    /// The length of its plain value, wherever that is.
    pub(crate) fn value_len(&self) -> usize {
        self.spilled()
            .map_or_else(|| self.held().map_or(0, <[u8]>::len), |value| value.len as usize)
    }

    /// Its plain value, or what stands in for that.
    fn held(&self) -> Option<&[u8]> {
        match &self.body {
            Body::Packed(bytes) => Some(&bytes[VERSION_LEN + usize::from(self.packed_key_len)..]),
            Body::Wide(wide) => match &wide.value {
                Value::Plain(value) => Some(value),
                Value::Hash(_) => None,
            },
        }
    }

    /// Like `value`. A large one is shared and a small one copied.
    pub(crate) fn to_bytes(&self) -> Option<Bytes> {
        match self.as_wide() {
            Some(Wide { value: Value::Plain(value), .. }) if !self.is_spilled() => {
                Some(value.clone())
            }
            _ => self.value().map(Bytes::copy_from_slice),
        }
    }

    pub(crate) fn fields(&self) -> Option<&Fields> {
        match &self.as_wide()?.value {
            Value::Hash(fields) => Some(fields),
            Value::Plain(_) => None,
        }
    }

    fn as_wide(&self) -> Option<&Wide> {
        match &self.body {
            Body::Wide(wide) => Some(wide),
            Body::Packed(_) => None,
        }
    }

    pub(crate) fn is_pinned(&self) -> bool {
        self.kind == Kind::Pinned
    }

    pub(crate) fn is_spilled(&self) -> bool {
        self.kind == Kind::Spilled
    }

    pub(crate) fn spilled(&self) -> Option<Spilled> {
        let (id, len) = self.is_spilled().then(|| self.held())??.split_first_chunk()?;
        Some(Spilled { id: u64::from_le_bytes(*id), len: u32::from_le_bytes(*len.first_chunk()?) })
    }

    pub(super) fn can_spill(&self, largest: usize) -> bool {
        self.kind == Kind::Ordinary && (MIN_SPILLED..=largest).contains(&self.value_len())
    }

    pub(super) fn spill(&mut self, Spilled { id, len }: Spilled) {
        self.hold(&[&id.to_le_bytes()[..], &len.to_le_bytes()].concat().into(), Kind::Spilled);
    }

    pub(super) fn bring_back(&mut self, value: &Bytes) {
        self.hold(value, Kind::Ordinary);
    }

    /// Keeps its version and its lifetime.
    fn hold(&mut self, held: &Bytes, kind: Kind) {
        let life = self.life(Instant::ZERO);
        let Self { body, packed_key_len, .. } =
            Self::plain(Instant::ZERO, self.key(), held, self.version(), life, false);
        (self.body, self.packed_key_len, self.kind) = (body, packed_key_len, kind);
    }

    pub(crate) fn has_expired(&self, now: Instant) -> bool {
        self.expires <= now
    }

    pub(crate) fn life(&self, now: Instant) -> Remaining {
        match self.as_wide() {
            Some(wide) => Remaining { ttl: wide.deadline.remaining(now), idle: wide.idle },
            None => Remaining { ttl: self.expires.remaining(now), idle: None },
        }
    }

    /// Changes its lifetime and, if it is a hash, its fields.
    pub(super) fn revise(
        &mut self,
        now: Instant,
        version: Version,
        life: Remaining,
        edits: &[Edit],
    ) {
        match &mut self.body {
            Body::Wide(wide) => {
                if let Value::Hash(fields) = &mut wide.value {
                    edits.iter().for_each(|edit| fields.edit(edit));
                }
                (wide.version, wide.deadline, wide.idle) =
                    (version, now.after(life.ttl), life.idle);
                self.expires = wide.deadline.min(now.after(life.idle));
            }
            Body::Packed(_) => {
                let value = Bytes::copy_from_slice(self.held().unwrap_or_default());
                *self = Self {
                    hash: self.hash,
                    uses: self.uses,
                    kind: self.kind,
                    ..Self::plain(now, self.key(), &value, version, life, false)
                };
            }
        }
    }

    /// Starts its idle time again. With `near`, it gains the quarter for which a near copy may be
    /// read without the owner's knowledge.
    pub(crate) fn touch(&mut self, now: Instant, near: bool) {
        if let Some(&Wide { idle: Some(idle), deadline, .. }) = self.as_wide() {
            let grace = if near { idle / 4 } else { Duration::ZERO };
            self.expires = self.expires.max(deadline.min(now + idle + grace));
        }
    }
}
