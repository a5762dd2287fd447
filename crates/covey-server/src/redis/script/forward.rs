//! Scripts go to their data: the owner of a script's first key runs it, if that node runs Lua.

use std::sync::Arc;

use bytes::Bytes;
use covey::raw::{Job, LARGE, PARTITIONS, Raw, Reply, Transaction, partition_of};
use futures_util::FutureExt as _;
use serde::{Deserialize, Serialize};

use super::{Script, Scripts};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::batch::Committed;
use crate::redis::execute::executor::Executor;
use crate::redis::push::topics::Message;
use crate::redis::resp::value::Value;

/// A job's reply.
#[derive(Serialize, Deserialize)]
struct Ran {
    /// Or the room that it needs.
    reply: Result<Value, usize>,
    messages: Vec<Message>,
    has_strayed: bool,
}

/// Whether a script's request and room are so small that no budget need cover them.
pub(super) fn is_small(raw: &Raw, script: &Script) -> bool {
    script.size() <= LARGE && raw.room.is_some_and(|room| room as usize <= 4 * LARGE)
}

pub(super) fn should_forward(raw: &Raw, script: &Script) -> bool {
    let owner_has_a_port = |key: &Bytes| {
        let view = raw.view()?;
        let owner = view.placements.get(partition_of(key, PARTITIONS).index())?.owner()?;
        view.member(owner)?.profile.redis.as_ref().map(drop)
    };
    let key = script.keys.first().filter(|key| !raw.owns(key));
    let is_overtaken = script.overtakers.get().is_some();
    is_small(raw, script) && !is_overtaken && key.and_then(owner_has_a_port).is_some()
}

/// Makes one attempt at the owner. It gives `None` if that runs no Lua.
pub(super) async fn forward(txn: &Transaction, script: &Script) -> Option<Outcome<Committed>> {
    let request = postcard::to_stdvec(&(&script.eval, script.is_confined)).ok()?;
    Some(match txn.forward(&script.keys, request.into()).await {
        Ok(Reply::Again) => return None,
        Ok(Reply::Ran(ran)) => match postcard::from_bytes(&ran) {
            Ok(Ran { reply, messages, has_strayed }) => {
                script.profile.note_run(has_strayed);
                reply.map(|reply| (Ok(reply), messages)).map_err(CommandError::Oversized)
            }
            Err(_) => Err(CommandError::UNEXPECTED),
        },
        Ok(other) => Err(CommandError::instead(&other)),
        Err(error) => Err(error.into()),
    })
}

impl Scripts {
    /// Runs the scripts that other members forward.
    pub(crate) async fn serve_jobs(self: Arc<Self>, raw: Raw) {
        if !cfg!(feature = "lua") {
            return;
        }
        let mut jobs = raw.jobs();
        while let Some(job) = jobs.recv().await {
            let mut running = Box::pin(self.clone().run_job(raw.clone(), job));
            if (&mut running).now_or_never().is_none() {
                tokio::spawn(running);
            }
        }
    }

    async fn run_job(self: Arc<Self>, mut raw: Raw, job: Job) {
        raw.room = job.room;
        let mut executor = Executor::new(Transaction::take_over(raw, &job), &self.hub);
        let Ok((eval, is_confined)) = postcard::from_bytes(&job.request) else { return };
        let Ok(script) = self.prepare(eval) else { return };
        let script = Arc::new(Script { is_confined, ..script });
        let encode = |(outcome, messages): &Committed| {
            let reply = match outcome {
                Err(CommandError::Oversized(size)) => Err(*size),
                outcome => Ok(outcome.clone().into()),
            };
            let ran = Ran {
                reply,
                messages: messages.clone(),
                has_strayed: script.profile.has_strayed(),
            };
            Bytes::from(postcard::to_stdvec(&ran).unwrap_or_default())
        };
        let error = match self.attempt(&mut executor, &script, |it| Some(encode(it))).await {
            Ok(_) => return,
            Err(error) => error,
        };
        // Its sender finds out by itself what became of a commit, and makes any further attempt.
        if !error.is_conflict() && !error.is_uncertain() {
            executor.txn.give_up(encode(&(Err(error), Vec::new())));
        }
    }
}
