//! The `struct` table of a script: binary records, laid out as Valkey does on a 64-bit machine.

use mlua::prelude::*;

use super::MAX_RESULTS;
use super::arguments::{Arguments, define};
use crate::redis::script::lua::budget::Meter;

const MAX_INTEGER_SIZE: usize = 32;

pub(super) fn library(lua: &Lua) -> LuaResult<LuaTable> {
    let library = lua.create_table()?;
    define(lua, &library, "pack", pack)?;
    define(lua, &library, "unpack", unpack)?;
    define(lua, &library, "size", size)?;
    Ok(library)
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Signed,
    Unsigned,
    Float,
    Double,
    /// `c`. With a size of 0, it takes its length from the data.
    Bytes,
    /// `s`, which ends with a zero byte.
    Terminated,
    /// `x`, and the options that only change the layout, which have no size.
    Padding,
}

/// Reads a format string, one option at a time.
struct Format<'a> {
    args: &'a Arguments<'a>,
    rest: &'a [u8],
    is_big_endian: bool,
    alignment: usize,
    meter: Meter<'a>,
}

impl<'a> Format<'a> {
    fn new(args: &'a Arguments, rest: &'a [u8]) -> Self {
        Self { args, rest, is_big_endian: false, alignment: 1, meter: Meter::new(args.lua) }
    }

    /// The next field's kind and size.
    fn next(&mut self) -> LuaResult<Option<(Kind, usize)>> {
        let Some(&option @ 1..) = self.rest.split_off_first() else { return Ok(None) };
        self.meter.count_value()?;
        let integer = if option.is_ascii_lowercase() { Kind::Signed } else { Kind::Unsigned };
        Ok(Some(match option {
            b'b' | b'B' => (integer, 1),
            b'h' | b'H' => (integer, 2),
            b'l' | b'L' | b'T' => (integer, 8),
            b'i' | b'I' => match self.number(4)? {
                size @ ..=MAX_INTEGER_SIZE => (integer, size),
                size => {
                    return Err(LuaError::runtime(format!(
                        "integral size {size} is larger than limit of {MAX_INTEGER_SIZE}"
                    )));
                }
            },
            b'f' => (Kind::Float, 4),
            b'd' => (Kind::Double, 8),
            b'c' => (Kind::Bytes, self.number(1)?),
            b's' => (Kind::Terminated, 0),
            b'x' => (Kind::Padding, 1),
            _ => self.change_layout(option).map(|()| (Kind::Padding, 0))?,
        }))
    }

    fn change_layout(&mut self, option: u8) -> LuaResult<()> {
        match option {
            b' ' => {}
            b'<' | b'>' => self.is_big_endian = option == b'>',
            b'!' => self.alignment = self.number(8)?,
            _ => {
                let why = format!("invalid format option '{}'", char::from(option));
                return Err(self.args.bad(1, why));
            }
        }
        if self.alignment.is_power_of_two() {
            return Ok(());
        }
        Err(LuaError::runtime(format!("alignment {} is not a power of 2", self.alignment)))
    }

    /// The number after an option.
    fn number(&mut self, default: usize) -> LuaResult<usize> {
        let count = self.rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.rest.split_at(count);
        self.rest = rest;
        self.meter.count_bytes(count)?;
        let append = |all: i32, digit: &u8| all.checked_mul(10)?.checked_add((digit - b'0').into());
        match digits.iter().try_fold(0, append) {
            _ if digits.is_empty() => Ok(default),
            Some(number) => Ok(number as usize),
            None => Err(LuaError::runtime("integral size overflow")),
        }
    }

    /// Where a field starts if the one before it ends at `offset`.
    fn align(&self, offset: usize, kind: Kind, size: usize) -> usize {
        if size == 0 || kind == Kind::Bytes {
            return offset;
        }
        // A mask and not a remainder, because Valkey also uses one for sizes such as 3.
        let mask = size.min(self.alignment) - 1;
        offset.saturating_add((mask + 1 - (offset & mask)) & mask)
    }

    /// Appends the low `size` bytes of `bits`, with zeros for any past the eighth.
    fn put(&self, bits: u64, size: usize, out: &mut Vec<u8>) {
        let start = out.len();
        out.extend(bits.to_le_bytes());
        out.resize(start + size, 0);
        if self.is_big_endian {
            out[start..].reverse();
        }
    }

    /// The low 64 bits of a field.
    fn bits(&self, field: &[u8]) -> u64 {
        let append = |bits: u64, &byte| bits << 8 | u64::from(byte);
        if self.is_big_endian {
            field.iter().fold(0, append)
        } else {
            field.iter().rfold(0, append)
        }
    }
}

