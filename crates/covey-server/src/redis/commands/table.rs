//! Every command, with its arity, its keys and its handler.

use std::sync::LazyLock;

use ahash::AHashMap;
use bytes::Bytes;
use covey::raw::Raw;
use futures_util::future::BoxFuture;

use super::server::{client, cluster, info, unsupported};
use super::strings::lcs;
use super::{all_partitions, hashes, keys, strings};
use crate::redis::error::{CommandError, Outcome, SYNTAX, quote};
use crate::redis::execute::keyspace::Handler;
use crate::redis::execute::merge::Merge;
use crate::redis::resp::argument::{integer, lower};
use crate::redis::resp::request::{Args, Request};
use crate::redis::state::Session;

/// A command that visits every partition.
pub(crate) type WideHandler = fn(Raw, Args) -> BoxFuture<'static, Outcome>;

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
    pub(crate) on_cache: Option<Run>,
    /// What another command does with such a name, which stands for all of the cache's entries.
    pub(crate) on_whole_cache: Option<WideHandler>,
    /// Whether uses on different fields of one hash may run in any order.
    pub(crate) by_field: bool,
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
}

#[derive(Clone, Copy)]
pub(crate) enum Run {
    /// Once, atomically.
    Once(Handler),
    /// Once for each group of this many arguments, wherever its key lives.
    Each(usize, Handler, Merge),
    Wide(WideHandler),
    Local(LocalHandler),
    Control(Control),
}

/// The commands that run, or describe, other commands.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Control {
    Multi,
    Exec,
    Discard,
    Watch,
    Unwatch,
    Reset,
    Quit,
    Eval,
    EvalSha,
    Script,
    Describe,
}

use Control::*;
use Keys::{Counted, Every, First};
use Merge::{Changed, Done, Found, List, Taken};
use Run::{Each, Once, Wide};

macro_rules! boxed {
    ($handler:path) => {
        |raw, args| Box::pin($handler(raw, args))
    };
}

const SCRIPT_KEYS: Keys = Counted { at: 1, step: 1 };

