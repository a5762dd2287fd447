//! Shares steps out among their partitions, and makes one result of the replies.

use std::collections::BTreeMap;

use smallvec::{SmallVec, smallvec};

use crate::protocol::call::error::Error;
use crate::protocol::call::reply::{Effect, Effects, Reply};
use crate::protocol::call::step::Steps;
use crate::protocol::id::PartitionId;
use crate::protocol::slot::partition_of;

/// The least room that a call gets, however many share it.
const LEAST_ROOM: u32 = 1024;

/// One partition's steps, and where each stands among all.
pub(super) struct Share {
    pub(super) partition: PartitionId,
    pub(super) steps: Steps,
    pub(super) places: SmallVec<[usize; 1]>,
}

impl Share {
    fn new(partition: PartitionId) -> Self {
        Self { partition, steps: Steps::new(), places: SmallVec::new() }
    }
}

pub(super) struct Round {
    /// In the order of their first steps. Those that are taken leave their steps empty.
    shares: Vec<Share>,
    places: BTreeMap<PartitionId, usize>,
    effects: Effects,
    room: Option<u32>,
    is_generous: bool,
    /// The bytes that the replies have, or would have had.
    size: u64,
    is_oversized: bool,
    is_unmet: bool,
    error: Option<Error>,
}

impl Round {
    pub(super) fn new(steps: Steps, partitions: u16, room: Option<u32>, is_generous: bool) -> Self {
        let (mut shares, mut places) = (Vec::<Share>::new(), BTreeMap::new());
        let effects = smallvec![Effect::default(); steps.len()];
        for (place, step) in steps.into_iter().enumerate() {
            let partition = partition_of(&step.key, partitions);
            let at = *places.entry(partition).or_insert(shares.len());
            if at == shares.len() {
                shares.push(Share::new(partition));
            }
            shares[at].steps.push(step);
            shares[at].places.push(place);
        }
        Self {
            shares,
            places,
            effects,
            room,
            is_generous,
            size: 0,
            is_oversized: false,
            is_unmet: false,
            error: None,
        }
    }

    /// From the lowest.
    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.places.keys().copied()
    }

    pub(super) fn take(&mut self, partition: PartitionId) -> Share {
        let empty = Share::new(partition);
        match self.places.get(&partition) {
            Some(&at) => std::mem::replace(&mut self.shares[at], empty),
            None => empty,
        }
    }

    pub(super) fn take_all(&mut self) -> Vec<Share> {
        std::mem::take(&mut self.shares)
    }

    /// Calls that run together would otherwise bring many times the room.
    pub(super) fn room_each(&self) -> Option<u32> {
        let calls = if self.is_generous { 1 } else { self.places.len().max(1) as u32 };
        self.room.map(|room| (room / calls).saturating_mul(2).max(LEAST_ROOM).min(room))
    }

    pub(super) fn room_left(&self) -> Option<u32> {
        self.room.map(|room| u64::from(room).saturating_sub(self.size) as u32)
    }

    pub(super) fn add(&mut self, places: &[usize], result: Result<Reply, Error>) {
        match result {
            Ok(Reply::Written(effects) | Reply::Read(effects, _)) => {
                for (&place, effect) in places.iter().zip(effects) {
                    self.size += effect.size() as u64;
                    self.effects[place] = effect;
                }
            }
            Ok(Reply::Oversized(size)) => (self.is_oversized, self.size) = (true, self.size + size),
            Ok(_) => self.is_unmet = true,
            // An error that a retry would meet again says more.
            Err(error) if self.error.as_ref().is_none_or(|first| *first == Error::Conflict) => {
                self.error = Some(error)
            }
            Err(_) => {}
        }
    }

    fn fits(&self) -> bool {
        self.room.is_none_or(|room| self.size <= room.into())
    }

    /// Whether every call so far has succeeded.
    pub(super) fn has_succeeded(&self) -> bool {
        self.error.is_none() && !self.is_unmet && !self.is_oversized
    }

    pub(super) fn is_sound(&self) -> bool {
        self.has_succeeded() && self.fits()
    }

    /// Whether a call had too little room, although there was enough for all.
    pub(super) fn was_shared_badly(&self) -> bool {
        self.is_oversized && self.fits()
    }

    pub(super) fn into_written(self) -> Reply {
        Reply::Written(self.effects)
    }

    pub(super) fn conclude(self) -> Result<Reply, Error> {
        match self.error {
            Some(error) => Err(error),
            None if self.is_unmet => Ok(Reply::Unmet(Effects::new())),
            None if !self.fits() => Ok(Reply::Oversized(self.size)),
            None if self.is_oversized => Err(Error::Conflict),
            None => Ok(Reply::Written(self.effects)),
        }
    }
}
