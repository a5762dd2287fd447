//! Who is loading which missing key, and who waits for a key to change or for a named lock.
//!
//! Backups have none of this. A handover passes the loads on; after a crash their results are not
//! stored. Either way, the waiters ask again.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::revocations::Revocations;
use crate::link::{Link, Origin};
use crate::partition::context::Context;
use crate::partition::evaluate::lock::Lock;
use crate::protocol::call::error::Error;
use crate::protocol::call::lock::{Claimant, is_lock};
use crate::protocol::call::op::{LOAD_LEASE, Op};
use crate::protocol::call::reply::Reply;
use crate::protocol::call::step::{Tags, Ticket};
use crate::protocol::change::{Change, in_chunks};
use crate::protocol::database::covers;
use crate::protocol::message::{Answer, Header, TryId};
use crate::protocol::slot::cache_of;
use crate::shrink::Shrink;
use crate::store::Store;
use crate::time::Instant;

/// The most keys with a load or a waiter in one partition, or with a back-off; and the most waiters for each.
const MAX_KEYS: usize = 4_096;
const MAX_WAITERS: usize = 16_384;

const LONGEST_WAIT: Duration = Duration::from_secs(1);

/// How long a load's failure is kept, for the waiters that were between two asks.
const KEEP_FAILURE: Duration = Duration::from_secs(1);

struct Load {
    ticket: Ticket,
    holder: Origin,
    until: Instant,
    /// The number of its cache's first revocation while it ran.
    first_revocation: Option<u64>,
}

impl Load {
    fn new(now: Instant, ticket: Ticket, holder: Origin) -> Self {
        Self { ticket, holder, until: now + LOAD_LEASE, first_revocation: None }
    }
}

struct Failure {
    at: Instant,
    cause: String,
}

#[derive(Default)]
struct Watched {
    load: Option<Load>,
    failure: Option<Failure>,
    waiters: Vec<(Origin, TryId, Instant)>,
}

impl Watched {
    fn wake(&mut self, cx: &mut Context, due: Instant) {
        for (origin, id, _) in self.waiters.extract_if(.., |waiter| waiter.2 <= due) {
            cx.answer(&origin, id, Answer::Done(Ok(Reply::Again)));
        }
    }
}

/// What one waiter for a named lock waits under, so that only the next is woken.
fn turn_of(key: &[u8], by: Claimant) -> Bytes {
    [key, &by.0].concat().into()
}

#[derive(Default)]
pub(crate) struct Loads {
    keys: BTreeMap<Bytes, Watched>,
    /// When an entry whose refresh has begun may have the next. Its change or expiry removes it here.
    back_offs: BTreeMap<Bytes, Instant>,
    revocations: Revocations,
}

impl Loads {
    /// Runs a call that loads or waits. It gives `None` for one that now waits.
    pub(super) fn answer(
        &mut self,
        cx: &mut Context,
        store: &Store,
        origin: &Origin,
        header: &Header,
        op: &Op,
    ) -> Option<Answer> {
        let key = op.keys().next()?;
        let (entry, mut awaited) = (store.get(key), key.clone());
        let ttl = entry.map(|entry| entry.life(cx.now).ttl);
        let reply = match op {
            Op::HoldLoad { ticket, keep, .. } => {
                self.hold(cx, key, *ticket, *keep);
                Some(Reply::Again)
            }
            Op::FailLoad { ticket, cause, .. } => {
                self.fail(cx, key, *ticket, cause);
                Some(Reply::Again)
            }
            Op::Await { version, .. } => {
                (store.version_of(key) != *version).then_some(Reply::Again)
            }
            Op::AwaitTurn { by, .. } => {
                awaited = turn_of(key, *by);
                let lock = entry.and_then(|entry| Lock::decode(&entry.value()?, ttl?));
                lock.is_none_or(|lock| !lock.keeps_waiting(*by)).then_some(Reply::Again)
            }
            Op::Load { waited, .. } if let Some(error) = self.failure(key, cx.now - *waited) => {
                return Some(Answer::Done(Err(error)));
            }
            _ if !self.has_room(key) => return Some(Answer::Busy),
            Op::Refresh { ahead, .. } => Some(ttl.map_or(Reply::Count(0), |ttl| {
                self.refresh(cx, key, origin, ttl.unwrap_or(Duration::MAX), *ahead)
            })),
            _ => self.begin(cx, key, origin).map(Reply::Load),
        };
        match reply {
            Some(reply) => Some(Answer::Done(Ok(reply))),
            None if !self.has_room(&awaited) => Some(Answer::Busy),
            None => {
                let until = cx.now + LONGEST_WAIT.min(header.timeout() / 2);
                self.keys.entry(awaited).or_default().waiters.push((
                    origin.clone(),
                    header.id,
                    until,
                ));
                None
            }
        }
    }

