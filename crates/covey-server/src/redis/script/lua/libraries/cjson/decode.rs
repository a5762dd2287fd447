//! Builds Lua's values as JSON is read, so that they count against its memory limit.

use mlua::prelude::*;

use super::lexer::{Lexer, Token};
use super::settings::{Settings, Switch};
use crate::redis::script::lua::libraries::MAX_DEPTH;

pub(super) fn decode(lua: &Lua, json: &[u8], settings: Settings) -> LuaResult<LuaValue> {
    if json.first_chunk::<2>().is_some_and(|start| start.contains(&0)) {
        return Err(LuaError::runtime("JSON parser does not support UTF-16 or UTF-32"));
    }
    let lexer = Lexer::new(lua, json, settings.decode_invalid == Switch::On);
    let mut parser = Parser { lua, lexer, max_depth: settings.decode_depth.min(MAX_DEPTH) };
    let first = parser.lexer.next()?;
    let value = parser.value(first, 0)?;
    match parser.lexer.next()? {
        Token::End => Ok(value),
        other => Err(parser.expected("the end", &other)),
    }
}

struct Parser<'a> {
    lua: &'a Lua,
    lexer: Lexer<'a>,
    max_depth: usize,
}

impl Parser<'_> {
    /// The value that starts with `token`.
    fn value(&mut self, token: Token, depth: usize) -> LuaResult<LuaValue> {
        match token {
            Token::Null => Ok(LuaValue::NULL),
            Token::Boolean(flag) => Ok(LuaValue::Boolean(flag)),
            Token::Number(number) => Ok(LuaValue::Number(number)),
            Token::String(text) => self.lua.create_string(text).map(LuaValue::String),
            Token::ArrayStart | Token::ObjectStart if depth >= self.max_depth => {
                Err(LuaError::runtime(format!(
                    "Found too many nested data structures ({}) at character {}",
                    depth + 1,
                    self.lexer.position()
                )))
            }
            Token::ArrayStart => self.array(depth + 1).map(LuaValue::Table),
            Token::ObjectStart => self.object(depth + 1).map(LuaValue::Table),
            other => Err(self.expected("value", &other)),
        }
    }

    fn array(&mut self, depth: usize) -> LuaResult<LuaTable> {
        let (list, mut token) = (self.lua.create_table()?, self.lexer.next()?);
        if token == Token::ArrayEnd {
            return Ok(list);
        }
        loop {
            list.raw_push(self.value(token, depth)?)?;
            token = match self.lexer.next()? {
                Token::ArrayEnd => return Ok(list),
                Token::Comma => self.lexer.next()?,
                other => return Err(self.expected("comma or array end", &other)),
            };
        }
    }

    fn object(&mut self, depth: usize) -> LuaResult<LuaTable> {
        let (table, mut token) = (self.lua.create_table()?, self.lexer.next()?);
        if token == Token::ObjectEnd {
            return Ok(table);
        }
        loop {
            let Token::String(key) = token else {
                return Err(self.expected("object key string", &token));
            };
            let first = match self.lexer.next()? {
                Token::Colon => self.lexer.next()?,
                other => return Err(self.expected("colon", &other)),
            };
            table.raw_set(self.lua.create_string(key)?, self.value(first, depth)?)?;
            token = match self.lexer.next()? {
                Token::ObjectEnd => return Ok(table),
                Token::Comma => self.lexer.next()?,
                other => return Err(self.expected("comma or object end", &other)),
            };
        }
    }

    fn expected(&self, what: &str, found: &Token) -> LuaError {
        let (found, at) = (found.name(), self.lexer.position());
        LuaError::runtime(format!("Expected {what} but found {found} at character {at}"))
    }
}
