//! Where a node runs: its addresses, and the network namespace that they are in.

use std::net::SocketAddr;
use std::process::Command;

use covey::testing::FreePort;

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
    pub(super) _claims: Vec<FreePort>,
}

impl Site {
    /// Three free loopback ports.
    pub fn on_loopback() -> Self {
        let ports = [(); 3].map(|()| FreePort::claim());
        let [cluster, redis, http] = ports.each_ref().map(FreePort::address);
        Self { cluster, redis, http, namespace: None, _claims: ports.into() }
    }

    /// A [plain command](plain_command) that runs `program` here.
    pub fn command(&self, program: &str) -> Command {
        let Some(namespace) = &self.namespace else { return plain_command(program) };
        let mut command = plain_command("ip");
        command.args(["netns", "exec", namespace, program]);
        command
    }
}

/// A command that inherits no Covey setting from the environment.
pub fn plain_command(program: &str) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars().filter(|(name, _)| name.starts_with("COVEY_")) {
        command.env_remove(name);
    }
    command
}