    fn has_room(&self, key: &[u8]) -> bool {
        self.keys
            .get(key)
            .map_or(self.keys.len() < MAX_KEYS, |watched| watched.waiters.len() < MAX_WAITERS)
    }

    /// Gives `holder` the right to load `key`, unless another has it.
    fn begin(&mut self, cx: &mut Context, key: &Bytes, holder: &Origin) -> Option<Ticket> {
        let load = &mut self.keys.entry(key.clone()).or_default().load;
        let fresh = || Load::new(cx.now, Ticket(cx.rng.u64(..)), holder.clone());
        load.is_none().then(fresh).map(|fresh| load.insert(fresh).ticket)
    }

    /// Gives `holder` the right to refresh an entry that has `ttl` left, if that is due.
    fn refresh(
        &mut self,
        cx: &mut Context,
        key: &Bytes,
        holder: &Origin,
        ttl: Duration,
        ahead: Duration,
    ) -> Reply {
        let back_off = self.back_offs.get(key).map_or(Duration::ZERO, |&end| end - cx.now);
        let wait = ttl.saturating_sub(ahead).max(back_off);
        let Some(ticket) = wait.is_zero().then(|| self.begin(cx, key, holder)).flatten() else {
            return Reply::Count(
                wait.as_nanos().div_ceil(1_000_000).try_into().unwrap_or(u64::MAX),
            );
        };
        if self.back_offs.len() >= MAX_KEYS {
            self.back_offs.retain(|_, end| cx.now < *end);
        }
        if self.back_offs.len() < MAX_KEYS {
            self.back_offs.insert(key.clone(), cx.now + ahead / 4);
        }
        Reply::Load(ticket)
    }

    /// Whether the holder of `ticket` may store a value that has `tags`.
    pub(crate) fn stands(&self, key: &[u8], ticket: Ticket, tags: Option<&Tags>) -> bool {
        let load = self.keys.get(key).and_then(|watched| watched.load.as_ref());
        load.filter(|load| load.ticket == ticket).is_some_and(|load| {
            load.first_revocation.zip(tags).is_none_or(|(first, tags)| {
                !tags.iter().any(|tag| self.revocations.may_have(tag, first))
            })
        })
    }

    /// † A load that is running may have read its source before whatever this revocation is for.
    pub(super) fn revoke(&mut self, tag: &Bytes) {
        let of_cache = self.keys.iter_mut().filter(|(key, _)| cache_of(key) == cache_of(tag));
        let mut number = None;
        for load in of_cache.filter_map(|(_, watched)| watched.load.as_mut()) {
            let number = *number.get_or_insert_with(|| self.revocations.add(tag));
            load.first_revocation.get_or_insert(number);
        }
    }

    fn fail(&mut self, cx: &mut Context, key: &[u8], ticket: Ticket, cause: &str) {
        let Some(watched) = self.keys.get_mut(key) else { return };
        if watched.load.take_if(|load| load.ticket == ticket).is_some() {
            watched.failure = Some(Failure { at: cx.now, cause: cause.into() });
            for (origin, id, _) in watched.waiters.drain(..) {
                cx.answer(&origin, id, Answer::Done(Err(Error::LoadFailed(cause.into()))));
            }
        }
    }