fn pack(args: &Arguments) -> LuaResult<LuaString> {
    let text = args.string(1)?.as_bytes();
    let (mut format, mut out, mut nth) = (Format::new(args, &text), Vec::new(), 1);
    while let Some((kind, size)) = format.next()? {
        out.resize(format.align(out.len(), kind, size), 0);
        nth += usize::from(kind != Kind::Padding);
        match kind {
            Kind::Padding => format.put(0, size, &mut out),
            Kind::Signed | Kind::Unsigned => {
                format.put(integer_bits(args.number(nth)?), size, &mut out);
            }
            Kind::Float => format.put((args.number(nth)? as f32).to_bits().into(), size, &mut out),
            Kind::Double => format.put(args.number(nth)?.to_bits(), size, &mut out),
            Kind::Bytes | Kind::Terminated => {
                let bytes = args.string(nth)?.as_bytes();
                let field = if size == 0 { Some(&*bytes) } else { bytes.get(..size) };
                let field = field.ok_or_else(|| args.bad(nth, "string too short"))?;
                format.meter.append(field, &mut out)?;
                out.extend((kind == Kind::Terminated).then_some(0));
            }
        }
        format.meter.check_size(out.len())?;
    }
    args.lua.create_string(out)
}

/// What does not fit in 64 bits gives what it gives in Valkey on x86-64.
fn integer_bits(number: f64) -> u64 {
    match number {
        ..0.0 => number as i64 as u64,
        _ if number.is_nan() => 1 << 63,
        _ if number >= u64::MAX as f64 => 0,
        _ => number as u64,
    }
}

/// Gives the fields, and then the position after them.
fn unpack(args: &Arguments) -> LuaResult<LuaMultiValue> {
    let (lua, text, data) = (args.lua, args.string(1)?.as_bytes(), args.string(2)?.as_bytes());
    let mut offset = (args.optional_integer(3)?.unwrap_or(1) as usize)
        .checked_sub(1)
        .ok_or_else(|| args.bad(3, "offset must be 1 or greater"))?;
    let (mut format, mut values) = (Format::new(args, &text), LuaMultiValue::new());
    let too_short = || args.bad(2, "data string too short");
    while let Some((kind, mut size)) = format.next()? {
        offset = format.align(offset, kind, size);
        let rest = data.get(offset..).ok_or_else(too_short)?;
        if kind == Kind::Terminated {
            size = memchr::memchr(0, rest)
                .ok_or_else(|| LuaError::runtime("unfinished string in data"))?;
        } else if kind == Kind::Bytes && size == 0 {
            size = lua
                .coerce_number(values.pop_back().unwrap_or_default())?
                .map(|length| integer_bits(length) as usize)
                .ok_or_else(|| LuaError::runtime("format 'c0' needs a previous size"))?;
        }
        let field = rest.get(..size).ok_or_else(too_short)?;
        offset += size + usize::from(kind == Kind::Terminated);
        format.meter.count_bytes(size)?;
        if values.len() >= MAX_RESULTS {
            return Err(LuaError::runtime("stack overflow (too many results)"));
        }
        values.push_back(match kind {
            Kind::Padding => continue,
            Kind::Bytes | Kind::Terminated => LuaValue::String(lua.create_string(field)?),
            Kind::Unsigned => LuaValue::Number(format.bits(field) as f64),
            Kind::Signed => {
                let unused = 64 - 8 * size.clamp(1, 8);
                LuaValue::Number(((format.bits(field) << unused) as i64 >> unused) as f64)
            }
            Kind::Float => LuaValue::Number(f32::from_bits(format.bits(field) as u32).into()),
            Kind::Double => LuaValue::Number(f64::from_bits(format.bits(field))),
        });
    }
    values.push_back(LuaValue::Number((offset + 1) as i64 as f64));
    Ok(values)
}

fn size(args: &Arguments) -> LuaResult<f64> {
    let text = args.string(1)?.as_bytes();
    let (mut format, mut total) = (Format::new(args, &text), 0);
    while let Some(field) = format.next()? {
        total = match field {
            (Kind::Terminated, _) => return Err(args.bad(1, "option 's' has no fixed size")),
            (Kind::Bytes, 0) => return Err(args.bad(1, "option 'c0' has no fixed size")),
            (kind, size) => format.align(total, kind, size).saturating_add(size),
        };
    }
    Ok(total as f64)
}
