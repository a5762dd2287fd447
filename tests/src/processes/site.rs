//! Where a node runs: its addresses, and the network namespace that they are in.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::process::Command;

/// Below the range from which the kernel picks ports, so that no outgoing connection takes a
/// node's port while the node is down.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

/// A node's addresses, which stay the same when it restarts.
#[derive(Debug)]
pub struct Site {
    /// The cluster port.
    pub cluster: SocketAddr,
    /// The Redis port.
    pub redis: SocketAddr,
    /// The HTTP port.
    pub http: SocketAddr,
    pub(super) namespace: Option<String>,
    pub(super) _claim: Option<TcpListener>,
}

impl Site {
    /// Three free loopback ports. Listening on the port before them keeps other tests off them.
    pub fn on_loopback() -> Self {
        let at = |port| SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        let is_free = |address| TcpListener::bind(address).and(UdpSocket::bind(address)).is_ok();
        let claim = |first: u16| {
            let claim = TcpListener::bind(at(first)).ok()?;
            let [cluster, redis, http] = [1, 2, 3].map(|offset| at(first + offset));
            let site = Self { cluster, redis, http, namespace: None, _claim: Some(claim) };
            [cluster, redis, http].into_iter().all(is_free).then_some(site)
        };
        // A random start makes it unlikely that one test's clients dial the next test's nodes.
        let mut firsts: Vec<u16> = PORTS.step_by(4).collect();
        fastrand::Rng::with_seed(RandomState::new().hash_one(())).shuffle(&mut firsts);
        firsts.into_iter().find_map(claim).expect("no free ports")
    }

    /// A command that runs `program` here, with no Covey setting inherited from the environment.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(if self.namespace.is_some() { "ip" } else { program });
        if let Some(namespace) = &self.namespace {
            command.args(["netns", "exec", namespace, program]);
        }
        for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("COVEY_")) {
            command.env_remove(name);
        }
        command
    }
}
