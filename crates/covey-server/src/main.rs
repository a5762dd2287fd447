//! The `covey` command: a standalone node, and the tools to use and watch a cluster.
#![cfg_attr(not(feature = "lua"), allow(dead_code))]

mod allocator;
mod cli;
mod http;
mod redis;
mod serve;
mod transfer;

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use tokio::runtime::Builder;

use crate::cli::target::{self, Target};
use crate::cli::{bench, caches, entries, keygen, status, top};

/// A peer-to-peer clustered cache that never serves a stale read.
#[derive(Parser)]
#[command(name = "covey", version)]
#[command(
    after_help = "Exits with 0, with 1 for a missing key or a node that is not ready, or with 2 for an error."
)]
enum Command {
    /// Run a node until SIGTERM or Ctrl-C
    Serve(serve::Args),
    #[command(flatten)]
    Entries(entries::Command),
    /// List the caches, with their entries and where each setting comes from
    Caches(Target),
    /// Override a cache's settings in the running cluster, or take that back
    #[command(subcommand)]
    Cache(caches::Command),
    /// Show the whole cluster's health, members, caches and recent events
    Status(status::Args),
    /// Show the busiest caches, and the hottest and largest keys
    Top(top::Args),
    /// Save the cluster's entries to a file
    Export(transfer::export::Args),
    /// Load entries from such a file, or from a running Redis, Valkey or Covey
    Import(transfer::import::Args),
    /// Put a cluster under load, and report the rate and latency
    Bench(bench::Args),
    /// Print a new secret, or a client's credential
    Keygen(keygen::Args),
    /// Report every fault in a settings file, without using the network
    CheckConfig {
        /// The settings file
        file: PathBuf,
    },
    /// Give up on a lost quorum: the members that are left become a new, empty cluster
    StartOver(Target),
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

fn main() -> ExitCode {
    let command = Command::parse();
    let mut runtime = match command {
        Command::Serve(_) => {
            allocator::return_memory_sooner();
            serve::runtime()
        }
        _ => Builder::new_current_thread(),
    };
    let runtime = runtime.enable_all().build().map_err(anyhow::Error::from);
    runtime.and_then(|runtime| runtime.block_on(run(command))).unwrap_or_else(|error| {
        // A reader such as `head` has seen all that it wants.
        if error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        format!("{error:#}").lines().for_each(|cause| _ = writeln!(io::stderr(), "covey: {cause}"));
        ExitCode::from(2)
    })
}

async fn run(command: Command) -> anyhow::Result<ExitCode> {
    match command {
        Command::Serve(args) => serve::run(args).await?,
        Command::Entries(command) => return entries::run(command).await,
        Command::Caches(target) => caches::list(&target.config()?).await?,
        Command::Cache(command) => caches::change(command).await?,
        Command::Status(args) => return status::run(args).await,
        Command::Top(args) => top::run(args).await?,
        Command::Export(args) => transfer::export::run(args).await?,
        Command::Import(args) => transfer::import::run(args).await?,
        Command::Bench(args) => bench::run(args).await?,
        Command::Keygen(args) => keygen::run(args)?,
        Command::CheckConfig { file } => {
            serve::check(&covey::Config::load(&file)?)?;
            writeln!(io::stdout(), "{} is right.", file.display())?;
        }
        Command::StartOver(target) => {
            let config = target.config()?;
            covey::admin::start_over(&config, &target::nodes(&config)?[0]).await?;
            writeln!(io::stdout(), "The cluster is starting over, empty.")?;
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "covey", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
