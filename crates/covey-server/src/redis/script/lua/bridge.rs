//! Runs the commands that a script calls, in its transaction.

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
use super::convert::to_lua;
use super::error::raise;
use crate::redis::commands::command::{Command, Control, Run};
use crate::redis::commands::server::connection::database;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::executor::Executor;
use crate::redis::execute::work::{Caches, Work};
use crate::redis::resp::argument::digits;
use crate::redis::resp::request::{Args, Request};
use crate::redis::resp::value::{Protocol, Value, spell_double};
use crate::redis::script::{Place, Script};

/// So many keys are quicker to compare than to hash.
const FEW_KEYS: usize = 8;

/// Kept with the interpreter during a run.
pub(super) struct Context {
    executor: Executor,
    script: Arc<Script>,
    place: Place,
    may_write: bool,
    /// What `redis.setresp` chose.
    pub(super) protocol: Protocol,
    database: Database,
    caches: Caches,
    /// The declared keys after the first few.
    declared: AHashSet<Bytes>,
    has_strayed: bool,
}

impl Context {
    pub(super) fn new(
        mut executor: Executor,
        script: Arc<Script>,
        place: Place,
        may_write: bool,
    ) -> Self {
        executor.is_stateful = true;
        let declared = script.keys.iter().skip(FEW_KEYS).cloned().collect();
        let (database, caches) = (script.database, Caches::default());
        Self {
            executor,
            script,
            place,
            may_write,
            protocol: Protocol::Resp2,
            database,
            caches,
            declared,
            has_strayed: false,
        }
    }

    pub(super) fn end(mut self) -> Executor {
        self.script.profile.note_run(self.has_strayed);
        self.executor.is_stateful = false;
        self.executor
    }

    async fn perform(&mut self, request: Request) -> Outcome {
        let command = Command::of(&request, None)?;
        if command.writes && !self.may_write {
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
        let strays = match &work {
            Work::Keyed(keyed) => keyed.may_stray || !keyed.keys().all(is_declared),
            Work::Wide(..) => true,
            Work::Publish(_) => false,
        };
        if strays {
            self.has_strayed = true;
            self.script.check_stray(&work)?;
        }
        self.executor.run(&work).await
    }
}

pub(super) fn context(lua: &Lua) -> LuaResult<mlua::AppDataRefMut<'_, Context>> {
    lua.app_data_mut().ok_or_else(|| LuaError::runtime("no script runs"))
}

/// `redis.call`, which raises a command's error.
pub(super) fn call(lua: &Lua, words: LuaMultiValue) -> LuaResult<LuaValue> {
    match command(lua, words)? {
        (Value::Error(text), _) => Err(raise(text)),
        (reply, protocol) => to_lua(lua, reply, protocol),
    }
}

/// `redis.pcall`, which returns it.
pub(super) fn pcall(lua: &Lua, words: LuaMultiValue) -> LuaResult<LuaValue> {
    let (reply, protocol) = command(lua, words)?;
    to_lua(lua, reply, protocol)
}

/// Runs one command. What ends the whole transaction also ends the script.
fn command(lua: &Lua, words: LuaMultiValue) -> LuaResult<(Value, Protocol)> {
    let request = request(lua, words)?;
    let mut context = context(lua)?;
    let (place, protocol) = (context.place, context.protocol);
    let request = match request {
        Ok(request) => request,
        Err(error) => return Ok((Err(error).into(), protocol)),
    };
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
        Ok(_) | Err(CommandError::Refused(_)) => {
            budget::check(lua).map(|()| (outcome.into(), protocol))
        }
        Err(error) => Err(budget::error(lua, error)),
    }
}

pub(super) fn request(lua: &Lua, words: LuaMultiValue) -> LuaResult<Outcome<Request>> {
    let (mut args, mut size) = (Args::new(), 0);
    for word in words {
        let word = match word {
            LuaValue::String(text) => Bytes::copy_from_slice(&text.as_bytes()),
            LuaValue::Integer(number) if number.unsigned_abs() <= 1 << 53 => digits(number),
            LuaValue::Integer(number) => spell(number as f64),
            LuaValue::Number(number) => spell(number),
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

/// Valkey spells an argument like a score, except for the signs of zero and NaN.
fn spell(number: f64) -> Bytes {
    match number {
        0.0 => "0".into(),
        _ if number.is_nan() && number.is_sign_negative() => "-nan".into(),
        _ => spell_double(number).into(),
    }
}