    /// The error of a load of `key` that has failed after `since`.
    fn failure(&self, key: &[u8], since: Instant) -> Option<Error> {
        let Failure { at, cause } = self.keys.get(key)?.failure.as_ref()?;
        (since < *at).then(|| Error::LoadFailed(cause.clone()))
    }

    fn hold(&mut self, cx: &mut Context, key: &[u8], ticket: Ticket, keep: bool) {
        match self.keys.get_mut(key).and_then(|watched| watched.load.as_mut()) {
            Some(load) if load.ticket == ticket && keep => load.until = cx.now + LOAD_LEASE,
            Some(load) if load.ticket == ticket => self.release(cx, key),
            _ => {}
        }
    }

    /// Voids the loads that `change` overtakes, and wakes their waiters.
    pub(crate) fn changed(&mut self, cx: &mut Context, change: &Change) {
        match change {
            _ if self.keys.is_empty() && self.back_offs.is_empty() => {}
            Change::Clear { prefix } | Change::Void { prefix } => self.release_under(cx, prefix),
            Change::Put { key, value, life, .. } if is_lock(key) => {
                let next = Lock::decode(value, life.ttl).and_then(|lock| lock.next());
                next.into_iter().for_each(|next| self.release(cx, &turn_of(key, next)));
            }
            _ => change.key().into_iter().for_each(|key| {
                self.back_offs.remove(key);
                self.release(cx, key);
            }),
        }
    }

    pub(crate) fn is_loading(&self, key: &[u8]) -> bool {
        self.keys.get(key).is_some_and(|watched| watched.load.is_some())
    }

    fn release(&mut self, cx: &mut Context, key: &[u8]) {
        if let Some(mut watched) = self.keys.remove(key) {
            watched.wake(cx, Instant::NEVER);
        }
    }

    fn release_under(&mut self, cx: &mut Context, prefix: &[u8]) {
        self.back_offs.retain(|key, _| !covers(prefix, key));
        for (_, mut watched) in self.keys.extract_if(.., |key, _| covers(prefix, key)) {
            watched.wake(cx, Instant::NEVER);
        }
    }

    pub(crate) fn wake_all(&mut self, cx: &mut Context) {
        self.keys.values_mut().for_each(|watched| watched.wake(cx, Instant::NEVER));
    }

    /// As many of the running loads as one message should carry. † One that knows of a revoked tag is
    /// left behind, so its result is not stored.
    pub(crate) fn running(&self) -> Vec<(Bytes, Ticket)> {
        let all = self.keys.iter().filter_map(|(key, watched)| {
            Some((
                key.clone(),
                watched.load.as_ref().filter(|it| it.first_revocation.is_none())?.ticket,
            ))
        });
        in_chunks(all, |(key, _)| key.len()).next().unwrap_or_default()
    }

    /// Takes over the former owner's loads. Nothing may have been written since it stopped.
    pub(crate) fn inherit(&mut self, cx: &Context, loads: Vec<(Bytes, Ticket)>) {
        for (key, ticket) in loads {
            self.keys.entry(key).or_default().load = Some(Load::new(cx.now, ticket, Origin::Local));
        }
    }

    pub(crate) fn link_closed(&mut self, link: &Arc<Link>) {
        let loads = self.keys.values_mut().filter_map(|watched| watched.load.as_mut());
        loads.filter(|load| load.holder.is(link)).for_each(|load| load.until = Instant::ZERO);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(crate) fn tick(&mut self, cx: &mut Context) {
        self.keys.retain(|_, watched| {
            let lapsed = watched.load.take_if(|load| load.until <= cx.now).is_some();
            watched.wake(cx, if lapsed { Instant::NEVER } else { cx.now });
            watched.failure.take_if(|failure| failure.at + KEEP_FAILURE <= cx.now);
            watched.load.is_some() || watched.failure.is_some() || !watched.waiters.is_empty()
        });
        let needed = self.keys.values().filter_map(|it| it.load.as_ref()?.first_revocation);
        self.revocations.forget_before(needed.min().unwrap_or(u64::MAX));
        self.keys.shrink();
        self.back_offs.shrink();
    }
}
