//! Giving back a collection's spare room.
//!
//! Every partition has its own queues and tables, outside the budget. If each kept the room of its
//! busiest moment, a node would grow for as long as bursts and hot keys move between partitions.

use std::collections::{BTreeMap, VecDeque};

use ahash::RandomState;
use indexmap::IndexMap;

/// Room for this many always stays, so that steady traffic allocates nothing.
const FEW: usize = 4;

pub(crate) trait Shrink {
    /// Does nothing unless most of the room is spare, so it may be called at every tick.
    fn shrink(&mut self);
}

macro_rules! by_capacity {
    ($(<$($parameter:ident),*> $type:ty),*) => {$(
        impl<$($parameter),*> Shrink for $type {
            fn shrink(&mut self) {
                if self.capacity() > FEW + 4 * self.len() {
                    self.shrink_to(FEW.max(2 * self.len()));
                }
            }
        }
    )*};
}

by_capacity!(<T> Vec<T>, <T> VecDeque<T>, <K, V> IndexMap<K, V, RandomState>);

impl<K, V> Shrink for BTreeMap<K, V> {
    /// An emptied map keeps a node, with room for eleven entries.
    fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::new();
        }
    }
}
