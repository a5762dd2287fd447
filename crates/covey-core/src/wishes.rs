//! Declarations on their way into the view.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use crate::op::Op;
use crate::settings::{Declaration, Declarations, MAX_CACHES};
use crate::slot::cache_of;

/// Declarations, with at most one for each cache and source.
#[derive(Clone, Default)]
pub(crate) struct WishList(Vec<Declaration>);

impl WishList {
    pub(crate) fn add(&mut self, mut wish: Declaration) {
        let earlier = self.0.iter().position(|other| {
            std::mem::discriminant(other) == std::mem::discriminant(&wish)
                && other.cache() == wish.cache()
        });
        if let (Some(Declaration::Code(_, old)), Declaration::Code(_, new)) =
            (earlier.map(|at| self.0.remove(at)), &mut wish)
        {
            *new = new.or(old);
        }
        if self.0.len() <= 2 * MAX_CACHES {
            self.0.push(wish);
        }
    }

    /// Drops what `granted` has. A wish is not made again when a later one overrules it.
    pub(crate) fn settle(&mut self, granted: &Declarations) {
        self.0.retain(|wish| granted.lacks(wish));
    }

    pub(crate) fn as_slice(&self) -> &[Declaration] {
        &self.0
    }
}

#[derive(Default)]
struct Lists {
    all: WishList,
    pending: WishList,
}

/// This process's own declarations.
#[derive(Default)]
pub(crate) struct Wishes {
    /// Lets a write skip the lock.
    any_pending: AtomicBool,
    lists: Mutex<Lists>,
}

impl Wishes {
    fn change(&self, change: impl FnOnce(&mut Lists)) {
        let mut lists = self.lists.lock();
        change(&mut lists);
        self.any_pending.store(!lists.pending.0.is_empty(), Ordering::Release);
    }

    pub(crate) fn add(&self, wish: Declaration, granted: Option<&Declarations>) {
        self.change(|lists| {
            lists.all.add(wish.clone());
            lists.pending.add(wish);
            granted.into_iter().for_each(|granted| lists.pending.settle(granted));
        });
    }

    /// † A new cluster may know nothing of them, so all are made again before the next write.
    pub(crate) fn renew(&self) {
        self.change(|lists| lists.pending = lists.all.clone());
    }

    pub(crate) fn settle(&self, granted: &Declarations) {
        self.change(|lists| lists.pending.settle(granted));
    }

    pub(crate) fn pending(&self) -> Vec<Declaration> {
        self.lists.lock().pending.0.clone()
    }

    /// Whether `op` would write to a cache whose settings are not in force yet.
    pub(crate) fn hold_back(&self, op: &Op) -> bool {
        let concerns = |wish: &Declaration| {
            wish.cache()
                .is_none_or(|name| op.keys().any(|key| cache_of(key) == Some(name.as_bytes())))
        };
        self.any_pending.load(Ordering::Acquire)
            && op.is_write()
            && self.lists.lock().pending.0.iter().any(concerns)
    }
}
