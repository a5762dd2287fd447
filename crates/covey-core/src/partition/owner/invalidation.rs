//! Who holds near copies of a partition's keys, and which invalidations writes still wait for.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::RandomState;
use bytes::Bytes;
use indexmap::IndexMap;
use smallvec::SmallVec;

use crate::link::Link;
use crate::partition::context::Context;
use crate::protocol::change::Change;
use crate::protocol::database::covers;
use crate::protocol::message::Near;
use crate::shrink::Shrink;
use crate::time::Instant;

/// What a key, and each of its readers, takes in the table.
const KEY_COST: usize = 80;
const READER_COST: usize = 8;

type Links = SmallVec<[Arc<Link>; 2]>;

/// An invalidation that is neither acknowledged nor outlived.
struct Wait {
    link: Arc<Link>,
    number: u64,
    until: Instant,
    /// This write and all later ones wait for it.
    seq: u64,
}

pub(crate) struct Readers {
    by_key: IndexMap<Box<[u8]>, Links, RandomState>,
    /// In the order of their writes.
    waits: VecDeque<Wait>,
    /// The last one given out. It starts at random, so that no other term's numbers match.
    number: u64,
    /// When the near leases of closed links will all have run out.
    purge_at: Instant,
}

fn cost(key: &[u8], links: &Links) -> u64 {
    (KEY_COST + key.len() + links.len() * READER_COST) as u64
}

impl Readers {
    pub(crate) fn new(cx: &mut Context, hasher: RandomState) -> Self {
        let number = cx.rng.u64(..1 << 48);
        Self {
            by_key: IndexMap::with_hasher(hasher),
            waits: VecDeque::new(),
            number,
            purge_at: Instant::NEVER,
        }
    }

    /// Makes room for one more registration, and tells whether there is any. `seq` is the next write.
    /// † A forgotten registration is invalidated, and writes wait for that like for any other.
    pub(crate) fn make_room(&mut self, cx: &mut Context, seq: u64) -> bool {
        let full = cx.shared.reader_bytes.get() >= cx.shared.reader_budget;
        if full && !self.by_key.is_empty() {
            let at = cx.rng.usize(..self.by_key.len());
            return self.by_key.swap_remove_index(at).is_some_and(|(key, links)| {
                self.forget(cx, &Vec::from(key).into(), links, false, seq);
                cx.shared.reader_bytes.get() < cx.shared.reader_budget
            });
        }
        !full
    }

    pub(crate) fn register(&mut self, cx: &Context, key: &[u8], link: &Arc<Link>) {
        let links = self.by_key.entry(key.into()).or_default();
        if !links.iter().any(|other| Arc::ptr_eq(other, link)) {
            let old = if links.is_empty() { 0 } else { cost(key, links) };
            links.push(link.clone());
            link.granted.note_use();
            cx.shared.reader_bytes.shift(old, cost(key, links));
        }
    }

    /// Invalidates the copies that `change`, a part of write `seq`, makes stale.
    pub(crate) fn invalidate(&mut self, cx: &Context, change: &Change, seq: u64) {
        if self.by_key.is_empty() && !cx.shared.trackers.has_prefixes() {
            return;
        }
        match change {
            Change::Clear { prefix } => {
                self.revoke(cx, prefix, seq);
                for link in cx.shared.trackers.covering(None) {
                    self.tell(cx, link, None, true, seq);
                }
            }
            // † The transaction may return before this partition hears that it has committed.
            Change::Prepare(intent, _) => {
                intent.written().for_each(|key| self.outdate(cx, key, seq))
            }
            _ => change.key().into_iter().for_each(|key| self.outdate(cx, key, seq)),
        }
    }

    fn outdate(&mut self, cx: &Context, key: &Bytes, seq: u64) {
        let links = self.by_key.swap_remove(&key[..]);
        for link in cx.shared.trackers.covering(Some(key)) {
            if !links.iter().flatten().any(|other| Arc::ptr_eq(other, &link)) {
                self.tell(cx, link, Some(key.clone()), true, seq);
            }
        }
        if let Some(links) = links {
            self.forget(cx, key, links, true, seq);
        }
    }

