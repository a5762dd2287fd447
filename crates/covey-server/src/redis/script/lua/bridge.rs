//! The `redis` table of a script, and the translation between Lua's values and replies.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use ahash::AHashSet;
use bytes::Bytes;
use covey::raw::Database;
use futures_util::FutureExt as _;
use mlua::prelude::*;
use tokio::runtime::Handle;
use tokio::task::coop::unconstrained;

use super::budget;
use super::budget::MEMORY;
use super::error::{cause, root};
use crate::redis::commands::server::client::database;
use crate::redis::commands::table::{Command, Control, Run};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::executor::Executor;
use crate::redis::execute::work::{Caches, Work};
use crate::redis::resp::argument::digits;
use crate::redis::resp::request::{Args, Request};
use crate::redis::resp::value::{Value, spell_double};
use crate::redis::script::library::Sha;
use crate::redis::script::{Place, Script};

/// So many keys are quicker to compare than to hash.
const FEW_KEYS: usize = 8;

/// How deep the tables in a script's result may nest.
const MAX_DEPTH: usize = 64;

/// A command's error, which has a code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(Cow<'static, str>);

/// Kept with the interpreter during a run.
pub(super) struct Context {
    executor: Executor,
    script: Arc<Script>,
    place: Place,
    database: Database,
    caches: Caches,
    /// The declared keys after the first few.
    declared: AHashSet<Bytes>,
    has_strayed: bool,
}

impl Context {
    pub(super) fn new(mut executor: Executor, script: Arc<Script>, place: Place) -> Self {
        executor.is_stateful = true;
        let declared = script.keys.iter().skip(FEW_KEYS).cloned().collect();
        let (database, caches) = (script.database, Caches::default());
        Self { executor, script, place, database, caches, declared, has_strayed: false }
    }

    pub(super) fn end(mut self) -> Executor {
        self.script.profile.note_run(self.has_strayed);
        self.executor.is_stateful = false;
        self.executor
    }

    async fn perform(&mut self, request: Request) -> Outcome {
        let command = Command::of(&request, None)?;
        if command.writes && !self.script.writes() {
            return Err(CommandError::err(
                "Write commands are not allowed from read-only scripts.",
            ));
        }
        if self.place == Place::Thread && self.executor.txn.is_late() {
            return Err(covey::Error::Timeout.into());
        }
        if let Run::Control(Control::Select) = command.run {
            self.database = database(&request.args[0])?;
            return Ok(Value::OK);
        }
        let raw = self.executor.txn.caller();
        let work = self.caches.bind(raw, self.database, command, request.args).await?;
        let few = self.script.keys.iter().take(FEW_KEYS);
        let is_declared = |key| few.clone().any(|it| it == key) || self.declared.contains(key);
        self.has_strayed |=
            !matches!(&work, Work::Keyed(it) if !it.may_stray && it.keys().all(is_declared));
        self.executor.run(&work).await
    }
}

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let call = lua.create_function(|lua, words| match command(lua, words)? {
        Value::Error(text) => Err(LuaError::external(Refusal(text))),
        reply => to_lua(lua, reply),
    })?;
    let status_reply = |lua: &Lua, text: LuaString| tag_with(lua, "ok", text);
    let setresp = |_: &Lua, version: i64| match version {
        2 => Ok(()),
        _ => Err(LuaError::runtime("only RESP2 is supported inside scripts")),
    };
    let functions = [
        ("call", call),
        ("pcall", lua.create_function(|lua, words| to_lua(lua, command(lua, words)?))?),
        ("error_reply", lua.create_function(error_reply)?),
        ("status_reply", lua.create_function(status_reply)?),
        (
            "sha1hex",
            lua.create_function(|_, text: LuaString| Ok(Sha::of(&text.as_bytes()).to_hex()))?,
        ),
        ("setresp", lua.create_function(setresp)?),
        ("replicate_commands", lua.create_function(|_, ()| Ok(true))?),
        // What a script logs is keys and values, which never reach the log.
        ("log", lua.create_function(|_, ()| Ok(()))?),
    ];
    let library = lua.create_table_from(functions)?;
    let levels = ["LOG_DEBUG", "LOG_VERBOSE", "LOG_NOTICE", "LOG_WARNING"];
    levels.into_iter().zip(0..).try_for_each(|(name, level)| library.set(name, level))?;
    Ok(library)
}

fn tag_with(lua: &Lua, tag: &str, text: impl IntoLua) -> LuaResult<LuaValue> {
    lua.create_table_from([(tag, text)]).map(LuaValue::Table)
}

fn error_reply(lua: &Lua, text: LuaString) -> LuaResult<LuaValue> {
    let text = text.to_string_lossy();
    let text = text.strip_prefix('-').unwrap_or(&text);
    let code = if text.contains(' ') { "" } else { "ERR " };
    tag_with(lua, "err", format!("{code}{text}"))
}

