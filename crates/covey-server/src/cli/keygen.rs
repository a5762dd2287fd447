//! `covey keygen`.

use std::io::{self, Write};
use std::path::PathBuf;

use covey::{Access, Secret};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Issue a client's credential from the secret in this file. It cannot join or vote
    #[arg(long, value_name = "SECRET_FILE")]
    client: Option<PathBuf>,
    /// Let the client only read
    #[arg(long, requires = "client")]
    read_only: bool,
    /// Let the client use only these caches
    #[arg(long, requires = "client", value_name = "NAME,...", value_delimiter = ',')]
    caches: Option<Vec<String>>,
}

pub(crate) fn run(Args { client, read_only, caches }: Args) -> anyhow::Result<()> {
    let keys = match client {
        Some(secret) => Secret::read(secret)?.credential(&Access { read_only, caches })?,
        None => Secret::generate(),
    };
    Ok(writeln!(io::stdout(), "{}", keys.reveal())?)
}