    fn forget(&mut self, cx: &Context, key: &Bytes, links: Links, written: bool, seq: u64) {
        cx.shared.reader_bytes.sub(cost(key, &links));
        links.into_iter().for_each(|link| self.tell(cx, link, Some(key.clone()), written, seq));
    }

    /// Has each reader of a key under `prefix` drop all its copies from this partition.
    pub(crate) fn revoke(&mut self, cx: &Context, prefix: &[u8], seq: u64) {
        let mut readers: Vec<Arc<Link>> = Vec::new();
        self.by_key.retain(|key, links| {
            let stale = covers(prefix, key);
            if stale {
                cx.shared.reader_bytes.sub(cost(key, links));
                for link in links.drain(..) {
                    if !readers.iter().any(|other| Arc::ptr_eq(other, &link)) {
                        readers.push(link);
                    }
                }
            }
            !stale
        });
        readers.into_iter().for_each(|link| self.tell(cx, link, None, false, seq));
    }

    fn tell(&mut self, cx: &Context, link: Arc<Link>, key: Option<Bytes>, written: bool, seq: u64) {
        let partition = cx.partition;
        self.wait_for(cx, link, seq, |number| Near::Invalidate { partition, key, written, number });
    }

    /// † Takes a backup's right to read. Even the writes that are under way, from `seq` on, wait for that:
    /// they are about to commit without that backup.
    pub(crate) fn stop_reads(&mut self, cx: &Context, link: Arc<Link>, seq: u64) {
        self.waits.iter_mut().for_each(|wait| wait.seq = wait.seq.min(seq));
        self.wait_for(cx, link, seq, |number| Near::StopReading {
            partition: cx.partition,
            number,
        });
    }

    fn wait_for(
        &mut self,
        cx: &Context,
        link: Arc<Link>,
        seq: u64,
        message: impl FnOnce(u64) -> Near,
    ) {
        self.number += 1;
        let number = self.number;
        let until = link.granted.invalidate(|| link.send(message(number)));
        if cx.now < until {
            self.waits.push_back(Wait { link, number, until, seq });
        }
    }

    pub(crate) fn acknowledged(&mut self, link: &Arc<Link>, number: u64) {
        if let Ok(at) = self.waits.binary_search_by_key(&number, |wait| wait.number)
            && Arc::ptr_eq(&self.waits[at].link, link)
        {
            self.waits.remove(at);
        }
    }

    /// The last write that no near copy holds up.
    pub(crate) fn cleared_through(&self) -> u64 {
        self.waits.front().map_or(u64::MAX, |wait| wait.seq - 1)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_key.is_empty() && self.waits.is_empty()
    }

    pub(crate) fn is_waiting(&self) -> bool {
        !self.waits.is_empty()
    }

    /// Its reader may not know that `link` has closed, so its registrations stay until its lease ends.
    pub(crate) fn link_closed(&mut self, link: &Link) {
        if link.granted.was_used() && !self.by_key.is_empty() {
            self.purge_at = self.purge_at.min(link.granted.until());
        }
    }

    pub(crate) fn due(&self) -> Instant {
        if self.is_waiting() { Instant::ZERO } else { self.purge_at }
    }

    pub(crate) fn tick(&mut self, cx: &Context) {
        self.waits.retain(|wait| cx.now < wait.until.min(wait.link.granted.until()));
        if self.purge_at <= cx.now {
            self.purge(cx);
        }
        self.waits.shrink();
        self.by_key.shrink();
    }

    fn purge(&mut self, cx: &Context) {
        self.purge_at = Instant::NEVER;
        self.by_key.retain(|key, links| {
            let old = cost(key, links);
            links.retain(|link| link.is_open() || cx.now < link.granted.until());
            for closed in links.iter().filter(|link| !link.is_open()) {
                self.purge_at = self.purge_at.min(closed.granted.until());
            }
            cx.shared.reader_bytes.shift(old, if links.is_empty() { 0 } else { cost(key, links) });
            !links.is_empty()
        });
    }
}
