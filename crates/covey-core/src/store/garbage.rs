//! What would take long to free, on its way to a thread of the host's.

use std::any::Any;

use parking_lot::Mutex;

/// Dropped tables and collections, each with about its bytes. To drop this frees them all.
#[derive(Debug, Default)]
pub struct Garbage(Mutex<Vec<(u64, Box<dyn Any + Send>)>>);

impl Garbage {
    pub(crate) fn push(&self, bytes: u64, item: impl Any + Send) {
        self.0.lock().push((bytes, Box::new(item)));
    }

    /// All that has gathered, if anything has.
    pub(crate) fn take(&self) -> Option<Self> {
        let all = std::mem::take(&mut *self.0.lock());
        (!all.is_empty()).then(|| Self(Mutex::new(all)))
    }

    /// About its bytes.
    pub fn bytes(&self) -> u64 {
        self.0.lock().iter().map(|(bytes, _)| bytes).sum()
    }

    /// Frees one item, and tells its bytes. `None` once there are no more.
    pub fn free_one(&self) -> Option<u64> {
        let item = self.0.lock().pop();
        item.map(|(bytes, _)| bytes)
    }
}
