//! An interpreter whose scripts reach nothing outside it, leave nothing behind in it, and cannot
//! outlast their budget.

use mlua::prelude::*;
use mlua::{HookTriggers, StdLib, VmState};

use super::budget::{self, MEMORY};
use super::convert::tag_with;
use super::error::{cause, has_code, root};
use super::{libraries, patterns, server};

/// The rest of the base library loads code, reaches other environments or swallows errors.
const GLOBALS: &[&str] = &[
    "_VERSION",
    "assert",
    "error",
    "getmetatable",
    "ipairs",
    "next",
    "pairs",
    "rawequal",
    "rawget",
    "rawset",
    "select",
    "setmetatable",
    "tonumber",
    "tostring",
    "type",
    "unpack",
];

/// Gives the results as one table, because `pcall` itself overruns its stack frame with many.
const PACKING_PCALL: &str = "local function pack(...) return {n = select('#', ...), ...} end \
                             local function run(f, ...) return pack(f(...)) end \
                             return function(...) return pcall(run, ...) end";

/// Makes `table.sort` compare in Lua, where each comparison counts against the budget.
const COUNTED_SORT: &str = "local sort = ... local function less(a, b) return a < b end \
                            return function(list, by) return sort(list, by or less) end";

/// No array within the memory limit is longer.
const MAX_INDEX: usize = MEMORY / 16;

/// Runs a script with globals of its own, behind a shield. That is quicker in Lua than through its API.
const START: &str = "local shield, pcall, setfenv, setmetatable = ..., pcall, setfenv, setmetatable \
     local function first(script) return (script()) end \
     return function(script, keys, values) \
         local globals = {KEYS = keys, ARGV = values, _G = false} \
         globals._G = globals \
         return pcall(first, setfenv(script, setmetatable(globals, shield))) \
     end";

pub(super) struct Sandbox {
    start: LuaFunction,
    state: libraries::State,
    pub(super) lua: Lua,
}

impl Sandbox {
    pub(super) fn new() -> LuaResult<Self> {
        let lua = Lua::new_with(StdLib::TABLE | StdLib::STRING | StdLib::MATH, LuaOptions::new())?;
        let pcall: LuaFunction = lua.load(PACKING_PCALL).call(())?;
        bound_libraries(&lua)?;
        let (shield, state) = (lua.create_table()?, libraries::State::default());
        protect(&lua, &shield, shared_globals(&lua, &pcall, &state)?)?;
        let start = lua.load(START).call(shield)?;
        lua.set_memory_limit(MEMORY)?;
        lua.set_global_hook(HookTriggers::new().every_nth_instruction(100), |lua, _| {
            budget::check(lua).map(|()| VmState::Continue)
        })?;
        Ok(Self { start, state, lua })
    }

    /// Calls a script with its `KEYS` and `ARGV`, and returns its result or what it raised.
    pub(super) fn call(
        &self,
        script: &LuaFunction,
        keys: LuaTable,
        values: LuaTable,
    ) -> LuaResult<Result<LuaValue, LuaValue>> {
        self.state.reset();
        match self.start.call((script, keys, values))? {
            (true, result) => Ok(Ok(result)),
            (false, error) => catchable(&self.lua, error).map(Err),
        }
    }
}

/// The budget is checked between instructions, so no function written in C may run long.
fn bound_libraries(lua: &Lua) -> LuaResult<()> {
    let base = lua.globals();
    let (string, table): (LuaTable, LuaTable) = (base.get("string")?, base.get("table")?);
    patterns::install(lua, &string)?;
    string.set("rep", lua.create_function(repeat)?)?;
    bound_indexes(lua, &base, "unpack", |args| 1..args)?;
    bound_indexes(lua, &table, "insert", |args| 1..args.saturating_sub(1))?;
    bound_indexes(lua, &table, "remove", |args| 1..args)?;
    let sort: LuaFunction = lua.load(COUNTED_SORT).call(table.get::<LuaValue>("sort")?)?;
    table.set("sort", sort)?;
    ["foreach", "foreachi", "setn"].into_iter().try_for_each(|name| table.raw_remove(name))?;
    ["dump", "gfind"].into_iter().try_for_each(|name| string.raw_remove(name))
}

/// The globals that every run sees behind its own. Any other name is an error.
fn shared_globals(lua: &Lua, pcall: &LuaFunction, state: &libraries::State) -> LuaResult<LuaTable> {
    let (base, shared) = (lua.globals(), lua.create_table()?);
    GLOBALS.iter().try_for_each(|&name| shared.set(name, base.get::<LuaValue>(name)?))?;
    install_pcalls(lua, &shared, pcall)?;

    let new_proxy: LuaFunction = base.get("newproxy")?;
    let metatable_of: LuaFunction = base.get("getmetatable")?;
    let redis = server::library(lua)?;
    let basic = [
        ("string", base.get("string")?),
        ("table", base.get("table")?),
        ("redis", redis.clone()),
        ("server", redis),
    ];
    // Runs share these, and a userdata, unlike a table, cannot be changed by `rawset`.
    for (name, library) in basic.into_iter().chain(libraries::all(lua, state)?) {
        let proxy: LuaValue = new_proxy.call(true)?;
        protect(lua, &metatable_of.call(&proxy)?, library)?;
        shared.set(name, proxy)?;
    }
    // The metatable of strings would lead to the `string` table itself.
    metatable_of.call::<LuaTable>("")?.set("__metatable", false)?;

    let missing = lua.create_function(|_, (_, name): (LuaValue, String)| -> LuaResult<()> {
        let text = format!("Script attempted to access nonexistent global variable '{name}'");
        Err(LuaError::runtime(text))
    })?;
    shared.set_metatable(Some(lua.create_table_from([("__index", missing)])?))?;
    Ok(shared)
}

