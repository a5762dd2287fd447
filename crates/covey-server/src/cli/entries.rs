//! The commands that read and write entries, through a short-lived client.

use std::ffi::OsString;
use std::io::{self, BufWriter, IsTerminal, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use covey::raw::{PARTITIONS, PartitionId, partition_of, slot_of};
use covey::{Cache, Client, Error, Key};

use super::target::{Target, learn_max_value, visit};
use super::terminal::{as_json, printable, readable, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Store a value
    Put {
        #[command(flatten)]
        entry: Entry,
        /// The value. Without one, or with "-", it is read from standard input
        #[arg(allow_negative_numbers = true)]
        value: Option<OsString>,
        /// Its lifetime, such as 60s [default: the cache's]
        #[arg(long, value_parser = crate::cli::duration::parse)]
        ttl: Option<Duration>,
    },
    /// Print a value: byte for byte, or readably on a terminal
    Get {
        #[command(flatten)]
        entry: Entry,
        /// Print a MessagePack value as JSON, and text as a JSON string
        #[arg(long)]
        json: bool,
    },
    /// Remove an entry, if there is one
    Remove(Entry),
    /// Remove every entry of a cache
    Clear(Named),
    /// List a cache's keys, in no order
    Scan {
        #[command(flatten)]
        cache: Named,
        /// Only keys that match this, with *, ? and [a-z]
        #[arg(default_value = "*")]
        pattern: String,
        /// Print each value too, after a tab
        #[arg(long)]
        values: bool,
    },
    /// Say which members hold a key
    Where(Entry),
}

#[derive(clap::Args)]
pub(crate) struct Named {
    /// The cache's name
    #[arg(value_name = "CACHE")]
    name: String,
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
pub(crate) struct Entry {
    #[command(flatten)]
    cache: Named,
    /// The key. The fields of a compound key are joined by ":"
    #[arg(allow_negative_numbers = true)]
    key: String,
}

impl Named {
    fn on(&self, client: &Client) -> Result<Cache<String, Bytes>, Error> {
        client.cache(&self.name).attach()
    }
}

impl Command {
    fn target(&self) -> &Target {
        match self {
            Self::Put { entry, .. }
            | Self::Get { entry, .. }
            | Self::Remove(entry)
            | Self::Where(entry) => &entry.cache.target,
            Self::Clear(cache) | Self::Scan { cache, .. } => &cache.target,
        }
    }
}

pub(crate) async fn run(command: Command) -> anyhow::Result<ExitCode> {
    let config = command.target().config()?;
    visit(&config, async |client| act(command, client).await).await
}

async fn act(command: Command, client: &Client) -> anyhow::Result<ExitCode> {
    let mut out = BufWriter::new(io::stdout());
    match command {
        Command::Put { entry, value, ttl } => put(client, entry, value, ttl).await?,
        Command::Get { entry: Entry { cache, key }, json } => {
            let Some(value) = cache.on(client)?.get(&key).await? else {
                return Ok(ExitCode::from(1));
            };
            print_value(&mut out, &value, json)?;
        }
        Command::Remove(Entry { cache, key }) => drop(cache.on(client)?.remove(&key).await?),
        Command::Clear(cache) => drop(cache.on(client)?.clear().await?),
        Command::Scan { cache, pattern, values: false } => {
            let mut keys = cache.on(client)?.keys(pattern);
            while let Some(key) = keys.next().await {
                writeln!(out, "{}", printable(&key?.to_string()))?;
            }
        }
        Command::Scan { cache, pattern, values: true } => {
            let mut entries = cache.on(client)?.scan(pattern);
            while let Some(entry) = entries.next().await {
                writeln!(out, "{}", line_of(entry)?)?;
            }
        }
        Command::Where(entry) => writeln!(out, "{}", locate(entry, client).await?)?,
    }
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

async fn put(
    client: &Client,
    Entry { cache, key }: Entry,
    value: Option<OsString>,
    ttl: Option<Duration>,
) -> anyhow::Result<()> {
    let cache = cache.on(client)?;
    let value = match value.filter(|value| value != "-") {
        Some(value) => value.into_vec().into(),
        None => read_input(learn_max_value(&client.raw()).await?)?,
    };
    match ttl {
        Some(ttl) => cache.put_with_ttl(&key, &value, ttl).await?,
        None => cache.put(&key, &value).await?,
    }
    Ok(())
}

fn read_input(limit: u64) -> anyhow::Result<Bytes> {
    let mut value = Vec::new();
    io::stdin().take(limit.saturating_add(1)).read_to_end(&mut value)?;
    ensure!(
        value.len() as u64 <= limit,
        "the value is over the {limit} bytes that `max_value` allows"
    );
    Ok(value.into())
}

fn print_value(out: &mut impl Write, value: &[u8], json: bool) -> anyhow::Result<()> {
    if json {
        let json = as_json(value).context("the value is neither text nor MessagePack")?;
        writeln!(out, "{json}")?;
    } else if io::stdout().is_terminal() {
        readable(value).lines().try_for_each(|line| writeln!(out, "{}", printable(line)))?;
    } else {
        out.write_all(value)?;
    }
    Ok(())
}

/// What `scan --values` prints for an entry.
fn line_of(entry: Result<(Key, Bytes), Error>) -> Result<String, Error> {
    let (key, value) = match entry {
        Ok((key, value)) => (key.to_string(), readable(&value)),
        // A Redis hash has no plain value, and is no reason to end the list.
        Err(Error::Decode { key, cause, .. }) => (key, format!("({cause})")),
        Err(error) => return Err(error),
    };
    Ok(format!("{}\t{}", printable(&key), printable(&value)))
}

async fn locate(Entry { cache, key }: Entry, client: &Client) -> Result<String, Error> {
    let holders = cache.on(client)?.holders(&key).await?;
    let identity = format!("{}:{key}", cache.name).into_bytes();
    let (slot, PartitionId(partition)) = (slot_of(&identity), partition_of(&identity, PARTITIONS));
    let rows = holders.iter().enumerate().map(|(place, holder)| {
        let copy = if place == 0 { "owner" } else { "backup" };
        [copy.into(), holder.name.clone(), holder.address.to_string()]
    });
    let holders = table(["COPY", "MEMBER", "ADDRESS"], 3, rows);
    Ok(format!("Slot {slot}, partition {partition}\n{holders}"))
}
