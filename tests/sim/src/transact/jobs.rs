//! Scripts, which run as jobs at the owner of their first key.
//!
//! A script is words: `key` reads, `key+text` appends, and `@5` sleeps for five milliseconds. Its
//! result is what each key held before its word.

use bytes::Bytes;
use covey_core::{Action, Error, Job, Mode, Reply, Step, Transaction};

use super::caller::SimCaller;
use crate::ms;

/// A job's reply if its script has failed.
const FAILED: &str = "!";

/// Appends `text` to a key, and fetches what it held.
pub(crate) fn append(key: &str, text: &str) -> Step {
    let part = text.to_owned().into();
    Step::new(key.to_owned().into(), Action::Splice { offset: None, part }).fetch()
}

pub(crate) fn read(key: &str) -> Step {
    Step::new(key.to_owned().into(), Action::Get)
}

pub(crate) fn text(value: Option<&[u8]>) -> String {
    String::from_utf8_lossy(value.unwrap_or_default()).into()
}

/// What each step's key held.
pub(crate) fn found(reply: Reply) -> Result<Vec<String>, Error> {
    match reply {
        Reply::Written(effects) => {
            Ok(effects.iter().map(|it| text(it.previous.as_deref())).collect())
        }
        Reply::Oversized(_) => Err(no_room()),
        other => panic!("{other:?} answered steps"),
    }
}

/// Stands for a reply that its caller has no room for.
pub(crate) fn no_room() -> Error {
    Error::Invalid("the reply is too large".into())
}

async fn attempt(txn: &mut Transaction<SimCaller>, script: &str) -> Result<String, Error> {
    let mut seen = Vec::new();
    for word in script.split(' ') {
        if let Some(millis) = word.strip_prefix('@') {
            txn.caller().sleep(ms(millis.parse().expect("a number"))).await;
            continue;
        }
        let step = word.split_once('+').map_or_else(|| read(word), |(key, it)| append(key, it));
        seen.extend(found(txn.run([step].into()).await?)?);
    }
    let reply = seen.join("|");
    txn.commit(Default::default(), Some(reply.clone().into())).await?;
    Ok(reply)
}

pub(crate) async fn serve(caller: SimCaller, job: Job) {
    let mut txn = Transaction::take_over(caller, &job);
    match attempt(&mut txn, &text(Some(&job.request))).await {
        Ok(_) | Err(Error::Conflict | Error::OutcomeUnknown | Error::Stopped) => {}
        Err(_) => txn.give_up(FAILED.into()),
    }
}

/// Has the owner of a script's first key run it, or runs it here if that owner takes no jobs.
pub async fn run_script(caller: SimCaller, script: &str) -> Result<Vec<String>, Error> {
    let first = Bytes::from(script.split([' ', '+']).next().unwrap_or_default().to_owned());
    let mut txn = Transaction::new(caller, Mode::Exclusive);
    loop {
        let reply = match txn.forward(std::slice::from_ref(&first), script.to_owned().into()).await
        {
            Ok(Reply::Ran(reply)) if reply == FAILED => Err(Error::Invalid("a job failed".into())),
            Ok(Reply::Ran(reply)) => Ok(text(Some(&reply))),
            Ok(Reply::Again) => attempt(&mut txn, script).await,
            Ok(other) => panic!("{other:?} answered a forwarded transaction"),
            Err(error) => Err(error),
        };
        match reply {
            Err(Error::Conflict) => txn.retry()?,
            reply => return Ok(reply?.split('|').map(String::from).collect()),
        }
    }
}
