//! A host that tracks keys for clients of its own. The story decides when it acknowledges.

use bytes::Bytes;
use covey_core::{Invalidation, Signal};

use super::World;

impl World {
    /// Has the host's process take signals, and track `prefixes`.
    pub fn start_tracking(&mut self, host: usize, prefixes: Vec<Bytes>) {
        let (id, signals) = (self.id(host), self.process(host).signals.clone());
        self.drive(host, |engine, _| {
            engine.shards().take_signals(id, move |signal| signals.lock().push(signal));
            engine.shards().set_tracking(Some(prefixes));
        });
    }

    /// The signals that the host's process has been given since this was last asked.
    pub fn take_signals(&mut self, host: usize) -> Vec<Signal> {
        std::mem::take(&mut self.process(host).signals.lock())
    }

    /// Has the host's process say that it has passed an invalidation on.
    pub fn acknowledge(&mut self, host: usize, invalidation: &Invalidation) {
        self.drive(host, |engine, now| engine.shards().acknowledge(now, invalidation));
    }

    /// Whether the host's process is sure to hear of every write that it tracks.
    pub fn hears_all(&self, host: usize) -> bool {
        self.process(host).engine.shards().hears_all()
    }
}
