//! The `bit` table of a script: operations on signed 32-bit integers.

use mlua::prelude::*;

use super::arguments::{Arguments, define};

/// Adding this rounds a double to an integer, and leaves that in the low bits of the sum.
const ROUNDER: f64 = (3u64 << 51) as f64;

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let library = lua.create_table()?;
    let unary = |name, apply: fn(i32) -> i32| {
        define(lua, &library, name, move |args| bits(args, 1).map(apply))
    };
    unary("tobit", |bits| bits)?;
    unary("bnot", |bits| !bits)?;
    unary("bswap", i32::swap_bytes)?;

    let fold = |name, apply: fn(i32, i32) -> i32| {
        define(lua, &library, name, move |args| {
            (2..=args.len()).try_fold(bits(args, 1)?, |all, nth| Ok(apply(all, bits(args, nth)?)))
        })
    };
    fold("band", |a, b| a & b)?;
    fold("bor", |a, b| a | b)?;
    fold("bxor", |a, b| a ^ b)?;

    let shift = |name, apply: fn(i32, u32) -> i32| {
        define(lua, &library, name, move |args| {
            Ok(apply(bits(args, 1)?, bits(args, 2)? as u32 % 32))
        })
    };
    shift("lshift", |bits, by| bits << by)?;
    shift("rshift", |bits, by| (bits as u32 >> by) as i32)?;
    shift("arshift", |bits, by| bits >> by)?;
    shift("rol", i32::rotate_left)?;
    shift("ror", i32::rotate_right)?;

    define(lua, &library, "tohex", to_hex)?;
    Ok(library)
}

fn bits(args: &Arguments, nth: usize) -> LuaResult<i32> {
    Ok((args.number(nth)? + ROUNDER).to_bits() as i32)
}

/// A negative width asks for capitals.
fn to_hex(args: &Arguments) -> LuaResult<String> {
    let number = bits(args, 1)?;
    let width = if args.len() < 2 { 8 } else { bits(args, 2)? };
    let mut digits = if width < 0 { format!("{number:08X}") } else { format!("{number:08x}") };
    Ok(digits.split_off(8 - width.unsigned_abs().min(8) as usize))
}
