//! One attempt to run commands atomically on one slot.
//!
//! Reads go to the owner and note each key's version. Writes stay here until the commit, which is
//! one batch that applies only if nothing that was read has changed.

use std::time::Duration;

use bytes::Bytes;
use covey::Error;
use covey::raw::{
    Action, Call, Condition, Content, Found, Life, Op, Query, Raw, Reply, Step, Version, cache_of,
    slot_of,
};
use indexmap::IndexMap;

use super::keyspace::{Handler, Keyspace, Written};
use super::overlay::Overlay;
use crate::redis::error::{CROSS_SLOT, CommandError, Outcome, WRONG_TYPE};

/// The most reads that travel together.
const MAX_READS: usize = 256;

pub(crate) struct Transaction {
    raw: Raw,
    slot: Option<u16>,
    keys: IndexMap<Bytes, Overlay, ahash::RandomState>,
    reads: Vec<(Bytes, Query, Call)>,
    size: usize,
    /// Whether the command that is running has read a key, or is a script's. Its writes then depend
    /// on what it read.
    has_read: bool,
    pub(crate) in_script: bool,
}

impl Transaction {
    pub(crate) fn new(raw: Raw) -> Self {
        Self {
            raw,
            slot: None,
            keys: IndexMap::default(),
            reads: Vec::new(),
            size: 0,
            has_read: false,
            in_script: false,
        }
    }

    /// Runs one command, with as many reads as it asks for.
    pub(crate) async fn run(&mut self, handler: Handler, args: &[Bytes]) -> Outcome {
        loop {
            self.has_read = self.in_script;
            match handler(self, args) {
                Err(CommandError::Pending) => self.await_reads().await?,
                outcome => return CommandError::check_room(&self.raw, self.size).and(outcome),
            }
        }
    }

    /// Looks at distinct keys together, to save a round trip for each.
    pub(crate) async fn look_at(&mut self, keys: &[Bytes]) -> Outcome<()> {
        for keys in keys.chunks(MAX_READS) {
            keys.iter().try_for_each(|key| self.start_read(key, Query::Head))?;
            self.await_reads().await?;
        }
        Ok(())
    }

    /// Whether a key that was looked at has `version`, which it must then keep until the commit.
    pub(crate) fn watch(&mut self, key: &Bytes, version: Version) -> bool {
        self.keys.get_mut(key).is_some_and(|overlay| {
            overlay.guard = Condition::Version(version);
            overlay.is_watched = true;
            overlay.version == version
        })
    }

    pub(crate) async fn commit(self) -> Outcome<()> {
        let steps: Vec<Step> = self.keys.into_iter().map(|(key, one)| one.into_step(key)).collect();
        let read_only = steps.iter().all(|step| step.action == Action::Check);
        // All reads of one key saw one version, so they were true together.
        if read_only && steps.len() < 2 {
            return Ok(());
        }
        match self.raw.call(Op::Write(steps.into())).await {
            Ok(Reply::Written(_)) => Ok(()),
            Ok(Reply::Unmet(_)) => Err(CommandError::Conflict),
            Ok(other) => Err(CommandError::instead(&other)),
            Err(Error::OutcomeUnknown) if read_only => Err(Error::Timeout.into()),
            Err(error) => Err(error.into()),
        }
    }

    fn start_read(&mut self, key: &Bytes, query: Query) -> Outcome<()> {
        let slot = slot_of(key);
        if *self.slot.get_or_insert(slot) != slot {
            return Err(CROSS_SLOT);
        }
        let source = self.keys.get(key).and_then(|overlay| overlay.source.as_ref());
        let stored_at = source.map_or(key, |(from, _)| from).clone();
        let call = self.raw.call(Op::Inspect { key: stored_at, query: query.clone() });
        self.reads.push((key.clone(), query, call));
        Ok(())
    }

    async fn await_reads(&mut self) -> Outcome<()> {
        for (key, query, call) in self.reads.drain(..) {
            let lookup = match call.await? {
                Reply::Entry(lookup) => lookup,
                Reply::Oversized(size) => {
                    return CommandError::check_room(&self.raw, self.size + size as usize);
                }
                other => return Err(CommandError::instead(&other)),
            };
            if let Some(overlay) = self.keys.get_mut(&key) {
                self.size -= overlay.size();
                overlay.learn(query, *lookup)?;
                self.size += overlay.size();
            } else {
                let overlay = Overlay::new(query, *lookup)?;
                self.size += size_of::<(Bytes, Overlay)>() + key.len() + overlay.size();
                self.keys.insert(key, overlay);
            }
        }
        CommandError::check_room(&self.raw, self.size)
    }

    /// The key's overlay, once it can answer `query`.
    fn overlay(&mut self, key: &Bytes, query: &Query) -> Outcome<&mut Overlay> {
        let read = match (self.keys.get_full(key), query) {
            (Some((index, _, overlay)), _) => match overlay.lacks(query) {
                Some(read) => read,
                None => return Ok(&mut self.keys[index]),
            },
            (None, Query::Page { .. }) => Query::Page { cursor: 0, limit: u32::MAX },
            (None, _) => query.clone(),
        };
        self.start_read(key, read)?;
        Err(CommandError::Pending)
    }

    fn default_ttl(&self, key: &[u8]) -> Option<Duration> {
        let all = &self.raw.view()?.declarations;
        let cache = cache_of(key).and_then(|name| all.get(name));
        let settings = cache.map_or(all.defaults(), |cache| all.in_force(cache));
        settings.ttl.filter(|&ttl| ttl != Duration::MAX)
    }
}

impl Keyspace for Transaction {
    fn get(&mut self, key: &Bytes) -> Outcome<Option<Bytes>> {
        match self.inspect(key, Query::Value)?.map(|found| found.content) {
            None => Ok(None),
            Some(Content::Plain { value, .. }) => Ok(value),
            Some(Content::Hash { .. }) => Err(WRONG_TYPE),
        }
    }

    fn inspect(&mut self, key: &Bytes, query: Query) -> Outcome<Option<Found>> {
        self.has_read = true;
        Ok(self.overlay(key, &query)?.answer(&query))
    }

    fn write(&mut self, mut step: Step) -> Outcome<Written> {
        step.stateful |= self.has_read;
        let default_ttl = self.default_ttl(&step.key);
        let overlay = self.overlay(&step.key, &Overlay::needs(&step))?;
        let before = overlay.size();
        let written = overlay.apply(step, default_ttl);
        let after = overlay.size();
        self.size = self.size + after - before;
        written
    }

    fn move_hash(&mut self, from: &Bytes, to: &Bytes, life: Life) -> Outcome<()> {
        let (default_ttl, replaced) =
            (self.default_ttl(to), self.overlay(to, &Query::Head)?.size());
        let moved = self.overlay(from, &Query::Head)?.take_hash(from);
        self.overlay(to, &Query::Head)?.put_hash(moved, life, default_ttl);
        self.size -= replaced;
        Ok(())
    }

    fn atomically(&mut self) -> Outcome<()> {
        Ok(())
    }

    fn raw(&self) -> &Raw {
        &self.raw
    }
}
