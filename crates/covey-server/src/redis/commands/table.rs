//! Every command, with its arity, its keys and its handler.

use std::sync::LazyLock;

use ahash::AHashMap;
use bytes::Bytes;
use futures_util::future::BoxFuture;

use super::collections::{combine, hashes, lists, ranges, sample, sets, sort, sorted_sets};
use super::server::{client, cluster, info, unsupported};
use super::{all_partitions, keys, lcs, lifetimes, relocate, strings};
use crate::redis::error::{CommandError, Outcome, quote};
use crate::redis::execute::plan::Handler;
use crate::redis::execute::survey::Survey;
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
    Control(Control),
}

#[derive(Clone, Copy)]
pub(crate) enum OnCache {
    /// Another command, on the arguments after the cache's name. These of them become entries' keys.
    Entries(Handler, Keys),
    Wide(WideHandler),
}

/// The commands that run, or describe, other commands.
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
}

use Control::*;
use Keys::{AfterSubcommand, Counted, Every, First, StoredAndCounted};
use OnCache::Entries;
use Run::{Keyed, Wide};

macro_rules! boxed {
    ($handler:path) => {
        |all, args| Box::pin($handler(all, args))
    };
}

const COUNTED: Keys = Counted { at: 0, step: 1 };
const SCRIPT_KEYS: Keys = Counted { at: 1, step: 1 };

