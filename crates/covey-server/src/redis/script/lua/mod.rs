//! Runs a script in the interpreter that its thread keeps.

mod bridge;
mod budget;
mod convert;
mod error;
mod libraries;
mod matcher;
mod patterns;
mod sandbox;
mod server;
mod shebang;

use std::cell::RefCell;
use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;
use mlua::chunk::ChunkMode;
use mlua::prelude::*;

use self::bridge::Context;
use self::budget::Budget;
use self::convert::Replies;
use self::error::{cause, error_text};
use self::sandbox::Sandbox;
use self::shebang::Access;
use super::library::{Sha, Source};
use super::{Place, Script};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::executor::Executor;

/// An interpreter that holds more than this after a run is dropped.
const KEEP: usize = 2 << 20;

thread_local! {
    static INTERPRETER: RefCell<Option<Interpreter>> = const { RefCell::new(None) };
}

struct Interpreter {
    compiled: AHashMap<Sha, (LuaFunction, Access)>,
    replies: Replies,
    sandbox: Sandbox,
}

/// Fails if `source` does not compile.
pub(super) fn check(source: &Source) -> Outcome<()> {
    with_interpreter(|interpreter| interpreter.compile(source).map(drop))
}

pub(super) fn run(
    script: &Arc<Script>,
    source: &Source,
    executor: &mut Executor,
    place: Place,
) -> Outcome {
    with_interpreter(|interpreter| {
        let (function, access) = interpreter.compile(source)?;
        let may_write = access.may_write(script.writes())?;
        let lua = &interpreter.sandbox.lua;
        Budget::start(lua, script, executor.txn.caller().room, place).map_err(failure)?;
        lua.set_app_data(Context::new(executor.take(), script.clone(), place, may_write));
        let outcome = interpreter.call(&function, script);
        if let Err(LuaError::MemoryError(_)) = outcome {
            budget::out_of_memory(lua);
        }
        let context = lua.remove_app_data::<Context>();
        *executor =
            context.ok_or(CommandError::aborted("ERR the script lost its transaction"))?.end();
        Budget::end(lua)?;
        outcome.map_err(failure)?
    })
}

fn with_interpreter<T>(work: impl FnOnce(&mut Interpreter) -> Outcome<T>) -> Outcome<T> {
    let mut interpreter = match INTERPRETER.take() {
        Some(interpreter) => interpreter,
        None => Interpreter::new().map_err(failure)?,
    };
    let outcome = work(&mut interpreter);
    if interpreter.sandbox.lua.used_memory() < KEEP {
        INTERPRETER.set(Some(interpreter));
    }
    outcome
}

/// For an error of the interpreter, rather than one that the script raised.
fn failure(error: LuaError) -> CommandError {
    CommandError::Aborted(format!("ERR {}", cause(&error)).into())
}

impl Interpreter {
    fn new() -> LuaResult<Self> {
        let sandbox = Sandbox::new()?;
        Ok(Self { compiled: AHashMap::new(), replies: Replies::new(&sandbox.lua)?, sandbox })
    }

    fn compile(&mut self, source: &Source) -> Outcome<(LuaFunction, Access)> {
        if let Some(compiled) = self.compiled.get(&source.sha) {
            return Ok(compiled.clone());
        }
        let (access, code) = shebang::split(&source.text)?;
        // Lua does not verify bytecode, so a script must be text.
        let chunk = self.sandbox.lua.load(code).set_mode(ChunkMode::Text);
        let function = chunk.set_name("@user_script").into_function().map_err(|error| {
            let cause = cause(&error);
            CommandError::err(format_args!("Error compiling script (new function): {cause}"))
        })?;
        if self.compiled.len() >= 256 {
            self.compiled.clear();
        }
        self.compiled.insert(source.sha, (function.clone(), access));
        Ok((function, access))
    }

    fn call(&self, function: &LuaFunction, script: &Script) -> LuaResult<Outcome> {
        let lua = &self.sandbox.lua;
        let list = |words: &[Bytes]| {
            let list = lua.create_table_with_capacity(words.len(), 0)?;
            words.iter().try_for_each(|word| list.raw_push(lua.create_string(word)?))?;
            LuaResult::Ok(list)
        };
        let (keys, values) = script.arguments();
        Ok(match self.sandbox.call(function, list(keys)?, list(values)?)? {
            Ok(result) => {
                let protocol = bridge::context(lua)?.protocol;
                Ok(self.replies.of(lua, &result, protocol)?)
            }
            Err(error) => {
                let text = error_text(&error)?;
                Err(CommandError::Refused(format!("{text} script: {}", script.sha.to_hex()).into()))
            }
        })
    }
}
