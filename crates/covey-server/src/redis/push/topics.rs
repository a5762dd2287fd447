//! Channels and patterns, and finding those that a message is for.

use ahash::RandomState;
use bytes::Bytes;
use covey::raw::Glob;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// The three ways to subscribe. Shard channels are a space of names of their own, and no more than that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Scheme {
    Channel,
    Shard,
    Pattern,
}

impl Scheme {
    pub(crate) const ALL: [Self; 3] = [Self::Channel, Self::Shard, Self::Pattern];

    /// What the pushes are called that confirm a subscription, confirm its end, and bring a message.
    pub(crate) fn words(self) -> [&'static str; 3] {
        match self {
            Self::Channel => ["subscribe", "unsubscribe", "message"],
            Self::Shard => ["ssubscribe", "sunsubscribe", "smessage"],
            Self::Pattern => ["psubscribe", "punsubscribe", "pmessage"],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Topic {
    pub(crate) scheme: Scheme,
    pub(crate) name: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Message {
    pub(crate) channel: Topic,
    pub(crate) payload: Bytes,
}

impl Message {
    pub(crate) fn new(
        scheme: Scheme,
        channel: impl Into<Bytes>,
        payload: impl Into<Bytes>,
    ) -> Self {
        Self { channel: Topic { scheme, name: channel.into() }, payload: payload.into() }
    }

    /// About the memory that it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>() + self.channel.name.len() + self.payload.len()
    }
}

/// A value for each of some topics. A pattern's comes with the pattern, compiled.
#[derive(Default)]
pub(super) struct Topics<V>([IndexMap<Bytes, (Option<Glob>, V), RandomState>; 3]);

impl<V: Default> Topics<V> {
    pub(super) fn get(&self, topic: &Topic) -> Option<&V> {
        self.0[topic.scheme as usize].get(&topic.name).map(|(_, value)| value)
    }

    /// Changes a topic's value, which starts from the default and goes once it `is_empty`.
    pub(super) fn update<T>(
        &mut self,
        topic: &Topic,
        change: impl FnOnce(&mut V) -> T,
        is_empty: impl FnOnce(&V) -> bool,
    ) -> T {
        let all = &mut self.0[topic.scheme as usize];
        let at = all.get_index_of(&topic.name).unwrap_or_else(|| {
            let glob = (topic.scheme == Scheme::Pattern).then(|| Glob::new(&topic.name));
            // A slice would keep its whole buffer alive.
            all.insert_full(Bytes::copy_from_slice(&topic.name), (glob, V::default())).0
        });
        let result = change(&mut all[at].1);
        if is_empty(&all[at].1) {
            all.swap_remove_index(at);
            all.shrink_to(4 * all.len());
        }
        result
    }

    pub(super) fn of(&self, scheme: Scheme) -> impl ExactSizeIterator<Item = (&Bytes, &V)> {
        self.0[scheme as usize].iter().map(|(name, (_, value))| (name, value))
    }

    pub(super) fn all(&self) -> impl Iterator<Item = (Topic, &V)> {
        Scheme::ALL.into_iter().flat_map(move |scheme| {
            self.of(scheme).map(move |(name, value)| (Topic { scheme, name: name.clone() }, value))
        })
    }

    /// The values of the topics that `message` is for, each with its pattern if it is one.
    pub(super) fn matching(&self, message: &Message) -> impl Iterator<Item = (Option<&Bytes>, &V)> {
        let Topic { scheme, name } = &message.channel;
        let patterns = (*scheme == Scheme::Channel).then(|| &self.0[Scheme::Pattern as usize]);
        let matching = patterns.into_iter().flatten().filter_map(|(pattern, (glob, value))| {
            glob.as_ref()?.matches(name).then_some((Some(pattern), value))
        });
        self.get(&message.channel).map(|value| (None, value)).into_iter().chain(matching)
    }
}
