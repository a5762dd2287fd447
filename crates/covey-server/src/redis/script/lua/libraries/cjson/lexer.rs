//! Splits JSON into tokens, as leniently as Valkey does.

use std::borrow::Cow;

use mlua::prelude::*;

use crate::redis::script::lua::budget::Meter;

#[derive(PartialEq)]
pub(super) enum Token<'a> {
    ObjectStart,
    ObjectEnd,
    ArrayStart,
    ArrayEnd,
    Colon,
    Comma,
    Null,
    Boolean(bool),
    Number(f64),
    String(Cow<'a, [u8]>),
    End,
    Invalid(&'static str),
}

impl Token<'_> {
    /// What errors call it.
    pub(super) fn name(&self) -> &'static str {
        match self {
            Self::ObjectStart => "T_OBJ_BEGIN",
            Self::ObjectEnd => "T_OBJ_END",
            Self::ArrayStart => "T_ARR_BEGIN",
            Self::ArrayEnd => "T_ARR_END",
            Self::Colon => "T_COLON",
            Self::Comma => "T_COMMA",
            Self::Null => "T_NULL",
            Self::Boolean(_) => "T_BOOLEAN",
            Self::Number(_) => "T_NUMBER",
            Self::String(_) => "T_STRING",
            Self::End => "T_END",
            Self::Invalid(fault) => fault,
        }
    }
}

pub(super) struct Lexer<'a> {
    lua: &'a Lua,
    len: usize,
    rest: &'a [u8],
    /// How many bytes were left at the start of the last token, or at its fault.
    left: usize,
    takes_any_number: bool,
    meter: Meter<'a>,
}

impl<'a> Lexer<'a> {
    pub(super) fn new(lua: &'a Lua, json: &'a [u8], takes_any_number: bool) -> Self {
        // As in Valkey, a zero byte ends the text.
        let rest = &json[..memchr::memchr(0, json).unwrap_or(json.len())];
        let (len, meter) = (rest.len(), Meter::new(lua));
        Self { lua, len, rest, left: len, takes_any_number, meter }
    }

    /// Where the last token starts, counting from 1.
    pub(super) fn position(&self) -> usize {
        self.len - self.left + 1
    }

    pub(super) fn next(&mut self) -> LuaResult<Token<'a>> {
        let before = self.rest.len();
        self.rest = skip(self.rest, |byte| matches!(byte, b' ' | b'\t' | b'\n' | b'\r'));
        self.left = self.rest.len();
        let token = self.token()?;
        self.meter.count_value()?;
        self.meter.count_bytes(before - self.rest.len())?;
        Ok(token)
    }

    fn token(&mut self) -> LuaResult<Token<'a>> {
        let (token, size) = match self.rest {
            [] => (Token::End, 0),
            [b'{', ..] => (Token::ObjectStart, 1),
            [b'}', ..] => (Token::ObjectEnd, 1),
            [b'[', ..] => (Token::ArrayStart, 1),
            [b']', ..] => (Token::ArrayEnd, 1),
            [b':', ..] => (Token::Colon, 1),
            [b',', ..] => (Token::Comma, 1),
            [b'"', ..] => return self.string(),
            [b'-' | b'0'..=b'9', ..] => return self.number(),
            rest if rest.starts_with(b"null") => (Token::Null, 4),
            rest if rest.starts_with(b"true") => (Token::Boolean(true), 4),
            rest if rest.starts_with(b"false") => (Token::Boolean(false), 5),
            rest if self.takes_any_number && is_beyond_json(rest) => return self.number(),
            _ => (Token::Invalid("invalid token"), 0),
        };
        self.rest = &self.rest[size..];
        Ok(token)
    }

    fn string(&mut self) -> LuaResult<Token<'a>> {
        let (mut rest, mut text) = (&self.rest[1..], Vec::new());
        let fault = loop {
            let plain;
            (plain, rest) = rest.split_at(memchr::memchr2(b'"', b'\\', rest).unwrap_or(rest.len()));
            if let [b'"', after @ ..] = rest {
                self.rest = after;
                // Most strings have no escapes, and need no copy.
                if text.is_empty() {
                    return Ok(Token::String(plain.into()));
                }
                text.extend(plain);
                return Ok(Token::String(text.into()));
            }
            let Some((letter, size)) = unescape(rest) else {
                break match rest {
                    [] => "unexpected end of string",
                    [_, b'u', ..] => "invalid unicode escape code",
                    _ => "invalid escape code",
                };
            };
            self.meter.count_bytes(size)?;
            text.extend(plain);
            text.extend(letter.encode_utf8(&mut [0; 4]).as_bytes());
            rest = &rest[size..];
        };
        (self.rest, self.left) = (rest, rest.len());
        Ok(Token::Invalid(fault))
    }

    fn number(&mut self) -> LuaResult<Token<'a>> {
        let invalid = Token::Invalid("invalid number");
        if !self.takes_any_number && is_beyond_json(self.rest) {
            return Ok(invalid);
        }
        let Some(rest) = skip_number(self.rest) else { return Ok(invalid) };
        let text = &self.rest[..self.rest.len() - rest.len()];
        self.rest = rest;
        let number = match str::from_utf8(text).ok().and_then(|text| text.parse().ok()) {
            // Rust reads no hexadecimal floats, and Lua does.
            None => self.lua.coerce_number(LuaValue::String(self.lua.create_string(text)?))?,
            number => number,
        };
        Ok(number.map_or(invalid, Token::Number))
    }
}

