//! The `cmsgpack` table of a script: MessagePack without its binary and extension types.

use mlua::prelude::*;
use rmp::{Marker, encode};

use super::arguments::{Arguments, define};
use super::{MAX_DEPTH, MAX_RESULTS};
use crate::redis::script::lua::budget::Meter;

/// As in Valkey, a table that lies deeper is packed as nil. That is how a cycle ends.
const MAX_PACKED_DEPTH: usize = 16;

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let library =
        lua.create_table_from([("_NAME", "cmsgpack"), ("_VERSION", "lua-cmsgpack 0.4.0")])?;
    let offset = |args: &Arguments, nth| args.optional_integer(nth).map(Option::unwrap_or_default);
    define(lua, &library, "pack", pack)?;
    define(lua, &library, "unpack", |args| unpack(args, 0, 0))?;
    define(lua, &library, "unpack_one", move |args| unpack(args, 1, offset(args, 2)?))?;
    define(lua, &library, "unpack_limit", move |args| {
        unpack(args, args.integer(2)?, offset(args, 3)?)
    })?;
    Ok(library)
}

fn pack(args: &Arguments) -> LuaResult<LuaString> {
    if args.len() == 0 {
        return Err(args.bad(0, "MessagePack pack needs input."));
    }
    let mut writer = Writer { out: Vec::new(), meter: Meter::new(args.lua) };
    (1..=args.len()).try_for_each(|nth| writer.value(args.get(nth), 0))?;
    args.lua.create_string(writer.out)
}

/// Writing to a vector cannot fail, so the encoder's results are dropped.
struct Writer<'a> {
    out: Vec<u8>,
    meter: Meter<'a>,
}

impl Writer<'_> {
    fn value(&mut self, value: LuaValue, depth: usize) -> LuaResult<()> {
        self.meter.count_value()?;
        let out = &mut self.out;
        match value {
            LuaValue::Boolean(flag) => _ = encode::write_bool(out, flag),
            LuaValue::Integer(number) => _ = encode::write_sint(out, number),
            // Negative zero is the one whole number that does not arrive as an integer.
            LuaValue::Number(0.0) => _ = encode::write_sint(out, 0),
            LuaValue::Number(number) if f64::from(number as f32) == number => {
                _ = encode::write_f32(out, number as f32);
            }
            LuaValue::Number(number) => _ = encode::write_f64(out, number),
            LuaValue::String(text) => {
                let text = text.as_bytes();
                _ = encode::write_str_len(out, text.len() as u32);
                self.meter.append(&text, out)?;
            }
            LuaValue::Table(table) if depth < MAX_PACKED_DEPTH => self.table(&table, depth + 1)?,
            _ => _ = encode::write_nil(out),
        }
        self.meter.check_size(self.out.len())
    }

    /// A table is an array if its keys are 1, 2, 3 and so on.
    fn table(&mut self, table: &LuaTable, depth: usize) -> LuaResult<()> {
        let (mut count, mut highest) = (0, Some(0));
        table.for_each(|key: LuaValue, _: LuaValue| {
            let index = key.as_u32().filter(|&index| index > 0);
            highest = highest.zip(index).map(|(highest, index)| index.max(highest));
            count += 1;
            self.meter.count_value()
        })?;
        if highest == Some(count) {
            _ = encode::write_array_len(&mut self.out, count);
            return (1..=count).try_for_each(|index| self.value(table.raw_get(index)?, depth));
        }
        _ = encode::write_map_len(&mut self.out, count);
        table.for_each(|key, value| {
            self.value(key, depth)?;
            self.value(value, depth)
        })
    }
}

