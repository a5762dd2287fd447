//! The flags that say which settings to read and which node to ask.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::{anyhow, ensure};
use covey::config::{ClusterConfig, DEFAULT_ADDRESS, Discovery, TlsConfig};
use covey::raw::{Op, PartitionId, Raw};
use covey::{Client, Config, Error};

/// Where settings come from.
#[derive(clap::Args)]
pub(crate) struct Source {
    /// A settings file. Variables such as COVEY_NODE__LISTEN override it, and flags override both
    #[arg(long, short, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// A file with the cluster's secret or a client's credential
    #[arg(long, value_name = "FILE")]
    secret_file: Option<PathBuf>,
}

impl Source {
    pub(crate) fn load(&self) -> anyhow::Result<Config> {
        let mut config = self.config.as_ref().map_or_else(Config::from_env, Config::load)?;
        if let Some(file) = &self.secret_file {
            config.cluster.secret_file = Some(file.clone());
            config.cluster.secret = None;
            config.tls = TlsConfig::default();
        }
        Ok(config)
    }
}

/// The cluster that a command acts on.
#[derive(clap::Args)]
pub(crate) struct Target {
    /// A node's cluster port [default: from the settings, or 127.0.0.1:7700]
    #[arg(long, short, value_name = "HOST:PORT")]
    node: Option<String>,
    #[command(flatten)]
    source: Source,
}

impl Target {
    /// A client's settings.
    pub(crate) fn config(&self) -> anyhow::Result<Config> {
        let mut config = self.source.load()?;
        if self.node.is_some() {
            config.cluster.seeds.clear();
        }
        if let Some(node) = self.node.clone().or_else(|| own_node(&config)) {
            config.cluster.discovery = Discovery::Seeds;
            config.cluster.seeds.retain(|seed| *seed != node);
            config.cluster.seeds.insert(0, node);
        }
        Ok(config)
    }
}

/// The nodes to put an operator's request to, in order. There is at least one.
pub(crate) fn nodes(config: &Config) -> anyhow::Result<&[String]> {
    let seeds = &config.cluster.seeds;
    ensure!(!seeds.is_empty(), "this command does not search the LAN; name a node with --node");
    Ok(seeds)
}

/// The answer of the first of those nodes that can be reached.
pub(crate) async fn ask<T>(
    config: &Config,
    request: impl AsyncFn(&Config, &str) -> Result<T, Error>,
) -> anyhow::Result<T> {
    let mut failures = Vec::new();
    for node in nodes(config)? {
        match request(config, node).await {
            Err(error @ Error::Unavailable(_)) => failures.push(error.to_string()),
            answer => return Ok(answer?),
        }
    }
    failures.dedup();
    Err(anyhow!(failures.join("\n")))
}

/// Lends `work` a short-lived client.
pub(crate) async fn visit<T>(
    config: &Config,
    work: impl AsyncFnOnce(&Client) -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let client = Client::visit(config.clone()).await?;
    let result = work(&client).await;
    // The outcome stands whether or not the goodbye gets through.
    let _ = client.shutdown().await;
    result
}

/// After one answer, a client knows the cluster's members, caches and limits.
pub(crate) async fn learn_max_value(raw: &Raw) -> Result<u64, Error> {
    raw.call(Op::Ping { partition: PartitionId(0) }).await?;
    Ok(crate::redis::max_value(raw))
}

/// Where the node that runs with these settings is found from its own host. `None` if they only
/// say how to find other nodes, as a client's do.
fn own_node(config: &Config) -> Option<String> {
    let ClusterConfig { seeds, discovery, .. } = &config.cluster;
    let mut address = config.node.listen;
    let finds_others = *discovery == Discovery::Lan || !seeds.is_empty();
    if address == DEFAULT_ADDRESS && finds_others && !seeds.contains(&address.to_string()) {
        return None;
    }
    if address.ip().is_unspecified() {
        address.set_ip(match address {
            SocketAddr::V4(_) => Ipv4Addr::LOCALHOST.into(),
            SocketAddr::V6(_) => Ipv6Addr::LOCALHOST.into(),
        });
    }
    Some(address.to_string())
}
