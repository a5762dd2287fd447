//! The libraries that Valkey adds to Lua, within a script's budget.

mod arguments;
mod bit;
mod cjson;
mod cmsgpack;
mod random;
mod structs;

use std::rc::Rc;

use mlua::prelude::*;
use rustix::time::{ClockId, clock_gettime};

/// How deep data may nest. Reading and writing it recurse, so a script cannot raise this.
const MAX_DEPTH: usize = 1000;

/// Rust can hold 8,000 of Lua's values at once, and the compiled scripts are among them.
const MAX_RESULTS: usize = 7500;

/// What a script can set in the libraries.
#[derive(Default)]
pub(super) struct State {
    json: cjson::SharedSettings,
    random: Rc<random::Generator>,
}

impl State {
    /// Forgets what the last script has set.
    pub(super) fn reset(&self) {
        self.json.take();
        self.random.reset();
    }
}

/// Each library, with the name of its global.
pub(super) fn all(lua: &Lua, state: &State) -> LuaResult<[(&'static str, LuaTable); 6]> {
    let math = lua.globals().get("math")?;
    random::install(lua, &math, &state.random)?;
    Ok([
        ("bit", bit::library(lua)?),
        ("cjson", cjson::library(lua, &state.json)?),
        ("cmsgpack", cmsgpack::library(lua)?),
        ("math", math),
        ("os", lua.create_table_from([("clock", lua.create_function(clock)?)])?),
        ("struct", structs::library(lua)?),
    ])
}

/// A run stays on one thread, and the process's time would include the work of all others.
fn clock(_: &Lua, (): ()) -> LuaResult<f64> {
    let time = clock_gettime(ClockId::ThreadCPUTime);
    Ok(time.tv_sec as f64 + time.tv_nsec as f64 / 1e9)
}
