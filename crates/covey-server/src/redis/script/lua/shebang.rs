//! The `#!lua flags=...` line that a script may start with.

use crate::redis::error::{CommandError, Outcome, quote};

/// These lift or add limits that Covey does not have.
const IGNORED_FLAGS: [&[u8]; 4] =
    [b"allow-oom", b"allow-stale", b"no-cluster", b"allow-cross-slot-keys"];

/// What a script says that it does.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Access {
    /// It has no such line.
    Undeclared,
    Reads,
    Writes,
}

impl Access {
    /// Whether a run may write, given whether its command may.
    pub(super) fn may_write(self, command_writes: bool) -> Outcome<bool> {
        if self == Self::Writes && !command_writes {
            return Err(CommandError::err(
                "Can not execute a script with write flag using *_ro command.",
            ));
        }
        Ok(command_writes && self != Self::Reads)
    }
}

/// Takes the line off a script. Its line break stays, so that errors name the right lines.
pub(super) fn split(script: &[u8]) -> Outcome<(Access, &[u8])> {
    if !script.starts_with(b"#!") {
        return Ok((Access::Undeclared, script));
    }
    let end = memchr::memchr(b'\n', script);
    let (line, code) = script.split_at(end.ok_or(CommandError::err("Invalid script shebang"))?);
    let mut words = line[2..].split(u8::is_ascii_whitespace);
    let engine = unquote(words.next().unwrap_or_default())?;
    let mut access = Access::Writes;
    for option in words.filter(|word| !word.is_empty()) {
        if has_no_writes(&unquote(option)?)? {
            access = Access::Reads;
        }
    }
    if !engine.eq_ignore_ascii_case(b"lua") {
        let engine = quote(&engine);
        return Err(CommandError::err(format_args!("Could not find scripting engine '{engine}'")));
    }
    Ok((access, code))
}

fn has_no_writes(option: &[u8]) -> Outcome<bool> {
    let refuse = |why, word| Err(CommandError::err(format_args!("{why}: {}", quote(word))));
    match option.strip_prefix(b"flags=") {
        None => refuse("Unknown lua shebang option", option),
        Some([]) => Ok(false),
        Some(flags) => flags.split(|&byte| byte == b',').try_fold(false, |has, flag| match flag {
            b"no-writes" => Ok(true),
            _ if IGNORED_FLAGS.contains(&flag) => Ok(has),
            _ => refuse("Unexpected flag in script shebang", flag),
        }),
    }
}

/// A word may end in a quoted part.
fn unquote(word: &[u8]) -> Outcome<Vec<u8>> {
    let start = memchr::memchr2(b'"', b'\'', word).unwrap_or(word.len());
    match word.split_at(start) {
        (plain, []) => Ok(plain.to_vec()),
        (plain, [open, quoted @ .., close]) if open == close => Ok([plain, quoted].concat()),
        _ => Err(CommandError::err("Invalid engine in script shebang")),
    }
}
