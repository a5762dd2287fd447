//! The program's allocator, and how long it keeps memory that has been freed.

use std::env;
use std::os::unix::process::CommandExt;
use std::process::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const PURGE_DELAY: &str = "MIMALLOC_PURGE_DELAY";

/// In the second that it waits by default, large writes can free more than a node's whole `memory`.
const MILLISECONDS: &str = "100";

/// Runs this program again, in the same process, with a shorter delay. The allocator reads its variables
/// before `main`, and has no safe call to change them.
pub(crate) fn return_memory_sooner() {
    if let (None, Ok(program)) = (env::var_os(PURGE_DELAY), env::current_exe()) {
        // It returns only if it has failed, and the node can run without.
        _ = Command::new(program)
            .args(env::args_os().skip(1))
            .env(PURGE_DELAY, MILLISECONDS)
            .exec();
    }
}
