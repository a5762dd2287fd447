//! Which of this node's clients subscribe to what.

use std::sync::Arc;

use ahash::RandomState;
use bytes::Bytes;
use covey::raw::{Budget, MAX_KEY};
use indexmap::IndexMap;

use super::mailbox::{Body, Mailbox, Push};
use super::topics::{Message, Scheme, Topic, Topics};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::resp::value::Value;

/// Each message is compared with every pattern, by its publisher's node and by the pattern's.
const MAX_PATTERNS: usize = 4096;

/// About what a subscription takes beside its name, and a compiled pattern for each 64 bytes.
const SUBSCRIPTION: usize = 256;
const PATTERN: usize = 2200;

/// By their clients' ids.
type Mailboxes = IndexMap<u64, Arc<Mailbox>, RandomState>;

#[derive(Default)]
pub(super) struct Subscriptions {
    topics: Topics<Mailboxes>,
    bytes: usize,
}

/// What a subscription adds when its topic has `others`.
fn weight(topic: &Topic, others: u64) -> usize {
    let is_new_pattern = topic.scheme == Scheme::Pattern && others == 0;
    let compiled = if is_new_pattern { PATTERN * (topic.name.len() / 64 + 1) } else { 0 };
    SUBSCRIPTION + 2 * topic.name.len() + compiled
}

impl Subscriptions {
    /// Adds one that the client does not have, if all stay within `limit` bytes. Tells the topic's count.
    pub(super) fn add(
        &mut self,
        topic: &Topic,
        mailbox: &Arc<Mailbox>,
        limit: usize,
    ) -> Outcome<u64> {
        let (others, patterns) = (self.count(topic), self.topics.of(Scheme::Pattern).len());
        if topic.name.len() > MAX_KEY {
            return Err(CommandError::err("a channel or a pattern may have at most 64 KiB"));
        }
        if topic.scheme == Scheme::Pattern && others == 0 && patterns >= MAX_PATTERNS {
            let why =
                format_args!("a node's clients may subscribe to {MAX_PATTERNS} patterns at most");
            return Err(CommandError::err(why));
        }
        if self.bytes + weight(topic, others) > limit {
            let why =
                format!("OOM a node's subscriptions may take {limit} bytes, by its `node.memory`");
            return Err(CommandError::Refused(why.into()));
        }
        self.bytes += weight(topic, others);
        self.topics.update(topic, |all| all.insert(mailbox.client, mailbox.clone()), |_| false);
        Ok(others + 1)
    }

    /// Tells the topic's count, if the client was among its subscribers.
    pub(super) fn remove(&mut self, topic: &Topic, mailbox: &Mailbox) -> Option<u64> {
        self.topics.update(topic, |all| all.swap_remove(&mailbox.client), IndexMap::is_empty)?;
        let others = self.count(topic);
        self.bytes -= weight(topic, others);
        Some(others)
    }

    pub(super) fn count(&self, topic: &Topic) -> u64 {
        self.topics.get(topic).map_or(0, |all| all.len() as u64)
    }

    pub(super) fn names(&self, scheme: Scheme) -> impl ExactSizeIterator<Item = &Bytes> {
        self.topics.of(scheme).map(|(name, _)| name)
    }

    pub(super) fn interests(&self) -> Vec<(Topic, u64)> {
        self.topics.all().map(|(topic, all)| (topic, all.len() as u64)).collect()
    }

    pub(super) fn receivers(&self, message: &Message) -> u64 {
        self.topics.matching(message).map(|(_, all)| all.len() as u64).sum()
    }

    /// Tells how many it was for, and whether one of them has many messages waiting.
    pub(super) fn deliver(&self, budget: &Arc<Budget>, message: &Message) -> (u64, bool) {
        let (mut count, mut is_crowded) = (0, false);
        for (pattern, all) in self.topics.matching(message) {
            let scheme = pattern.map_or(message.channel.scheme, |_| Scheme::Pattern);
            let words = pattern.into_iter().chain([&message.channel.name, &message.payload]);
            let words =
                [scheme.words()[2].into()].into_iter().chain(words.cloned().map(Value::Bulk));
            let push = Push::new(budget, Body::Message(Value::Push(words.collect())), None);
            all.values().for_each(|mailbox| is_crowded |= mailbox.put(&push));
            count += all.len() as u64;
        }
        (count, is_crowded)
    }

    /// Disconnects the subscribers of the topics that may have missed a message.
    pub(super) fn disconnect(&self, has_gap: impl Fn(&Topic) -> bool) {
        let affected = self.topics.all().filter(|(topic, _)| has_gap(topic));
        let open =
            affected.flat_map(|(_, all)| all.values()).filter(|mailbox| !mailbox.is_closed());
        if let count @ 1.. = open.filter(|mailbox| mailbox.note_gap()).count() {
            tracing::info!(count, "disconnected the subscribers that may have missed a message");
        }
    }
}
