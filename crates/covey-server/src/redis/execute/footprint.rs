//! What a command touches, so that a pipeline's commands on different keys can run side by side.

use std::sync::LazyLock;

use ahash::{AHashSet, RandomState};
use bytes::Bytes;

use super::batch::{Batch, Item};
use super::work::{Keyed, Work};

fn hash(bytes: &Bytes) -> u64 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
    HASHER.hash_one(bytes)
}

/// Keys and fields are known by their hashes.
#[derive(Clone)]
pub(crate) enum Footprint {
    Nothing,
    /// One key and, if that is all that matters, one field of it.
    Key(u64, Option<u64>),
    Keys(AHashSet<u64>),
    Everything,
}

impl Footprint {
    pub(crate) fn of_work(work: &Work) -> Self {
        match work {
            Work::Keyed(keyed) => Self::of_command(keyed),
            Work::Wide(..) | Work::Publish(_) => Self::Everything,
        }
    }

    pub(crate) fn of_command(keyed: &Keyed) -> Self {
        let mut keys = keyed.keys().map(hash);
        match keys.len() {
            _ if keyed.may_stray => Self::Everything,
            0 | 1 => keys.next().map_or(Self::Nothing, |key| {
                Self::Key(key, keyed.one_field.then(|| hash(&keyed.args[1])))
            }),
            _ => Self::Keys(keys.collect()),
        }
    }

    pub(crate) fn of_batch(batch: &Batch) -> Self {
        let mut keys = Vec::from_iter(batch.watched.iter().flat_map(|watched| watched.keys()));
        for item in &batch.items {
            match item {
                Item::Work(Work::Keyed(keyed)) if !keyed.may_stray => keys.extend(keyed.keys()),
                Item::Script(script) if script.is_confined => keys.extend(&script.keys),
                Item::Settled(_) | Item::Work(Work::Publish(_)) => {}
                Item::Work(_) | Item::Script(_) => return Self::Everything,
            }
        }
        match keys[..] {
            [key] => Self::Key(hash(key), None),
            _ => Self::Keys(keys.into_iter().map(hash).collect()),
        }
    }

    /// Whether all that overlaps the one key or field `other` overlaps this too.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        matches!((self, other), (Self::Key(a, field), Self::Key(b, other))
            if a == b && (field.is_none() || field == other))
    }

    pub(crate) fn overlaps(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Nothing, _) | (_, Self::Nothing) => false,
            (Self::Everything, _) | (_, Self::Everything) => true,
            (Self::Key(a, field), Self::Key(b, other)) => {
                a == b && field.zip(*other).is_none_or(|(a, b)| a == b)
            }
            (Self::Key(key, _), Self::Keys(keys)) | (Self::Keys(keys), Self::Key(key, _)) => {
                keys.contains(key)
            }
            (Self::Keys(a), Self::Keys(b)) => !a.is_disjoint(b),
        }
    }
}
