//! One key inside a transaction: what has been read of it, with the transaction's writes on top.

use std::time::Duration;

use bytes::Bytes;
use covey::raw::{
    Action, Condition, Content, Effect, Found, Life, Limit, Lookup, Query, Step, Version,
};
use indexmap::IndexMap;

use super::keyspace::Written;
use crate::redis::error::{CommandError, OVERFLOW, Outcome, WRONG_TYPE};
use crate::redis::resp::argument::{digits, integer};

pub(crate) struct Overlay {
    pub(crate) version: Version,
    /// What must hold at the commit for the reads to be true still.
    pub(crate) guard: Condition,
    held: Held,
    ttl: Option<Duration>,
    /// What the commit does to the stored lifetime.
    life: Life,
    /// Whether `held` no longer derives from the stored entry.
    replaced: bool,
    /// The key whose stored hash `held` derives from instead, and that hash's version.
    pub(crate) source: Option<(Bytes, Version)>,
    pub(crate) is_watched: bool,
    /// Whether its last write depended on what it held.
    stateful: bool,
}

/// A hash on its way from one key to another.
pub(crate) struct MovedHash {
    held: Held,
    source: Option<(Bytes, Version)>,
    stateful: bool,
}

enum Held {
    Nothing,
    Plain { len: u64, value: Option<Bytes> },
    Hash(Hash),
}

#[derive(Default)]
struct Hash {
    len: u64,
    fields: IndexMap<Bytes, Field, ahash::RandomState>,
    /// The bytes in `fields`.
    size: usize,
    /// Where the stored fields that have not been read start.
    unread: Option<u64>,
}

struct Field {
    value: Option<Bytes>,
    edited: bool,
}

impl Overlay {
    /// Starts from the first read of the key.
    pub(crate) fn new(query: Query, lookup: Lookup) -> Outcome<Self> {
        let Lookup { version, found } = &lookup;
        let held = match found.as_ref().map(|found| &found.content) {
            None => Held::Nothing,
            Some(&Content::Plain { len, .. }) => Held::Plain { len, value: None },
            Some(&Content::Hash { len, .. }) => {
                Held::Hash(Hash { len, unread: Some(0), ..Hash::default() })
            }
        };
        // A missing key's version also moves when its neighbours are removed.
        let guard = if found.is_some() { Condition::Version(*version) } else { Condition::Missing };
        let ttl = found.as_ref().and_then(|found| found.ttl);
        let mut overlay = Self {
            version: *version,
            guard,
            held,
            ttl,
            life: Life::KEEP,
            replaced: false,
            source: None,
            is_watched: false,
            stateful: false,
        };
        overlay.learn(query, lookup)?;
        Ok(overlay)
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        match &self.held {
            Held::Plain { value: Some(value), .. } => value.len(),
            Held::Hash(hash) => hash.size,
            Held::Nothing | Held::Plain { .. } => 0,
        }
    }

    /// The read that must come before `query` can be answered.
    pub(crate) fn lacks(&self, query: &Query) -> Option<Query> {
        match (&self.held, query) {
            (Held::Plain { value: None, .. }, Query::Value) => Some(Query::Value),
            (Held::Hash(hash), Query::Fields(names)) if hash.unread.is_some() => {
                let unknown = names.iter().filter(|&name| !hash.fields.contains_key(name));
                let unknown: Vec<Bytes> = unknown.cloned().collect();
                (!unknown.is_empty()).then_some(Query::Fields(unknown))
            }
            (Held::Hash(hash), Query::Page { .. }) => {
                hash.unread.map(|cursor| Query::Page { cursor, limit: u32::MAX })
            }
            _ => None,
        }
    }

