//! The port's counts of connections and commands, which `INFO` tells.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::commands::command::Command;
use super::commands::table::COMMANDS;

pub(crate) struct Stats {
    pub(crate) connections: AtomicU64,
    pub(crate) rejected: AtomicU64,
    /// For each of [`COMMANDS`], its calls and their nanoseconds.
    commands: Box<[[AtomicU64; 2]]>,
}

/// The commands that a connection has read since it last waited for more, in runs of the same.
#[derive(Default)]
pub(crate) struct Turn(Vec<(&'static Command, u64)>);

impl Turn {
    pub(crate) fn note(&mut self, command: &'static Command) {
        match self.0.last_mut() {
            Some((last, count)) if std::ptr::eq(*last, command) => *count += 1,
            _ => self.0.push((command, 1)),
        }
    }

    pub(crate) fn last(&self) -> Option<&'static str> {
        self.0.last().map(|(command, _)| command.name)
    }

    pub(crate) fn is_long(&self) -> bool {
        self.0.len() >= 256
    }
}

impl Default for Stats {
    fn default() -> Self {
        let (connections, rejected) = Default::default();
        Self {
            connections,
            rejected,
            commands: COMMANDS.iter().map(|_| Default::default()).collect(),
        }
    }
}

impl Stats {
    /// Empties a turn. Its commands ran side by side, so they share its time evenly.
    pub(crate) fn add(&self, turn: &mut Turn, took: Duration) {
        let each =
            took.as_nanos() as u64 / turn.0.iter().map(|(_, count)| count).sum::<u64>().max(1);
        for (command, count) in turn.0.drain(..) {
            if let Some([calls, nanos]) =
                COMMANDS.element_offset(command).map(|at| &self.commands[at])
            {
                calls.fetch_add(count, Relaxed);
                nanos.fetch_add(count * each, Relaxed);
            }
        }
    }

    /// Each command that has been called: its name, its calls and their time.
    pub(crate) fn commands(&self) -> impl Iterator<Item = (&'static str, u64, Duration)> {
        let all = COMMANDS.iter().zip(&self.commands).map(|(command, [calls, nanos])| {
            (command.name, calls.load(Relaxed), Duration::from_nanos(nanos.load(Relaxed)))
        });
        all.filter(|&(_, calls, _)| calls > 0)
    }
}
