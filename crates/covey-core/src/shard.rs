//! All that one process keeps for one partition, under one lock: its calls to that partition, and
//! its part in holding it. A call for a local key takes this lock and no other.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use fastrand::Rng;
use parking_lot::RwLock;

use crate::calls::{Calls, Ended};
use crate::catalog::Catalog;
use crate::change::CallerId;
use crate::error::Error;
use crate::host::Waiter;
use crate::id::{NodeId, PartitionId};
use crate::link::{Link, Origin};
use crate::message::{Answer, Message, Request, TryId};
use crate::near::NearCache;
use crate::op::{Action, Op, Step};
use crate::partition::{Context, Partition, Shared};
use crate::reply::Reply;
use crate::settings::OwnAsks;
use crate::time::Instant;
use crate::view::View;

/// The owner is told at once when it may forget a recorded reply of this size.
const LARGE_RECEIPT: usize = 4 * 1024;

/// What all of a process's shards share.
pub(crate) struct Process {
    pub(crate) shared: Shared,
    pub(crate) caller: CallerId,
    pub(crate) timeout: Duration,
    pub(crate) near: NearCache,
    pub(crate) asks: OwnAsks,
    pub(crate) outlook: RwLock<Outlook>,
    /// Whether new calls are refused while those under way finish.
    pub(crate) closing: AtomicBool,
    /// The view that every shard routes by.
    pub(crate) view: RwLock<Option<Arc<View>>>,
}

/// Why calls fail, when they do.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Outlook {
    /// Why this process cannot serve.
    pub(crate) trouble: Option<String>,
    /// What calls are refused with, when waiting would be of no use.
    pub(crate) refusal: Option<Error>,
    /// The same, for the calls to single owners.
    pub(crate) cut_off: BTreeMap<NodeId, Error>,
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
        process: &Process,
        act: impl FnOnce(&mut Partition, &mut Context) -> T,
    ) -> T {
        let result = self.run(now, process, act);
        self.take_answers(now, process, None);
        result
    }

    fn run<T>(
        &mut self,
        now: Instant,
        process: &Process,
        act: impl FnOnce(&mut Partition, &mut Context) -> T,
    ) -> T {
        let Self { id, partition, rng, answers, .. } = self;
        act(partition, &mut Context { now, partition: *id, shared: &process.shared, rng, answers })
    }

    /// Ends the calls that the partition has answered. The result of call `wanted` is returned.
    fn take_answers(
        &mut self,
        now: Instant,
        process: &Process,
        wanted: Option<u64>,
    ) -> Option<Result<Reply, Error>> {
        let mut found = None;
        while let Some((id, answer)) = self.answers.pop() {
            let Some(ended) = self.calls.answered(now, id, answer) else { continue };
            self.conclude(now, process, &ended);
            if Some(id.number) == wanted { found = Some(ended.result) } else { finish(now, ended) }
        }
        found
    }

    /// Starts a call. Either it ends at once, or it gets a waiter.
    pub(crate) fn start(
        &mut self,
        now: Instant,
        process: &Process,
        op: Op,
        waiter: impl FnOnce() -> Option<W>,
    ) -> Option<Result<Reply, Error>> {
        if self.calls.is_local()
            && op.is_write()
            && !process.asks.hold_back(&op)
            && let Some(result) = self.act(now, process, |owner, cx| owner.write_alone(cx, &op))
        {
            self.count(&op, &result);
            return Some(result);
        }
        let near = match &op {
            Op::Get { key } if !self.calls.is_local() => {
                let settings = &self.partition.catalog.of(key).settings;
                settings.near != Some(false)
                    && process.near.wants(key, settings.refresh == Some(true))
            }
            _ => false,
        };
        let number = match self.calls.add(op, now, process.timeout, near) {
            Ok(number) => number,
            Err(error) => return Some(Err(error)),
        };
        self.send(now, process, number);
        let result = self.take_answers(now, process, Some(number));
        if let Some(call) = self.calls.get_mut(number) {
            call.waiter = waiter();
        }
        result
    }

    /// Makes one try: straight to the owner, which may be this node.
    fn send(&mut self, now: Instant, process: &Process, number: u64) {
        let ready = |op: &Op| !process.asks.hold_back(op);
        match self.calls.next_try(now, process.caller, number, ready) {
            Some((Origin::Local, header, op)) => self
                .run(now, process, |partition, cx| partition.run(cx, &Origin::Local, &header, &op)),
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
        process: &Process,
        link: &Link,
        id: TryId,
        answer: Answer,
    ) {
        let Some(ended) = self.calls.answered(now, id, answer) else { return };
        if let (Some(until), Op::Get { key }, Ok(Reply::Value(value))) =
            (ended.keep_until, &*ended.call.op, &ended.result)
        {
            process.near.keep(
                self.id,
                key,
                value.clone(),
                until,
                &link.trust,
                &self.partition.catalog.of(key).ledger,
            );
        }
        self.conclude(now, process, &ended);
        finish(now, ended);
    }

    fn count(&self, op: &Op, result: &Result<Reply, Error>) {
        if let (Some(key), Ok(reply)) = (op.keys().next(), result) {
            self.partition.catalog.of(key).ledger.count(op, reply);
        }
    }

    fn conclude(&mut self, now: Instant, process: &Process, Ended { call, result, .. }: &Ended<W>) {
        self.count(&call.op, result);
        if let (Some(key), Ok(reply @ Reply::Written(_))) = (call.op.keys().next(), result)
            && reply.size() >= LARGE_RECEIPT
        {
            // Any later write confirms this one. The next tick sends it.
            _ = self.calls.add(
                Step::new(key.clone(), Action::Check).into(),
                now,
                process.timeout,
                false,
            );
        }
    }

    /// Ends the calls that cannot go on, and tries the others again when they are due.
    pub(crate) fn retry(&mut self, now: Instant, process: &Process) {
        if self.calls.is_empty() {
            return self.calls.shrink();
        }
        let outlook = process.outlook.read();
        let refusal =
            outlook.refusal.as_ref().or_else(|| outlook.cut_off.get(&self.calls.owner()?));
        let ended = self.calls.give_up(now, refusal, outlook.trouble.as_deref());
        drop(outlook);
        ended.into_iter().for_each(|ended| finish(now, ended));
        for number in self.calls.due(now) {
            self.send(now, process, number);
            self.take_answers(now, process, None);
        }
    }

    /// Ends every call, whatever its deadline.
    pub(crate) fn halt(&mut self, now: Instant) {
        let ended = self.calls.give_up(Instant::NEVER, Some(&Error::Stopped), None);
        ended.into_iter().for_each(|ended| finish(now, ended));
    }
}

fn finish<W: Waiter>(now: Instant, ended: Ended<W>) {
    if let Some(waiter) = ended.call.waiter {
        waiter.finish(now, ended.result);
    }
}
