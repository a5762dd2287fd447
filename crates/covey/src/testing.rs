//! Real clusters inside a test's process. A fault of the harness panics, as an assertion would.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::time::{Duration, Instant};

use crate::{Client, Config, Node, Status};

/// Long enough for a machine that is busy with other tests.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Nodes in this process that talk over QUIC on free loopback ports.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let mut cluster = covey::testing::Cluster::start(3).await;
/// cluster.kill(0).await;
/// cluster.settled().await;
/// assert_eq!(cluster.node(1).status().members.len(), 2);
/// # }
/// ```
pub struct Cluster {
    /// What its nodes and clients have in common.
    shared: Config,
    tweak: Box<Tweak>,
    hosts: Vec<Host>,
}

type Tweak = dyn Fn(usize, &mut Config) + Send + Sync;

struct Host {
    config: Config,
    node: Option<Node>,
    _port: FreePort,
}

impl Cluster {
    /// Starts `size` nodes, named `node-0` and so on, and waits until they are settled.
    pub async fn start(size: usize) -> Self {
        Self::start_with(size, |_, _| {}).await
    }

    /// Like [`start`](Self::start), and lets `tweak` change each node's settings, given its number.
    pub async fn start_with(
        size: usize,
        tweak: impl Fn(usize, &mut Config) + Send + Sync + 'static,
    ) -> Self {
        let mut cluster = Self::plan(size, tweak);
        for index in 0..size {
            cluster.restart(index).await;
        }
        cluster.settled().await;
        cluster
    }

    /// Chooses the ports and settings of `size` nodes, for [`restart`](Self::restart) to start.
    pub fn plan(size: usize, tweak: impl Fn(usize, &mut Config) + Send + Sync + 'static) -> Self {
        let ports: Vec<_> = (0..size).map(|_| FreePort::claim()).collect();
        let mut shared = Config::default();
        shared.cluster.name = Some(format!("test-{:08x}", fastrand::u32(..)));
        shared.cluster.seeds = ports.iter().map(|port| port.address().to_string()).collect();
        let mut cluster = Self { shared, tweak: Box::new(tweak), hosts: Vec::new() };
        ports.into_iter().for_each(|port| cluster.add_host(port));
        cluster
    }

    fn add_host(&mut self, port: FreePort) {
        let index = self.hosts.len();
        let mut config = self.shared.clone();
        config.node.name = Some(format!("node-{index}"));
        config.node.listen = port.address();
        (self.tweak)(index, &mut config);
        self.hosts.push(Host { config, node: None, _port: port });
    }

    /// The running node with this number.
    pub fn node(&self, index: usize) -> &Node {
        self.hosts[index].node.as_ref().unwrap_or_else(|| panic!("node {index} is not running"))
    }

    /// The running nodes.
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.hosts.iter().filter_map(|host| host.node.as_ref())
    }

    /// The settings with which this node next starts.
    pub fn config(&mut self, index: usize) -> &mut Config {
        &mut self.hosts[index].config
    }

    /// The settings of a client: the first node's `[cluster]` and `[tls]` tables.
    pub fn client_config(&self) -> Config {
        let Config { cluster, tls, .. } = self.hosts[0].config.clone();
        Config { cluster, tls, ..Config::default() }
    }

    /// A new remote client.
    pub async fn client(&self) -> Client {
        self.client_with(|_| {}).await
    }

    /// A new remote client, with changed settings.
    pub async fn client_with(&self, tweak: impl FnOnce(&mut Config)) -> Client {
        let mut config = self.client_config();
        tweak(&mut config);
        Client::connect(config).await.expect("the client starts")
    }

    /// Starts one more node and returns its number. It does not wait for the node to join.
    pub async fn add(&mut self) -> usize {
        let index = self.hosts.len();
        self.add_host(FreePort::claim());
        self.restart(index).await;
        index
    }

    /// Makes a node leave gracefully.
    pub async fn stop(&mut self, index: usize) {
        self.node(index).shutdown().await.expect("the node leaves gracefully");
        self.hosts[index].node = None;
    }

    /// Stops a node as a crash would: it tells nobody, and its ports close.
    pub async fn kill(&mut self, index: usize) {
        if let Some(node) = self.hosts[index].node.take() {
            node.raw.driver.kill().await;
        }
    }

    /// Starts a node afresh at its address, and kills it first if it is running.
    pub async fn restart(&mut self, index: usize) {
        self.kill(index).await;
        let host = &mut self.hosts[index];
        host.node = Some(Node::start(host.config.clone()).await.expect("the node starts"));
    }

    /// Waits until the running nodes are the members of one view, and each is settled.
    pub async fn settled(&self) {
        let settled = async || {
            let statuses: Vec<Status> = self.nodes().map(Node::status).collect();
            let view = |status: &Status| (status.cluster_id.clone(), status.epoch);
            let ids: Vec<String> = self.nodes().map(|node| node.raw.id().to_string()).collect();
            let agrees = |status: &Status| {
                status.settled
                    && view(status) == view(&statuses[0])
                    && status.members.len() == ids.len()
                    && status.members.iter().all(|member| ids.contains(&member.id))
            };
            if statuses.iter().all(agrees) {
                return Ok(());
            }
            Err(statuses.iter().map(summary).collect::<String>())
        };
        retry(settled).await.unwrap_or_else(|state| panic!("the cluster did not settle:{state}"));
    }
}

fn summary(status: &Status) -> String {
    let Status { node, cluster_id, epoch, trouble, obstacles, members, partitions, .. } = status;
    let members: Vec<_> = members.iter().map(|member| &member.name).collect();
    let moving = partitions.moving;
    format!(
        "\n{node}: {cluster_id:?}/{epoch} {members:?}, {moving} moving, {trouble:?} {obstacles:?}"
    )
}

/// Waits until `condition` holds, and panics with `what` if it does not within a minute.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let met = retry(async || condition().await.then_some(()).ok_or(())).await;
    assert!(met.is_ok(), "gave up waiting until {what}");
}

async fn retry<E>(mut attempt: impl AsyncFnMut() -> Result<(), E>) -> Result<(), E> {
    let deadline = Instant::now() + TIMEOUT;
    loop {
        let result = attempt().await;
        if result.is_ok() || Instant::now() > deadline {
            return result;
        }
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A loopback port that is free for UDP and TCP, and stays so while its node restarts.
///
/// It lies below the range from which the system hands out ports. Tests, in any process, keep off
/// each other's even ports by holding the odd one above.
#[derive(Debug)]
pub struct FreePort {
    address: SocketAddr,
    _claim: UdpSocket,
}

impl FreePort {
    /// Finds one, and keeps it until this is dropped.
    pub fn claim() -> Self {
        let attempt = |_| {
            let port = 2 * fastrand::u16(6_000..16_000);
            let _claim = UdpSocket::bind((Ipv4Addr::LOCALHOST, port + 1)).ok()?;
            let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
            let free = UdpSocket::bind(address).is_ok() && TcpListener::bind(address).is_ok();
            free.then_some(Self { address, _claim })
        };
        (0..1000).find_map(attempt).expect("a loopback port is free")
    }

    /// The port on `127.0.0.1`.
    pub fn address(&self) -> SocketAddr {
        self.address
    }
}
