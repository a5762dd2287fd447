//! `covey caches`, and `covey cache set` and `unset`.

use std::io::{self, Write};

use anyhow::ensure;
use bytes::Bytes;
use covey::config::CacheConfig;
use covey::raw::{Content, Database, Kind, Op, PARTITIONS, PartitionId, Query, Raw, Reply};
use covey::status::{CacheFigures, Source};
use covey::{Client, Config, Error, admin};
use futures_util::future::try_join_all;

use super::target::{Target, ask, visit};
use super::terminal::{printable, table};

#[derive(clap::Subcommand)]
pub(crate) enum Command {
    /// Beat every file and all code, until `unset` or the whole cluster's stop
    Set {
        /// The cache's name
        cache: String,
        /// Any of ttl, idle, max_size, when_full, near, refresh and disk, as in ttl=30s
        #[arg(required = true, value_name = "SETTING=VALUE")]
        settings: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
    /// Leave settings to the files and the code again
    Unset {
        /// The cache's name
        cache: String,
        /// Their names, such as ttl
        #[arg(required = true, value_name = "SETTING")]
        names: Vec<String>,
        #[command(flatten)]
        target: Target,
    },
}

pub(crate) async fn change(command: Command) -> anyhow::Result<()> {
    let (Command::Set { cache, target, .. } | Command::Unset { cache, target, .. }) = &command;
    let (config, mut out) = (target.config()?, io::stdout());
    let find = async || {
        let caches = ask(&config, admin::cluster_status).await?.caches;
        anyhow::Ok(caches.into_iter().find(|it| it.name == *cache))
    };
    let before = match &command {
        Command::Set { settings, .. } => {
            let (settings, before) = (CacheConfig::from_assignments(settings)?, find().await?);
            if before.is_none() {
                ensure_no_hash(&config, cache).await?;
            }
            ask(&config, async |config, node| admin::set(config, node, cache, settings).await)
                .await?;
            before
        }
        Command::Unset { names, .. } => {
            let before = find().await?;
            ask(&config, async |config, node| admin::unset(config, node, cache, names).await)
                .await?;
            ensure!(before.is_some(), "no cache is called {cache:?}; `covey caches` lists them");
            before
        }
    };
    let (after, cache) = (find().await?.unwrap_or_default(), printable(cache));
    if before.is_none() {
        writeln!(out, "No cache was called {cache}, so it is now declared.")?;
    }
    let in_force = Some(settings(&after)).filter(|it| !it.is_empty());
    writeln!(out, "{cache}: {}", in_force.as_deref().unwrap_or("no settings"))?;
    let lifetimes = |cache: &CacheFigures| (cache.settings.ttl, cache.settings.idle);
    if lifetimes(&before.unwrap_or_default()) != lifetimes(&after) {
        writeln!(out, "Each entry keeps its old lifetime until it is written again.")?;
    }
    Ok(())
}

/// On the Redis port a declared cache hides the hash of its name, and no declaration is ever taken back.
async fn ensure_no_hash(config: &Config, name: &str) -> anyhow::Result<()> {
    let look = Op::Inspect { key: name.to_owned().into(), query: Query::Watch };
    let reply = visit(config, async |client| Ok(client.raw().call(look).await?)).await?;
    let content = if let Reply::Entry(it) = reply { it.found.map(|it| it.content) } else { None };
    ensure!(
        !matches!(content, Some(Content::Collection(it)) if it.kind == Kind::Hash),
        "no cache is called {name:?}, and to declare one would hide the Redis hash of that name"
    );
    Ok(())
}

/// The entries are counted now, not taken from gossip.
pub(crate) async fn list(config: &Config) -> anyhow::Result<()> {
    let mut caches = ask(config, admin::cluster_status).await?.caches;
    caches.retain(|cache| Database::all().skip(1).all(|it| it.name() != cache.name));
    caches.sort_by_key(|cache| (cache.name.is_empty(), cache.name.clone()));
    let rows = async |client: &Client| {
        let (mut rest, mut rows) = (count(&client.raw(), Database::ALL).await?, Vec::new());
        for cache in &caches {
            let entries = match cache.name.as_str() {
                "" => rest,
                name => client.cache(name).attach::<String, Bytes>()?.len().await?,
            };
            rest = rest.saturating_sub(entries);
            rows.push([name(cache), settings(cache), entries.to_string()]);
        }
        Ok(rows)
    };
    let rows = visit(config, rows).await?;
    Ok(writeln!(io::stdout(), "{}", table(["CACHE", "SETTINGS", "ENTRIES"], 2, rows))?)
}

/// The cluster's entries under `prefix`.
pub(crate) async fn count(raw: &Raw, prefix: &[u8]) -> Result<u64, Error> {
    let prefix = Bytes::copy_from_slice(prefix);
    let counts = (0..PARTITIONS)
        .map(|index| raw.call(Op::Count { partition: PartitionId(index), prefix: prefix.clone() }));
    let count = |reply| if let Reply::Count(count) = reply { count } else { 0 };
    Ok(try_join_all(counts).await?.into_iter().map(count).sum())
}

pub(crate) fn name(cache: &CacheFigures) -> String {
    if cache.name.is_empty() { "(undeclared)".into() } else { cache.name.clone() }
}

/// Each setting that is set, with where it comes from.
fn settings(cache: &CacheFigures) -> String {
    let set = cache.settings.named().into_iter().filter_map(|(name, value)| {
        let source = match cache.sources.get(name) {
            Some(Source::Operator) => "operator",
            Some(Source::File) => "file",
            Some(Source::Code) => "code",
            Some(Source::Client) => "client",
            None => "defaults",
        };
        Some(format!("{name} {} ({source})", value?))
    });
    Vec::from_iter(set).join(", ")
}
