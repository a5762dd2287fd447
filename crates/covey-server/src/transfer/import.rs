//! `covey import`: one thread reads the source, and another loads what it has read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context, ensure};
use covey::raw::{NodeId, Op, PARTITIONS, PartitionId, Raw};
use covey::{Config, Status, admin};
use futures_util::FutureExt;
use futures_util::future::{join_all, try_join_all};
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;

use super::batches::Batches;
use super::file::Checked;
use super::load::Loader;
use super::server::Server;
use super::{losses, persist, progress, stop_signal};
use crate::cli::target::{Target, learn_max_value, visit};
use crate::cli::terminal::tell;
use crate::redis::credentials::passwords_in;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A file of `covey export`, or redis://[[USER]:PASSWORD@]HOST[:PORT][/DATABASE]; rediss:// for TLS
    source: String,
    /// Replace the entries of keys that exist already
    #[arg(long)]
    overwrite: bool,
    /// Then copy each change of that server, until Ctrl-C
    #[arg(long)]
    follow: bool,
    /// A file with the source's password, if the URL has none. REDISCLI_AUTH can hold it too
    #[arg(long, value_name = "FILE")]
    password_file: Option<PathBuf>,
    #[command(flatten)]
    target: Target,
}

enum Source {
    File(Checked),
    Server(Server),
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.target.config()?;
    let source = if args.source.contains("://") {
        let password = args.password_file.as_deref().map(read_password).transpose()?;
        Source::Server(Server::connect(
            &args.source,
            password.or(std::env::var("REDISCLI_AUTH").ok()),
        )?)
    } else {
        ensure!(!args.follow, "`--follow` needs a server, such as redis://HOST:PORT");
        // It may be a URL without its scheme.
        let name = args.source.rsplit('@').next().unwrap_or_default();
        Source::File(
            Checked::open(args.source.as_ref()).with_context(|| format!("cannot import {name}"))?,
        )
    };
    visit(&config, async |client| load(source, client.raw(), &config, &args).await).await
}

fn read_password(path: &Path) -> anyhow::Result<String> {
    let text = std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    let first =
        passwords_in(&text).next().with_context(|| format!("{} is empty", path.display()))?;
    Ok(str::from_utf8(first)?.into())
}

async fn load(source: Source, raw: Raw, config: &Config, args: &Args) -> anyhow::Result<()> {
    let max_value = learn_max_value(&raw).await?;
    let (evicted_before, lost_before) = (evictions(&raw, config).await, losses(&raw));
    let bar = progress(match &source {
        Source::File(file) => file.entries,
        Source::Server(server) => server.entries(),
    })?;
    let (is_stopped, stop) = (Arc::new(AtomicBool::new(false)), stop_signal()?);
    let (sender, mut read) = mpsc::channel(1);
    let mut batches = Batches::new(sender, is_stopped.clone(), max_value, args.follow);
    tokio::spawn(stop.map(move |()| is_stopped.store(true, Relaxed)));
    let follow = args.follow;
    let reader = spawn_blocking(move || {
        let read = match source {
            Source::File(file) => file.read(|record| batches.add(record)),
            Source::Server(server) => server.read(follow, &mut batches),
        };
        (read.and(batches.send()), batches.unread())
    });

    let mut loader = Loader::new(raw.clone(), args.overwrite, follow);
    let ensure_no_loss = || {
        ensure!(losses(&raw) == lost_before, "the cluster lost partitions meanwhile");
        Ok(())
    };
    let loaded: anyhow::Result<()> = async {
        while let Some(batch) = read.recv().await {
            bar.inc(batch.records.iter().filter(|record| record.is_last).count() as u64);
            loader.load(batch.records).await?;
            loader.remove(batch.removed).await?;
            ensure_no_loss()?;
            if let Some(unread) = batch.ends_first_round {
                bar.finish_and_clear();
                loader.follow();
                ensure_room(&loader)?;
                let skipped = format!("{}{unread}", loader.skipped);
                let which = if skipped.is_empty() { "Every" } else { "Every other" };
                tell(format_args!(
                    "{skipped}{which} key is copied. Changes follow until Ctrl-C.\n"
                ))?;
            }
        }
        // A loss is known only once the partition has its next owner.
        let ping = |at| persist(&raw, move || Op::Ping { partition: PartitionId(at) });
        try_join_all((0..PARTITIONS).map(ping)).await?;
        ensure_no_loss()
    }
    .await;
    drop((read, bar));
    let abandoned = loader.abandon().await;
    tell(format_args!("Imported {} entries.\n{}", loader.written, loader.skipped))?;
    let unfinished = "the import is unfinished, and can be run again";
    loaded.and(abandoned.map_err(Into::into)).context(unfinished)?;
    let (was_read, unread) = reader.await?;
    tell(&unread)?;
    was_read.context(unfinished)?;

    ensure_room(&loader)?;
    let since =
        |(at, count): (_, u64)| count.saturating_sub(*evicted_before.get(&at).unwrap_or(&0));
    let all = evictions(&raw, config).await.into_iter();
    let evicted: u64 = all.filter(|((_, cache), _)| loader.caches.contains(cache)).map(since).sum();
    ensure!(
        evicted == 0,
        "the cluster is full: it evicted {evicted} entries meanwhile, perhaps of these"
    );
    unread.ensure_none_changed()
}

fn ensure_room(loader: &Loader) -> anyhow::Result<()> {
    ensure!(loader.refused == 0, "the cluster had no room for {} entries", loader.refused);
    Ok(())
}

/// How many entries each member that answers has evicted from each cache.
async fn evictions(raw: &Raw, config: &Config) -> BTreeMap<(NodeId, String), u64> {
    let members = raw.view().map(|view| view.members.clone()).unwrap_or_default();
    let addresses = Vec::from_iter(members.iter().map(|member| member.profile.address.to_string()));
    let all = join_all(addresses.iter().map(|address| admin::status(config, address))).await;
    let answered = members.iter().zip(all).filter_map(|(member, it)| Some((member.id, it.ok()?)));
    let by_cache = |(id, status): (NodeId, Status)| {
        status.caches.into_iter().map(move |cache| ((id, cache.name), cache.evictions))
    };
    answered.flat_map(by_cache).collect()
}
