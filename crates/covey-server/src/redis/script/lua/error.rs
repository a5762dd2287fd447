//! Finds what went wrong under the layers that the interpreter wraps around an error.

use mlua::prelude::*;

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
