//! A script's errors, and what lies under the layers that the interpreter wraps around them.

use std::borrow::Cow;

use mlua::prelude::*;

/// An error of the `redis` table, which has a code of its own.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(Cow<'static, str>);

/// An error whose text starts with its code.
pub(super) fn raise(text: Cow<'static, str>) -> LuaError {
    LuaError::external(Refusal(text))
}

pub(super) fn has_code(error: &LuaError) -> bool {
    root(error).downcast_ref::<Refusal>().is_some()
}

pub(super) fn root(error: &LuaError) -> &LuaError {
    match error {
        LuaError::CallbackError { cause, .. } => root(cause),
        other => other,
    }
}

/// An error's message, without its stack trace.
pub(super) fn cause(error: &LuaError) -> String {
    match root(error) {
        LuaError::RuntimeError(text) | LuaError::SyntaxError { message: text, .. } => {
            text.split("\nstack traceback:").next().unwrap_or_default().to_owned()
        }
        other => other.to_string(),
    }
}

/// What a script raised, as an error that starts with a code.
pub(super) fn error_text(error: &LuaValue) -> LuaResult<String> {
    Ok(match error {
        LuaValue::Error(error) if has_code(error) => cause(error),
        LuaValue::Error(error) => format!("ERR {}", cause(error)),
        LuaValue::Table(table) => match table.raw_get::<Option<LuaString>>("err") {
            Ok(Some(text)) => text.to_string_lossy(),
            _ => "ERR unknown error".into(),
        },
        LuaValue::String(text) => format!("ERR {}", text.to_string_lossy()),
        other => format!("ERR {}", other.to_string()?),
    })
}
