//! What clients are sent unasked: published messages, keyspace notifications and invalidations.
//!
//! Each node tells every other what its clients subscribe to. A message goes straight from its
//! publisher's node to those that want it, so one link carries all of a publisher's messages to one
//! node, in order. When a link may have lost one, that node disconnects its subscribers.

mod dispatch;
pub(crate) mod keyspace;
pub(crate) mod mailbox;
pub(crate) mod outbox;
mod peers;
pub(crate) mod sentinel;
mod subscriptions;
pub(crate) mod topics;
pub(crate) mod tracking;

use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use covey::Error;
use covey::raw::{Caller, Op, Raw};
use futures_util::future::try_join_all;
use parking_lot::RwLock;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};

use self::keyspace::Keyspace;
use self::mailbox::Mailbox;
use self::peers::{Peers, Post};
use self::sentinel::Sentinel;
use self::subscriptions::Subscriptions;
use self::topics::{Message, Scheme, Topic};
use self::tracking::Tracking;
use crate::redis::error::Outcome;

/// How often a publisher looks again at a link that has a backlog.
const BACKLOG_POLL: Duration = Duration::from_millis(2);

/// One node's subscribers and trackers, and what it knows of the other nodes'.
pub(crate) struct Hub {
    raw: Raw,
    /// Posts are sent under this lock, so they leave in the order of the changes that they tell of.
    state: RwLock<State>,
    /// Signalled when the peers have changed.
    changed: Notify,
    pub(crate) keyspace: Keyspace,
    pub(crate) tracking: Tracking,
    pub(crate) sentinel: Sentinel,
    /// Whether a client has asked any node for the slots.
    has_cluster_clients: AtomicBool,
}

#[derive(Default)]
struct State {
    own: Subscriptions,
    peers: Peers,
    /// Whether it has told its peers that it will publish nothing more.
    is_retired: bool,
}

impl Hub {
    pub(crate) fn new(raw: Raw) -> Arc<Self> {
        let (state, changed, keyspace, sentinel, has_cluster_clients) = Default::default();
        let tracking = Tracking::new(raw.clone());
        Arc::new(Self { raw, state, changed, keyspace, tracking, sentinel, has_cluster_clients })
    }

    /// Waits until `attempt` gives something, or the deadline has passed.
    async fn until<T>(&self, attempt: impl Fn(&State) -> Option<T>) -> Result<T, Error> {
        let mut deadline = None;
        loop {
            let changed = pin!(self.changed.notified());
            {
                let state = self.state.read();
                if state.is_retired || self.raw.shards().is_refusing() {
                    let why = "this node has no quorum, or is stopping";
                    return Err(Error::Unavailable(why.into()));
                }
                if let Some(result) = attempt(&state) {
                    return Ok(result);
                }
            }
            if *deadline.get_or_insert_with(|| Instant::now() + self.raw.timeout()) < Instant::now()
            {
                return Err(Error::Timeout);
            }
            _ = timeout(BACKLOG_POLL, changed).await;
        }
    }

    /// Sends a message once it is known who wants it, and there is room. Tells how many will get it.
    pub(crate) async fn publish(&self, message: &Message) -> Result<u64, Error> {
        let sent = |state: &State| {
            // † Without its lease it may have been dropped, and then new subscriptions do not wait for it.
            let has_lease = self.raw.shards().has_lease(self.raw.now());
            (has_lease && state.peers.are_ready_for(&self.raw, message))
                .then(|| self.send(state, message))
        };
        let (count, is_crowded) = self.until(sent).await?;
        if is_crowded {
            // The subscribers' tasks may need this very thread.
            tokio::task::yield_now().await;
        }
        Ok(count)
    }

    fn send(&self, state: &State, message: &Message) -> (u64, bool) {
        let (count, is_crowded) = state.own.deliver(self.raw.budget(), message);
        (count + state.peers.send(&self.raw, message), is_crowded)
    }

    /// How many subscribers a message would reach now.
    pub(crate) fn receivers(&self, message: &Message) -> u64 {
        let state = self.state.read();
        state.own.receivers(message) + state.peers.receivers(message)
    }