    /// Takes in the answer to a read.
    pub(crate) fn learn(&mut self, query: Query, lookup: Lookup) -> Outcome<()> {
        if lookup.version != self.source.as_ref().map_or(self.version, |source| source.1) {
            return Err(CommandError::Conflict);
        }
        match (&mut self.held, lookup.found.map(|found| found.content)) {
            (Held::Nothing, None) => {}
            (Held::Plain { value, .. }, Some(Content::Plain { value: read, .. })) => *value = read,
            (Held::Hash(hash), Some(Content::Hash { fields, cursor, .. })) => {
                fields.into_iter().for_each(|(name, value)| hash.learn(name, Some(value)));
                match query {
                    Query::Fields(names) => names.into_iter().for_each(|n| hash.learn(n, None)),
                    Query::Page { .. } => hash.unread = (cursor != 0).then_some(cursor),
                    Query::Head | Query::Value => {}
                }
            }
            _ => return Err(CommandError::Conflict),
        }
        Ok(())
    }

    /// Answers a query that lacks nothing. A page is the whole hash.
    pub(crate) fn answer(&self, query: &Query) -> Option<Found> {
        let content = match &self.held {
            Held::Nothing => return None,
            Held::Plain { len, value } => Content::Plain { len: *len, value: value.clone() },
            Held::Hash(hash) => {
                let pair =
                    |(name, field): (&Bytes, &Field)| Some((name.clone(), field.value.clone()?));
                let fields = match query {
                    Query::Fields(names) => {
                        names.iter().filter_map(|n| pair(hash.fields.get_key_value(n)?)).collect()
                    }
                    Query::Page { .. } => hash.fields.iter().filter_map(pair).collect(),
                    Query::Head | Query::Value => Vec::new(),
                };
                Content::Hash { len: hash.len, fields, cursor: 0 }
            }
        };
        Some(Found { content, ttl: self.ttl, idle: None })
    }

    /// What must have been read before `step` is applied.
    pub(crate) fn needs(step: &Step) -> Query {
        match &step.action {
            Action::Fields { edits, .. } => {
                Query::Fields(edits.iter().map(|(name, _)| name.clone()).collect())
            }
            Action::Incr { .. } => Query::Value,
            _ if step.fetch || step.when != Condition::Always => Query::Value,
            _ => Query::Head,
        }
    }

    /// Does what the owner would do with `step`. `default_ttl` is that of the key's cache.
    pub(crate) fn apply(&mut self, step: Step, default_ttl: Option<Duration>) -> Outcome<Written> {
        let existed = !matches!(self.held, Held::Nothing);
        let previous = if step.fetch { self.plain()?.cloned() } else { None };
        let mut effect = Effect { existed, previous, number: 0 };
        let applied = match &step.when {
            Condition::Missing => !existed,
            Condition::Present => existed,
            Condition::Equals(value) => self.plain()? == Some(value),
            _ => true,
        };
        let stateful = step.stateful || self.is_watched;
        let life = match step.action {
            _ if !applied => Life::KEEP,
            Action::Check => Life::KEEP,
            Action::SetLife(life) => life,
            Action::Remove => {
                self.replace(Held::Nothing);
                Life::KEEP
            }
            Action::Put { value, life, .. } => {
                self.put(value, stateful);
                life
            }
            Action::Incr { by, life } => {
                let before = self.plain()?.map_or(Ok(0), |value| integer(value))?;
                effect.number = before.checked_add(by).ok_or(OVERFLOW)?;
                self.put(digits(effect.number), true);
                if existed { Life::KEEP } else { life }
            }
            Action::Fields { edits, replace, life } => {
                effect.number = self.edit(edits, replace)?;
                self.stateful |= stateful;
                life
            }
            Action::MoveHash { .. } => {
                return Err(CommandError::err("a hash moves by `move_hash`"));
            }
        };
        if !existed {
            self.set_life(Life::default(), default_ttl);
        }
        self.set_life(life, default_ttl);
        Ok(Written { applied, effect })
    }

