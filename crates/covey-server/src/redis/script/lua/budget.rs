//! The time and memory that one run of a script may take.

use std::sync::Arc;
use std::time::{Duration, Instant};

use mlua::prelude::*;

use crate::redis::error::CommandError;
use crate::redis::script::call::Profile;
use crate::redis::script::{Place, Script};

/// Waiting for the cluster does not count.
const TIME: Duration = Duration::from_secs(2);

/// Other clients wait for a script that runs inline. It gets about a millisecond's work, which is
/// counted in checks, since a busy machine can keep any thread waiting for longer.
const INLINE_CHECKS: u32 = 500;
const INLINE_TIME: Duration = Duration::from_millis(25);

pub(super) const MEMORY: usize = 64 << 20;

/// What a run may take beyond its room in the node's budget.
const FREE_MEMORY: usize = 1 << 20;

/// A library function checks the time after so many bytes, and a value counts as so many.
const BYTES_PER_CHECK: usize = 4096;
const BYTES_PER_VALUE: usize = 128;

const OUT_OF_TIME: CommandError =
    CommandError::aborted("ERR the script ran for more than 2 seconds, and changed nothing");
const OUT_OF_MEMORY: CommandError =
    CommandError::aborted("ERR the script needed more than 64 MiB, and changed nothing");

/// Kept with the interpreter during a run.
pub(super) struct Budget {
    deadline: Instant,
    checks: u32,
    memory: usize,
    /// The script's profile, if it runs inline.
    inline: Option<Arc<Profile>>,
    /// Why the run is over. The script cannot catch this.
    error: Option<CommandError>,
}

impl Budget {
    pub(super) fn start(
        lua: &Lua,
        script: &Script,
        room: Option<u32>,
        place: Place,
    ) -> LuaResult<()> {
        let inline = (place == Place::Inline).then(|| script.profile.clone());
        let deadline = Instant::now() + if inline.is_some() { INLINE_TIME } else { TIME };
        let memory = room.map_or(MEMORY, |room| MEMORY.min(FREE_MEMORY + room as usize));
        // What earlier runs have left is collected only once it has doubled.
        lua.set_memory_limit(2 * lua.used_memory() + memory)?;
        lua.set_app_data(Self { deadline, checks: 0, memory, inline, error: None });
        Ok(())
    }

    /// Fails if the run was stopped.
    pub(super) fn end(lua: &Lua) -> Result<(), CommandError> {
        _ = lua.set_memory_limit(MEMORY);
        lua.remove_app_data::<Self>().and_then(|budget| budget.error).map_or(Ok(()), Err)
    }
}

/// Fails if the run is over.
pub(super) fn check(lua: &Lua) -> LuaResult<()> {
    let is_over = lua.app_data_mut::<Budget>().is_some_and(|mut budget| {
        budget.checks += u32::from(budget.inline.is_some());
        budget.error.is_some() || budget.checks > INLINE_CHECKS || Instant::now() > budget.deadline
    });
    if is_over { Err(out_of_time(lua)) } else { Ok(()) }
}

/// Ends the run. One that is inline is tried again on a thread.
pub(super) fn out_of_time(lua: &Lua) -> LuaError {
    let is_running = |budget: &mlua::AppDataRef<Budget>| budget.error.is_none();
    let inline = lua.app_data_ref().filter(is_running).and_then(|budget| budget.inline.clone());
    inline.iter().for_each(|profile| profile.note_slow());
    error(lua, inline.map_or(OUT_OF_TIME, |_| covey::Error::Conflict.into()))
}

/// Ends the run. It is tried again with more room, unless it had the most.
pub(super) fn out_of_memory(lua: &Lua) -> LuaError {
    let had = memory(lua);
    error(
        lua,
        if had < MEMORY { CommandError::Oversized(MEMORY.min(4 * had)) } else { OUT_OF_MEMORY },
    )
}

/// Fails if the script makes the host build something of more than the limit.
pub(super) fn check_size(lua: &Lua, size: usize) -> LuaResult<()> {
    if size > memory(lua) { Err(out_of_memory(lua)) } else { Ok(()) }
}

fn memory(lua: &Lua) -> usize {
    lua.app_data_ref::<Budget>().map_or(MEMORY, |budget| budget.memory)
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

/// Keeps one call of a library function within the budget. Lua counts no instructions during it.
pub(super) struct Meter<'a> {
    lua: &'a Lua,
    memory: usize,
    /// The work since the last check, in bytes.
    work: usize,
}

impl<'a> Meter<'a> {
    pub(super) fn new(lua: &'a Lua) -> Self {
        Self { lua, memory: memory(lua), work: 0 }
    }

    pub(super) fn count_value(&mut self) -> LuaResult<()> {
        self.count_bytes(BYTES_PER_VALUE)
    }

    pub(super) fn count_bytes(&mut self, bytes: usize) -> LuaResult<()> {
        self.work += bytes;
        if self.work < BYTES_PER_CHECK {
            return Ok(());
        }
        self.work = 0;
        check(self.lua)
    }

    pub(super) fn check_size(&self, size: usize) -> LuaResult<()> {
        if size > self.memory { Err(out_of_memory(self.lua)) } else { Ok(()) }
    }

    /// Adds `bytes` to a result, unless that makes it too large.
    pub(super) fn append(&mut self, bytes: &[u8], result: &mut Vec<u8>) -> LuaResult<()> {
        self.check_size(result.len() + bytes.len())?;
        result.extend_from_slice(bytes);
        self.count_bytes(bytes.len())
    }
}
