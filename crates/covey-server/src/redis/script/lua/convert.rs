//! The translation between Lua's values and replies.

use bytes::Bytes;
use mlua::prelude::*;

use super::budget::{MEMORY, Meter};
use crate::redis::resp::value::{Protocol, Value, spell_double};

/// How deep the tables in a script's result may nest.
const MAX_DEPTH: usize = 64;

/// A field that makes a table stand for a reply other than an array.
#[derive(Clone, Copy)]
enum Tag {
    Error,
    Status,
    Double,
    BigNumber,
    Verbatim,
    Map,
    Set,
}

/// In a table with several, the first counts.
const TAGS: [(Tag, &str); 7] = [
    (Tag::Error, "err"),
    (Tag::Status, "ok"),
    (Tag::Double, "double"),
    (Tag::BigNumber, "big_number"),
    (Tag::Verbatim, "verbatim_string"),
    (Tag::Map, "map"),
    (Tag::Set, "set"),
];

pub(super) fn tag_with(lua: &Lua, tag: &str, content: impl IntoLua) -> LuaResult<LuaValue> {
    lua.create_table_from([(tag, content)]).map(LuaValue::Table)
}

/// Valkey cuts a status or an error short at a zero byte.
pub(super) fn until_zero(text: &LuaString) -> String {
    let text = text.as_bytes();
    String::from_utf8_lossy(&text[..memchr::memchr(0, &text).unwrap_or(text.len())]).into()
}

/// A command's reply, as a script that has chosen `protocol` gets it.
pub(super) fn to_lua(lua: &Lua, reply: Value, protocol: Protocol) -> LuaResult<LuaValue> {
    let modern = protocol == Protocol::Resp3;
    let convert = |reply| to_lua(lua, reply, protocol);
    let string = |bytes: &[u8]| lua.create_string(bytes).map(LuaValue::String);
    let items = match reply {
        Value::Nil | Value::NilArray if modern => return Ok(LuaNil),
        Value::Nil | Value::NilArray => return Ok(LuaValue::Boolean(false)),
        Value::Status(text) => return tag_with(lua, "ok", &*text),
        Value::Error(text) => return tag_with(lua, "err", &*text),
        Value::Boolean(flag) if modern => return Ok(LuaValue::Boolean(flag)),
        Value::Boolean(flag) => return Ok(LuaValue::Integer(flag.into())),
        Value::Integer(number) => return Ok(LuaValue::Number(number as f64)),
        Value::Double(number) if modern => return tag_with(lua, "double", number),
        Value::Double(number) => return spell_double(number).into_lua(lua),
        Value::BigNumber(digits) if modern => return tag_with(lua, "big_number", digits),
        Value::BigNumber(digits) => return digits.into_lua(lua),
        Value::Bulk(bytes) => return string(&bytes),
        Value::Text(text) => return convert(Value::Verbatim(*b"txt", text.into())),
        Value::Verbatim(format, text) if modern => {
            let fields = [("string", string(&text)?), ("format", string(&format)?)];
            return tag_with(lua, "verbatim_string", lua.create_table_from(fields)?);
        }
        Value::Verbatim(_, text) => return string(&text),
        Value::Set(members) if modern => {
            let set = lua.create_table()?;
            members.into_iter().try_for_each(|member| set.raw_set(convert(member)?, true))?;
            return tag_with(lua, "set", set);
        }
        Value::Map(pairs) if modern => {
            let map = lua.create_table()?;
            for (key, value) in pairs {
                map.raw_set(convert(key)?, convert(value)?)?;
            }
            return tag_with(lua, "map", map);
        }
        Value::Pairs(pairs) if modern => {
            pairs.into_iter().map(|(key, value)| Value::Array(vec![key, value])).collect()
        }
        Value::Array(items) | Value::Set(items) | Value::Push(items) => items,
        Value::Map(pairs) | Value::Pairs(pairs) => {
            pairs.into_iter().flat_map(<[_; 2]>::from).collect()
        }
    };
    let list = lua.create_table_with_capacity(items.len(), 0)?;
    // By index, because a nil leaves a hole.
    items.into_iter().zip(1..).try_for_each(|(item, at)| list.raw_seti(at, convert(item)?))?;
    Ok(LuaValue::Table(list))
}

/// Turns scripts' results into replies.
pub(super) struct Replies {
    /// Every table in a result is searched for these, which is quicker with names that Lua knows.
    tags: Vec<(Tag, LuaString)>,
}

