//! Matches Lua's patterns within the script's budget.
//!
//! The interpreter's own matcher cannot be interrupted: a short pattern can keep it busy for
//! years, and a long one overflows the stack.

use std::ops::Range;

use mlua::prelude::*;

use super::budget;

const MAX_DEPTH: usize = 200;
const MAX_CAPTURES: usize = 32;

/// How many steps are taken between looks at the clock.
const STRIDE: usize = 10_000;

pub(super) enum Capture {
    Open(usize),
    Text(Range<usize>),
    Position(usize),
}

pub(super) struct Matcher<'a> {
    lua: &'a Lua,
    pub(super) subject: &'a [u8],
    /// Those of the last match.
    pub(super) captures: Vec<Capture>,
    steps: usize,
}

impl<'a> Matcher<'a> {
    pub(super) fn new(lua: &'a Lua, subject: &'a [u8]) -> Self {
        Self { lua, subject, captures: Vec::new(), steps: 0 }
    }

    /// The first match that starts within `starts`.
    pub(super) fn search(
        &mut self,
        pattern: &[u8],
        starts: Range<usize>,
    ) -> LuaResult<Option<Range<usize>>> {
        for start in starts {
            self.captures.clear();
            if let Some(end) = self.rest(pattern, start, 0)? {
                return Ok(Some(start..end));
            }
        }
        Ok(None)
    }

    pub(super) fn spend(&mut self, steps: usize) -> LuaResult<()> {
        self.steps += steps;
        if self.steps > STRIDE {
            self.steps = 0;
            budget::check(self.lua)?;
        }
        Ok(())
    }

    /// Where a match of all of `pattern` that starts at `at` ends.
    fn rest(
        &mut self,
        mut pattern: &[u8],
        mut at: usize,
        depth: usize,
    ) -> LuaResult<Option<usize>> {
        if depth > MAX_DEPTH {
            return Err(LuaError::runtime("pattern too complex"));
        }
        loop {
            self.spend(1)?;
            let ahead = &self.subject[at..];
            let (taken, next) = match pattern {
                [] => return Ok(Some(at)),
                [b'$'] => return Ok(ahead.is_empty().then_some(at)),
                [b'(', b')', next @ ..] => {
                    return self.open(Capture::Position(at), next, at, depth);
                }
                [b'(', next @ ..] => return self.open(Capture::Open(at), next, at, depth),
                [b')', next @ ..] => return self.close(next, at, depth),
                [b'%', b'b', open, close, next @ ..] => {
                    (self.balanced(ahead, *open, *close)?, next)
                }
                [b'%', b'b', ..] => return Err(LuaError::runtime("unbalanced pattern")),
                [b'%', b'f', set @ ..] => {
                    let (set, next) = split_class(set)?;
                    let before = at.checked_sub(1).map_or(0, |before| self.subject[before]);
                    let here = ahead.first().copied().unwrap_or(0);
                    self.spend(set.len())?;
                    ((!admits(set, before) && admits(set, here)).then_some(0), next)
                }
                [b'%', digit @ b'0'..=b'9', next @ ..] => {
                    let index = usize::from(*digit).wrapping_sub(b'1'.into());
                    let range = match self.captures.get(index) {
                        Some(Capture::Text(range)) => range.clone(),
                        Some(Capture::Position(_)) => return Ok(None),
                        _ => return Err(LuaError::runtime("invalid capture index")),
                    };
                    self.spend(range.len())?;
                    (ahead.starts_with(&self.subject[range.clone()]).then_some(range.len()), next)
                }
                _ => match split_class(pattern)? {
                    (class, [times @ (b'?' | b'*' | b'+' | b'-'), next @ ..]) => {
                        return self.repeated(class, *times, next, at, depth);
                    }
                    (class, next) => (self.admits_at(class, at)?.then_some(1), next),
                },
            };
            let Some(taken) = taken else { return Ok(None) };
            (pattern, at) = (next, at + taken);
        }
    }

    fn admits_at(&mut self, class: &[u8], at: usize) -> LuaResult<bool> {
        self.spend(class.len())?;
        Ok(self.subject.get(at).is_some_and(|&byte| admits(class, byte)))
    }

