//! All that one process keeps for one partition, under one lock: its calls to that partition, and
//! its part in holding it. A call for a local key takes this lock and no other.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::RwLock;

use crate::client::calls::{Calls, Ended, NewCall};
use crate::client::declarations::PendingDeclarations;
use crate::client::near::NearCache;
use crate::host::Waiter;
use crate::link::{Link, Origin};
use crate::partition::transaction::errands::Errand;
use crate::partition::{Context, Partition, Shared};
use crate::protocol::call::availability::Availability;
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::Reply;
use crate::protocol::call::step::{Action, Step};
use crate::protocol::call::transaction::Verdict;
use crate::protocol::change::CallerId;
use crate::protocol::id::PartitionId;
use crate::protocol::message::{Answer, Message, Request, TryId};
use crate::protocol::view::View;
use crate::shrink::Shrink;
use crate::store::catalog::Catalog;
use crate::time::Instant;

/// The owner is told at once when it may forget a recorded reply of this size.
const LARGE_REPLY: usize = 4 * 1024;

/// What all of a process's shards share.
pub(crate) struct Common {
    pub(crate) shared: Shared,
    pub(crate) caller: CallerId,
    pub(crate) timeout: Duration,
    pub(crate) near: NearCache,
    pub(crate) asks: PendingDeclarations,
    pub(crate) availability: RwLock<Availability>,
    /// Whether new calls are refused while those under way finish.
    pub(crate) closing: AtomicBool,
    /// The view that every shard routes by.
    pub(crate) view: RwLock<Option<Arc<View>>>,
}

pub(crate) struct Shard<W> {
    id: PartitionId,
    pub(crate) partition: Partition,
    pub(crate) calls: Calls<W>,
    rng: Rng,
    /// The partition's answers to this process's own calls.
    answers: Vec<(TryId, Answer)>,
}

impl<W: Waiter> Shard<W> {
    pub(crate) fn new(id: PartitionId, catalog: Arc<Catalog>, rng: Rng) -> Self {
        Self {
            id,
            partition: Partition::new(catalog),
            calls: Calls::new(),
            rng,
            answers: Vec::new(),
        }
    }

    /// Lets `act` work on the partition, and passes its answers on to this process's calls.
    pub(crate) fn act<T>(
        &mut self,
        now: Instant,
        common: &Common,
        act: impl FnOnce(&mut Partition, &mut Context) -> T,
    ) -> T {
        let result = self.with_context(now, common, act);
        self.take_answers(now, common, None);
        result
    }

    fn with_context<T>(
        &mut self,
        now: Instant,
        common: &Common,
        act: impl FnOnce(&mut Partition, &mut Context) -> T,
    ) -> T {
        let Self { id, partition, rng, answers, .. } = self;
        act(partition, &mut Context { now, partition: *id, shared: &common.shared, rng, answers })
    }

    /// Ends the calls that the partition has answered. The result of call `wanted` is returned.
    fn take_answers(
        &mut self,
        now: Instant,
        common: &Common,
        wanted: Option<u64>,
    ) -> Option<Result<Reply, Error>> {
        let mut found = None;
        while let Some((id, answer)) = self.answers.pop() {
            let Some(ended) = self.calls.answered(now, id, answer) else { continue };
            self.conclude(now, common, &ended);
            if Some(id.number) == wanted { found = Some(ended.result) } else { finish(now, ended) }
        }
        found
    }

    /// Starts a call. Either it ends at once, or it gets a waiter.
    pub(crate) fn start(
        &mut self,
        now: Instant,
        common: &Common,
        new: NewCall,
        waiter: impl FnOnce() -> Option<W>,
    ) -> Option<Result<Reply, Error>> {
        let near = match new.op.plain_read() {
            Some(key) if !self.calls.is_local() => {
                let settings = &self.partition.catalog.of(key).settings;
                settings.near != Some(false)
                    && common.near.wants(key, settings.refresh == Some(true))
            }
            _ => false,
        };
        let number = match self.calls.add(new, common.timeout, near) {
            Ok(number) => number,
            Err(result) => return Some(result),
        };
        self.send(now, common, number);
        let result = self.take_answers(now, common, Some(number));
        if let Some(call) = self.calls.get_mut(number) {
            call.waiter = waiter();
        }
        result
    }

