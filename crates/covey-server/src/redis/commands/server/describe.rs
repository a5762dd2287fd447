//! `COMMAND`, from which cluster clients learn where each command's keys are.

use bytes::Bytes;

use crate::redis::commands::command::{Command, Keys};
use crate::redis::commands::table::COMMANDS;
use crate::redis::error::{CommandError, Outcome};
use crate::redis::resp::argument::lower;
use crate::redis::resp::request::Request;
use crate::redis::resp::value::Value;

pub(crate) fn describe(args: &[Bytes]) -> Outcome {
    let all = || Value::array(COMMANDS.iter().map(entry));
    let Some((subcommand, rest)) = args.split_first() else { return Ok(all()) };
    match (&*lower(subcommand), rest) {
        (b"info", []) => Ok(all()),
        (b"info", names) if names.len() <= 1024 => {
            Ok(Value::array(names.iter().map(|name| Command::named(name).map(entry))))
        }
        (b"count", []) => Ok(COMMANDS.len().into()),
        (b"list", []) => Ok(Value::array(COMMANDS.iter().map(|command| command.name))),
        (b"getkeys", [name, args @ ..]) => {
            Command::named(name).ok_or(CommandError::refused("ERR Invalid command specified"))?;
            let command = Command::of(&Request { name: name.clone(), args: args.into() }, None)
                .map_err(|_| {
                    CommandError::err("Invalid number of arguments specified for command")
                })?;
            match command.keys {
                Keys::First(0) => Err(CommandError::err("The command has no key arguments")),
                keys => Ok(Value::array(keys.among(args).cloned())),
            }
        }
        _ => Err(CommandError::subcommand(subcommand)),
    }
}

fn entry(command: &Command) -> Value {
    let (first, last, step) = match command.keys {
        Keys::First(0) | Keys::Counted { .. } | Keys::AfterSubcommand => (0, 0, 0),
        Keys::StoredAndCounted => (1, 1, 1),
        Keys::First(count) => (1, count as i64, 1),
        Keys::Every(step) => (1, -1, step as i64),
    };
    let flags = [
        ("write", command.writes),
        ("readonly", !command.writes && command.keys != Keys::First(0)),
        ("movablekeys", matches!(command.keys, Keys::Counted { .. } | Keys::StoredAndCounted)),
    ];
    let flags = flags.into_iter().filter(|(_, set)| *set).map(|(flag, _)| Value::status(flag));
    let mut entry = vec![command.name.into(), command.arity.into(), Value::Set(flags.collect())];
    entry.extend([first, last, step].map(Value::Integer));
    // Clients expect ACL categories, tips, key specifications and subcommands, even if empty.
    entry.resize(10, Value::Set(Vec::new()));
    Value::Array(entry)
}
