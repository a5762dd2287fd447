//! What the table says of each command, and finding a request's.

use std::sync::LazyLock;

use ahash::AHashMap;
use bytes::Bytes;
use futures_util::future::BoxFuture;

use self::Keys::{AfterSubcommand, Counted, Every, First, StoredAndCounted};
use super::server::unsupported;
use super::table::COMMANDS;
use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::execute::plan::Handler;
use crate::redis::execute::survey::Survey;
use crate::redis::push::topics::Scheme;
use crate::redis::resp::argument::{lower, parse_integer};
use crate::redis::resp::request::{Args, Request};
use crate::redis::state::Session;

/// A command that visits every partition.
pub(crate) type WideHandler = fn(Survey, Args) -> BoxFuture<'static, Outcome>;

/// A command about the connection or the node.
pub(crate) type LocalHandler = fn(&mut Session, &[Bytes]) -> Outcome;

pub(crate) struct Command {
    pub(crate) name: &'static str,
    /// How many words it has, with its name. Below 0, the fewest that it may have.
    pub(crate) arity: i64,
    pub(crate) writes: bool,
    pub(crate) keys: Keys,
    pub(crate) run: Run,
    /// What a hash command does instead when its key is the name of a declared cache.
    pub(crate) on_cache: Option<OnCache>,
    /// What another command does with such a name, which stands for all of the cache's entries.
    pub(crate) on_whole_cache: Option<WideHandler>,
    /// Whether uses on different fields of one hash may run in any order.
    pub(crate) by_field: bool,
    /// Whether it may touch a key that `keys` does not find.
    pub(crate) may_stray: bool,
}

/// Which of a command's arguments are keys.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keys {
    /// The first few.
    First(usize),
    /// One in each group of this size.
    Every(usize),
    /// One in each group of size `step`, after the count that is at `at`.
    Counted { at: usize, step: usize },
    /// The first, and those after the count that follows it.
    StoredAndCounted,
    /// The second, if there is one.
    AfterSubcommand,
}

#[derive(Clone, Copy)]
pub(crate) enum Run {
    Keyed(Handler),
    Wide(WideHandler),
    Local(LocalHandler),
    Publish(Scheme),
    Control(Control),
}

#[derive(Clone, Copy)]
pub(crate) enum OnCache {
    /// Another command, on the arguments after the cache's name. These of them become entries' keys.
    Entries(Handler, Keys),
    Wide(WideHandler),
}

/// The commands that the connection runs itself.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Control {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Select,
    Reset,
    Quit,
    Eval,
    EvalSha,
    Script,
    Describe,
    Config,
    Subscribe(Scheme),
    Unsubscribe(Scheme),
}

pub(super) const fn read(name: &'static str, arity: i64, run: Run) -> Command {
    Command {
        name,
        arity,
        writes: false,
        keys: First(1),
        run,
        on_cache: None,
        on_whole_cache: None,
        by_field: false,
        may_stray: false,
    }
}

pub(super) const fn write(name: &'static str, arity: i64, run: Run) -> Command {
    Command { writes: true, ..read(name, arity, run) }
}

pub(super) const fn keyless(name: &'static str, arity: i64, run: Run) -> Command {
    read(name, arity, run).keys(First(0))
}

pub(super) const fn control(name: &'static str, arity: i64, control: Control) -> Command {
    keyless(name, arity, Run::Control(control))
}

impl Command {
    pub(super) const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    pub(super) const fn on_cache(self, instead: OnCache) -> Self {
        Self { on_cache: Some(instead), ..self }
    }

    pub(super) const fn on_whole_cache(self, handler: WideHandler) -> Self {
        Self { on_whole_cache: Some(handler), ..self }
    }

    pub(super) const fn by_field(self) -> Self {
        Self { by_field: true, ..self }
    }

    pub(super) const fn may_stray(self) -> Self {
        Self { may_stray: true, ..self }
    }

    pub(crate) fn named(name: &[u8]) -> Option<&'static Self> {
        static BY_NAME: LazyLock<AHashMap<&[u8], &Command>> = LazyLock::new(|| {
            COMMANDS.iter().map(|command| (command.name.as_bytes(), command)).collect()
        });
        BY_NAME.get(&*lower(name)).copied()
    }

    /// The command that `request` names, if it has the right number of arguments.
    /// A client often repeats its `last` command, and to compare is cheaper than to look up.
    pub(crate) fn of(request: &Request, last: Option<&'static Self>) -> Outcome<&'static Self> {
        let repeated = last.filter(|last| request.name.eq_ignore_ascii_case(last.name.as_bytes()));
        let command =
            repeated.or_else(|| Self::named(&request.name)).ok_or_else(|| unknown(request))?;
        let words = request.args.len() as i64 + 1;
        let fits = if command.arity < 0 { words >= -command.arity } else { words == command.arity };
        if fits { Ok(command) } else { Err(CommandError::arity(command.name)) }
    }
}

fn unknown(Request { name, args }: &Request) -> CommandError {
    unsupported::refusal(name).unwrap_or_else(|| {
        let args: String = args.iter().take(3).map(|arg| format!("'{}' ", quote(arg))).collect();
        CommandError::err(format_args!(
            "unknown command '{}', with args beginning with: {args}",
            quote(name)
        ))
    })
}

impl Keys {
    /// Where the keys are among `args`. There are none if their count is wrong.
    pub(crate) fn places(self, args: &[Bytes]) -> impl ExactSizeIterator<Item = usize> + use<> {
        let counted = |at: usize| parse_integer(&args[at]).and_then(|it| usize::try_from(it).ok());
        // Between its first key and its second, it passes over `gap` more words.
        let (first, count, step, gap) = match self {
            First(count) => (0, count, 1, 0),
            Every(step) => (0, args.len().div_ceil(step), step, 0),
            Counted { at, step } => (at + 1, counted(at).unwrap_or(0), step, 0),
            StoredAndCounted => (0, counted(1).map_or(0, |count| count + 1), 1, 1),
            AfterSubcommand => (1, 1, 1, 0),
        };
        let end = count.saturating_mul(step).saturating_add(first + gap);
        let fits = end <= args.len() || matches!(self, Every(_));
        (0..if fits { count } else { 0 }).map(move |nth| first + nth * step + gap * nth.min(1))
    }

    pub(crate) fn among(self, args: &[Bytes]) -> impl ExactSizeIterator<Item = &Bytes> {
        self.places(args).map(|at| &args[at])
    }
}
