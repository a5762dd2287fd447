//! Reads a library function's arguments with the conversions and the errors of Lua's own functions.

use std::fmt::Display;

use mlua::prelude::*;

/// The arguments of one call. They count from 1, as in Lua's errors.
pub(super) struct Arguments<'a> {
    pub(super) lua: &'a Lua,
    function: &'static str,
    values: LuaMultiValue,
}

/// Adds a function to `library`.
pub(super) fn define<T: IntoLuaMulti>(
    lua: &Lua,
    library: &LuaTable,
    function: &'static str,
    body: impl Fn(&Arguments) -> LuaResult<T> + 'static,
) -> LuaResult<()> {
    let call = move |lua: &Lua, values| body(&Arguments { lua, function, values });
    library.set(function, lua.create_function(call)?)
}

/// The name that Lua's `type` gives.
pub(super) fn type_name(value: &LuaValue) -> &'static str {
    match value {
        LuaValue::Integer(_) => "number",
        LuaValue::LightUserData(_) => "userdata",
        other => other.type_name(),
    }
}

impl Arguments<'_> {
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn get(&self, nth: usize) -> LuaValue {
        self.values.get(nth - 1).cloned().unwrap_or_default()
    }

    pub(super) fn number(&self, nth: usize) -> LuaResult<f64> {
        match self.get(nth) {
            LuaValue::Integer(number) => Ok(number as f64),
            other => self.lua.coerce_number(other)?.ok_or_else(|| self.expected(nth, "number")),
        }
    }

    pub(super) fn integer(&self, nth: usize) -> LuaResult<i64> {
        self.number(nth).map(|number| number as i64)
    }

    pub(super) fn optional_integer(&self, nth: usize) -> LuaResult<Option<i64>> {
        (!self.get(nth).is_nil()).then(|| self.integer(nth)).transpose()
    }

    pub(super) fn string(&self, nth: usize) -> LuaResult<LuaString> {
        self.lua.coerce_string(self.get(nth))?.ok_or_else(|| self.expected(nth, "string"))
    }

    pub(super) fn bad(&self, nth: usize, why: impl Display) -> LuaError {
        LuaError::runtime(format!("bad argument #{nth} to '{}' ({why})", self.function))
    }

    fn expected(&self, nth: usize, kind: &str) -> LuaError {
        let found = self.values.get(nth - 1).map_or("no value", type_name);
        self.bad(nth, format_args!("{kind} expected, got {found}"))
    }
}
