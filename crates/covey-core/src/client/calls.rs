//! One process's unfinished calls to one partition: where each goes, when it is tried again, and
//! how it ends. Members and remote clients share this code.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use crate::host::TICK;
use crate::link::{Link, Origin};
use crate::prefetch::prefetch_front;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::transaction::Verdict;
use crate::protocol::change::CallerId;
use crate::protocol::id::{ClusterId, Epoch, NodeId};
use crate::protocol::limits;
use crate::protocol::message::{Answer, Header, TryId, WriteId};
use crate::shrink::Shrink;
use crate::time::{Instant, at_most};

/// The most calls that one process has under way in one partition.
const MAX_CALLS: usize = 16_384;

/// Where a partition's calls go, by the latest view.
#[derive(Clone)]
pub(crate) struct Route {
    pub(crate) cluster: ClusterId,
    pub(crate) owner: NodeId,
    pub(crate) owner_since: Epoch,
    pub(crate) incarnation: Epoch,
    /// The first view in which this process saw the settings that are in force.
    pub(crate) settings_epoch: Epoch,
    pub(crate) max_value: u64,
    /// `None` while there is no link to the owner.
    pub(crate) via: Option<Origin>,
}

impl Route {
    fn term(&self) -> (ClusterId, Epoch) {
        (self.cluster, self.owner_since)
    }

    /// Recorded replies last as long as this stays the same.
    fn dedup_scope(&self) -> (ClusterId, Epoch) {
        (self.cluster, self.incarnation)
    }
}

/// A call as its caller makes it.
#[derive(Debug)]
pub struct NewCall {
    /// What it asks for.
    pub op: Op,
    /// When it was made. Its deadline counts from then.
    pub began: Instant,
    /// The most bytes of keys and values that the caller has room for. A larger reply is
    /// [`Reply::Oversized`] instead.
    pub room: Option<u32>,
    /// Its place among its caller's other writes.
    pub order: Order,
}

/// Lets a write set out before the one that it must follow has ended.
#[derive(Clone, Copy, Debug, Default)]
pub struct Order {
    /// What later writes call it. No other call of the process may have the same, unless that is 0.
    pub label: u64,
    /// It runs only if the write with this label is under way in its partition, and has been applied when
    /// its own turn comes. Otherwise it does nothing, and gives [`Reply::Again`].
    pub after: Option<u64>,
}

impl NewCall {
    /// A call that takes a reply of any size.
    pub fn new(op: Op, began: Instant) -> Self {
        Self { op, began, room: None, order: Order::default() }
    }

    /// The most bytes that it and its reply are known to take.
    pub fn size(&self) -> usize {
        limits::size_of_op(&self.op) + self.room.unwrap_or(0) as usize
    }
}

#[derive(Clone, Copy)]
enum State {
    /// To be tried at this time, or as soon as the route changes.
    Due(Instant),
    /// A try has been out since this time.
    Sent(Instant),
}

pub(crate) struct Call<W> {
    id: TryId,
    pub(crate) op: Arc<Op>,
    /// `None` for a call that the core makes for its own ends.
    pub(crate) waiter: Option<W>,
    began: Instant,
    deadline: Instant,
    state: State,
    room: Option<u32>,
    label: u64,
    /// The number of the write that it must follow.
    after: Option<u64>,
    near: bool,
    /// Whether the last try met a full queue.
    busy: bool,
    /// Whether its transaction was aborted while it was under way.
    pub(crate) is_orphan: bool,
    /// Set if an earlier try may have applied this write: the cluster, and the partition's
    /// incarnation, that would have recorded its reply.
    doubt: Option<(ClusterId, Epoch)>,
}

impl<W> Call<W> {
    pub(crate) fn number(&self) -> u64 {
        self.id.number
    }

    /// † After a try of unknown fate, only its reply or `OutcomeUnknown` ends a write.
    fn may_have_run(&self) -> bool {
        self.doubt.is_some() || (self.op.is_write() && matches!(self.state, State::Sent(_)))
    }

    /// Gives up on the try that is out, whose answer will never come.
    fn lose_try(&mut self, dedup_scope: Option<(ClusterId, Epoch)>) {
        if self.may_have_run() {
            self.doubt = self.doubt.or(dedup_scope);
        }
        (self.state, self.busy) = (State::Due(Instant::ZERO), false);
    }

    /// Large calls wait longer, since each try sends them whole.
    fn back_off(&mut self, now: Instant, busy: bool) {
        let ticks =
            u32::from(self.id.attempt.min(6)) / 2 + (limits::size_of_op(&self.op) >> 20) as u32;
        (self.state, self.busy) = (State::Due(now + TICK * ticks), busy);
    }
}