    fn repeated(
        &mut self,
        class: &[u8],
        times: u8,
        next: &[u8],
        at: usize,
        depth: usize,
    ) -> LuaResult<Option<usize>> {
        let mut end = at;
        if times == b'-' {
            loop {
                match self.rest(next, end, depth + 1)? {
                    None if self.admits_at(class, end)? => end += 1,
                    found => return Ok(found),
                }
            }
        }
        while (times != b'?' || end == at) && self.admits_at(class, end)? {
            end += 1;
        }
        for end in (at + usize::from(times == b'+')..=end).rev() {
            if let Some(found) = self.rest(next, end, depth + 1)? {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }

    fn open(
        &mut self,
        capture: Capture,
        next: &[u8],
        at: usize,
        depth: usize,
    ) -> LuaResult<Option<usize>> {
        if self.captures.len() == MAX_CAPTURES {
            return Err(LuaError::runtime("too many captures"));
        }
        self.captures.push(capture);
        let found = self.rest(next, at, depth + 1)?;
        if found.is_none() {
            self.captures.pop();
        }
        Ok(found)
    }

    fn close(&mut self, next: &[u8], at: usize, depth: usize) -> LuaResult<Option<usize>> {
        let innermost = self.captures.iter().enumerate().rev().find_map(|(index, one)| match one {
            Capture::Open(start) => Some((index, *start)),
            _ => None,
        });
        let (index, start) =
            innermost.ok_or_else(|| LuaError::runtime("invalid pattern capture"))?;
        self.captures[index] = Capture::Text(start..at);
        let found = self.rest(next, at, depth + 1)?;
        if found.is_none() {
            self.captures[index] = Capture::Open(start);
        }
        Ok(found)
    }

    /// The length of the bracketed part with which `text` starts.
    fn balanced(&mut self, text: &[u8], open: u8, close: u8) -> LuaResult<Option<usize>> {
        let Some(inner) = text.strip_prefix(&[open]) else { return Ok(None) };
        let mut level = 1;
        let end = inner.iter().position(|&byte| {
            level += if byte == close { -1 } else { i32::from(byte == open) };
            level == 0
        });
        self.spend(end.unwrap_or(inner.len()))?;
        Ok(end.map(|end| end + 2))
    }
}

/// Splits off the part of `pattern` that stands for one byte.
fn split_class(pattern: &[u8]) -> LuaResult<(&[u8], &[u8])> {
    let width = |at: usize| if pattern.get(at) == Some(&b'%') { 2 } else { 1 };
    let mut length = width(0);
    if let [b'[', inner @ ..] = pattern {
        // The first member of a set may be a bracket.
        length += usize::from(inner.starts_with(b"^"));
        length += width(length);
        while pattern.get(length).is_some_and(|&byte| byte != b']') {
            length += width(length);
        }
        length += 1;
    }
    pattern.split_at_checked(length).ok_or_else(|| LuaError::runtime("malformed pattern"))
}

fn admits(class: &[u8], byte: u8) -> bool {
    match class {
        [b'.'] => true,
        [b'%', name] => in_named(*name, byte),
        [b'[', b'^', members @ .., b']'] => !in_set(members, byte),
        [b'[', members @ .., b']'] => in_set(members, byte),
        _ => class == [byte],
    }
}

fn in_set(mut members: &[u8], byte: u8) -> bool {
    loop {
        let found;
        (found, members) = match members {
            [] => return false,
            [b'%', name, rest @ ..] => (in_named(*name, byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [one, rest @ ..] => (*one == byte, rest),
        };
        if found {
            return true;
        }
    }
}

fn in_named(name: u8, byte: u8) -> bool {
    let is_in = match name.to_ascii_lowercase() {
        b'a' => byte.is_ascii_alphabetic(),
        b'c' => byte.is_ascii_control(),
        b'd' => byte.is_ascii_digit(),
        b'l' => byte.is_ascii_lowercase(),
        b'p' => byte.is_ascii_punctuation(),
        b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
        b'u' => byte.is_ascii_uppercase(),
        b'w' => byte.is_ascii_alphanumeric(),
        b'x' => byte.is_ascii_hexdigit(),
        b'z' => byte == 0,
        _ => return name == byte,
    };
    is_in != name.is_ascii_uppercase()
}
