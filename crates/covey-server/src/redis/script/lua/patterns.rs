//! The functions of Lua's `string` table that take patterns, on our own matcher.

use std::ops::Range;

use mlua::prelude::*;

use super::budget;
use super::matcher::{Capture, Matcher};

pub(super) fn install(lua: &Lua, string: &LuaTable) -> LuaResult<()> {
    string.set("find", lua.create_function(find)?)?;
    string.set("match", lua.create_function(first_match)?)?;
    string.set("gmatch", lua.create_function(gmatch)?)?;
    string.set("gsub", lua.create_function(gsub)?)
}

/// Turns Lua's index, which counts from 1 or from the end, into an offset.
fn offset(index: Option<i64>, len: usize) -> usize {
    match index.unwrap_or(1) {
        index @ ..0 => len.saturating_add_signed(index as isize),
        index => (index as usize).saturating_sub(1).min(len),
    }
}

fn search(matcher: &mut Matcher, pattern: &[u8], from: usize) -> LuaResult<Option<Range<usize>>> {
    match pattern.strip_prefix(b"^") {
        Some(anchored) => matcher.search(anchored, from..from + 1),
        None => matcher.search(pattern, from..matcher.subject.len() + 1),
    }
}

/// Where to look for the match after `found`. An empty one must not be found again.
fn next_start(found: &Range<usize>) -> usize {
    found.end + usize::from(found.is_empty())
}

/// The last match's captures, or `whole` if it has none.
fn captures(lua: &Lua, matcher: &Matcher, whole: Option<Range<usize>>) -> LuaResult<LuaMultiValue> {
    let whole = whole.filter(|_| matcher.captures.is_empty()).map(Capture::Text);
    let value = |capture: &Capture| match capture {
        Capture::Text(at) => lua.create_string(&matcher.subject[at.clone()]).map(LuaValue::String),
        Capture::Position(at) => (at + 1).into_lua(lua),
        Capture::Open(_) => Err(LuaError::runtime("unfinished capture")),
    };
    matcher.captures.iter().chain(&whole).map(value).collect()
}

fn find(
    lua: &Lua,
    (subject, pattern, from, plain): (LuaString, LuaString, Option<i64>, bool),
) -> LuaResult<LuaMultiValue> {
    let (subject, pattern) = (subject.as_bytes(), pattern.as_bytes());
    let (mut matcher, from) = (Matcher::new(lua, &subject), offset(from, subject.len()));
    let found = if plain || !pattern.iter().any(|byte| b"^$*+?.([%-".contains(byte)) {
        let start = memchr::memmem::find(&subject[from..], &pattern);
        start.map(|start| from + start..from + start + pattern.len())
    } else {
        search(&mut matcher, &pattern, from)?
    };
    match found {
        Some(at) => (at.start + 1, at.end, captures(lua, &matcher, None)?).into_lua_multi(lua),
        None => LuaNil.into_lua_multi(lua),
    }
}

fn first_match(
    lua: &Lua,
    (subject, pattern, from): (LuaString, LuaString, Option<i64>),
) -> LuaResult<LuaMultiValue> {
    let subject = subject.as_bytes();
    let mut matcher = Matcher::new(lua, &subject);
    match search(&mut matcher, &pattern.as_bytes(), offset(from, subject.len()))? {
        None => LuaNil.into_lua_multi(lua),
        whole => captures(lua, &matcher, whole),
    }
}

fn gmatch(lua: &Lua, (subject, pattern): (LuaString, LuaString)) -> LuaResult<LuaFunction> {
    let mut from = 0;
    let next =
        lua.create_function_mut(move |lua, (subject, pattern): (LuaString, LuaString)| {
            let subject = subject.as_bytes();
            let mut matcher = Matcher::new(lua, &subject);
            let Some(at) = matcher.search(&pattern.as_bytes(), from..subject.len() + 1)? else {
                return Ok(LuaMultiValue::new());
            };
            from = next_start(&at);
            captures(lua, &matcher, Some(at))
        })?;
    // Bound in Lua: references that Rust holds are limited in number and not collected.
    next.bind((subject, pattern))
}

fn gsub(
    lua: &Lua,
    (subject, pattern, with, most): (LuaString, LuaString, LuaValue, Option<i64>),
) -> LuaResult<(LuaString, i64)> {
    let (subject, pattern) = (subject.as_bytes(), pattern.as_bytes());
    let most = most.unwrap_or(i64::MAX);
    let most = if pattern.starts_with(b"^") { most.min(1) } else { most };
    let mut matcher = Matcher::new(lua, &subject);
    let (mut out, mut copied, mut from, mut count) = (Vec::new(), 0, 0, 0);
    while count < most
        && let Some(at) = search(&mut matcher, &pattern, from)?
    {
        out.extend(&subject[copied..at.start]);
        substitute(lua, &mut matcher, at.clone(), &with, &mut out)?;
        budget::check_size(lua, out.len())?;
        (copied, from) = (at.end, next_start(&at));
        count += 1;
    }
    out.extend(&subject[copied..]);
    Ok((lua.create_string(out)?, count))
}

/// Appends what takes the place of one match.
fn substitute(
    lua: &Lua,
    matcher: &mut Matcher,
    at: Range<usize>,
    with: &LuaValue,
    out: &mut Vec<u8>,
) -> LuaResult<()> {
    let whole = &matcher.subject[at.clone()];
    let captures = captures(lua, matcher, Some(at))?;
    let text =
        |value: &LuaValue| LuaString::from_lua(value.clone(), lua).map(|text| text.as_bytes());
    let chosen = match with {
        LuaValue::Function(function) => function.call(captures)?,
        LuaValue::Table(table) => table.get(&captures[0])?,
        template => {
            let template = text(template)?;
            matcher.spend(template.len())?;
            let mut bytes = template.iter().copied();
            while let Some(byte) = bytes.next() {
                match if byte == b'%' { bytes.next() } else { None } {
                    None => out.push(byte),
                    Some(b'0') => out.extend(whole),
                    Some(digit @ b'1'..=b'9') => match captures.get(usize::from(digit - b'1')) {
                        Some(capture) => out.extend(&*text(capture)?),
                        None => return Err(LuaError::runtime("invalid capture index")),
                    },
                    Some(other) => out.push(other),
                }
                budget::check_size(lua, out.len())?;
            }
            return Ok(());
        }
    };
    match chosen {
        LuaNil | LuaValue::Boolean(false) => out.extend(whole),
        chosen => out.extend(&*text(&chosen)?),
    }
    Ok(())
}
