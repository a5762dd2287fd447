//! `covey serve`: a node with its Redis and HTTP ports, from its start to its graceful end.

mod file_limit;
mod systemd;

use std::io::{self, IsTerminal};
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use anyhow::{Context, bail};
use covey::config::DEFAULT_ADDRESS;
use covey::raw::Raw;
use covey::{Config, Node};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::Builder;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::cli::target::Source;
use crate::http;
use crate::redis::Port;
use crate::redis::credentials::Credentials;

/// The connections that may wait to be accepted. The kernel resets some of a larger crowd.
const BACKLOG: u32 = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    source: Source,
    /// What operators call this node
    #[arg(long)]
    name: Option<String>,
    /// The cluster port [default: 127.0.0.1:7700]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where other nodes reach the cluster port, if not at --listen
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,
    /// The cluster ports of some nodes, or of all
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    seeds: Option<Vec<String>>,
    /// The Redis port [default: 127.0.0.1:6379 with no file and the default cluster port]
    #[arg(long, value_name = "IP:PORT")]
    redis: Option<SocketAddr>,
    /// The HTTP port [default: 127.0.0.1:7780 with no file and the default cluster port]
    #[arg(long, value_name = "IP:PORT")]
    http: Option<SocketAddr>,
    /// Which log lines to write, such as "warn" or "covey=debug"
    #[arg(long, env = "COVEY_LOG", value_name = "FILTER", default_value = "error,covey=info")]
    log: String,
    /// How to write them, on standard error
    #[arg(long, env = "COVEY_LOG_FORMAT", value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

impl Args {
    fn config(&self) -> anyhow::Result<Config> {
        let mut config = self.source.load()?;
        let Config { node, cluster, redis, http, .. } = &mut config;
        node.name = self.name.clone().or(node.name.take());
        node.listen = self.listen.unwrap_or(node.listen);
        node.advertise = self.advertise.clone().or(node.advertise.take());
        if let Some(seeds) = &self.seeds {
            cluster.seeds.clone_from(seeds);
        }
        // A second node on this host has another cluster port, and would find these two taken.
        let is_bare = self.source.config.is_none() && node.listen == DEFAULT_ADDRESS;
        let default = |port| is_bare.then_some((Ipv4Addr::LOCALHOST, port).into());
        redis.listen = self.redis.or(redis.listen).or(default(6379));
        http.listen = self.http.or(http.listen).or(default(7780));
        Ok(config)
    }

    fn start_logging(&self) -> anyhow::Result<()> {
        let filter: Targets = self.log.parse().context("--log is not a filter")?;
        let logs = tracing_subscriber::fmt::layer().with_writer(io::stderr);
        let logs = match self.log_format {
            LogFormat::Text => {
                logs.with_ansi(io::stderr().is_terminal()).with_target(false).boxed()
            }
            LogFormat::Json => logs.json().flatten_event(true).boxed(),
        };
        tracing_subscriber::registry().with(logs).with(filter).init();
        Ok(())
    }
}

/// Finds every fault that would keep a node from starting and that needs no network to find.
pub(crate) fn check(config: &Config) -> anyhow::Result<()> {
    let checks = [config.check().map_err(anyhow::Error::from), Port::new(&config.redis).map(drop)];
    let faults: Vec<_> =
        checks.into_iter().filter_map(Result::err).map(|e| format!("{e:#}")).collect();
    if !faults.is_empty() {
        bail!("{}", faults.join("\n"));
    }
    Ok(())
}

/// The threads of the Redis and HTTP ports. They leave one core to the node's own thread.
pub(crate) fn runtime() -> Builder {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads((cores - 1).max(1));
    // Lua lets a script nest 200 calls through Rust, each with large frames.
    builder.thread_stack_size(8 << 20);
    builder
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    args.start_logging()?;
    let mut config = args.config()?;
    check(&config)?;
    let (mut signals, hangups) = (StopSignals::catch()?, signal(SignalKind::hangup())?);
    let as_read = config.clone();

    // Every port is bound before the node joins, so a port in use disturbs no cluster.
    let redis_listener = bind("Redis", config.redis.listen)?;
    let http_listener = bind("HTTP", config.http.listen)?;
    if let Some(listener) = &redis_listener {
        config.redis.advertise.get_or_insert(listener.local_addr()?.to_string());
        config.redis.max_connections = file_limit::fit_connections(config.redis.max_connections);
    }
    let port = Port::new(&config.redis)?;
    let node = Node::start(config).await?;

    let credentials = port.credentials.clone();
    tokio::spawn(reread_on(hangups, args, as_read, (node.raw(), credentials)));
    let leaving = CancellationToken::new();
    if let Some(listener) = http_listener {
        tokio::spawn(http::serve(listener, node.clone(), leaving.clone()));
    }
    tokio::spawn(systemd::report(node.clone(), leaving.clone()));
    let (raw, stopping) = (node.raw(), leaving.clone());
    let redis = tokio::spawn(async move {
        if let Some(listener) = redis_listener {
            port.serve(listener, raw, stopping).await;
        }
    });

    signals.next().await;
    info!("stopping; a second signal stops at once");
    leaving.cancel();
    tokio::select! {
        (left, closed) = async { tokio::join!(node.shutdown(), redis) } => Ok(left.map(|()| closed)??),
        () = signals.next() => bail!("stopped before the partitions were handed on"),
    }
}

/// Secrets and certificates are read again at once. Settings are only compared with those `in_force`.
async fn reread_on(
    mut hangups: Signal,
    args: Args,
    in_force: Config,
    (raw, credentials): (Raw, Arc<Credentials>),
) {
    while hangups.recv().await.is_some() {
        info!("reading the secrets and certificates again");
        raw.reread();
        credentials.reread.notify_one();
        match args.config().and_then(|config| check(&config).map(|()| config)) {
            Ok(config) if config == in_force => {}
            Ok(_) => warn!(
                "the settings have changed, which takes a restart; `covey cache set` needs none"
            ),
            Err(fault) => warn!(fault = format!("{fault:#}"), "this node would not start again"),
        }
    }
}

fn bind(port: &str, address: Option<SocketAddr>) -> anyhow::Result<Option<TcpListener>> {
    let Some(address) = address else { return Ok(None) };
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    let listener = listen().with_context(|| format!("cannot listen for {port} on {address}"))?;
    info!(address = %listener.local_addr()?, "listening for {port}");
    Ok(Some(listener))
}

struct StopSignals([Signal; 2]);

impl StopSignals {
    fn catch() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}
