//! Steps that are all known beforehand, and the fewest rounds in which they can run atomically.

use std::mem;

use smallvec::smallvec;

use super::round::Share;
use super::{Caller, Transaction};
use crate::protocol::call::error::Error;
use crate::protocol::call::op::Op;
use crate::protocol::call::reply::{Effect, Effects, Reply};
use crate::protocol::call::step::{Action, Condition, Step, Steps};
use crate::protocol::call::transaction::Mode;
use crate::protocol::slot::partition_of;
use crate::time::at_most;

/// Runs steps on any keys as one transaction, with the results of [`Transaction::commit`]. It
/// retries by itself.
pub async fn atomically<C: Caller>(caller: C, mut steps: Steps) -> Result<Reply, Error> {
    let mut txn = Transaction::new(caller, Mode::Shared);
    let changes = steps.iter().any(|step| step.action.changes());
    let partitions = txn.caller.shards().partitions();
    let mut homes = steps.iter().map(|step| partition_of(&step.key, partitions));
    let Some(first) = homes.next() else { return Ok(Reply::Written(Effects::new())) };
    let at_once = if homes.all(|other| other == first) {
        txn.alone(if changes { mem::take(&mut steps) } else { steps.clone() }, changes).await
    } else if changes {
        None
    } else {
        txn.snapshot(steps.clone()).await
    };
    if let Some(result) = at_once {
        return result;
    }
    loop {
        match txn.commit(steps.clone(), None).await {
            Err(Error::Conflict) => txn.retry()?,
            result => return result,
        }
    }
}

impl<C: Caller> Transaction<C> {
    /// Runs steps that share a partition as one call, unless they are reads that take too long for that.
    async fn alone(&self, steps: Steps, changes: bool) -> Option<Result<Reply, Error>> {
        let is_required = Vec::from_iter(steps.iter().map(|step| !step.optional));
        let has_stopped = |effects: &Effects| {
            let last = effects.iter().zip(&is_required).next_back();
            last.is_some_and(|(it, &is_required)| it.skipped.is_some() && is_required)
        };
        let op = if changes { Op::Write(steps) } else { Op::Read(steps) };
        match self.start(op, self.caller.room()).await {
            Err(Error::Conflict) if !changes => None,
            Ok(Reply::Unmet(effects)) if has_stopped(&effects) => Some(Ok(Reply::Unmet(effects))),
            Ok(Reply::Unmet(effects) | Reply::Read(effects, _)) => {
                Some(Ok(Reply::Written(effects)))
            }
            other => Some(other),
        }
    }

    /// Reads without locks, in one round. † That is a snapshot only if all that it finds was
    /// committed before it began, and otherwise it gives `None`.
    async fn snapshot(&mut self, steps: Steps) -> Option<Result<Reply, Error>> {
        let mut round = match self.round(steps) {
            Ok(round) => round,
            Err(error) => return Some(Err(error)),
        };
        let (room, mut calls) = (round.room_each(), Vec::new());
        for Share { steps, places, .. } in round.take_all() {
            match self.at_hand(&steps) {
                Some(effect) => round.add(&places, Ok(Reply::Written(smallvec![effect]))),
                None => calls.push((places, self.start(Op::Read(steps), room))),
            }
        }
        let mut least_age = None;
        for (places, call) in calls {
            let result = call.await;
            if let Ok(Reply::Read(_, age)) = result {
                least_age = least_age.into_iter().chain([age]).min();
            }
            round.add(&places, result);
        }
        let is_stable = least_age.is_none_or(|age| at_most(age) > self.caller.now() - self.began);
        match self.conclude(round) {
            Ok(Reply::Written(_)) if !is_stable => None,
            Err(Error::Conflict) => None,
            result => Some(result),
        }
    }

    /// The effect of a lone plain read, if this process has the key or a near copy of it.
    fn at_hand(&self, steps: &[Step]) -> Option<Effect> {
        let [Step { key, action: Action::Get, when: Condition::Always, .. }] = steps else {
            return None;
        };
        let previous = self.caller.shards().peek_committed(self.began, key, self.began)?;
        Some(Effect { existed: previous.is_some(), previous, ..Effect::default() })
    }
}