/// Makes `metatable` show `content` and refuse changes.
fn protect(lua: &Lua, metatable: &LuaTable, content: LuaTable) -> LuaResult<()> {
    let refuse =
        |_: &Lua, ()| Err::<(), _>(LuaError::runtime("Attempt to modify a readonly table"));
    metatable.set("__index", content)?;
    metatable.set("__newindex", lua.create_function(refuse)?)?;
    metatable.set("__metatable", false)
}

/// Lua's own `pcall`, except that it does not catch the end of the budget.
fn catch(
    lua: &Lua,
    pcall: &LuaFunction,
    call: impl IntoLuaMulti,
) -> LuaResult<Result<LuaMultiValue, LuaValue>> {
    let error = match pcall.call(call)? {
        (true, LuaValue::Table(results)) => {
            let count: i64 = results.raw_get("n")?;
            return (1..=count)
                .map(|index| results.raw_get(index))
                .collect::<LuaResult<_>>()
                .map(Ok);
        }
        (_, error) => error,
    };
    catchable(lua, error).map(Err)
}

/// Fails if `error` comes of the end of the budget.
fn catchable(lua: &Lua, error: LuaValue) -> LuaResult<LuaValue> {
    let is_memory = match &error {
        LuaValue::String(text) => text == "not enough memory",
        LuaValue::Error(error) => matches!(root(error), LuaError::MemoryError(_)),
        _ => false,
    };
    if is_memory {
        return Err(budget::out_of_memory(lua));
    }
    budget::check(lua).map(|()| error)
}

fn install_pcalls(lua: &Lua, globals: &LuaTable, pcall: &LuaFunction) -> LuaResult<()> {
    let original = pcall.clone();
    let plain =
        lua.create_function(move |lua, call: LuaMultiValue| match catch(lua, &original, call)? {
            Ok(results) => (true, results).into_lua_multi(lua),
            Err(error) => (false, for_pcall(lua, error)?).into_lua_multi(lua),
        })?;
    let original = pcall.clone();
    let handled = lua.create_function(move |lua, (call, handler): (LuaValue, LuaValue)| {
        match catch(lua, &original, call)? {
            Ok(results) => (true, results).into_lua_multi(lua),
            Err(error) => {
                let told = catch(lua, &original, (handler, for_handler(lua, error)?))?;
                (false, told.unwrap_or_default()).into_lua_multi(lua)
            }
        }
    })?;
    globals.set("pcall", plain)?;
    globals.set("xpcall", handled)
}

/// As in Valkey, `pcall` gives the text of an error reply, and not its table.
fn for_pcall(lua: &Lua, error: LuaValue) -> LuaResult<LuaValue> {
    match &error {
        LuaValue::Error(error) => cause(error).into_lua(lua),
        LuaValue::Table(table) => match table.raw_get("err")? {
            text @ (LuaValue::String(_) | LuaValue::Integer(_) | LuaValue::Number(_)) => Ok(text),
            _ => Ok(error),
        },
        _ => Ok(error),
    }
}

/// The handler of `xpcall` gets a command's error as a table, and a library's as a string.
fn for_handler(lua: &Lua, error: LuaValue) -> LuaResult<LuaValue> {
    match error {
        LuaValue::Error(error) if has_code(&error) => tag_with(lua, "err", cause(&error)),
        LuaValue::Error(error) => cause(&error).into_lua(lua),
        other => Ok(other),
    }
}

fn repeat(lua: &Lua, (text, times): (LuaString, i64)) -> LuaResult<LuaString> {
    let (text, times) = (text.as_bytes(), usize::try_from(times).unwrap_or(0));
    budget::check_size(lua, text.len().saturating_mul(times))?;
    budget::check(lua)?;
    lua.create_string(text.repeat(times))
}

/// Guards a function that loops over an array between indexes that the script chooses.
/// `indexes` says which of so many arguments those are.
fn bound_indexes(
    lua: &Lua,
    library: &LuaTable,
    name: &str,
    indexes: fn(usize) -> std::ops::Range<usize>,
) -> LuaResult<()> {
    let original: LuaFunction = library.get(name)?;
    let guarded = lua.create_function(move |lua, args: LuaMultiValue| {
        let length = args.front().and_then(LuaValue::as_table).map_or(0, LuaTable::raw_len);
        let mut fits = length <= MAX_INDEX;
        for index in indexes(args.len()) {
            let index = lua.coerce_number(args[index].clone())?;
            fits &= index.is_none_or(|index| index.abs() <= MAX_INDEX as f64);
        }
        if !fits {
            return Err(LuaError::runtime("the index is out of range"));
        }
        original.call::<LuaMultiValue>(args)
    })?;
    library.set(name, guarded)
}
