//! The time and memory that one run of a script may take.

use std::time::{Duration, Instant};

use mlua::prelude::*;

use crate::redis::error::CommandError;

/// Waiting for the cluster does not count.
const TIME: Duration = Duration::from_secs(2);

pub(super) const MEMORY: usize = 64 << 20;

const OUT_OF_TIME: CommandError =
    CommandError::aborted("ERR the script ran for more than 2 seconds, and changed nothing");
pub(super) const OUT_OF_MEMORY: CommandError =
    CommandError::aborted("ERR the script needed more than 64 MiB, and changed nothing");

/// Kept with the interpreter during a run.
pub(super) struct Budget {
    deadline: Instant,
    /// Why the run is over. The script cannot catch this.
    error: Option<CommandError>,
}

impl Budget {
    pub(super) fn new() -> Self {
        Self { deadline: Instant::now() + TIME, error: None }
    }

    pub(super) fn into_halt(self) -> Option<CommandError> {
        self.error
    }
}

/// Fails if the run is over.
pub(super) fn check(lua: &Lua) -> LuaResult<()> {
    let is_over = |budget: &Budget| budget.error.is_some() || Instant::now() > budget.deadline;
    let is_over = lua.app_data_ref::<Budget>().is_some_and(|budget| is_over(&budget));
    if is_over { Err(error(lua, OUT_OF_TIME)) } else { Ok(()) }
}

/// Fails if the script makes the host build something of more than the limit.
pub(super) fn check_size(lua: &Lua, size: usize) -> LuaResult<()> {
    if size > MEMORY { Err(error(lua, OUT_OF_MEMORY)) } else { Ok(()) }
}

/// Ends the run, and returns the error that unwinds the script.
pub(super) fn error(lua: &Lua, error: CommandError) -> LuaError {
    if let Some(mut budget) = lua.app_data_mut::<Budget>() {
        budget.error.get_or_insert(error);
    }
    LuaError::runtime("the script was stopped")
}

/// Gives back time that was spent waiting.
pub(super) fn refund(lua: &Lua, waited: Duration) {
    if let Some(mut budget) = lua.app_data_mut::<Budget>() {
        budget.deadline += waited;
    }
}
