//! The `cjson` table of a script.
//!
//! Lua's strings need not be UTF-8, and numbers such as `0x10` and `NaN` are read too, so this
//! cannot be left to `serde_json`.

mod decode;
mod encode;
mod lexer;
mod settings;

use mlua::prelude::*;

pub(super) use self::settings::SharedSettings;
use super::arguments::{Arguments, define};

pub(super) fn library(lua: &Lua, settings: &SharedSettings) -> LuaResult<LuaTable> {
    let library = lua.create_table_from([("_NAME", "cjson"), ("_VERSION", "2.1.0")])?;
    library.set("null", LuaValue::NULL)?;
    settings::install(lua, &library, settings)?;
    let (to_encode, to_decode) = (settings.clone(), settings.clone());
    define(lua, &library, "encode", move |args| {
        expect_one(args)?;
        encode::encode(args.lua, args.get(1), to_encode.get())
    })?;
    define(lua, &library, "decode", move |args| {
        expect_one(args)?;
        decode::decode(args.lua, &args.string(1)?.as_bytes(), to_decode.get())
    })?;
    define(lua, &library, "new", |args| self::library(args.lua, &SharedSettings::default()))?;
    Ok(library)
}

fn expect_one(args: &Arguments) -> LuaResult<()> {
    if args.len() == 1 { Ok(()) } else { Err(args.bad(1, "expected 1 argument")) }
}
