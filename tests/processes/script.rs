//! `scripts/cluster.sh`.

use std::net::TcpListener;
use std::process::Command;

use covey_tests::processes::plain_command;
use tempfile::TempDir;

use crate::run::{Run, assert_has, covey};
use crate::{COVEY, ROOT};

/// The script's own folder and ports. Dropping this stops its nodes.
struct Script {
    folder: TempDir,
    port: u16,
    _claim: TcpListener,
}

impl Script {
    /// The script needs a run of ports, so it takes a hundred below those of the other tests.
    fn new() -> Self {
        let claim = |port: u16| Some((port, TcpListener::bind(("127.0.0.1", port + 99)).ok()?));
        let (port, _claim) = (10_300..12_000).step_by(100).find_map(claim).unwrap();
        Self { folder: TempDir::new().unwrap(), port, _claim }
    }

    fn run(&self, args: &[&str]) -> Command {
        let mut command = plain_command(&format!("{ROOT}/scripts/cluster.sh"));
        command.args(args).env("COVEY", COVEY).env("CLUSTER_DIR", self.folder.path());
        command.env("CLUSTER_PORT", self.port.to_string());
        command
    }

    fn covey(&self, node: u16, args: &[&str]) -> Command {
        covey(&[args, &["--node", &format!("127.0.0.1:{}", self.port + node)]].concat())
    }
}

impl Drop for Script {
    fn drop(&mut self) {
        let _ = self.run(&["stop"]).output();
    }
}

#[test]
fn it_starts_kills_restarts_and_stops_a_cluster() {
    let script = Script::new();
    assert_has(&script.run(&["start"]).prints(), &["settled", "node-2", "put greetings"]);
    script.run(&["start"]).fails_with(&["running already"]);
    script.covey(0, &["put", "greetings", "en", "hello"]).exits(0);

    script.run(&["kill", "0"]).exits(0);
    script.run(&["kill", "0"]).fails_with(&["not running"]);
    assert_has(&script.run(&["status"]).prints(), &["as node-1 sees it"]);
    script.run(&["restart", "0"]).exits(0);
    assert_eq!(script.covey(0, &["get", "greetings", "en"]).prints(), "hello");

    script.run(&["stop"]).exits(0);
    script.run(&["status"]).fails_with(&["no node is running"]);
}

#[test]
fn a_taken_port_fails_the_start_and_leaves_no_node_behind() {
    let script = Script::new();
    let _taken = TcpListener::bind(("127.0.0.1", script.port + 61)).unwrap();
    script.run(&["start"]).fails_with(&["in use", "did not start"]);
    script.run(&["status"]).fails_with(&["no node is running"]);
}
