//! Lets a timed run, which knows only reads and writes, repeat any other operation.

use std::sync::OnceLock;

use anyhow::{Result, ensure};
use covey_load::Target;
use covey_load::agent::{Cache, System};

/// Performing an operation with this prefix makes it the current plan's write.
pub(crate) const REPEAT: &str = "repeat ";

/// A system whose targets understand [`REPEAT`].
pub(super) struct Repeating<S>(pub(super) S);

pub(super) struct Repeater<T> {
    target: T,
    write: OnceLock<String>,
}

impl<S: System> System for Repeating<S> {
    type Target = Repeater<S::Target>;

    async fn open(&mut self, cache: Cache) -> Result<Self::Target> {
        Ok(Repeater { target: self.0.open(cache).await?, write: OnceLock::new() })
    }

    fn members(&self) -> usize {
        self.0.members()
    }

    fn settled(&self) -> bool {
        self.0.settled()
    }
}

impl<T: Target> Target for Repeater<T> {
    fn get(&self, key: &String) -> impl Future<Output = Result<Option<usize>>> + Send {
        self.target.get(key)
    }

    async fn put(&self, key: &String, value: &String) -> Result<()> {
        let Some(operation) = self.write.get() else { return self.target.put(key, value).await };
        let number = key.trim_start_matches("key-").parse()?;
        // Boxed, so that a plain write's future stays small.
        let had_effect = Box::pin(self.target.perform(operation, number, value)).await?;
        ensure!(had_effect, "{operation} found no value or had no effect");
        Ok(())
    }

    async fn perform(&self, operation: &str, number: u32, value: &String) -> Result<bool> {
        match operation.strip_prefix(REPEAT) {
            Some(write) => Ok(self.write.set(write.into()).is_ok()),
            None => self.target.perform(operation, number, value).await,
        }
    }

    fn holds(&self, key: &String) -> bool {
        self.target.holds(key)
    }
}
