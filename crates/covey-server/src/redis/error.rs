//! Why a command stopped short of a reply, and the error that a client sees for it.

use std::borrow::Cow;

use covey::Error;
use covey::raw::{Raw, Reply, Skip};

use super::resp::value::{MAX_REPLY, Value};

/// How a command ends.
pub(crate) type Outcome<T = Value> = Result<T, CommandError>;

/// Why a command stopped.
#[derive(Clone, Debug)]
pub(crate) enum CommandError {
    /// The command is wrong, or does not fit what the key holds. A transaction goes on after it.
    Refused(Cow<'static, str>),
    /// The whole transaction is given up, and changes nothing.
    Aborted(Cow<'static, str>),
    /// The cluster did not serve a call.
    Failed(Box<Error>),
    /// `EXEC` changes nothing, and replies with nil.
    WatchedKeyChanged,
    /// It needs room for this many bytes, and runs again when it has that.
    Oversized(usize),
}

pub(crate) const SYNTAX: CommandError = CommandError::refused("ERR syntax error");
pub(crate) const NOT_AN_INTEGER: CommandError =
    CommandError::refused("ERR value is not an integer or out of range");
pub(crate) const NO_SUCH_KEY: CommandError = CommandError::refused("ERR no such key");
pub(crate) const WRONG_TYPE: CommandError =
    CommandError::refused("WRONGTYPE Operation against a key holding the wrong kind of value");
pub(crate) const TOO_LARGE: CommandError =
    CommandError::aborted("ERR the command would hold more than 512 MiB; work on smaller parts");

impl CommandError {
    pub(crate) const UNEXPECTED: Self =
        Self::aborted("ERR the key's owner gave an unexpected reply");

    /// It needs no more room, but runs again once the commands before it have finished.
    pub(crate) const OUT_OF_TURN: Self = Self::Oversized(0);

    pub(crate) const fn refused(text: &'static str) -> Self {
        Self::Refused(Cow::Borrowed(text))
    }

    pub(crate) const fn aborted(text: &'static str) -> Self {
        Self::Aborted(Cow::Borrowed(text))
    }

    /// A refusal with the code `ERR`.
    pub(crate) fn err(text: impl std::fmt::Display) -> Self {
        Self::Refused(format!("ERR {text}").into())
    }

    /// For a reply of a kind that does not answer the call.
    pub(crate) fn instead(reply: &Reply) -> Self {
        if let &Reply::Oversized(size) = reply {
            Self::Oversized(size as usize)
        } else {
            Self::UNEXPECTED
        }
    }

    /// Fails if a command that holds `size` bytes has outgrown the room that `raw` gives it.
    pub(crate) fn check_room(raw: &Raw, size: usize) -> Outcome<()> {
        match raw.room {
            _ if size > MAX_REPLY => Err(TOO_LARGE),
            // What has grown this far is likely to grow further, and each run starts from the top.
            Some(room) if size > room as usize => {
                Err(Self::Oversized(size.saturating_mul(4).min(MAX_REPLY)))
            }
            _ => Ok(()),
        }
    }

    pub(crate) fn arity(command: &str) -> Self {
        Self::err(format_args!("wrong number of arguments for '{command}' command"))
    }

    pub(crate) fn subcommand(name: &[u8]) -> Self {
        Self::err(format_args!(
            "unknown subcommand or wrong number of arguments for '{}'",
            quote(name)
        ))
    }

    /// Whether its transaction must run again.
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Failed(error) if **error == Error::Conflict)
    }

    /// Whether the command may have changed something although it failed.
    pub(crate) fn is_uncertain(&self) -> bool {
        matches!(self, Self::Failed(error) if **error == Error::OutcomeUnknown)
    }

    /// For a command of which a part has run. `TRYAGAIN` would tell the client that none has.
    pub(crate) fn after_a_part(self) -> Self {
        let Self::Failed(error) = self else { return self };
        Self::Aborted(format!("UNCERTAIN the command ran on only some of its keys: {error}").into())
    }

    /// The error's text, starting with its code.
    pub(crate) fn into_text(self) -> Cow<'static, str> {
        match self {
            Self::Refused(text) | Self::Aborted(text) => text,
            Self::Failed(error) => format!("{} {error}", code(&error)).into(),
            Self::Oversized(_) => TOO_LARGE.into_text(),
            Self::WatchedKeyChanged => "EXECABORT a watched key has changed".into(),
        }
    }
}

/// Clients resend on `TRYAGAIN` and `CLUSTERDOWN`, so those are only for calls that did not run.
fn code(error: &Error) -> &'static str {
    match error {
        Error::Unavailable(_) | Error::Stopped => "CLUSTERDOWN",
        Error::Timeout | Error::Overloaded | Error::Conflict => "TRYAGAIN",
        Error::OutcomeUnknown => "UNCERTAIN",
        Error::Full | Error::OutOfMemory { .. } => "OOM",
        Error::Denied(_) => "NOPERM",
        _ => "ERR",
    }
}

/// The start of something that a client sent, to be shown in an error.
pub(crate) fn quote(word: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(&word[..word.len().min(128)])
}

impl From<Error> for CommandError {
    fn from(error: Error) -> Self {
        Self::Failed(Box::new(error))
    }
}

impl From<Skip> for CommandError {
    fn from(skip: Skip) -> Self {
        match skip {
            Skip::WrongKind => WRONG_TYPE,
            Skip::NotAnInteger => NOT_AN_INTEGER,
            Skip::Overflow => Self::refused("ERR increment or decrement would overflow"),
            Skip::NotAFloat => Self::refused("ERR value is not a valid float"),
            Skip::NotFinite => Self::refused("ERR increment would produce NaN or Infinity"),
            Skip::Unmet => Self::UNEXPECTED,
        }
    }
}

impl From<Outcome> for Value {
    fn from(outcome: Outcome) -> Self {
        outcome.unwrap_or_else(|error| Self::Error(error.into_text()))
    }
}
