//! `covey status`: one node's picture of its cluster, as tables or as JSON.

use std::io::{self, Write};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::anyhow;
use bytesize::ByteSize;
use console::{Term, style};
use covey::config::{Role, WhenFull};
use covey::status::{CacheStats, ClassStats, Loss, MemberStatus};
use covey::{Config, Status};

use super::target;
use super::target::Target;
use super::terminal::{printable, table};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Print what the HTTP port serves at /status
    #[arg(long)]
    json: bool,
    /// Show it again every second
    #[arg(long, short)]
    watch: bool,
    #[command(flatten)]
    target: Target,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let config = args.target.config()?;
    let terminal = Term::stdout();
    loop {
        let text = match fetch(&config).await {
            Ok(status) if args.json => serde_json::to_string(&status)? + "\n",
            Ok(status) => report(&status),
            Err(error) if args.watch && !args.json => format!("{}\n", style(error).red()),
            Err(error) => return Err(error),
        };
        if args.watch && !args.json && terminal.is_term() {
            terminal.clear_screen()?;
        }
        io::stdout().write_all(text.as_bytes())?;
        if !args.watch {
            return Ok(());
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

/// The status of the first seed that answers.
pub(crate) async fn fetch(config: &Config) -> anyhow::Result<Status> {
    let mut failures = Vec::new();
    for node in target::nodes(config)? {
        match covey::admin::status(config, node).await {
            Ok(status) => return Ok(status),
            Err(error) => failures.push(error.to_string()),
        }
    }
    failures.dedup();
    Err(anyhow!(failures.join("\n")))
}

fn report(status: &Status) -> String {
    let Status { cluster, node, epoch, partitions, memory, clients, .. } = status;
    let state = match &status.trouble {
        Some(trouble) => style(format!("cannot serve: {}", printable(trouble))).red(),
        None if status.settled => style("settled".into()).green(),
        None => style("serving, not settled".into()).yellow(),
    };
    let (cluster, node) = (style(printable(cluster)).bold(), printable(node));
    let mut lines = vec![format!("Cluster {cluster}, epoch {epoch}, as {node} sees it: {state}")];
    for obstacle in &status.obstacles {
        lines.push(printable(&format!("  {}: {}", obstacle.address, obstacle.reason)));
    }
    for warning in &status.warnings {
        lines.push(format!("  {}", style(printable(warning)).yellow()));
    }
    let mut members = Vec::from_iter(status.members.iter().map(member));
    members.sort();
    if !members.is_empty() {
        let disk = match memory.disk {
            0 => String::new(),
            bytes => format!(" Disk: {}.", ByteSize(bytes)),
        };
        lines.extend([
            String::new(),
            table(["MEMBER", "ADDRESS", "STATE", "ZONE", "MEMORY", "OWNED", "BACKED"], 4, members),
            format!(
                "Partitions: {} moving, {} under-copied, {} lost. Backups: {}.",
                partitions.moving, partitions.under_copied, partitions.lost, status.backups
            ),
        ]);
        lines.extend(partitions.losses.iter().map(loss));
        lines.extend([
            String::new(),
            table(
                ["CACHE", "SETTINGS", "ENTRIES", "SIZE", "HITS", "MISSES", "WRITES", "EVICTED"],
                2,
                status.caches.iter().map(cache),
            ),
            format!(
                "On {node}, backups included. Memory: {} of {}.{disk} Clients: {clients}.",
                ByteSize(memory.used),
                ByteSize(memory.limit)
            ),
            classes(status),
        ]);
    }
    lines.join("\n") + "\n"
}

fn classes(Status { memory, caches, .. }: &Status) -> String {
    let class = |(name, class): (&str, &ClassStats)| {
        format!("{} {name} ({} evicted)", ByteSize(class.bytes), class.evictions)
    };
    let refused: u64 = caches.iter().map(|cache| cache.refused_writes).sum();
    format!("Entries: {}. Refused writes: {refused}.", memory.classes.named().map(class).join(", "))
}

fn loss(Loss { at, partitions, cause }: &Loss) -> String {
    let at =
        humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs((*at).min(1 << 37)));
    format!("  {}", style(format!("{at}: {partitions} lost: {}", printable(cause))).red())
}

fn member(member: &MemberStatus) -> [String; 7] {
    let state = match member {
        MemberStatus { silent: true, .. } => "silent",
        MemberStatus { leaving: true, .. } => "leaving",
        MemberStatus { role: Role::Witness, .. } => "witness",
        _ => "up",
    };
    [
        member.name.clone(),
        member.address.to_string(),
        state.into(),
        member.zone.clone().unwrap_or("-".into()),
        ByteSize(member.memory).to_string(),
        member.owned.to_string(),
        member.backed.to_string(),
    ]
}

fn cache(cache: &CacheStats) -> [String; 8] {
    [
        name(cache),
        settings(cache),
        cache.entries.to_string(),
        ByteSize(cache.bytes).to_string(),
        cache.hits.to_string(),
        cache.misses.to_string(),
        cache.writes.to_string(),
        cache.evictions.to_string(),
    ]
}

pub(crate) fn name(cache: &CacheStats) -> String {
    if cache.name.is_empty() { "(undeclared)".into() } else { cache.name.clone() }
}

/// A cache's settings, where they differ from having none.
pub(crate) fn settings(CacheStats { settings, .. }: &CacheStats) -> String {
    let lifetime = |name, limit: Option<Duration>| {
        let limit = limit.filter(|limit| *limit != Duration::MAX)?;
        Some(format!("{name} {}", humantime::format_duration(limit)))
    };
    let words = [
        lifetime("ttl", settings.ttl),
        lifetime("idle", settings.idle),
        settings.max_size.map(|size| format!("max {}", ByteSize(size))),
        (settings.when_full == Some(WhenFull::Reject)).then(|| "reject".into()),
        (settings.near == Some(false)).then(|| "no near".into()),
        (settings.refresh == Some(true)).then(|| "refresh".into()),
        (settings.disk == Some(true)).then(|| "disk".into()),
    ];
    words.into_iter().flatten().collect::<Vec<_>>().join(", ")
}
