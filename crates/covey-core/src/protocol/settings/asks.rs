//! Who asks for which settings of which cache. The view lists it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{CacheSettings, Declarations, MAX_CACHES};
use crate::protocol::id::NodeId;

/// The most distinct asks that a view lists, and that one process makes.
pub(crate) const MAX_ASKS: usize = 8 * MAX_CACHES;

/// Where a setting comes from. An earlier source beats a later one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    /// An operator's [`Override`](super::Override). It stays until it is taken back.
    Operator,
    /// A table in the file of a member that holds data.
    File,
    /// Such a member's code.
    Code,
    /// The file or the code of a connected client, or a witness's code.
    Client,
}

impl Source {
    pub(crate) const ALL: [Self; 4] = [Self::Operator, Self::File, Self::Code, Self::Client];

    /// † A member's table asks for "unset" where it omits a setting, so that a rollout can remove
    /// one. The other sources only ask for what they name.
    pub(crate) fn asks_for<T>(self, value: &Option<T>) -> bool {
        self == Self::File || value.is_some()
    }
}

/// The settings that one source in one process wants a cache to have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ask {
    /// The cache's name, which is empty for the defaults.
    pub(crate) cache: String,
    pub(crate) source: Source,
    pub(crate) settings: CacheSettings,
}

/// All that one process asks for.
pub(crate) type AskSet = Arc<BTreeSet<Ask>>;

impl Ask {
    /// Whether it only declares its cache, which need not be listed.
    pub(crate) fn is_blank(&self) -> bool {
        self.source != Source::File && self.settings.is_empty()
    }
}

/// Each ask, with the members that make it or pass it on for their clients.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "ByAskers", into = "ByAskers")]
pub struct Asks(BTreeMap<Ask, Askers>);

/// Shared, so that a view takes no more than its frame suggests.
type Askers = Arc<BTreeSet<NodeId>>;

/// Most asks are made by the same members, so each set of those is sent once.
type ByAskers = BTreeMap<Askers, Vec<Ask>>;

impl From<Asks> for ByAskers {
    fn from(asks: Asks) -> Self {
        let mut grouped = Self::new();
        asks.0.into_iter().for_each(|(ask, by)| grouped.entry(by).or_default().push(ask));
        grouped
    }
}

impl From<ByAskers> for Asks {
    fn from(grouped: ByAskers) -> Self {
        let each =
            |(by, asks): (Askers, Vec<Ask>)| asks.into_iter().map(move |ask| (ask, by.clone()));
        Self(grouped.into_iter().flat_map(each).collect())
    }
}

impl Asks {
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&Ask, &BTreeSet<NodeId>)> {
        self.0.iter().map(|(ask, by)| (ask, &**by))
    }

    /// What `member` is listed to ask for.
    pub(crate) fn of(&self, member: NodeId) -> impl Iterator<Item = &Ask> {
        self.iter().filter(move |(_, by)| by.contains(&member)).map(|(ask, _)| ask)
    }

    /// Forgets the asks of all members that do not `stay`.
    pub(crate) fn retain(&mut self, stay: impl Fn(NodeId) -> bool) {
        self.0.retain(|_, by| {
            Arc::make_mut(by).retain(|&id| stay(id));
            !by.is_empty()
        });
    }

    pub(crate) fn add(&mut self, member: NodeId, ask: &Ask, declarations: &Declarations) {
        if let Some(by) = self.0.get_mut(ask) {
            Arc::make_mut(by).insert(member);
        } else if self.would_list(ask, declarations) {
            self.0.insert(ask.clone(), BTreeSet::from([member]).into());
        }
    }

    pub(crate) fn would_list(&self, ask: &Ask, declarations: &Declarations) -> bool {
        let has_room = || self.0.len() < MAX_ASKS && declarations.admits(&ask.cache);
        self.0.contains_key(ask) || (!ask.is_blank() && has_room())
    }

    /// Whether the cluster has done all that it will about `ask`: put it in force, or weighed it
    /// against the others.
    pub(crate) fn have_answered(&self, ask: &Ask, declarations: &Declarations) -> bool {
        self.0.contains_key(ask)
            || match declarations.layers(&ask.cache) {
                Some(cache) => cache.satisfies(ask) || !self.would_list(ask, declarations),
                None => !declarations.admits(&ask.cache),
            }
    }
}
