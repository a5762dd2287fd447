//! The functions that configure a `cjson` table. Each sets what it is given, and returns what holds.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::rc::Rc;

use mlua::prelude::*;

use crate::redis::error::quote;
use crate::redis::script::lua::libraries::MAX_DEPTH;
use crate::redis::script::lua::libraries::arguments::{Arguments, define};

const MAX_SETTING: usize = i32::MAX as usize;
const MAX_PRECISION: usize = 14;

/// The settings of one table, which all its functions see.
pub(crate) type SharedSettings = Rc<Cell<Settings>>;

#[derive(Clone, Copy)]
pub(crate) struct Settings {
    /// Whether an array that is too sparse becomes an object, rather than an error.
    pub(super) sparse_convert: Switch,
    /// An array is too sparse if its highest index is above `sparse_safe`, and above this many
    /// times its number of items. With 0, none is.
    pub(super) sparse_ratio: usize,
    pub(super) sparse_safe: usize,
    pub(super) encode_depth: usize,
    pub(super) decode_depth: usize,
    /// In significant digits.
    pub(super) precision: usize,
    /// What becomes of NaN and the infinities.
    pub(super) encode_invalid: Switch,
    /// Whether the numbers that C reads and JSON forbids are accepted.
    pub(super) decode_invalid: Switch,
    /// Only reported, since a buffer that was kept would outlive the script's budget.
    keep_buffer: Switch,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Switch {
    Off,
    On,
    /// Only for `encode_invalid`.
    Null,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            sparse_convert: Switch::Off,
            sparse_ratio: 2,
            sparse_safe: 10,
            encode_depth: MAX_DEPTH,
            decode_depth: MAX_DEPTH,
            precision: MAX_PRECISION,
            encode_invalid: Switch::Off,
            decode_invalid: Switch::On,
            keep_buffer: Switch::On,
        }
    }
}

/// Applies one argument, and gives the setting's value.
type Setter = fn(&Arguments, &mut Settings) -> LuaResult<LuaValue>;

const FUNCTIONS: &[(&str, &[Setter])] = &[
    (
        "encode_sparse_array",
        &[
            |args, it| switch(args, &mut it.sparse_convert, false),
            |args, it| integer(args, 2, &mut it.sparse_ratio, 0..=MAX_SETTING),
            |args, it| integer(args, 3, &mut it.sparse_safe, 0..=MAX_SETTING),
        ],
    ),
    ("encode_max_depth", &[|args, it| integer(args, 1, &mut it.encode_depth, 1..=MAX_SETTING)]),
    ("decode_max_depth", &[|args, it| integer(args, 1, &mut it.decode_depth, 1..=MAX_SETTING)]),
    (
        "encode_number_precision",
        &[|args, it| integer(args, 1, &mut it.precision, 1..=MAX_PRECISION)],
    ),
    ("encode_invalid_numbers", &[|args, it| switch(args, &mut it.encode_invalid, true)]),
    ("decode_invalid_numbers", &[|args, it| switch(args, &mut it.decode_invalid, false)]),
    ("encode_keep_buffer", &[|args, it| switch(args, &mut it.keep_buffer, false)]),
];

pub(super) fn install(lua: &Lua, library: &LuaTable, shared: &SharedSettings) -> LuaResult<()> {
    FUNCTIONS.iter().try_for_each(|&(name, setters)| {
        let shared = shared.clone();
        define(lua, library, name, move |args| {
            if args.len() > setters.len() {
                return Err(args.bad(setters.len() + 1, "found too many arguments"));
            }
            let mut settings = shared.get();
            let values: LuaResult<LuaMultiValue> =
                setters.iter().map(|set| set(args, &mut settings)).collect();
            shared.set(settings);
            values
        })
    })
}

fn integer(
    args: &Arguments,
    nth: usize,
    setting: &mut usize,
    range: RangeInclusive<usize>,
) -> LuaResult<LuaValue> {
    if let Some(given) = args.optional_integer(nth)? {
        let (least, most) = (range.start(), range.end());
        let unfit = || args.bad(nth, format_args!("expected integer between {least} and {most}"));
        *setting = given.try_into().ok().filter(|it| range.contains(it)).ok_or_else(unfit)?;
    }
    setting.into_lua(args.lua)
}

fn switch(args: &Arguments, setting: &mut Switch, takes_null: bool) -> LuaResult<LuaValue> {
    *setting = match args.get(1) {
        LuaNil => *setting,
        LuaValue::Boolean(false) => Switch::Off,
        LuaValue::Boolean(true) => Switch::On,
        _ => match &*args.string(1)?.as_bytes() {
            b"off" => Switch::Off,
            b"on" => Switch::On,
            b"null" if takes_null => Switch::Null,
            other => return Err(args.bad(1, format_args!("invalid option '{}'", quote(other)))),
        },
    };
    match *setting {
        Switch::Null => "null".into_lua(args.lua),
        other => Ok(LuaValue::Boolean(other == Switch::On)),
    }
}
