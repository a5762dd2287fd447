//! The `cjson` table of a script.

use std::fmt;

use mlua::prelude::*;
use serde::de::{DeserializeSeed, Error, MapAccess, SeqAccess, Visitor};

use super::budget;

/// As deep as `serde_json` reads.
const MAX_DEPTH: usize = 128;

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let encode = lua.create_function(|lua, value| {
        let mut json = Vec::new();
        encode(lua, value, 0, &mut json)?;
        lua.create_string(json)
    })?;
    let library =
        lua.create_table_from([("encode", encode), ("decode", lua.create_function(decode)?)])?;
    library.set("null", LuaValue::NULL)?;
    Ok(library)
}

/// Lua's strings need not be UTF-8, so this cannot be left to `serde_json`.
fn encode(lua: &Lua, value: LuaValue, depth: usize, json: &mut Vec<u8>) -> LuaResult<()> {
    budget::check_size(lua, json.len())?;
    match value {
        _ if value.is_nil() || value.is_null() => json.extend(b"null"),
        LuaValue::Boolean(flag) => json.extend(flag.to_string().bytes()),
        LuaValue::Number(number) if !number.is_finite() => {
            return Err(unfit("number: must not be NaN or Inf"));
        }
        LuaValue::Integer(_) | LuaValue::Number(_) => {
            json.extend(&*LuaString::from_lua(value, lua)?.as_bytes());
        }
        LuaValue::String(text) => quote(&text.as_bytes(), json),
        LuaValue::Table(_) if depth >= MAX_DEPTH => return Err(unfit("table: excessive nesting")),
        LuaValue::Table(table) => encode_table(lua, &table, depth + 1, json)?,
        other => return Err(unfit(&format!("{}: type not supported", other.type_name()))),
    }
    Ok(())
}

fn encode_table(lua: &Lua, table: &LuaTable, depth: usize, json: &mut Vec<u8>) -> LuaResult<()> {
    budget::check(lua)?;
    let end = if let Some(len) = array_len(table)? {
        json.push(b'[');
        for index in 1..=len {
            encode(lua, table.raw_get(index)?, depth, json)?;
            json.push(b',');
        }
        b']'
    } else {
        json.push(b'{');
        table.for_each(|key: LuaValue, value| {
            let key = lua.coerce_string(key)?.ok_or_else(|| unfit("table: bad key"))?;
            quote(&key.as_bytes(), json);
            json.push(b':');
            encode(lua, value, depth, json)?;
            json.push(b',');
            Ok(())
        })?;
        b'}'
    };
    json.pop_if(|last| *last == b',');
    json.push(end);
    Ok(())
}

/// The highest index, if the table has keys and all are indexes.
fn array_len(table: &LuaTable) -> LuaResult<Option<i64>> {
    let (mut count, mut highest) = (0, 0);
    for pair in table.pairs::<LuaValue, LuaValue>() {
        let Some(index @ 1..) = pair?.0.as_integer() else { return Ok(None) };
        count += 1;
        highest = highest.max(index);
    }
    if highest > 10 && highest > 2 * count {
        return Err(unfit("table: excessively sparse array"));
    }
    Ok((count > 0).then_some(highest))
}

fn quote(text: &[u8], json: &mut Vec<u8>) {
    json.push(b'"');
    for &byte in text {
        match byte {
            b'"' | b'\\' | b'/' => json.extend([b'\\', byte]),
            8 => json.extend(br"\b"),
            12 => json.extend(br"\f"),
            b'\t' => json.extend(br"\t"),
            b'\n' => json.extend(br"\n"),
            b'\r' => json.extend(br"\r"),
            ..32 | 127 => json.extend(format!("\\u{byte:04x}").bytes()),
            _ => json.push(byte),
        }
    }
    json.push(b'"');
}

fn unfit(what: &str) -> LuaError {
    LuaError::runtime(format!("Cannot serialise {what}"))
}

fn decode(lua: &Lua, text: LuaString) -> LuaResult<LuaValue> {
    let text = text.as_bytes();
    let mut reader = serde_json::Deserializer::from_slice(&text);
    let value = Builder(lua).deserialize(&mut reader);
    budget::check(lua)?;
    value.and_then(|value| reader.end().map(|()| value)).map_err(LuaError::runtime)
}

/// Builds Lua's values as they are read, so that they count against its memory limit.
#[derive(Clone, Copy)]
struct Builder<'a>(&'a Lua);

impl Builder<'_> {
    /// Building can fail only for lack of memory.
    fn built<T, E: Error>(self, result: LuaResult<T>) -> Result<T, E> {
        result.map_err(|_| E::custom(budget::out_of_memory(self.0)))
    }
}

impl<'de> DeserializeSeed<'de> for Builder<'_> {
    type Value = LuaValue;

    fn deserialize<D: serde::Deserializer<'de>>(self, from: D) -> Result<LuaValue, D::Error> {
        from.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Builder<'_> {
    type Value = LuaValue;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    fn visit_unit<E>(self) -> Result<LuaValue, E> {
        Ok(LuaValue::NULL)
    }

    fn visit_bool<E>(self, flag: bool) -> Result<LuaValue, E> {
        Ok(LuaValue::Boolean(flag))
    }

    fn visit_i64<E>(self, number: i64) -> Result<LuaValue, E> {
        Ok(LuaValue::Number(number as f64))
    }

    fn visit_u64<E>(self, number: u64) -> Result<LuaValue, E> {
        Ok(LuaValue::Number(number as f64))
    }

    fn visit_f64<E>(self, number: f64) -> Result<LuaValue, E> {
        Ok(LuaValue::Number(number))
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<LuaValue, E> {
        self.built(text.into_lua(self.0))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<LuaValue, A::Error> {
        let list = self.built(self.0.create_table())?;
        while let Some(item) = items.next_element_seed(self)? {
            self.built(list.raw_push(item))?;
        }
        Ok(LuaValue::Table(list))
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<LuaValue, A::Error> {
        let table = self.built(self.0.create_table())?;
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            self.built(table.raw_set(key, value))?;
        }
        Ok(LuaValue::Table(table))
    }
}