impl Replies {
    pub(super) fn new(lua: &Lua) -> LuaResult<Self> {
        let tags = TAGS.into_iter().map(|(tag, name)| Ok((tag, lua.create_string(name)?)));
        Ok(Self { tags: tags.collect::<LuaResult<_>>()? })
    }

    pub(super) fn of(&self, lua: &Lua, result: &LuaValue, protocol: Protocol) -> LuaResult<Value> {
        Reader { lua, tags: &self.tags, protocol, size: 0, meter: None }.value(result, 0)
    }
}

/// A table can hold itself, or hold another many times, so both depth and size are counted.
struct Reader<'a> {
    lua: &'a Lua,
    tags: &'a [(Tag, LuaString)],
    protocol: Protocol,
    size: usize,
    /// For maps and sets, whose size does not bound the time: an emptied table is slow to walk.
    meter: Option<Meter<'a>>,
}

impl Reader<'_> {
    fn value(&mut self, value: &LuaValue, depth: usize) -> LuaResult<Value> {
        if depth > MAX_DEPTH || self.size > MEMORY {
            return Err(LuaError::runtime("the script's result is too large or too deeply nested"));
        }
        let reply = match value {
            LuaValue::Boolean(flag) if self.protocol == Protocol::Resp3 => Value::Boolean(*flag),
            LuaValue::Boolean(true) => Value::Integer(1),
            LuaValue::Integer(number) => Value::Integer(*number),
            LuaValue::Number(number) => Value::Integer(*number as i64),
            LuaValue::String(text) => Bytes::copy_from_slice(&text.as_bytes()).into(),
            LuaValue::Table(table) => return self.table(table, depth + 1),
            _ => Value::Nil,
        };
        self.size += reply.size();
        Ok(reply)
    }

    fn table(&mut self, table: &LuaTable, depth: usize) -> LuaResult<Value> {
        for (tag, name) in self.tags {
            let reply = match (tag, table.raw_get(name)?) {
                (Tag::Error, LuaValue::String(text)) => Value::Error(until_zero(&text).into()),
                (Tag::Status, LuaValue::String(text)) => Value::Status(until_zero(&text).into()),
                (Tag::Double, LuaValue::Integer(number)) => Value::Double(number as f64),
                (Tag::Double, LuaValue::Number(number)) => Value::Double(number),
                (Tag::BigNumber, LuaValue::String(digits)) => {
                    Value::BigNumber(digits.to_string_lossy().replace(['\r', '\n'], " "))
                }
                (Tag::Verbatim, LuaValue::Table(fields)) => match verbatim(&fields)? {
                    Some(reply) => reply,
                    None => continue,
                },
                (Tag::Map, LuaValue::Table(map)) => {
                    let pair = |it: &mut Self, key, value| {
                        Ok((it.value(&key, depth)?, it.value(&value, depth)?))
                    };
                    return self.entries(&map, pair).map(Value::Map);
                }
                (Tag::Set, LuaValue::Table(set)) => {
                    return self.entries(&set, |it, key, _| it.value(&key, depth)).map(Value::Set);
                }
                _ => continue,
            };
            self.size += reply.size();
            return Ok(reply);
        }
        self.size += size_of::<Value>();
        let items = table.sequence_values().map(|item| self.value(&item?, depth));
        items.collect::<LuaResult<_>>().map(Value::Array)
    }

    fn entries<T>(
        &mut self,
        table: &LuaTable,
        read: impl Fn(&mut Self, LuaValue, LuaValue) -> LuaResult<T>,
    ) -> LuaResult<Vec<T>> {
        self.size += size_of::<Value>();
        self.meter.get_or_insert_with(|| Meter::new(self.lua)).count_value()?;
        table.pairs().map(|pair| pair.and_then(|(key, value)| read(self, key, value))).collect()
    }
}

fn verbatim(fields: &LuaTable) -> LuaResult<Option<Value>> {
    let (LuaValue::String(name), LuaValue::String(text)) =
        (fields.raw_get("format")?, fields.raw_get("string")?)
    else {
        return Ok(None);
    };
    // The protocol gives a format three letters.
    let mut format = *b"   ";
    let name = name.as_bytes();
    format.iter_mut().zip(name.iter().take_while(|&&it| it != 0)).for_each(|(to, it)| *to = *it);
    Ok(Some(Value::Verbatim(format, Bytes::copy_from_slice(&text.as_bytes()))))
}
