//! The `covey` command: a standalone node, and the tools to use and watch a cluster.

use std::process::ExitCode;

use clap::{CommandFactory, Parser};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A peer-to-peer clustered cache that never serves a stale read.
#[derive(Parser)]
#[command(
    name = "covey",
    version,
    after_help = "Exits with 0, 1 for a missing key, or 2 for an error."
)]
enum Command {
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> ExitCode {
    run(Command::parse()).await.unwrap_or_else(|error| {
        eprintln!("covey: {error:#}");
        ExitCode::from(2)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Completions { shell } => {
            clap_complete::generate(
                shell,
                &mut Command::command(),
                "covey",
                &mut std::io::stdout(),
            );
        }
    }
    Ok(ExitCode::SUCCESS)
}