/// Runs one command. What ends the whole transaction also ends the script.
fn command(lua: &Lua, words: LuaMultiValue) -> LuaResult<Value> {
    let request = match request(lua, words)? {
        Ok(request) => request,
        Err(error) => return Ok(Err(error).into()),
    };
    let mut context = lua.app_data_mut::<Context>().ok_or(LuaError::runtime("no script runs"))?;
    let place = context.place;
    let mut performing = pin!(unconstrained(context.perform(request)));
    let outcome = match (&mut performing).now_or_never() {
        Some(outcome) => outcome,
        None if place == Place::Inline => return Err(budget::out_of_time(lua)),
        None => {
            let started = Instant::now();
            let outcome = Handle::current().block_on(performing);
            budget::refund(lua, started.elapsed());
            outcome
        }
    };
    match outcome {
        Ok(_) | Err(CommandError::Refused(_)) => budget::check(lua).map(|()| outcome.into()),
        Err(error) => Err(budget::error(lua, error)),
    }
}

fn request(lua: &Lua, words: LuaMultiValue) -> LuaResult<Outcome<Request>> {
    let (mut args, mut size) = (Args::new(), 0);
    for word in words {
        let word = match word {
            LuaValue::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
            LuaValue::Integer(number) => digits(number),
            LuaValue::Number(number) => number.to_string().into(),
            _ => {
                return Ok(Err(CommandError::err("Command arguments must be strings or integers")));
            }
        };
        size += word.len();
        budget::check_size(lua, size)?;
        args.push(word);
    }
    if args.is_empty() {
        return Ok(Err(CommandError::err("Please specify at least one argument for this call")));
    }
    Ok(Ok(Request { name: args.remove(0), args }))
}

/// A reply as RESP2 would give it to a script.
fn to_lua(lua: &Lua, reply: Value) -> LuaResult<LuaValue> {
    let items = match reply {
        Value::Nil | Value::NilArray => return Ok(LuaValue::Boolean(false)),
        Value::Status(text) => return tag_with(lua, "ok", &*text),
        Value::Error(text) => return tag_with(lua, "err", &*text),
        Value::Integer(number) => return Ok(LuaValue::Number(number as f64)),
        Value::Bulk(bytes) => return lua.create_string(bytes).map(LuaValue::String),
        Value::Text(text) => return text.into_lua(lua),
        Value::Double(number) => return spell_double(number).into_lua(lua),
        Value::Array(items) | Value::Set(items) | Value::Push(items) => items,
        Value::Map(pairs) | Value::Pairs(pairs) => {
            pairs.into_iter().flat_map(<[_; 2]>::from).collect()
        }
    };
    let list = lua.create_table_with_capacity(items.len(), 0)?;
    items.into_iter().try_for_each(|item| list.raw_push(to_lua(lua, item)?))?;
    Ok(LuaValue::Table(list))
}

/// A script's result as a reply.
pub(super) fn reply(result: &LuaValue) -> LuaResult<Value> {
    from_lua(result, 0, &mut 0)
}

/// A table can hold itself, or hold another many times, so both depth and size are counted.
fn from_lua(value: &LuaValue, depth: usize, size: &mut usize) -> LuaResult<Value> {
    if depth > MAX_DEPTH || *size > MEMORY {
        return Err(LuaError::runtime("the script's result is too large or too deeply nested"));
    }
    let reply = match value {
        LuaValue::Boolean(true) => Value::Integer(1),
        LuaValue::Integer(number) => Value::Integer(*number),
        LuaValue::Number(number) => Value::Integer(*number as i64),
        LuaValue::String(text) => Bytes::copy_from_slice(&text.as_bytes()).into(),
        LuaValue::Table(table) => match (table.raw_get("err")?, table.raw_get("ok")?) {
            (LuaValue::String(text), _) => Value::Error(text.to_string_lossy().into()),
            (_, LuaValue::String(text)) => Value::Status(text.to_string_lossy().into()),
            _ => {
                *size += size_of::<Value>();
                let items = table.sequence_values().map(|item| from_lua(&item?, depth + 1, size));
                return items.collect::<LuaResult<_>>().map(Value::Array);
            }
        },
        _ => Value::Nil,
    };
    *size += reply.size();
    Ok(reply)
}

/// What a script raised, as an error that starts with a code.
pub(super) fn error_text(error: &LuaValue) -> LuaResult<String> {
    Ok(match error {
        LuaValue::Error(error) if root(error).downcast_ref::<Refusal>().is_some() => cause(error),
        LuaValue::Error(error) => format!("ERR {}", cause(error)),
        LuaValue::Table(table) => match table.raw_get::<Option<LuaString>>("err") {
            Ok(Some(text)) => text.to_string_lossy(),
            _ => "ERR unknown error".into(),
        },
        LuaValue::String(text) => format!("ERR {}", text.to_string_lossy()),
        other => format!("ERR {}", other.to_string()?),
    })
}