/// Gives all values if `limit` and `offset` are 0. Otherwise the next offset comes first, or -1.
fn unpack(args: &Arguments, limit: i64, offset: i64) -> LuaResult<LuaMultiValue> {
    let data = args.string(1)?.as_bytes();
    let (Ok(most), Ok(start)) = (usize::try_from(limit), usize::try_from(offset)) else {
        return Err(LuaError::runtime(format!(
            "Invalid request to unpack with offset of {offset} and limit of {limit}."
        )));
    };
    let rest = data.get(start..).ok_or_else(|| {
        LuaError::runtime(format!("Start offset {start} greater than input length {}.", data.len()))
    })?;
    let mut reader = Reader { lua: args.lua, rest, meter: Meter::new(args.lua) };
    let (mut values, wants_all) = (LuaMultiValue::new(), most == 0 && start == 0);
    while !reader.rest.is_empty() && (wants_all || values.len() < most) {
        if values.len() >= MAX_RESULTS {
            return Err(LuaError::runtime(
                "stack overflow (too many return values at once; use unpack_one or unpack_limit \
                 instead.)",
            ));
        }
        values.push_back(reader.value(0)?);
    }
    if !wants_all {
        let left = reader.rest.len();
        values.push_front(LuaValue::Integer(if left == 0 { -1 } else { (data.len() - left) as _ }));
    }
    Ok(values)
}

/// Builds Lua's values as they are read, so that they count against its memory limit. It reserves
/// nothing for a length that the data claims.
struct Reader<'a> {
    lua: &'a Lua,
    rest: &'a [u8],
    meter: Meter<'a>,
}

impl<'a> Reader<'a> {
    fn value(&mut self, depth: usize) -> LuaResult<LuaValue> {
        self.meter.count_value()?;
        let marker = Marker::from_u8(self.unsigned(1)? as u8);
        let head = self.head(marker)?;
        Ok(match marker {
            Marker::Null => LuaNil,
            Marker::True | Marker::False => LuaValue::Boolean(marker == Marker::True),
            Marker::FixNeg(number) => LuaValue::Integer(number.into()),
            Marker::I8 => LuaValue::Integer((head as i8).into()),
            Marker::I16 => LuaValue::Integer((head as i16).into()),
            Marker::I32 => LuaValue::Integer((head as i32).into()),
            // Valkey too reads the largest unsigned numbers as negative.
            Marker::FixPos(_)
            | Marker::U8
            | Marker::U16
            | Marker::U32
            | Marker::U64
            | Marker::I64 => LuaValue::Integer(head as i64),
            Marker::F32 => LuaValue::Number(f32::from_bits(head as u32).into()),
            Marker::F64 => LuaValue::Number(f64::from_bits(head)),
            Marker::FixStr(_) | Marker::Str8 | Marker::Str16 | Marker::Str32 => {
                let text = self.take(head as usize)?;
                self.meter.count_bytes(text.len())?;
                LuaValue::String(self.lua.create_string(text)?)
            }
            Marker::FixArray(_) | Marker::Array16 | Marker::Array32 => {
                self.table(head, false, depth + 1)?
            }
            Marker::FixMap(_) | Marker::Map16 | Marker::Map32 => {
                self.table(head, true, depth + 1)?
            }
            _ => return Err(LuaError::runtime("Bad data format in input.")),
        })
    }

    /// The number or the length that a marker holds, or that follows it.
    fn head(&mut self, marker: Marker) -> LuaResult<u64> {
        use Marker::*;
        match marker {
            FixPos(head) | FixStr(head) | FixArray(head) | FixMap(head) => Ok(head.into()),
            U8 | I8 | Str8 => self.unsigned(1),
            U16 | I16 | Str16 | Array16 | Map16 => self.unsigned(2),
            U32 | I32 | F32 | Str32 | Array32 | Map32 => self.unsigned(4),
            U64 | I64 | F64 => self.unsigned(8),
            _ => Ok(0),
        }
    }

    fn table(&mut self, len: u64, has_keys: bool, depth: usize) -> LuaResult<LuaValue> {
        if depth > MAX_DEPTH {
            return Err(LuaError::runtime("Too many nested data structures in input."));
        }
        let table = self.lua.create_table()?;
        for index in 1..=len {
            let key = if has_keys { self.value(depth)? } else { LuaValue::Number(index as f64) };
            table.raw_set(key, self.value(depth)?)?;
        }
        Ok(LuaValue::Table(table))
    }

    fn unsigned(&mut self, size: usize) -> LuaResult<u64> {
        Ok(self.take(size)?.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    }

    fn take(&mut self, size: usize) -> LuaResult<&'a [u8]> {
        self.rest.split_off(..size).ok_or_else(|| LuaError::runtime("Missing bytes in input."))
    }
}