    /// The one step that does all that was applied.
    pub(crate) fn into_step(self, key: Bytes) -> Step {
        let Self { guard, held, life, replaced, source, stateful, .. } = self;
        let action = match held {
            Held::Nothing if replaced => Action::Remove,
            Held::Nothing => Action::Check,
            Held::Plain { value: Some(value), .. } if replaced => Action::put(value, life),
            Held::Hash(hash)
                if source.is_some() || hash.fields.values().any(|field| field.edited) =>
            {
                let edited = hash.fields.into_iter().filter(|(_, field)| field.edited);
                let edits = edited.map(|(name, field)| (name, field.value)).collect();
                match source {
                    Some((from, _)) => Action::MoveHash { from, edits, life },
                    None => Action::Fields { edits, replace: replaced, life },
                }
            }
            _ if life == Life::KEEP => Action::Check,
            _ => Action::SetLife(life),
        };
        Step { when: guard, stateful, ..Step::new(key, action) }
    }

    /// Gives up its hash, which `key` holds.
    pub(crate) fn take_hash(&mut self, key: &Bytes) -> MovedHash {
        let own = (!self.replaced).then(|| (key.clone(), self.version));
        let (source, stateful) = (self.source.take().or(own), self.stateful);
        MovedHash { held: self.replace(Held::Nothing), source, stateful }
    }

    pub(crate) fn put_hash(&mut self, moved: MovedHash, life: Life, default_ttl: Option<Duration>) {
        self.replace(moved.held);
        (self.source, self.stateful) = (moved.source, moved.stateful);
        self.set_life(life, default_ttl);
    }

    fn plain(&self) -> Outcome<Option<&Bytes>> {
        match &self.held {
            Held::Nothing => Ok(None),
            Held::Plain { value, .. } => Ok(value.as_ref()),
            Held::Hash(_) => Err(WRONG_TYPE),
        }
    }

    fn replace(&mut self, held: Held) -> Held {
        (self.replaced, self.source, self.stateful) = (true, None, false);
        std::mem::replace(&mut self.held, held)
    }

    fn put(&mut self, value: Bytes, stateful: bool) {
        self.replace(Held::Plain { len: value.len() as u64, value: Some(value) });
        self.stateful = stateful;
    }

    /// Returns how many fields the hash gained.
    fn edit(&mut self, edits: Vec<(Bytes, Option<Bytes>)>, replace: bool) -> Outcome<i64> {
        let adds = edits.iter().any(|(_, value)| value.is_some());
        match self.held {
            Held::Nothing if !adds => return Ok(0),
            Held::Hash(_) | Held::Plain { .. } if !replace => {}
            _ => _ = self.replace(Held::Hash(Hash::default())),
        }
        let Held::Hash(hash) = &mut self.held else { return Err(WRONG_TYPE) };
        let gained = edits.into_iter().map(|(name, value)| hash.edit(name, value)).sum();
        hash.len = hash.len.saturating_add_signed(gained);
        if hash.len == 0 {
            self.replace(Held::Nothing);
        }
        Ok(gained)
    }

    fn set_life(&mut self, life: Life, default_ttl: Option<Duration>) {
        if life.idle != Limit::Keep {
            self.life.idle = life.idle;
        }
        self.ttl = match life.ttl {
            Limit::Keep => return,
            Limit::Default => default_ttl,
            Limit::Never => None,
            Limit::After(ttl) | Limit::Preferred(ttl) => Some(ttl),
        };
        self.life.ttl = life.ttl;
    }
}

impl Hash {
    fn learn(&mut self, name: Bytes, value: Option<Bytes>) {
        if !self.fields.contains_key(&name) {
            self.insert(name, Field { value, edited: false });
        }
    }

    /// Returns 1 for a new field and -1 for a removed one.
    fn edit(&mut self, name: Bytes, value: Option<Bytes>) -> i64 {
        let existed = self.fields.get(&name).is_some_and(|field| field.value.is_some());
        let exists = value.is_some();
        if existed || exists {
            self.insert(name, Field { value, edited: true });
        }
        i64::from(exists) - i64::from(existed)
    }

    fn insert(&mut self, name: Bytes, field: Field) {
        let overhead = size_of::<(Bytes, Field)>() + name.len();
        let size = |field: &Field| overhead + field.value.as_ref().map_or(0, Bytes::len);
        self.size += size(&field);
        self.size -= self.fields.insert(name, field).as_ref().map_or(0, size);
    }
}
