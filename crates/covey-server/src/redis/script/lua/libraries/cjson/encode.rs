//! Writes Lua's values as JSON.

use mlua::prelude::*;

use super::settings::{Settings, Switch};
use crate::redis::script::lua::budget::Meter;
use crate::redis::script::lua::libraries::MAX_DEPTH;
use crate::redis::script::lua::libraries::arguments::type_name;

/// Escapes make a string up to six times as long, so its size is checked after each such piece.
const PIECE: usize = 4096;

pub(super) fn encode(lua: &Lua, value: LuaValue, settings: Settings) -> LuaResult<LuaString> {
    let mut writer = Writer { json: Vec::new(), settings, meter: Meter::new(lua) };
    writer.value(value, 0)?;
    lua.create_string(writer.json)
}

struct Writer<'a> {
    json: Vec<u8>,
    settings: Settings,
    meter: Meter<'a>,
}

impl Writer<'_> {
    fn value(&mut self, value: LuaValue, depth: usize) -> LuaResult<()> {
        self.meter.count_value()?;
        match value {
            _ if value.is_nil() || value.is_null() => self.json.extend(b"null"),
            LuaValue::Boolean(true) => self.json.extend(b"true"),
            LuaValue::Boolean(false) => self.json.extend(b"false"),
            LuaValue::Integer(number) => self.number(number as f64)?,
            LuaValue::Number(number) => self.number(number)?,
            LuaValue::String(text) => self.string(&text.as_bytes())?,
            LuaValue::Table(table) => self.table(&table, depth + 1)?,
            other => return Err(unfit(type_name(&other), "type not supported")),
        }
        self.meter.check_size(self.json.len())
    }

    fn table(&mut self, table: &LuaTable, depth: usize) -> LuaResult<()> {
        if depth > self.settings.encode_depth.min(MAX_DEPTH) {
            return Err(LuaError::runtime(format!(
                "Cannot serialise, excessive nesting ({depth})"
            )));
        }
        let end = if let Some(len) = self.array_len(table)? {
            self.json.push(b'[');
            for index in 1..=len {
                self.value(table.raw_get(index)?, depth)?;
                self.json.push(b',');
            }
            b']'
        } else {
            self.json.push(b'{');
            // `for_each` would nest calls into Lua, which allows only 200.
            for pair in table.pairs() {
                let (key, value) = pair?;
                self.key(key)?;
                self.value(value, depth)?;
                self.json.push(b',');
            }
            b'}'
        };
        self.json.pop_if(|last| *last == b',');
        self.json.push(end);
        Ok(())
    }

    /// The highest index, if the table is to be written as an array.
    fn array_len(&mut self, table: &LuaTable) -> LuaResult<Option<usize>> {
        let (mut count, mut highest) = (0usize, 0);
        for pair in table.pairs::<LuaValue, LuaValue>() {
            self.meter.count_value()?;
            let Some(index @ 1..) = pair?.0.as_i32() else { return Ok(None) };
            count += 1;
            highest = highest.max(index as usize);
        }
        let Settings { sparse_convert, sparse_ratio, sparse_safe, .. } = self.settings;
        let is_sparse =
            sparse_ratio > 0 && highest > sparse_safe.max(count.saturating_mul(sparse_ratio));
        if is_sparse && sparse_convert == Switch::Off {
            return Err(unfit("table", "excessively sparse array"));
        }
        Ok((count > 0 && !is_sparse).then_some(highest))
    }

    fn key(&mut self, key: LuaValue) -> LuaResult<()> {
        match key {
            LuaValue::String(text) => self.string(&text.as_bytes())?,
            LuaValue::Integer(_) | LuaValue::Number(_) => {
                self.json.push(b'"');
                self.value(key, 0)?;
                self.json.push(b'"');
            }
            other => return Err(unfit(type_name(&other), "table key must be a number or string")),
        }
        self.json.push(b':');
        Ok(())
    }

    fn number(&mut self, number: f64) -> LuaResult<()> {
        let text = match self.settings.encode_invalid {
            _ if number.is_finite() => &significant(number, self.settings.precision),
            Switch::Off => return Err(unfit("number", "must not be NaN or Inf")),
            Switch::Null => "null",
            Switch::On if number.is_nan() => "nan",
            Switch::On if number > 0.0 => "inf",
            Switch::On => "-inf",
        };
        self.json.extend(text.bytes());
        Ok(())
    }

    fn string(&mut self, text: &[u8]) -> LuaResult<()> {
        self.json.push(b'"');
        for piece in text.chunks(PIECE) {
            piece.iter().for_each(|&byte| escape(byte, &mut self.json));
            self.meter.count_bytes(piece.len())?;
            self.meter.check_size(self.json.len())?;
        }
        self.json.push(b'"');
        Ok(())
    }
}

fn escape(byte: u8, json: &mut Vec<u8>) {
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

/// A finite number with at most so many digits, as C's `%g` writes it.
fn significant(number: f64, digits: usize) -> String {
    if number.fract() == 0.0 && number.abs() < 10u64.pow(digits as u32) as f64 {
        return number.to_string();
    }
    let trim = |text: &str| match text.contains('.') {
        true => text.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => text.to_owned(),
    };
    let scientific = format!("{number:.*e}", digits - 1);
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: isize = exponent.parse().unwrap_or_default();
    match (digits - 1).checked_add_signed(-exponent) {
        Some(decimals) if exponent >= -4 => trim(&format!("{number:.decimals$}")),
        _ => format!("{}e{exponent:+03}", trim(mantissa)),
    }
}

fn unfit(kind: &str, why: &str) -> LuaError {
    LuaError::runtime(format!("Cannot serialise {kind}: {why}"))
}