    /// Makes one try: straight to the owner, which may be this node.
    fn send(&mut self, now: Instant, common: &Common, number: u64) {
        let ready = |op: &Op| !common.asks.hold_back(op);
        match self.calls.next_try(now, common.caller, number, ready) {
            Some((Origin::Local, header, op)) => self.with_context(now, common, |partition, cx| {
                partition.run(cx, &Origin::Local, &header, &op)
            }),
            Some((Origin::Remote(link), header, op))
                if !link.offer(Message::Request(Request { header, op: op.clone() })) =>
            {
                self.answers.push((header.id, Answer::Busy));
            }
            _ => {}
        }
    }

    /// Takes in an answer from a remote owner.
    pub(crate) fn answered(
        &mut self,
        now: Instant,
        common: &Common,
        link: &Link,
        id: TryId,
        answer: Answer,
    ) {
        let Some(ended) = self.calls.answered(now, id, answer) else { return };
        // A client answers no ping, so only its renewals show the owner that a lock's holder lives.
        if let Ok(Reply::Held(..)) = ended.result {
            link.held.want();
        }
        if let (Some(until), Some(key), Ok(Some(value))) =
            (ended.keep_until, ended.call.op.plain_read(), ended.result.as_ref().map(Reply::plain))
        {
            common.near.keep(
                self.id,
                key,
                value.clone(),
                now.max((common.shared.clock)())..until,
                &link.held,
                &self.partition.catalog.of(key).counters,
            );
        }
        self.conclude(now, common, &ended);
        finish(now, ended);
    }

    fn conclude(&mut self, now: Instant, common: &Common, Ended { call, result, .. }: &Ended<W>) {
        common.shared.sampler.note_op(&call.op);
        match result {
            Ok(reply) => self.partition.catalog.count(&call.op, reply),
            Err(error) => self.partition.catalog.count_error(&call.op, error),
        }
        if let Some(errand) = result.as_ref().ok().and_then(|it| Errand::after(&call.op, it)) {
            common.shared.errands.add([errand]);
        }
        // Its transaction's abort may have reached the owner before this call did. Without a second
        // abort, the locks that the call took would last until the deadline.
        if let (true, Op::Part(part), Ok(Reply::Held(..))) = (call.is_orphan, &*call.op, result) {
            let (partition, txn, verdict) = (self.id, part.txn, Verdict::Aborted);
            let abort = Op::Resolve { partition, txn, verdict, decider: None };
            common.shared.errands.add([Errand::Call(abort)]);
        }
        if let (Some(key), Ok(reply @ (Reply::Written(_) | Reply::Ran(_)))) =
            (call.op.keys().next(), result)
            && reply.size() >= LARGE_REPLY
        {
            // An empty write, which the next tick sends. Its low-water mark lets the owner drop the
            // large recorded reply.
            let call = NewCall::new(Step::new(key.clone(), Action::Check).into(), now);
            _ = self.calls.add(call, common.timeout, false);
        }
    }

    /// Ends the calls that cannot go on, and tries the others again when they are due.
    pub(crate) fn retry(&mut self, now: Instant, common: &Common) {
        self.answers.shrink();
        self.calls.shrink();
        if self.calls.is_empty() {
            return;
        }
        let availability = common.availability.read();
        let refusal = availability
            .refusal
            .as_ref()
            .or_else(|| availability.cut_off.get(&self.calls.owner()?));
        let ended = self.calls.give_up(now, refusal, availability.trouble.as_deref());
        drop(availability);
        for ended in ended {
            self.conclude(now, common, &ended);
            finish(now, ended);
        }
        for number in self.calls.due(now) {
            self.send(now, common, number);
            self.take_answers(now, common, None);
        }
    }

    /// Ends every call, whatever its deadline.
    pub(crate) fn shut_down(&mut self, now: Instant) {
        let ended = self.calls.give_up(Instant::NEVER, Some(&Error::Stopped), None);
        ended.into_iter().for_each(|ended| finish(now, ended));
    }
}

fn finish<W: Waiter>(now: Instant, ended: Ended<W>) {
    if let Some(waiter) = ended.call.waiter {
        waiter.finish(now, ended.result);
    }
}