pub(crate) static COMMANDS: &[Command] = &[
    read("get", 2, Once(strings::get)),
    read("mget", -2, Each(1, strings::get_or_nil, List)).keys(Every(1)),
    read("strlen", 2, Once(strings::strlen)),
    read("getrange", 4, Once(strings::getrange)),
    read("substr", 4, Once(strings::getrange)),
    read("lcs", -3, Once(lcs::lcs)).keys(First(2)),
    write("set", -3, Once(strings::set)),
    write("setnx", 3, Once(strings::setnx)),
    write("setex", 4, Once(strings::setex)),
    write("psetex", 4, Once(strings::psetex)),
    write("getset", 3, Once(strings::getset)),
    write("getdel", 2, Once(strings::getdel)),
    write("getex", -2, Once(strings::getex)),
    write("delifeq", 3, Once(strings::delifeq)),
    write("mset", -3, Each(2, strings::put, Done)).keys(Every(2)),
    write("msetnx", -3, Once(strings::msetnx)).keys(Every(2)),
    write("msetex", -4, Once(strings::msetex)).keys(Counted { at: 0, step: 2 }),
    write("append", 3, Once(strings::append)),
    write("setrange", 4, Once(strings::setrange)),
    write("incr", 2, Once(strings::incr)),
    write("decr", 2, Once(strings::decr)),
    write("incrby", 3, Once(strings::incrby)),
    write("decrby", 3, Once(strings::decrby)),
    write("incrbyfloat", 3, Once(strings::incrbyfloat)),
    read("hget", 3, Once(hashes::hget)).by_field().on_cache(Once(strings::get)),
    read("hmget", -3, Once(hashes::hmget)).on_cache(Each(1, strings::get_or_nil, List)),
    read("hexists", 3, Once(hashes::hexists)).by_field().on_cache(Once(keys::exists)),
    read("hstrlen", 3, Once(hashes::hstrlen)).by_field().on_cache(Once(strings::strlen)),
    read("hlen", 2, Once(hashes::hlen)).on_cache(Wide(boxed!(all_partitions::hlen))),
    read("hgetall", 2, Once(hashes::hgetall)).on_cache(Wide(boxed!(all_partitions::hgetall))),
    read("hkeys", 2, Once(hashes::hkeys)).on_cache(Wide(boxed!(all_partitions::hkeys))),
    read("hvals", 2, Once(hashes::hvals)).on_cache(Wide(boxed!(all_partitions::hvals))),
    read("hrandfield", -2, Once(hashes::hrandfield))
        .on_cache(Wide(boxed!(all_partitions::hrandfield))),
    read("hscan", -3, Once(hashes::hscan)).on_cache(Wide(boxed!(all_partitions::hscan))),
    write("hset", -4, Once(hashes::hset)).by_field().on_cache(Each(2, strings::put, Changed)),
    write("hmset", -4, Once(hashes::hmset)).by_field().on_cache(Each(2, strings::put, Done)),
    write("hsetnx", 4, Once(hashes::hsetnx)).on_cache(Once(strings::setnx)),
    write("hdel", -3, Once(hashes::hdel)).on_cache(Each(1, keys::del, Changed)),
    write("hgetdel", -5, Once(hashes::hgetdel)).on_cache(Each(1, strings::getdel, Taken)),
    write("hincrby", 4, Once(hashes::hincrby)).on_cache(Once(strings::incrby)),
    write("hincrbyfloat", 4, Once(hashes::hincrbyfloat)).on_cache(Once(strings::incrbyfloat)),
    write("del", -2, Each(1, keys::del, Changed))
        .keys(Every(1))
        .on_whole_cache(boxed!(all_partitions::del)),
    write("unlink", -2, Each(1, keys::del, Changed))
        .keys(Every(1))
        .on_whole_cache(boxed!(all_partitions::del)),
    read("exists", -2, Each(1, keys::exists, Found))
        .keys(Every(1))
        .on_whole_cache(boxed!(all_partitions::exists)),
    read("touch", -2, Each(1, keys::touch, Found)).keys(Every(1)),
    read("type", 2, Once(keys::kind)).on_whole_cache(boxed!(all_partitions::kind)),
    write("rename", 3, Once(keys::rename)).keys(First(2)),
    write("renamenx", 3, Once(keys::renamenx)).keys(First(2)),
    write("expire", -3, Once(keys::expire)),
    write("pexpire", -3, Once(keys::pexpire)),
    write("expireat", -3, Once(keys::expireat)),
    write("pexpireat", -3, Once(keys::pexpireat)),
    write("persist", 2, Once(keys::persist)),
    read("ttl", 2, Once(keys::ttl)),
    read("pttl", 2, Once(keys::pttl)),
    read("expiretime", 2, Once(keys::expiretime)),
    read("pexpiretime", 2, Once(keys::pexpiretime)),
    keyless("scan", -2, Wide(boxed!(all_partitions::scan))),
    keyless("keys", 2, Wide(boxed!(all_partitions::keys))),
    keyless("dbsize", 1, Wide(boxed!(all_partitions::dbsize))),
    write("flushdb", -1, Wide(boxed!(all_partitions::flush))).keys(First(0)),
    write("flushall", -1, Wide(boxed!(all_partitions::flush))).keys(First(0)),
    control("multi", 1, Multi),
    control("exec", 1, Exec),
    control("discard", 1, Discard),
    control("watch", -2, Watch).keys(Every(1)),
    control("unwatch", 1, Unwatch),
    write("eval", -3, Run::Control(Eval)).keys(SCRIPT_KEYS),
    write("evalsha", -3, Run::Control(EvalSha)).keys(SCRIPT_KEYS),
    control("eval_ro", -3, Eval).keys(SCRIPT_KEYS),
    control("evalsha_ro", -3, EvalSha).keys(SCRIPT_KEYS),
    control("script", -2, Script),
    control("command", -1, Describe),
    control("reset", 1, Reset),
    control("quit", -1, Quit),
    keyless("ping", -1, Once(client::ping)),
    keyless("echo", 2, Once(client::echo)),
    keyless("time", 1, Once(client::time)),
    keyless("select", 2, Once(client::select)),
    keyless("hello", -1, Run::Local(client::hello)),
    keyless("auth", -2, Run::Local(client::auth)),
    keyless("client", -2, Run::Local(client::client)),
    keyless("info", -1, Run::Local(info::info)),
    keyless("config", -2, Run::Local(info::config)),
    keyless("cluster", -2, Run::Local(cluster::cluster)),
    keyless("readonly", 1, Once(cluster::accept)),
    keyless("readwrite", 1, Once(cluster::accept)),
    keyless("asking", 1, Once(cluster::accept)),
];

const fn read(name: &'static str, arity: i64, run: Run) -> Command {
    Command {
        name,
        arity,
        writes: false,
        keys: First(1),
        run,
        on_cache: None,
        on_whole_cache: None,
        by_field: false,
    }
}

const fn write(name: &'static str, arity: i64, run: Run) -> Command {
    Command { writes: true, ..read(name, arity, run) }
}

const fn keyless(name: &'static str, arity: i64, run: Run) -> Command {
    read(name, arity, run).keys(First(0))
}

const fn control(name: &'static str, arity: i64, control: Control) -> Command {
    keyless(name, arity, Run::Control(control))
}

impl Command {
    const fn keys(self, keys: Keys) -> Self {
        Self { keys, ..self }
    }

    const fn on_cache(self, run: Run) -> Self {
        Self { on_cache: Some(run), ..self }
    }

    const fn on_whole_cache(self, handler: WideHandler) -> Self {
        Self { on_whole_cache: Some(handler), ..self }
    }

    const fn by_field(self) -> Self {
        Self { by_field: true, ..self }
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
    /// The keys among `args`. There are none if their count is wrong.
    pub(crate) fn among(self, args: &[Bytes]) -> impl Iterator<Item = &Bytes> {
        let (groups, step) = match self {
            First(count) => (args.get(..count), 1),
            Every(step) => (Some(args), step),
            Counted { at, step } => (counted(&args[at..], step).ok(), step),
        };
        groups.unwrap_or_default().iter().step_by(step)
    }
}

fn counted(args: &[Bytes], step: usize) -> Outcome<&[Bytes]> {
    let count = usize::try_from(integer(&args[0])?).map_err(|_| SYNTAX)?;
    args[1..].get(..count.saturating_mul(step)).ok_or(SYNTAX)
}