/// The letter that the escape at the start of `text` stands for, and the escape's size.
fn unescape(text: &[u8]) -> Option<(char, usize)> {
    let letter = match text.get(1)? {
        byte @ (b'"' | b'\\' | b'/') => char::from(*byte),
        b'b' => '\x08',
        b'f' => '\x0c',
        b'n' => '\n',
        b'r' => '\r',
        b't' => '\t',
        _ => {
            let units = text.chunks(6).map_while(code_unit);
            let letter = char::decode_utf16(units).next()?.ok()?;
            return Some((letter, 6 * letter.len_utf16()));
        }
    };
    Some((letter, 2))
}

fn code_unit(escape: &[u8]) -> Option<u16> {
    let mut unit = [0; 2];
    hex::decode_to_slice(escape.strip_prefix(br"\u")?, &mut unit).ok()?;
    Some(u16::from_be_bytes(unit))
}

/// Whether `text` starts like a number that C reads and JSON forbids.
fn is_beyond_json(text: &[u8]) -> bool {
    let unsigned = text.strip_prefix(b"-").unwrap_or(text);
    text.starts_with(b"+")
        || matches!(unsigned, [b'0', b'x' | b'X' | b'0'..=b'9', ..])
        || skip_word(unsigned, "inf").or(skip_word(unsigned, "nan")).is_some()
}

/// What follows the longest number that C's `strtod` would read.
fn skip_number(text: &[u8]) -> Option<&[u8]> {
    let text = skip_sign(text);
    if let Some(rest) = skip_word(text, "nan") {
        let is_payload = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let closed = skip_word(rest, "(").and_then(|it| skip_word(skip(it, is_payload), ")"));
        return closed.or(Some(rest));
    }
    skip_word(text, "infinity")
        .or_else(|| skip_word(text, "inf"))
        .or_else(|| skip_float(skip_word(text, "0x")?, u8::is_ascii_hexdigit, "p"))
        .or_else(|| skip_float(text, u8::is_ascii_digit, "e"))
}

fn skip_float<'a>(text: &'a [u8], is_digit: fn(&u8) -> bool, exponent: &str) -> Option<&'a [u8]> {
    skip_word(text, ".").unwrap_or(text).first().filter(|byte| is_digit(byte))?;
    let rest = skip(text, is_digit);
    let rest = skip_word(rest, ".").map_or(rest, |fraction| skip(fraction, is_digit));
    Some(match skip_word(rest, exponent).map(skip_sign) {
        Some(power @ [b'0'..=b'9', ..]) => skip(power, u8::is_ascii_digit),
        _ => rest,
    })
}

fn skip_sign(text: &[u8]) -> &[u8] {
    if let [b'+' | b'-', rest @ ..] = text { rest } else { text }
}

fn skip_word<'a>(text: &'a [u8], word: &str) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(word.len())?;
    start.eq_ignore_ascii_case(word.as_bytes()).then_some(rest)
}

fn skip(text: &[u8], fits: impl Fn(&u8) -> bool) -> &[u8] {
    &text[text.iter().position(|byte| !fits(byte)).unwrap_or(text.len())..]
}
