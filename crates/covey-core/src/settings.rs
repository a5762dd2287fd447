//! The settings that the whole cluster shares: its terms, and each declared cache's.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The most caches that a cluster can declare.
pub const MAX_CACHES: usize = 2_000;

/// The most bytes in a declared cache's name.
pub const MAX_CACHE_NAME: usize = 255;

/// What all members must agree on. A node with other terms does not join.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Terms {
    /// How many synchronous copies each partition has beside its owner's.
    pub backups: u8,
    /// How long a quorum's answer lets a member serve.
    pub lease: Duration,
    /// The largest value, in bytes.
    pub max_value: u64,
    /// What a side without a quorum does.
    pub when_split: WhenSplit,
}

impl Default for Terms {
    fn default() -> Self {
        Self {
            backups: 1,
            lease: Duration::from_millis(500),
            max_value: 16 << 20,
            when_split: WhenSplit::Refuse,
        }
    }
}

impl Terms {
    /// How often leases are renewed.
    pub(crate) fn beat(&self) -> Duration {
        self.lease / 5
    }

    /// Names the first setting on which `theirs` differs.
    pub(crate) fn disagreement(&self, theirs: &Self) -> Option<String> {
        fn differs<T: PartialEq + fmt::Debug>(name: &str, ours: T, theirs: T) -> Option<String> {
            (ours != theirs).then(|| format!("`{name}` is {ours:?} here and {theirs:?} there"))
        }
        differs("backups", self.backups, theirs.backups)
            .or_else(|| differs("lease", self.lease, theirs.lease))
            .or_else(|| differs("max_value", self.max_value, theirs.max_value))
            .or_else(|| differs("when_split", self.when_split, theirs.when_split))
    }
}

/// What members do when they cannot reach a quorum.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenSplit {
    /// Refuse calls, and keep every promise.
    #[default]
    Refuse,
    /// Go on as a cluster of their own, with the copies that they have.
    Serve,
}

/// What a cache does when there is no room for a write.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WhenFull {
    /// Drop the entries that are used least.
    #[default]
    Evict,
    /// Fail the write with [`Error::Full`](crate::Error::Full). Nothing evicts its entries.
    Reject,
}

/// A cache's settings. Each `None` leaves the choice to the next source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Settings {
    /// An entry's lifetime since its last write. [`Duration::MAX`] is no limit.
    pub ttl: Option<Duration>,
    /// An entry's lifetime since its last read or write. [`Duration::MAX`] is no limit.
    pub idle: Option<Duration>,
    /// The bytes that the cache may take on each node.
    pub max_size: Option<u64>,
    /// What to do when there is no room. The default is to evict.
    pub when_full: Option<WhenFull>,
    /// Whether readers keep near copies. The default is yes.
    pub near: Option<bool>,
    /// Whether a reader fetches a key again as soon as its near copy is invalidated.
    pub refresh: Option<bool>,
    /// Whether values that memory cannot hold go to the disk, on the nodes that have one.
    pub disk: Option<bool>,
}

impl Settings {
    /// These settings, with `fallback`'s where they have none.
    #[must_use]
    pub fn or(self, fallback: Self) -> Self {
        Self {
            ttl: self.ttl.or(fallback.ttl),
            idle: self.idle.or(fallback.idle),
            max_size: self.max_size.or(fallback.max_size),
            when_full: self.when_full.or(fallback.when_full),
            near: self.near.or(fallback.near),
            refresh: self.refresh.or(fallback.refresh),
            disk: self.disk.or(fallback.disk),
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl fmt::Display for Settings {
    /// Lists those that are set.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn shown(name: &'static str, value: Option<impl fmt::Debug>) -> Option<String> {
            value.map(|value| format!("{name} {value:?}"))
        }
        let limited = |limit: Option<Duration>| limit.filter(|&limit| limit != Duration::MAX);
        let all = [
            shown("ttl", limited(self.ttl)),
            shown("idle", limited(self.idle)),
            shown("max_size", self.max_size),
            shown("when_full", self.when_full),
            shown("near", self.near),
            shown("refresh", self.refresh),
            shown("disk", self.disk),
        ];
        write!(f, "[{}]", Vec::from_iter(all.into_iter().flatten()).join(", "))
    }
}

/// A process's wish for a cache's settings, or for the defaults.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Declaration {
    /// From a `[defaults]` table.
    Defaults(Settings),
    /// From a `[caches.NAME]` table. It replaces what any file set before.
    File(String, Settings),
    /// From code. It replaces those settings that it names, unless a file set them.
    Code(String, Settings),
}

