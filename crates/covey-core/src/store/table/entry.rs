//! One stored entry, as the rest of the core sees it.

use std::borrow::Cow;

use bytes::Bytes;

use super::overflow;
use super::overflow::{Large, Overflow, weight_of_plain};
use super::pages::{Pages, with_dead_share};
use super::record::{Form, HEAD_LEN, Head, Record};
use crate::protocol::change::{Change, Remaining};
use crate::protocol::class::{ByClass, Class};
use crate::protocol::collection::Kind;
use crate::protocol::id::Version;
use crate::store::collection::Collection;
use crate::store::counters::Usage;
use crate::store::disk::Tier;
use crate::store::disk::saved::Spilled;
use crate::time::Instant;

/// What an entry takes in its table's index, with the spare room.
const INDEX_SHARE: u64 = 12;

/// To spill a smaller value would free next to nothing.
const MIN_SPILLED: usize = 64;

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub(crate) record: Record<'a>,
    pub(crate) overflow: &'a Overflow,
    pub(crate) pages: &'a Pages,
}

impl<'a> Entry<'a> {
    /// About what an entry with a key and a plain value of this length takes.
    pub(crate) fn weight_of(key: usize, value: usize) -> u64 {
        INDEX_SHARE + with_dead_share(HEAD_LEN + key) + weight_of_plain(value)
    }

    pub(crate) fn weight(self) -> u64 {
        INDEX_SHARE + with_dead_share(self.record.len()) + self.large().map_or(0, Large::weight)
    }

    pub(crate) fn usage(self, tier: Option<&Tier>) -> Usage {
        let weight = self.weight();
        let spillable = tier.is_some_and(|tier| self.can_spill(tier.largest_value()));
        Usage {
            entries: 1,
            expiring: (self.expires() != Instant::NEVER).into(),
            bytes: ByClass::only(self.class(), weight),
            spillable: if spillable { weight } else { 0 },
            on_disk: tier.and_then(|tier| Some(tier.room_of(self.spilled()?))).unwrap_or(0),
        }
    }

    pub(crate) fn head(self) -> Head {
        self.record.head()
    }

    fn large(self) -> Option<&'a Large> {
        overflow::number_of(self.record).map(|number| self.overflow.get(number))
    }

    pub(crate) fn key(self) -> &'a [u8] {
        self.record.key()
    }

    pub(crate) fn version(self) -> Version {
        self.head().version
    }

    /// Its value, unless it is a collection or is on the disk.
    pub(crate) fn value(self) -> Option<Bytes> {
        match self.large() {
            None => (self.record.form() == Form::Inline)
                .then(|| Bytes::copy_from_slice(self.record.body())),
            Some(Large::Cut { len, pieces }) => {
                let mut value = Vec::with_capacity(*len);
                pieces.iter().for_each(|&at| value.extend_from_slice(self.pages.get(at).body()));
                Some(value.into())
            }
            Some(Large::Collection(_)) => None,
        }
    }

    /// The length of its plain value, wherever that is.
    pub(crate) fn value_len(self) -> usize {
        match self.large() {
            None if self.record.form() == Form::Inline => self.record.body().len(),
            None => self.spilled().map_or(0, |value| value.len as usize),
            Some(Large::Cut { len, .. }) => *len,
            Some(Large::Collection(_)) => 0,
        }
    }

    /// Its kind, if it is a collection.
    pub(crate) fn kind(self) -> Option<Kind> {
        if let Form::Packed(kind) = self.record.form() {
            return Some(kind);
        }
        self.collection().map(|collection| collection.kind)
    }

    pub(crate) fn collection(self) -> Option<Cow<'a, Collection>> {
        match (self.record.form(), self.large()) {
            (Form::Packed(kind), _) => {
                Some(Cow::Owned(Collection::unpack(kind, self.record.body())))
            }
            (_, Some(Large::Collection(collection))) => Some(Cow::Borrowed(collection)),
            _ => None,
        }
    }

    /// The class that its last write gave it. In a cache that rejects, it is protected all the same.
    pub(crate) fn class(self) -> Class {
        self.record.class()
    }

    pub(crate) fn uses(self) -> u32 {
        self.record.uses()
    }

    pub(crate) fn is_unreported(self) -> bool {
        self.record.is_unreported()
    }

    pub(crate) fn expires(self) -> Instant {
        self.record.expires()
    }

    pub(crate) fn is_spilled(self) -> bool {
        self.record.form() == Form::Spilled
    }

    pub(crate) fn spilled(self) -> Option<Spilled> {
        overflow::spilled(self.record)
    }

    pub(crate) fn can_spill(self, largest: usize) -> bool {
        !self.is_spilled()
            && self.class() != Class::Protected
            && (MIN_SPILLED..=largest).contains(&self.value_len())
    }

    pub(crate) fn has_expired(self, now: Instant) -> bool {
        self.record.expires() <= now
    }

    /// The change that tells a backup when this entry expires, if it has an idle limit.
    pub(crate) fn as_touch(self, now: Instant) -> Option<Change> {
        let Head { expires, idle, rounded, .. } = self.head();
        let key = || Bytes::copy_from_slice(self.key());
        idle.map(|_| Change::Touch { key: key(), left: expires - now, rounded })
    }

    pub(crate) fn life(self, now: Instant) -> Remaining {
        self.head().life(now)
    }
}