pub(crate) static COMMANDS: &[Command] = &[
    read("get", 2, Keyed(strings::get)),
    read("mget", -2, Keyed(strings::mget)).keys(Every(1)),
    read("strlen", 2, Keyed(strings::strlen)),
    read("getrange", 4, Keyed(strings::getrange)),
    read("substr", 4, Keyed(strings::getrange)),
    read("lcs", -3, Keyed(lcs::lcs)).keys(First(2)),
    write("set", -3, Keyed(strings::set)),
    write("setnx", 3, Keyed(strings::setnx)),
    write("setex", 4, Keyed(strings::setex)),
    write("psetex", 4, Keyed(strings::psetex)),
    write("getset", 3, Keyed(strings::getset)),
    write("getdel", 2, Keyed(strings::getdel)),
    write("getex", -2, Keyed(strings::getex)),
    write("delifeq", 3, Keyed(strings::delifeq)),
    write("mset", -3, Keyed(strings::mset)).keys(Every(2)),
    write("msetnx", -3, Keyed(strings::msetnx)).keys(Every(2)),
    write("msetex", -4, Keyed(strings::msetex)).keys(Counted { at: 0, step: 2 }),
    write("append", 3, Keyed(strings::append)),
    write("setrange", 4, Keyed(strings::setrange)),
    write("incr", 2, Keyed(strings::incr)),
    write("decr", 2, Keyed(strings::decr)),
    write("incrby", 3, Keyed(strings::incrby)),
    write("decrby", 3, Keyed(strings::decrby)),
    write("incrbyfloat", 3, Keyed(strings::incrbyfloat)),
    read("hget", 3, Keyed(hashes::hget)).by_field().on_cache(Entries(strings::get, First(1))),
    read("hmget", -3, Keyed(hashes::hmget)).on_cache(Entries(strings::mget, Every(1))),
    read("hexists", 3, Keyed(hashes::hexists)).by_field().on_cache(Entries(keys::exists, First(1))),
    read("hstrlen", 3, Keyed(hashes::hstrlen))
        .by_field()
        .on_cache(Entries(strings::strlen, First(1))),
    read("hlen", 2, Keyed(hashes::hlen)).on_cache(OnCache::Wide(boxed!(all_partitions::hlen))),
    read("hgetall", 2, Keyed(hashes::hgetall))
        .on_cache(OnCache::Wide(boxed!(all_partitions::hgetall))),
    read("hkeys", 2, Keyed(hashes::hkeys)).on_cache(OnCache::Wide(boxed!(all_partitions::hkeys))),
    read("hvals", 2, Keyed(hashes::hvals)).on_cache(OnCache::Wide(boxed!(all_partitions::hvals))),
    read("hrandfield", -2, Keyed(sample::hrandfield))
        .on_cache(OnCache::Wide(boxed!(all_partitions::hrandfield))),
    read("hscan", -3, Keyed(hashes::hscan)).on_cache(OnCache::Wide(boxed!(all_partitions::hscan))),
    write("hset", -4, Keyed(hashes::hset))
        .by_field()
        .on_cache(Entries(strings::put_each, Every(2))),
    write("hmset", -4, Keyed(hashes::hmset)).by_field().on_cache(Entries(strings::mset, Every(2))),
    write("hsetnx", 4, Keyed(hashes::hsetnx)).on_cache(Entries(strings::setnx, First(1))),
    write("hdel", -3, Keyed(hashes::hdel)).on_cache(Entries(keys::del, Every(1))),
    write("hgetdel", -5, Keyed(hashes::hgetdel)).on_cache(Entries(strings::take_each, Every(1))),
    write("hincrby", 4, Keyed(hashes::hincrby)).on_cache(Entries(strings::incrby, First(1))),
    write("hincrbyfloat", 4, Keyed(hashes::hincrbyfloat))
        .on_cache(Entries(strings::incrbyfloat, First(1))),
    write("sadd", -3, Keyed(sets::sadd)),
    write("srem", -3, Keyed(sets::srem)),
    read("scard", 2, Keyed(sets::scard)),
    read("sismember", 3, Keyed(sets::sismember)),
    read("smismember", -3, Keyed(sets::smismember)),
    read("smembers", 2, Keyed(sets::smembers)),
    write("spop", -2, Keyed(sets::spop)),
    write("smove", 4, Keyed(sets::smove)).keys(First(2)),
    read("sscan", -3, Keyed(sets::sscan)),
    read("srandmember", -2, Keyed(sample::srandmember)),
    read("sunion", -2, Keyed(combine::sunion)).keys(Every(1)),
    read("sinter", -2, Keyed(combine::sinter)).keys(Every(1)),
    read("sdiff", -2, Keyed(combine::sdiff)).keys(Every(1)),
    write("sunionstore", -3, Keyed(combine::sunionstore)).keys(Every(1)),
    write("sinterstore", -3, Keyed(combine::sinterstore)).keys(Every(1)),
    write("sdiffstore", -3, Keyed(combine::sdiffstore)).keys(Every(1)),
    read("sintercard", -3, Keyed(combine::sintercard)).keys(COUNTED),
    write("zadd", -4, Keyed(sorted_sets::zadd)),
    write("zincrby", 4, Keyed(sorted_sets::zincrby)),
    write("zrem", -3, Keyed(sorted_sets::zrem)),
    read("zcard", 2, Keyed(sorted_sets::zcard)),
    read("zscore", 3, Keyed(sorted_sets::zscore)),
    read("zmscore", -3, Keyed(sorted_sets::zmscore)),
    read("zrank", -3, Keyed(sorted_sets::zrank)),
    read("zrevrank", -3, Keyed(sorted_sets::zrevrank)),
    write("zpopmin", -2, Keyed(sorted_sets::zpopmin)),
    write("zpopmax", -2, Keyed(sorted_sets::zpopmax)),
    write("zmpop", -4, Keyed(sorted_sets::zmpop)).keys(COUNTED),
    read("zscan", -3, Keyed(sorted_sets::zscan)),
    read("zrandmember", -2, Keyed(sample::zrandmember)),
    read("zrange", -4, Keyed(ranges::zrange)),
    read("zrevrange", -4, Keyed(ranges::zrevrange)),
    read("zrangebyscore", -4, Keyed(ranges::zrangebyscore)),
    read("zrevrangebyscore", -4, Keyed(ranges::zrevrangebyscore)),
    read("zrangebylex", -4, Keyed(ranges::zrangebylex)),
    read("zrevrangebylex", -4, Keyed(ranges::zrevrangebylex)),
    write("zrangestore", -5, Keyed(ranges::zrangestore)).keys(First(2)),
    read("zcount", 4, Keyed(ranges::zcount)),
    read("zlexcount", 4, Keyed(ranges::zlexcount)),
    write("zremrangebyrank", 4, Keyed(ranges::zremrangebyrank)),
    write("zremrangebyscore", 4, Keyed(ranges::zremrangebyscore)),
    write("zremrangebylex", 4, Keyed(ranges::zremrangebylex)),
    read("zunion", -3, Keyed(combine::zunion)).keys(COUNTED),
    read("zinter", -3, Keyed(combine::zinter)).keys(COUNTED),
    read("zdiff", -3, Keyed(combine::zdiff)).keys(COUNTED),
    write("zunionstore", -4, Keyed(combine::zunionstore)).keys(StoredAndCounted),
    write("zinterstore", -4, Keyed(combine::zinterstore)).keys(StoredAndCounted),
    write("zdiffstore", -4, Keyed(combine::zdiffstore)).keys(StoredAndCounted),
    read("zintercard", -3, Keyed(combine::zintercard)).keys(COUNTED),
    write("lpush", -3, Keyed(lists::lpush)),
    write("rpush", -3, Keyed(lists::rpush)),
    write("lpushx", -3, Keyed(lists::lpushx)),
    write("rpushx", -3, Keyed(lists::rpushx)),
    write("lpop", -2, Keyed(lists::lpop)),
    write("rpop", -2, Keyed(lists::rpop)),
    write("lmpop", -4, Keyed(lists::lmpop)).keys(COUNTED),
    read("llen", 2, Keyed(lists::llen)),
    read("lrange", 4, Keyed(lists::lrange)),
    read("lindex", 3, Keyed(lists::lindex)),
    write("lset", 4, Keyed(lists::lset)),
    write("linsert", 5, Keyed(lists::linsert)),
    write("ltrim", 4, Keyed(lists::ltrim)),
    write("lrem", 4, Keyed(lists::lrem)),
    read("lpos", -3, Keyed(lists::lpos)),
    write("lmove", 5, Keyed(lists::lmove)).keys(First(2)),
    write("rpoplpush", 3, Keyed(lists::rpoplpush)).keys(First(2)),
    write("sort", -2, Keyed(sort::sort)).may_stray(),
    read("sort_ro", -2, Keyed(sort::sort_ro)).may_stray(),
    write("del", -2, Keyed(keys::del)).keys(Every(1)).on_whole_cache(boxed!(all_partitions::del)),
    write("unlink", -2, Keyed(keys::del))
        .keys(Every(1))
        .on_whole_cache(boxed!(all_partitions::del)),
    read("exists", -2, Keyed(keys::exists))
        .keys(Every(1))
        .on_whole_cache(boxed!(all_partitions::exists)),
    read("touch", -2, Keyed(keys::touch)).keys(Every(1)),
    read("type", 2, Keyed(keys::kind)).on_whole_cache(boxed!(all_partitions::kind)),
    write("rename", 3, Keyed(relocate::rename)).keys(First(2)),
    write("renamenx", 3, Keyed(relocate::renamenx)).keys(First(2)),
    write("move", 3, Keyed(relocate::transfer)).may_stray(),
    write("copy", -3, Keyed(relocate::copy)).keys(First(2)).may_stray(),
    read("memory", -2, Keyed(keys::memory)).keys(AfterSubcommand),
    write("expire", -3, Keyed(lifetimes::expire)),
    write("pexpire", -3, Keyed(lifetimes::pexpire)),
    write("expireat", -3, Keyed(lifetimes::expireat)),
    write("pexpireat", -3, Keyed(lifetimes::pexpireat)),
    write("persist", 2, Keyed(lifetimes::persist)),
    read("ttl", 2, Keyed(lifetimes::ttl)),
    read("pttl", 2, Keyed(lifetimes::pttl)),
    read("expiretime", 2, Keyed(lifetimes::expiretime)),
    read("pexpiretime", 2, Keyed(lifetimes::pexpiretime)),
    keyless("scan", -2, Wide(boxed!(all_partitions::scan))),
    keyless("keys", 2, Wide(boxed!(all_partitions::keys))),
    keyless("randomkey", 1, Wide(boxed!(all_partitions::randomkey))),
    keyless("dbsize", 1, Wide(boxed!(all_partitions::dbsize))),
    write("flushdb", -1, Wide(boxed!(all_partitions::flushdb))).keys(First(0)),
    write("flushall", -1, Wide(boxed!(all_partitions::flushall))).keys(First(0)),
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
    keyless("ping", -1, Keyed(client::ping)),
    keyless("echo", 2, Keyed(client::echo)),
    keyless("time", 1, Keyed(client::time)),
    keyless("select", 2, Run::Control(Select)),
    keyless("hello", -1, Run::Local(client::hello)),
    keyless("auth", -2, Run::Local(client::auth)),
    keyless("client", -2, Run::Local(client::client)),
    keyless("info", -1, Run::Local(info::info)),
    keyless("config", -2, Run::Local(info::config)),
    keyless("cluster", -2, Run::Local(cluster::cluster)),
    keyless("readonly", 1, Keyed(cluster::accept)),
    keyless("readwrite", 1, Keyed(cluster::accept)),
    keyless("asking", 1, Keyed(cluster::accept)),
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
        may_stray: false,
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

    const fn on_cache(self, instead: OnCache) -> Self {
        Self { on_cache: Some(instead), ..self }
    }

    const fn on_whole_cache(self, handler: WideHandler) -> Self {
        Self { on_whole_cache: Some(handler), ..self }
    }

    const fn by_field(self) -> Self {
        Self { by_field: true, ..self }
    }

    const fn may_stray(self) -> Self {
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