/// A call that has ended.
pub(crate) struct Ended<W> {
    pub(crate) call: Call<W>,
    pub(crate) result: Result<Reply, Error>,
    /// Until when its value may be served as a near copy.
    pub(crate) keep_until: Option<Instant>,
}

pub(crate) struct Calls<W> {
    route: Option<Route>,
    /// In the order of their numbers.
    open: VecDeque<Call<W>>,
    next_number: u64,
}

impl<W> Calls<W> {
    pub(crate) fn new() -> Self {
        Self { route: None, open: VecDeque::new(), next_number: 0 }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub(crate) fn prefetch(&self) {
        prefetch_front(&self.open);
    }

    pub(crate) fn is_local(&self) -> bool {
        self.route.as_ref().is_some_and(|route| matches!(route.via, Some(Origin::Local)))
    }

    pub(crate) fn owner(&self) -> Option<NodeId> {
        self.route.as_ref().map(|route| route.owner)
    }

    /// Adds a call, due at once, and tells its number. Otherwise it has ended with this.
    pub(crate) fn add(
        &mut self,
        NewCall { op, began, room, order }: NewCall,
        timeout: Duration,
        near: bool,
    ) -> Result<u64, Result<Reply, Error>> {
        if self.open.len() >= MAX_CALLS {
            return Err(Err(Error::Overloaded));
        }
        let number_of = |label| self.open.iter().rfind(|it| it.label == label).map(Call::number);
        let after =
            order.after.map(|label| number_of(label).ok_or(Ok(Reply::Again))).transpose()?;
        if let Op::Resolve { txn, verdict: Verdict::Aborted, .. } = op {
            let is_part = |call: &&mut Call<W>| matches!(&*call.op, Op::Part(it) if it.txn == txn);
            self.open.iter_mut().filter(is_part).for_each(|call| call.is_orphan = true);
        }
        let id = TryId { number: self.next_number, attempt: 0 };
        self.next_number += 1;
        let state = State::Due(Instant::ZERO);
        self.open.reserve_exact(usize::from(self.open.is_empty()));
        self.open.push_back(Call {
            id,
            op: Arc::new(op),
            waiter: None,
            began,
            deadline: began + timeout,
            state,
            room,
            label: order.label,
            after,
            near,
            busy: false,
            is_orphan: false,
            doubt: None,
        });
        Ok(id.number)
    }

    fn index_of(&self, number: u64) -> Option<usize> {
        self.open.binary_search_by_key(&number, Call::number).ok()
    }

    pub(crate) fn get_mut(&mut self, number: u64) -> Option<&mut Call<W>> {
        self.index_of(number).map(|at| &mut self.open[at])
    }

    /// The calls that are ready for another try.
    pub(crate) fn due(&self, now: Instant) -> Vec<u64> {
        let due = self.open.iter().filter(|call| matches!(call.state, State::Due(at) if at <= now));
        due.map(Call::number).collect()
    }

    /// Begins the next try of a call, if it has somewhere to go and `ready` lets it.
    pub(crate) fn next_try(
        &mut self,
        now: Instant,
        caller: CallerId,
        number: u64,
        ready: impl FnOnce(&Op) -> bool,
    ) -> Option<(Origin, Header, Arc<Op>)> {
        let (route, at) = (self.route.as_ref()?, self.index_of(number)?);
        let (via, call) = (route.via.clone()?, &self.open[at]);
        if call.deadline <= now
            || call.doubt.is_some_and(|dedup_scope| dedup_scope != route.dedup_scope())
            || !ready(&call.op)
        {
            return None;
        }
        let on_owners_clock = |needed: bool, instant| match &via {
            Origin::Remote(link) if needed => link.clock.translate(instant).map(Some),
            _ => Some(needed.then_some(instant)),
        };
        let resend_by = on_owners_clock(call.doubt.is_some(), call.deadline)?;
        let began = on_owners_clock(call.op.is_replay_check(), call.began)?;
        let low_water =
            || self.open.iter().find(|call| call.op.is_write()).map_or(number, Call::number);
        let write = call.op.is_write().then(|| WriteId {
            caller,
            low_water: low_water(),
            resend_by,
            began,
            after: call.after,
        });
        let call = &mut self.open[at];
        call.id.attempt = call.id.attempt.wrapping_add(1);
        (call.state, call.busy) = (State::Sent(now), false);
        let header = Header {
            id: call.id,
            cluster: route.cluster,
            owner_since: route.owner_since,
            settings_epoch: route.settings_epoch,
            timeout_ms: (call.deadline - now + Duration::from_millis(1))
                .as_millis()
                .try_into()
                .unwrap_or(u32::MAX),
            room: call.room,
            near: call.near,
            write,
        };
        Some((via, header, call.op.clone()))
    }

    /// Takes in an owner's answer, which may end the call.
    pub(crate) fn answered(&mut self, now: Instant, id: TryId, answer: Answer) -> Option<Ended<W>> {
        let (at, dedup_scope) =
            (self.index_of(id.number)?, self.route.as_ref().map(Route::dedup_scope));
        let call = &mut self.open[at];
        let (result, keep_until) = match (answer, call.state) {
            // Any try's reply ends a write, unless the partition has started empty since that try.
            (Answer::Done(Ok(reply @ Reply::Written(_))), _)
                if call.doubt.is_none_or(|then| Some(then) == dedup_scope) =>
            {
                (Ok(reply), None)
            }
            _ if call.id != id => return None,
            (_, State::Due(_)) => return None,
            (Answer::Done(result), _) => (result, None),
            // † The lifetime counts from when the request was sent.
            (Answer::Keep(reply, lifetime), State::Sent(sent)) => {
                (Ok(reply), Some(sent.after(lifetime.map(at_most))))
            }
            (Answer::Abandoned, _) => {
                call.lose_try(dedup_scope);
                return None;
            }
            (refusal @ (Answer::NotApplied | Answer::Busy), _) => {
                call.back_off(now, matches!(refusal, Answer::Busy));
                return None;
            }
        };
        Some(Ended { call: self.open.remove(at)?, result, keep_until })
    }

    /// Routes by a new view. Tries that are out with an earlier owner are made again.
    pub(crate) fn reroute(&mut self, route: Option<Route>) {
        if self.route.as_ref().map(Route::term) != route.as_ref().map(Route::term) {
            self.lose_tries();
        }
        self.route = route;
    }

    fn lose_tries(&mut self) {
        let dedup_scope = self.route.as_ref().map(Route::dedup_scope);
        self.open.iter_mut().for_each(|call| call.lose_try(dedup_scope));
    }

    /// Takes note that `link` has opened or closed.
    pub(crate) fn relink(&mut self, link: &Arc<Link>) {
        if let Some(route) = self.route.as_mut().filter(|route| route.owner == link.id()) {
            route.via = link.is_open().then(|| Origin::Remote(link.clone()));
            self.lose_tries();
        }
    }

    /// Ends the calls that are past their deadline or cannot go on. `refusal` ends at once every
    /// call that has certainly not run, and `trouble` says why this process cannot serve.
    pub(crate) fn give_up(
        &mut self,
        now: Instant,
        refusal: Option<&Error>,
        trouble: Option<&str>,
    ) -> Vec<Ended<W>> {
        let dedup_scope = self.route.as_ref().map(Route::dedup_scope);
        let verdict = |call: &Call<W>| {
            let late = call.deadline <= now;
            if call.may_have_run() {
                let reply_lost = call.doubt.zip(dedup_scope).is_some_and(|(then, now)| then != now);
                return (late || reply_lost).then_some(Error::OutcomeUnknown);
            }
            // A client may have made the call before it knew the cluster's limit.
            let limit =
                self.route.as_ref().filter(|_| call.id.attempt == 0).map(|route| route.max_value);
            let too_large = limit.and_then(|limit| limits::check(&call.op, limit).err());
            let refusal = refusal.filter(|refusal| call.op.is_ended_by(refusal));
            too_large.or_else(|| refusal.cloned()).or_else(|| {
                late.then(|| match trouble {
                    _ if call.busy => Error::Overloaded,
                    Some(trouble) => Error::Unavailable(trouble.into()),
                    None => Error::Timeout,
                })
            })
        };
        let mut ended = Vec::new();
        if self.open.iter().any(|call| verdict(call).is_some()) {
            for call in std::mem::take(&mut self.open) {
                match verdict(&call) {
                    Some(error) => ended.push(Ended { call, result: Err(error), keep_until: None }),
                    None => self.open.push_back(call),
                }
            }
        }
        ended
    }

    /// Gives back the room that a burst of calls took.
    pub(crate) fn shrink(&mut self) {
        if self.open.is_empty() { self.open.shrink_to(2) } else { self.open.shrink() }
    }
}
