//! The `redis` table of a script, which is also named `server`.

use mlua::prelude::*;

use super::bridge;
use super::convert::{tag_with, until_zero};
use super::error::raise;
use crate::redis::commands::command::Command;
use crate::redis::error::CommandError;
use crate::redis::resp::value::Protocol;
use crate::redis::script::library::Sha;
use crate::redis::state::REDIS_VERSION;

/// The release whose scripts these behave like.
const VALKEY_VERSION: &str = "9.1.0";

const CONSTANTS: [(&str, u8); 9] = [
    ("LOG_DEBUG", 0),
    ("LOG_VERBOSE", 1),
    ("LOG_NOTICE", 2),
    ("LOG_WARNING", 3),
    ("REPL_NONE", 0),
    ("REPL_AOF", 1),
    ("REPL_SLAVE", 2),
    ("REPL_REPLICA", 2),
    ("REPL_ALL", 3),
];

const WRONG_ARGUMENTS: &str = "ERR wrong number or type of arguments";

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let library = lua.create_table_from([
        ("call", lua.create_function(bridge::call)?),
        ("pcall", lua.create_function(bridge::pcall)?),
        ("error_reply", lua.create_function(error_reply)?),
        ("status_reply", lua.create_function(status_reply)?),
        ("sha1hex", lua.create_function(sha1hex)?),
        ("setresp", lua.create_function(setresp)?),
        ("acl_check_cmd", lua.create_function(acl_check_cmd)?),
        ("log", lua.create_function(log)?),
        ("set_repl", lua.create_function(set_repl)?),
        ("replicate_commands", lua.create_function(|_, ()| Ok(true))?),
        // What these two do in Valkey outside its debugger.
        ("breakpoint", lua.create_function(|_, ()| Ok(false))?),
        ("debug", lua.create_function(|_, ()| Ok(()))?),
    ])?;
    CONSTANTS.into_iter().try_for_each(|(name, value)| library.set(name, value))?;
    library.set("SERVER_NAME", "covey")?;
    for (name, version) in [("REDIS_VERSION", REDIS_VERSION), ("VALKEY_VERSION", VALKEY_VERSION)] {
        let parts = version.split('.').map(|part| part.parse().unwrap_or(0));
        library.set(format!("{name}_NUM"), parts.fold(0, |all, part: u32| all << 8 | part))?;
        library.set(name, version)?;
    }
    Ok(library)
}

fn refuse<T>(why: &str) -> LuaResult<T> {
    Err(raise(CommandError::err(why).into_text()))
}

fn error_reply(lua: &Lua, args: LuaMultiValue) -> LuaResult<LuaValue> {
    let [LuaValue::String(text)] = &args.into_vec()[..] else {
        return tag_with(lua, "err", WRONG_ARGUMENTS);
    };
    let text = until_zero(text);
    let text = text.strip_prefix('-').unwrap_or(&text);
    let (code, message) = text.split_once(' ').unwrap_or(("ERR", text));
    tag_with(lua, "err", format!("{code} {}", message.trim_matches(['\r', '\n'])))
}

fn status_reply(lua: &Lua, args: LuaMultiValue) -> LuaResult<LuaValue> {
    match &args.into_vec()[..] {
        [LuaValue::String(text)] => tag_with(lua, "ok", text),
        _ => tag_with(lua, "err", WRONG_ARGUMENTS),
    }
}

fn sha1hex(lua: &Lua, args: LuaMultiValue) -> LuaResult<String> {
    let [text] = &args.into_vec()[..] else { return refuse("wrong number of arguments") };
    let text = lua.coerce_string(text.clone())?.map(|text| text.as_bytes());
    Ok(Sha::of(text.as_deref().unwrap_or_default()).to_hex())
}

/// A function's only argument. Any that is no number counts as 0.
fn only_integer(lua: &Lua, function: &str, args: LuaMultiValue) -> LuaResult<i64> {
    match &args.into_vec()[..] {
        [value] => Ok(lua.coerce_number(value.clone())?.unwrap_or(0.0) as i64),
        _ => refuse(&format!("server.{function}() requires one argument.")),
    }
}

fn setresp(lua: &Lua, args: LuaMultiValue) -> LuaResult<()> {
    bridge::context(lua)?.protocol = match only_integer(lua, "setresp", args)? {
        2 => Protocol::Resp2,
        3 => Protocol::Resp3,
        _ => return refuse("RESP version must be 2 or 3."),
    };
    Ok(())
}

/// The one user may run every command.
fn acl_check_cmd(lua: &Lua, words: LuaMultiValue) -> LuaResult<bool> {
    let request = bridge::request(lua, words)?.map_err(|error| raise(error.into_text()))?;
    match Command::named(&request.name) {
        Some(_) => Ok(true),
        None => refuse("Invalid command passed to server.acl_check_cmd()"),
    }
}

/// Only checks its arguments. What a script logs is keys and values, which never reach the log.
fn log(lua: &Lua, args: LuaMultiValue) -> LuaResult<()> {
    let [level, _, ..] = &args.into_vec()[..] else {
        return refuse("server.log() requires two arguments or more.");
    };
    match lua.coerce_number(level.clone())?.map(|level| level as i64) {
        Some(0..=3) => Ok(()),
        Some(_) => refuse("Invalid log level."),
        None => refuse("First argument must be a number (log level)."),
    }
}

/// Only checks its argument. A write that skipped the backups would be lost in a failover.
fn set_repl(lua: &Lua, args: LuaMultiValue) -> LuaResult<()> {
    match only_integer(lua, "set_repl", args)? {
        0..=3 => Ok(()),
        _ => {
            refuse("Invalid replication flags. Use REPL_AOF, REPL_REPLICA, REPL_ALL or REPL_NONE.")
        }
    }
}
