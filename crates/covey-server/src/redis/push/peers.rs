//! What the other nodes' clients subscribe to, and what nodes post to each other.

use std::sync::Arc;
use std::time::Instant;

use ahash::AHashMap;
use bytes::Bytes;
use covey::raw::{Caller, Member, NodeId, Raw, View, at_least};
use serde::{Deserialize, Serialize};

use super::topics::{Message, Scheme, Topic, Topics};

/// So many of the longest names still make a small post.
const INTERESTS_AT_ONCE: usize = 16;

/// A change to how these are encoded needs a new protocol.
#[derive(Serialize, Deserialize)]
pub(super) enum Post {
    /// How many of the sender's clients subscribe to these topics now.
    Interests(Vec<(Topic, u64)>),
    /// Asks for all of them, since what was posted before this node listened is lost.
    Introduce,
    /// Follows the sender's interests, and asks for `Heard` with this number once they are taken in.
    Round(u64),
    /// The answer to that.
    Heard(u64),
    Message(Message),
    /// A transaction that may have published has an unknown fate.
    Gap,
    /// The sender will publish nothing more.
    Farewell,
    /// A client has asked for the slots.
    ClusterClient,
}

impl Post {
    fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).unwrap_or_default().into()
    }

    pub(super) fn send(&self, raw: &Raw, to: NodeId) {
        raw.shards().post(to, self.encode());
    }
}

/// A node with which there is a link, or that has left.
#[derive(Default)]
pub(super) struct Peer {
    interests: Topics<u64>,
    /// Whether it has told all its interests.
    pub(super) is_known: bool,
    /// The last of this node's rounds that it has answered.
    pub(super) heard: Option<u64>,
    /// Whether it has said farewell, or subscribers were disconnected for its loss already. Either
    /// way, none need be when its link closes.
    pub(super) has_left: bool,
    is_unlinked: bool,
}

impl Peer {
    pub(super) fn note(&mut self, topic: &Topic, count: u64) {
        self.interests.update(topic, |old| *old = count, |count| *count == 0);
    }

    fn receivers(&self, message: &Message) -> u64 {
        if self.has_left { 0 } else { self.interests.matching(message).map(|(_, it)| it).sum() }
    }
}

#[derive(Default)]
pub(super) struct Peers {
    all: AHashMap<NodeId, Peer>,
    view: Option<Arc<View>>,
    /// The view's other members that have a Redis port, and whether it has this node.
    members: Vec<NodeId>,
    is_member: bool,
    round: u64,
    /// † When no node that has been dropped can have a lease left, under which to publish unheard.
    clear_at: Option<Instant>,
}

impl Peers {
    pub(super) fn get(&mut self, id: NodeId) -> &mut Peer {
        self.all.entry(id).or_default()
    }

    pub(super) fn tell(&self, raw: &Raw, post: &Post) {
        let post = post.encode();
        self.all.keys().for_each(|&id| raw.shards().post(id, post.clone()));
    }

    pub(super) fn introduce(&self, raw: &Raw, to: NodeId, interests: &[(Topic, u64)]) {
        interests.chunks(INTERESTS_AT_ONCE).for_each(|it| Post::Interests(it.into()).send(raw, to));
        Post::Round(self.round).send(raw, to);
    }

    /// Asks every node to confirm all that it has been told so far.
    pub(super) fn begin_round(&mut self, raw: &Raw) -> u64 {
        self.round += 1;
        self.tell(raw, &Post::Round(self.round));
        self.round
    }

    fn all_members(&self, check: impl Fn(&Peer) -> bool) -> bool {
        let passes = |id| self.all.get(id).is_some_and(|peer| peer.has_left || check(peer));
        self.view.is_some() && self.members.iter().all(passes)
    }

    pub(super) fn have_heard(&self, round: u64) -> bool {
        let is_clear = self.clear_at.is_none_or(|at| at <= Instant::now());
        self.is_member && is_clear && self.all_members(|peer| peer.heard >= Some(round))
    }

    /// † A member that joined after a subscription was confirmed must not publish before it knows of it.
    pub(super) fn are_ready_for(&self, raw: &Raw, message: &Message) -> bool {
        let has_room =
            |(&id, it): (_, &Peer)| it.receivers(message) == 0 || raw.shards().takes_posts(id);
        self.all_members(|peer| peer.is_known) && self.all.iter().all(has_room)
    }

    /// Tells how many subscribers it is for.
    pub(super) fn send(&self, raw: &Raw, message: &Message) -> u64 {
        let (mut post, mut total) = (None, 0);
        for (&id, count) in self.all.iter().map(|(id, peer)| (id, peer.receivers(message))) {
            if count > 0 {
                let post = post.get_or_insert_with(|| Post::Message(message.clone()).encode());
                raw.shards().post(id, post.clone());
                total += count;
            }
        }
        total
    }

    fn present(&self) -> impl Iterator<Item = &Topics<u64>> {
        self.all.values().filter(|peer| !peer.has_left).map(|peer| &peer.interests)
    }

    pub(super) fn receivers(&self, message: &Message) -> u64 {
        self.all.values().map(|peer| peer.receivers(message)).sum()
    }

    pub(super) fn count(&self, topic: &Topic) -> u64 {
        self.present().filter_map(|interests| interests.get(topic)).sum()
    }

    pub(super) fn names(&self, scheme: Scheme) -> impl Iterator<Item = &Bytes> {
        self.present().flat_map(move |it| it.of(scheme)).map(|(name, _)| name)
    }

    /// Tells whether messages may have been lost with the link.
    pub(super) fn unlink(&mut self, id: NodeId) -> bool {
        let (peer, is_member) =
            (self.all.remove(&id).unwrap_or_default(), self.members.contains(&id));
        if peer.has_left && is_member {
            self.all.insert(id, Peer { has_left: true, is_unlinked: true, ..Peer::default() });
        }
        !peer.has_left && (peer.is_known || is_member)
    }

    /// Takes in a view. Tells which members with a port it has lost, and whether messages may have been
    /// lost with them: the link to a node that is cut off takes long to close.
    pub(super) fn install(&mut self, me: NodeId, view: Arc<View>) -> (Vec<Member>, bool) {
        let has_port = |member: &&Member| member.profile.redis.is_some();
        let old = self.view.replace(view.clone());
        let old = old.iter().flat_map(|old| &old.members).filter(has_port);
        let gone = Vec::from_iter(old.filter(|member| !view.has(member.id)).cloned());
        let mut has_gap = false;
        for dropped in gone.iter().filter(|member| !member.leaving) {
            let peer = self.all.get_mut(&dropped.id);
            has_gap |= dropped.id == me
                || peer.is_some_and(|it| !std::mem::replace(&mut it.has_left, true));
        }
        // A node that has just joined cannot tell who was dropped before.
        if gone.iter().any(|member| !member.leaving) || (!self.is_member && view.members.len() > 1)
        {
            self.clear_at = Some(Instant::now() + at_least(view.settings.lease));
        }
        let others = view.members.iter().filter(has_port).map(|member| member.id);
        (self.members, self.is_member) = (others.filter(|&id| id != me).collect(), view.has(me));
        self.all.retain(|id, peer| !peer.is_unlinked || view.has(*id));
        (gone, has_gap)
    }
}
