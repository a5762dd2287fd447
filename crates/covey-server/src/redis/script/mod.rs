//! `EVAL` and `SCRIPT`: Lua scripts, run inside a transaction on threads of their own.

#[cfg(feature = "lua")]
mod lua;
mod source;

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

pub(crate) use self::source::Script;
use self::source::{Library, Source};
use super::commands::all_partitions::flush_mode;
use super::commands::table::{Command, Control, Run};
use super::error::{CommandError, Outcome};
use super::execute::transaction::Transaction;
use super::resp::argument::{integer, lower};
use super::resp::request::Args;
use super::resp::value::Value;

/// The most scripts that run at once. Each has a thread, on which it also waits for its reads.
const THREADS: usize = 16;

#[cfg(not(feature = "lua"))]
mod lua {
    use super::{CommandError, Outcome, Script, Source, Transaction};

    const ABSENT: CommandError =
        CommandError::refused("ERR this covey was built without its `lua` feature");

    pub(super) fn check(_: &Source) -> Outcome<()> {
        Err(ABSENT)
    }

    pub(super) fn run(_: &Script, transaction: Transaction) -> Outcome<(Transaction, Outcome)> {
        Ok((transaction, Err(ABSENT)))
    }
}

/// A node's scripts.
pub(crate) struct Scripts {
    library: Mutex<Library>,
    threads: Arc<Semaphore>,
}

impl Scripts {
    pub(crate) fn new() -> Self {
        Self { library: Mutex::default(), threads: Arc::new(Semaphore::new(THREADS)) }
    }

    /// Reads the arguments of `EVAL` or one of its variants.
    pub(crate) fn prepare(&self, command: &Command, args: Args) -> Outcome<Script> {
        let key_count = usize::try_from(integer(&args[1])?)
            .map_err(|_| CommandError::err("Number of keys can't be negative"))?;
        if key_count > args.len() - 2 {
            return Err(CommandError::err("Number of keys can't be greater than number of args"));
        }
        let source = match command.run {
            Run::Control(Control::Eval) => self.library.lock().add(Source::new(&args[0])?),
            _ => {
                let source = self.library.lock().find(&args[0]);
                source.ok_or(CommandError::refused("NOSCRIPT No matching script."))?
            }
        };
        Ok(Script { source, args, key_count, writes: command.writes })
    }

    /// Runs `script` in `transaction`, and hands that back with the script's reply.
    pub(crate) async fn run(
        &self,
        script: &Arc<Script>,
        transaction: Transaction,
    ) -> Outcome<(Transaction, Outcome)> {
        let script = script.clone();
        self.on_thread(move || lua::run(&script, transaction)).await
    }

    /// `SCRIPT`.
    pub(crate) async fn manage(&self, args: &[Bytes]) -> Outcome {
        match (&*lower(&args[0]), &args[1..]) {
            (b"load", [text]) => {
                let source = Source::new(text)?;
                let source = self.on_thread(move || lua::check(&source).map(|()| source)).await?;
                Ok(self.library.lock().add(source).sha.clone().into())
            }
            (b"exists", shas @ [_, ..]) => {
                let library = self.library.lock();
                Ok(Value::array(shas.iter().map(|sha| library.find(sha).is_some())))
            }
            (b"flush", mode) => {
                flush_mode(mode)?;
                *self.library.lock() = Library::default();
                Ok(Value::OK)
            }
            (b"kill", []) => {
                Err(CommandError::refused("NOTBUSY A script ends by itself at its time limit."))
            }
            _ => Err(CommandError::subcommand(&args[0])),
        }
    }

    async fn on_thread<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Outcome<T> + Send + 'static,
    ) -> Outcome<T> {
        let permit = self.threads.clone().acquire_owned().await;
        let finished = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            work()
        });
        finished.await.unwrap_or(Err(CommandError::aborted("ERR the script's thread stopped")))
    }
}