    /// Disconnects the subscribers of every node, since a message may have been lost.
    pub(crate) fn tell_gap(&self) {
        let state = self.state.read();
        state.peers.tell(&self.raw, &Post::Gap);
        state.own.disconnect(|_| true);
    }

    /// The subscription holds for other nodes' messages once [`settle`](Self::settle) has returned.
    pub(crate) fn subscribe(&self, topic: &Topic, mailbox: &Arc<Mailbox>) -> Outcome<()> {
        let mut state = self.state.write();
        let count = state.own.add(topic, mailbox, self.raw.budget().limit() / 8)?;
        self.note_count(&state, topic, count - 1, count);
        Ok(())
    }

    pub(crate) fn unsubscribe(&self, topic: &Topic, mailbox: &Arc<Mailbox>) {
        let mut state = self.state.write();
        if let Some(count) = state.own.remove(topic, mailbox) {
            self.note_count(&state, topic, count + 1, count);
        }
    }

    fn note_count(&self, state: &State, topic: &Topic, old: u64, new: u64) {
        state.peers.tell(&self.raw, &Post::Interests(vec![(topic.clone(), new)]));
        if old.min(new) == 0 {
            self.keyspace.note_topic(&self.raw, topic, new > 0);
        }
    }

    /// Waits until every member knows this node's subscriptions, of which `topics` are the new ones.
    pub(crate) async fn settle(&self, topics: &[Topic], mailbox: &Mailbox) -> Result<(), Error> {
        let deadline = Instant::now() + self.raw.timeout();
        while Instant::now() < deadline {
            self.announce(topics).await?;
            if mailbox.confirm() {
                return Ok(());
            }
        }
        Err(Error::Timeout)
    }

    async fn announce(&self, topics: &[Topic]) -> Result<(), Error> {
        let round = self.state.write().peers.begin_round(&self.raw);
        self.until(|state| state.peers.have_heard(round).then_some(())).await?;
        if topics.iter().any(keyspace::may_concern) {
            self.keyspace.refresh(&self.raw).await;
            ping_owners(&self.raw).await?;
        }
        Ok(())
    }

    /// Each channel or pattern that `is_wanted`, once for every node that subscribes to it.
    pub(crate) fn list(&self, scheme: Scheme, is_wanted: impl Fn(&Bytes) -> bool) -> Vec<Bytes> {
        let state = self.state.read();
        let all = state.own.names(scheme).chain(state.peers.names(scheme));
        all.filter(|name| is_wanted(name)).cloned().collect()
    }

    /// The subscribers of one channel, on all nodes.
    pub(crate) fn subscribers(&self, topic: &Topic) -> u64 {
        let state = self.state.read();
        state.own.count(topic) + state.peers.count(topic)
    }

    /// How many channels or patterns this node's own clients subscribe to.
    pub(crate) fn own_topics(&self, scheme: Scheme) -> usize {
        self.state.read().own.names(scheme).len()
    }

    pub(crate) fn has_cluster_clients(&self) -> bool {
        self.has_cluster_clients.load(Relaxed)
    }

    pub(crate) fn note_cluster_client(&self) {
        if !self.has_cluster_clients.swap(true, Relaxed) {
            self.state.read().peers.tell(&self.raw, &Post::ClusterClient);
        }
    }

    /// Tells the other nodes that all its messages have been sent, so its going is no gap.
    pub(crate) fn retire(&self) {
        let mut state = self.state.write();
        state.is_retired = true;
        state.peers.tell(&self.raw, &Post::Farewell);
    }
}

/// Waits until every owner has taken in all that this node has sent it.
async fn ping_owners(raw: &Raw) -> Result<(), Error> {
    let view =
        raw.view().ok_or_else(|| Error::Unavailable("this node has not joined yet".into()))?;
    let by_owner = view.partitions().map(|(partition, placement)| (placement.owner(), partition));
    let pings = ahash::AHashMap::from_iter(by_owner).into_values();
    try_join_all(pings.map(|partition| raw.call(Op::Ping { partition }))).await.map(drop)
}
