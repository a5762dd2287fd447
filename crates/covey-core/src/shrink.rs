//! Giving back a collection's spare room.
//!
//! Every partition, link and connection has its own queues and tables, outside the budget. If each kept
//! the room of its busiest moment, a node would grow for as long as bursts move between them.

use std::collections::{BTreeMap, HashMap, VecDeque};
use std::hash::Hash;

use ahash::RandomState;
use indexmap::{IndexMap, IndexSet};

/// Room for this many always stays, so that steady traffic allocates nothing.
const FEW: usize = 4;

/// A collection that can give back its spare room.
pub trait Shrink {
    /// Does nothing unless most of the room is spare, so it may be called often.
    fn shrink(&mut self);
}

macro_rules! by_capacity {
    ($([$($generics:tt)*] $type:ty),*) => {$(
        impl<$($generics)*> Shrink for $type {
            fn shrink(&mut self) {
                if self.capacity() > FEW + 4 * self.len() {
                    self.shrink_to(FEW.max(2 * self.len()));
                }
            }
        }
    )*};
}

by_capacity!(
    [T] Vec<T>,
    [T] VecDeque<T>,
    [K, V] IndexMap<K, V, RandomState>,
    [T] IndexSet<T, RandomState>,
    [K: Eq + Hash, V] HashMap<K, V, RandomState>
);

impl<K, V> Shrink for BTreeMap<K, V> {
    /// An emptied map keeps a node, with room for eleven entries.
    fn shrink(&mut self) {
        if self.is_empty() {
            *self = Self::new();
        }
    }
}
