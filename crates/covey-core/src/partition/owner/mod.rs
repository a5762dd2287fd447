//! How an owner runs a call.

pub(crate) mod invalidation;
pub(crate) mod read;
pub(crate) mod replication;
pub(crate) mod single_flight;
pub(crate) mod term;
pub(crate) mod write;

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use self::term::{Deferred, Term};
use self::write::Planner;
use super::context::Context;
use super::deduplication::Seen;
use super::replica::Replica;
use crate::link::Origin;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::{Op, Query};
use crate::protocol::call::reply::{EventKind, Reply};
use crate::protocol::change::{Change, Changes, in_chunks};
use crate::protocol::message::{Answer, Header, LARGE, WriteId};
use crate::time::Instant;

/// The most replies that wait in one partition.
const MAX_DEFERRED: usize = 65_536;

/// A partition that is being served, for the length of one call.
pub(crate) struct Owner<'a> {
    pub(crate) term: &'a mut Term,
    pub(crate) replica: &'a mut Replica,
    /// The largest that has been in force, since such values may still be stored.
    pub(crate) max_value: u64,
}

impl Owner<'_> {
    /// The value of a plain entry, if it is not large and reading it needs no write and no wait.
    pub(crate) fn peek(&mut self, cx: &Context, key: &[u8]) -> Option<Option<Bytes>> {
        if !self.term.replicator.is_drained() {
            return None;
        }
        let value = match self.replica.store.read(cx.now, key) {
            Some(entry) if entry.has_expired(cx.now) || entry.value_len() > LARGE => None,
            Some(entry) => entry.value().map(Some),
            None => Some(None),
        };
        self.term.pass_on_touches(cx, self.replica);
        value
    }

    pub(crate) fn execute(&mut self, cx: &mut Context, origin: &Origin, header: &Header, op: &Op) {
        if self.term.deferred() >= MAX_DEFERRED {
            return cx.answer(origin, header.id, Answer::Busy);
        }
        self.expire_for(cx, op);
        let Some(answer) = self.decide(cx, origin, header, op) else { return };
        self.term.pass_on_touches(cx, self.replica);
        // A node counts its own calls, and those of the clients that it serves.
        if let (Origin::Remote(link), Answer::Done(Ok(reply)), Some(key)) =
            (origin, &answer, op.keys().next())
            && link.id().is_client()
        {
            self.replica.store.catalog().of(key).counters.count(op, reply);
        }
        let near = match op {
            Op::Get { key } if header.near => Some(key.clone()),
            _ => None,
        };
        self.term.reply(
            cx,
            self.replica,
            Deferred { origin: origin.clone(), id: header.id, answer, near },
        );
    }

    /// The answer, or `None` for a call that now waits for a key to change, or for the disk.
    fn decide(
        &mut self,
        cx: &mut Context,
        origin: &Origin,
        header: &Header,
        op: &Op,
    ) -> Option<Answer> {
        if let Some(tier) = &self.replica.store.catalog().tier
            && let ControlFlow::Break(answer) = self.await_disk(cx, tier, origin, header, op)
        {
            return answer;
        }
        let (store, loads, since) =
            (&mut self.replica.store, &mut self.term.loads, self.term.since);
        let result = match op {
            Op::Get { key } => {
                match store.read(cx.now, key).map(|entry| (entry, entry.value_len())) {
                    // A large value is copied only once there is room for it.
                    Some((_, len)) if header.room.is_some_and(|room| len > room as usize) => {
                        Ok(Reply::Oversized(len as u64))
                    }
                    Some((_, len))
                        if len > LARGE && !origin.takes_large_reply(header.id.attempt) =>
                    {
                        return Some(Answer::Busy);
                    }
                    found => read::value(found.map(|(entry, _)| entry)).map(Reply::Value),
                }
            }
            Op::Inspect { key, query } => {
                read::inspect(cx.now, store, since, key, query, self.max_value)
            }
            Op::Count { prefix, .. } => Ok(Reply::Count(store.count(prefix))),
            Op::Scan { prefix, cursor, limit, values, .. } => {
                Ok(read::scan(store, since, prefix, *cursor, *limit, *values))
            }
            Op::Write(_) | Op::Clear { .. } => return Some(self.write_once(cx, header, op)),
            Op::Load { key, unusable }
                if store.get(key).is_some_and(|entry| Some(entry.version()) != *unusable) =>
            {
                read::inspect(cx.now, store, since, key, &Query::Value, self.max_value)
            }
            Op::Await { key, version } if store.version_of(key) != *version => Ok(Reply::Again),
            Op::Load { key, .. } | Op::Await { key, .. } if !loads.has_room(key) => {
                return Some(Answer::Busy);
            }
            Op::Load { key, .. } if let Some(ticket) = loads.begin(cx, key, origin) => {
                Ok(Reply::Load(ticket))
            }
            Op::Load { key, .. } | Op::Await { key, .. } => {
                loads.park(cx, key, origin, header);
                return None;
            }
            Op::HoldLoad { key, ticket, keep } => {
                loads.hold(cx, key, *ticket, *keep);
                Ok(Reply::Again)
            }
        };
        Some(Answer::Done(result.map(|reply| {
            let size = reply.size() as u64;
            if header.room.is_some_and(|room| size > room.into()) {
                Reply::Oversized(size)
            } else {
                reply
            }
        })))
    }

    /// Runs a write unless an earlier try of it has run, or may have.
    fn write_once(&mut self, cx: &mut Context, header: &Header, op: &Op) -> Answer {
        let Some(id) = header.write else { return Answer::NotApplied };
        match self.replica.dedup.check(id.caller, header.id.number, id.low_water) {
            Seen::Applied(reply) => Answer::Done(Ok(reply)),
            Seen::BelowLowWater => Answer::NotApplied,
            Seen::Never if id.resend_by.is_some_and(|deadline| deadline <= cx.now) => {
                Answer::NotApplied
            }
            Seen::Never if cx.shared.takes_writes() => Answer::Done(self.write(cx, header, id, op)),
            Seen::Never | Seen::NoRoom => Answer::Busy,
        }
    }

    fn write(
        &mut self,
        cx: &mut Context,
        header: &Header,
        id: WriteId,
        op: &Op,
    ) -> Result<Reply, Error> {
        let mut changes = Changes::new();
        let reply = self.apply(cx, id.began.unwrap_or(cx.now), header.room, op, &mut changes)?;
        // A write that did nothing needs no recorded reply: to run it again is to run it once.
        if reply.is_applied() {
            let dedup = Change::Dedup {
                caller: id.caller,
                number: header.id.number,
                low_water: id.low_water,
                keep: header.timeout(),
                reply: reply.clone(),
            };
            self.replica.dedup.apply(cx.now, &dedup);
            changes.push(dedup);
            self.term.replicate(cx, self.replica, changes);
        }
        Ok(reply)
    }

    /// Runs one of this process's own writes, if it would commit on the spot. Its caller then
    /// never doubts its fate, so it needs no recorded reply.
    pub(crate) fn write_alone(
        &mut self,
        cx: &mut Context,
        op: &Op,
        room: Option<u32>,
    ) -> Option<Result<Reply, Error>> {
        let has_disk = self.replica.store.catalog().tier.is_some();
        if !self.term.is_alone() || has_disk || cx.shared.eviction_lags.load(Relaxed) {
            return None;
        }
        self.expire_for(cx, op);
        let mut changes = Changes::new();
        let result = self.apply(cx, cx.now, room, op, &mut changes);
        if result.is_ok() && !changes.is_empty() {
            self.term.replicate(cx, self.replica, changes);
        }
        Some(result)
    }

    /// Applies a write, and adds its changes to `changes`. A replay check is judged as of `began`.
    fn apply(
        &mut self,
        cx: &mut Context,
        began: Instant,
        room: Option<u32>,
        op: &Op,
        changes: &mut Changes,
    ) -> Result<Reply, Error> {
        let store = &self.replica.store;
        let reply = match op {
            Op::Write(steps) => {
                let (loads, backups) = (&self.term.loads, self.term.replicator.headroom());
                let (now, max_value) = (cx.now, self.max_value);
                Planner { now, began, store, loads, max_value, room, backups }
                    .plan(steps, changes)?
            }
            _ => {
                changes.extend(op.keys().map(|prefix| Change::Clear { prefix: prefix.clone() }));
                Reply::Count(op.keys().map(|prefix| store.count(prefix)).sum())
            }
        };
        if reply.is_applied() {
            self.replica.apply(cx.now, changes);
            self.replica.last_write = Some(cx.now);
        }
        Ok(reply)
    }

    /// † Expiry is a removal like any other, so "missing" is said only once it is committed.
    fn expire_for(&mut self, cx: &mut Context, op: &Op) {
        if cx.now < self.replica.store.next_expiry() {
            return;
        }
        if op.is_wide() {
            self.expire(cx, usize::MAX);
        } else {
            let expired = |key: &&Bytes| {
                self.replica.store.get(key).is_some_and(|entry| entry.has_expired(cx.now))
            };
            let keys = op.keys().filter(expired).cloned().collect();
            self.remove_expired(cx, keys);
        }
    }

    /// Removes up to `most` expired entries, and tells how many.
    pub(crate) fn expire(&mut self, cx: &mut Context, most: usize) -> usize {
        let keys = self.replica.store.expired(cx.now, most);
        let count = keys.len();
        self.remove_expired(cx, keys);
        count
    }

    fn remove_expired(&mut self, cx: &mut Context, keys: Vec<Bytes>) {
        let removals =
            keys.into_iter().map(|key| Change::Remove { key, cause: EventKind::Expired });
        for changes in in_chunks(removals, Change::size) {
            for key in changes.iter().filter_map(Change::key) {
                self.replica.store.catalog().of(key).counters.expirations.add(1);
            }
            self.replica.apply(cx.now, &changes);
            self.term.replicate(cx, self.replica, changes.into());
        }
    }
}