impl Declaration {
    /// The cache that it is for, or `None` for the defaults.
    pub(crate) fn cache(&self) -> Option<&str> {
        match self {
            Self::Defaults(_) => None,
            Self::File(name, _) | Self::Code(name, _) => Some(name),
        }
    }

    pub(crate) fn settings(&self) -> &Settings {
        let (Self::Defaults(settings) | Self::File(_, settings) | Self::Code(_, settings)) = self;
        settings
    }
}

/// One declared cache, with its settings by source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declared {
    /// Its name.
    pub name: String,
    /// What config files set.
    pub file: Settings,
    /// What code set.
    pub code: Settings,
}

/// Every declaration that a cluster has taken in. Caches are only ever added, at the end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Declarations {
    /// For every setting that a cache does not set, and for undeclared caches.
    pub defaults: Settings,
    /// The declared caches.
    pub caches: Vec<Declared>,
}

impl Declarations {
    /// The declared cache called `name`.
    pub fn get(&self, name: &[u8]) -> Option<&Declared> {
        self.caches.iter().find(|cache| cache.name.as_bytes() == name)
    }

    /// The settings in force for `cache`.
    pub fn in_force(&self, cache: &Declared) -> Settings {
        cache.file.or(cache.code).or(self.defaults)
    }

    /// Whether taking in `declaration` would change anything.
    pub(crate) fn lacks(&self, declaration: &Declaration) -> bool {
        match declaration {
            Declaration::Defaults(new) => !new.is_empty() && *new != self.defaults,
            Declaration::File(name, _) | Declaration::Code(name, _) => {
                match self.get(name.as_bytes()) {
                    Some(cache) => cache.with(declaration) != *cache,
                    None => self.caches.len() < MAX_CACHES && name.len() <= MAX_CACHE_NAME,
                }
            }
        }
    }

    pub(crate) fn take_in(&mut self, declaration: &Declaration) {
        if !self.lacks(declaration) {
            return;
        }
        match declaration {
            Declaration::Defaults(new) => self.defaults = *new,
            Declaration::File(name, _) | Declaration::Code(name, _) => {
                match self.caches.iter_mut().find(|cache| cache.name == *name) {
                    Some(cache) => *cache = cache.with(declaration),
                    None => {
                        let cache = Declared { name: name.clone(), ..Declared::default() };
                        self.caches.push(cache.with(declaration));
                    }
                }
            }
        }
    }
}

impl Declared {
    fn with(&self, declaration: &Declaration) -> Self {
        match declaration {
            Declaration::File(_, new) if !new.is_empty() => Self { file: *new, ..self.clone() },
            Declaration::Code(_, new) => Self { code: new.or(self.code), ..self.clone() },
            _ => self.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ttl(seconds: u64) -> Settings {
        Settings { ttl: Some(Duration::from_secs(seconds)), ..Settings::default() }
    }

    fn in_force_after(declarations: &[Declaration]) -> Settings {
        let mut all = Declarations::default();
        declarations.iter().for_each(|declaration| all.take_in(declaration));
        all.in_force(all.get(b"a").unwrap())
    }

    #[test]
    fn a_newer_declaration_wins_but_code_never_beats_a_file() {
        let code = |seconds| Declaration::Code("a".into(), ttl(seconds));
        let file = |seconds| Declaration::File("a".into(), ttl(seconds));
        assert_eq!(in_force_after(&[code(1), code(2)]), ttl(2));
        assert_eq!(in_force_after(&[file(1), code(2)]), ttl(1));
        assert_eq!(in_force_after(&[code(1), file(2), file(3)]), ttl(3));
    }

    #[test]
    fn declaring_no_settings_changes_none_and_defaults_fill_the_rest() {
        let bare = Declaration::Code("a".into(), Settings::default());
        let defaults = Declaration::Defaults(ttl(9));
        assert_eq!(
            in_force_after(&[
                Declaration::Code("a".into(), ttl(1)),
                bare.clone(),
                defaults.clone()
            ]),
            ttl(1)
        );
        assert_eq!(in_force_after(&[bare, defaults]), ttl(9));
    }
}
