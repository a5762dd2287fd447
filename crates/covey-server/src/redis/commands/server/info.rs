//! `INFO`. Its figures are this node's, so those of all nodes add up to the cluster's.

use std::fmt::{Display, Write};
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use covey::raw::{Caller, Database};
use covey::status::{CacheStats, Status};
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

use super::config::EVICTION_POLICY;
use crate::redis::error::Outcome;
use crate::redis::push::topics::Scheme;
use crate::redis::resp::value::Value;
use crate::redis::state::{REDIS_VERSION, Session};

/// Its title, whether it is told unasked, and its lines.
type Section = (&'static str, bool, fn(&Session) -> String);

const SECTIONS: [Section; 9] = [
    ("Server", true, server),
    ("Clients", true, clients),
    ("Memory", true, memory),
    ("Persistence", true, |_| lines([("loading", 0), ("aof_enabled", 0)])),
    ("Stats", true, stats),
    ("Replication", true, |_| lines([("role", "master"), ("connected_slaves", "0")])),
    ("Commandstats", false, commands),
    ("Cluster", true, |_| lines([("cluster_enabled", 0)])),
    ("Keyspace", true, keyspace),
];

pub(crate) fn info(session: &mut Session, args: &[Bytes]) -> Outcome {
    let is_named = |name: &str| args.iter().any(|arg| arg.eq_ignore_ascii_case(name.as_bytes()));
    let (usual, all) =
        (args.is_empty() || is_named("default"), is_named("all") || is_named("everything"));
    let wanted = SECTIONS
        .iter()
        .filter(|(title, is_usual, _)| all || (usual && *is_usual) || is_named(title));
    let texts = wanted.map(|(title, _, lines)| format!("# {title}\r\n{}", lines(session)));
    Ok(Value::Text(Vec::from_iter(texts).join("\r\n")))
}

fn lines<N: Display, V: Display>(figures: impl IntoIterator<Item = (N, V)>) -> String {
    figures.into_iter().fold(String::new(), |mut text, (name, value)| {
        _ = write!(text, "{name}:{value}\r\n");
        text
    })
}

macro_rules! figures {
    ($($name:literal: $value:expr,)*) => { lines([$(($name, $value.to_string())),*]) };
}

fn server(session: &Session) -> String {
    let uptime = session.server.started.elapsed().as_secs();
    figures! {
        "redis_version": REDIS_VERSION,
        "covey_version": env!("CARGO_PKG_VERSION"),
        "redis_mode": "standalone",
        "os": std::env::consts::OS,
        "arch_bits": usize::BITS,
        "process_id": std::process::id(),
        "run_id": super::cluster::long_id(session.server.raw.id()),
        "tcp_port": session.client.local.port(),
        "uptime_in_seconds": uptime,
        "uptime_in_days": uptime / 86_400,
    }
}

fn clients(Session { server, .. }: &Session) -> String {
    let all = server.clients.lock();
    let subscribers = all.values().filter(|client| client.details.lock().topics != [0; 3]);
    figures! {
        "connected_clients": all.len(),
        "maxclients": server.max_clients,
        "blocked_clients": 0,
        "tracking_clients": server.hub.tracking.counts().0,
        "pubsub_clients": subscribers.count(),
    }
}

fn memory(session: &Session) -> String {
    let (memory, mut system) = (session.server.raw.status().memory, System::new());
    let (pid, kind) =
        (Pid::from_u32(std::process::id()), ProcessRefreshKind::nothing().with_memory());
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, kind);
    let resident = system.process(pid).map_or(0, |process| process.memory());
    figures! {
        "used_memory": memory.used,
        "used_memory_human": human(memory.used),
        "used_memory_rss": resident,
        "used_memory_rss_human": human(resident),
        "maxmemory": memory.limit,
        "maxmemory_human": human(memory.limit),
        "maxmemory_policy": EVICTION_POLICY,
        "mem_clients_normal": memory.in_flight,
    }
}

fn human(bytes: u64) -> String {
    match bytes.max(1).ilog(1024).min(4) {
        0 => format!("{bytes}B"),
        power => {
            let unit = b"KMGT"[power as usize - 1] as char;
            format!("{:.2}{unit}", bytes as f64 / 1024_f64.powi(power as i32))
        }
    }
}

fn stats(Session { server, .. }: &Session) -> String {
    let Status { caches, .. } = server.raw.status();
    // The port's own look-ups, as of scripts, are no client's hits.
    let caches = || caches.iter().filter(|cache| cache.name != Database::INTERNAL.name());
    let sum = |figure: fn(&CacheStats) -> u64| caches().map(figure).sum::<u64>();
    figures! {
        "total_connections_received": server.stats.connections.load(Relaxed),
        "total_commands_processed": server.stats.commands().map(|(_, calls, _)| calls).sum::<u64>(),
        "rejected_connections": server.stats.rejected.load(Relaxed),
        "expired_keys": sum(|cache| cache.expirations),
        "evicted_keys": sum(|cache| cache.evictions),
        "keyspace_hits": sum(|cache| cache.hits),
        "keyspace_misses": sum(|cache| cache.misses),
        "pubsub_channels": server.hub.own_topics(Scheme::Channel),
        "pubsub_patterns": server.hub.own_topics(Scheme::Pattern),
        "pubsubshard_channels": server.hub.own_topics(Scheme::Shard),
        "tracking_total_keys": server.hub.tracking.counts().1,
    }
}

fn commands(session: &Session) -> String {
    lines(session.server.stats.commands().map(|(name, calls, took)| {
        let (micros, each) = (took.as_micros(), took.as_secs_f64() * 1e6 / calls as f64);
        (format!("cmdstat_{name}"), format!("calls={calls},usec={micros},usec_per_call={each:.2}"))
    }))
}

fn keyspace(session: &Session) -> String {
    let all = session.server.raw.shards().keyspaces().into_iter().enumerate();
    lines(all.filter(|(_, it)| it.keys > 0).map(|(number, it)| {
        // As in Valkey, 0 stands for an average that is not known.
        (format!("db{number}"), format!("keys={},expires={},avg_ttl=0", it.keys, it.expiring))
    }))
}
