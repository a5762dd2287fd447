//! Turns a command into jobs on keys. This is where a declared cache stands in for a hash.

use bytes::Bytes;
use covey::raw::{Content, Op, Query, Raw, Reply};

use super::keyspace::{Handler, Keyspace, is_cache};
use super::merge::{Merge, Parts};
use super::transaction::Transaction;
use crate::redis::commands::hashes;
use crate::redis::commands::table::{Command, Keys, Run, WideHandler};
use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::resp::request::Args;

/// Something that is done atomically.
pub(crate) struct Job {
    pub(crate) handler: Handler,
    pub(crate) args: Args,
    pub(crate) keys: Keys,
    /// Whether it concerns only the field that its second argument names.
    pub(crate) one_field: bool,
}

pub(crate) enum Work {
    Job(Job),
    Wide(WideHandler, Args),
}

pub(crate) enum Plan {
    One(Work),
    Each(Merge, Vec<Work>),
}

impl Plan {
    /// Plans a command as it applies to ordinary keys.
    pub(crate) fn new(raw: &Raw, command: &Command, args: Args) -> Outcome<Self> {
        let whole_cache = |key: &Bytes| command.on_whole_cache.filter(|_| is_cache(raw, key));
        match command.run {
            Run::Once(handler) => Ok(Self::One(match args.first().and_then(whole_cache) {
                Some(handler) => Work::Wide(handler, args),
                None => Work::Job(Job::new(command, handler, args)),
            })),
            Run::Each(size, handler, merge) => {
                let parts =
                    groups(command, &args, size)?.map(|group| match whole_cache(&group[0]) {
                        Some(handler) => Work::Wide(handler, group),
                        None => on_one_key(handler, group),
                    });
                Ok(Self::Each(merge, parts.collect()))
            }
            Run::Wide(handler) => Ok(Self::One(Work::Wide(handler, args))),
            Run::Local(_) | Run::Control(_) => {
                Err(CommandError::err("This command is not allowed from a script"))
            }
        }
    }

    /// Plans a hash command whose first argument is a declared cache.
    fn on_cache(raw: &Raw, command: &Command, args: Args) -> Outcome<Self> {
        let on_entry = |handler, mut group: Args| {
            group[0] = [&args[0][..], b":", &group[0]].concat().into();
            on_one_key(handler, group)
        };
        match command.on_cache {
            Some(Run::Once(handler)) => Ok(Self::One(on_entry(handler, args[1..].into()))),
            Some(Run::Each(size, handler, merge)) => {
                let fields = match command.name {
                    "hgetdel" => hashes::counted_fields(&args[1..])?,
                    _ => &args[1..],
                };
                let parts = groups(command, fields, size)?.map(|group| on_entry(handler, group));
                Ok(Self::Each(merge, parts.collect()))
            }
            Some(Run::Wide(handler)) => Ok(Self::One(Work::Wide(handler, args))),
            _ => Self::new(raw, command, args),
        }
    }

    fn work(&self) -> &[Work] {
        match self {
            Self::One(work) => std::slice::from_ref(work),
            Self::Each(_, parts) => parts,
        }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.work().iter().filter_map(|work| work.job().ok()).flat_map(Job::keys)
    }

    /// Fails if it visits every partition, which no transaction can.
    pub(crate) fn check_keyed(&self) -> Outcome<()> {
        self.work().iter().try_for_each(|work| work.job().map(drop))
    }

    pub(crate) async fn run_in(&self, transaction: &mut Transaction) -> Outcome {
        match self {
            Self::One(work) => work.job()?.run_in(transaction).await,
            Self::Each(merge, work) => {
                let mut parts = Parts::default();
                for work in work {
                    parts.add(*merge, Ok(work.job()?.run_in(transaction).await?));
                }
                parts.finish(*merge)
            }
        }
    }
}

impl Work {
    fn job(&self) -> Outcome<&Job> {
        match self {
            Self::Job(job) => Ok(job),
            Self::Wide(..) => Err(CommandError::refused(
                "CROSSSLOT a command that visits every slot cannot be part of a transaction or a script",
            )),
        }
    }
}

impl Job {
    pub(crate) fn new(command: &Command, handler: Handler, args: Args) -> Self {
        Self { handler, one_field: command.by_field && args.len() <= 3, args, keys: command.keys }
    }

    pub(crate) fn keys(&self) -> impl Iterator<Item = &Bytes> {
        self.keys.among(&self.args)
    }

    pub(crate) fn run(&self, keyspace: &mut dyn Keyspace) -> Outcome {
        (self.handler)(keyspace, &self.args)
    }

    async fn run_in(&self, transaction: &mut Transaction) -> Outcome {
        transaction.run(self.handler, &self.args).await
    }
}

fn on_one_key(handler: Handler, args: Args) -> Work {
    Work::Job(Job { handler, args, keys: Keys::First(1), one_field: false })
}

fn groups(command: &Command, args: &[Bytes], size: usize) -> Outcome<impl Iterator<Item = Args>> {
    if !args.len().is_multiple_of(size) {
        return Err(CommandError::arity(command.name));
    }
    Ok(args.chunks(size).map(Args::from))
}

/// Finds the hash commands that address a declared cache, for one connection or script.
#[derive(Default)]
pub(crate) struct Caches {
    /// Names with no hash behind them. None can appear once the name is declared.
    vetted: ahash::AHashSet<Bytes>,
}

impl Caches {
    /// Whether [`Self::plan`] is needed, rather than [`Plan::new`].
    pub(crate) fn concern(raw: &Raw, command: &Command, args: &[Bytes]) -> bool {
        command.on_cache.is_some() && (is_cache(raw, &args[0]) || raw.view().is_none())
    }

    pub(crate) fn is_vetted(&self, name: &Bytes) -> bool {
        self.vetted.contains(name)
    }

    /// Refuses the command while the cache would hide a hash of the same name.
    pub(crate) async fn plan(&mut self, raw: &Raw, command: &Command, args: Args) -> Outcome<Plan> {
        let name = &args[0];
        if !self.is_vetted(name) {
            // On a node that is starting, this also waits for the list of caches.
            let reply = raw.call(Op::Inspect { key: name.clone(), query: Query::Head }).await?;
            if !is_cache(raw, name) {
                return Plan::new(raw, command, args);
            }
            let Reply::Entry(lookup) = reply else { return Err(CommandError::instead(&reply)) };
            if lookup.found.is_some_and(|found| matches!(found.content, Content::Hash { .. })) {
                return Err(hidden(name));
            }
            self.vetted.insert(Bytes::copy_from_slice(name));
        }
        Plan::on_cache(raw, command, args)
    }
}

fn hidden(name: &[u8]) -> CommandError {
    CommandError::err(format_args!(
        "'{0}' is a declared cache, and also a hash from before that; \
         keep the hash with RENAME {0} {{{0}}}:old, or remove it with DEL {0}",
        quote(name)
    ))
}
