//! Runs a test again in a process of its own, where it may measure memory or change the network.

use std::process::Command;

const INSIDE: &str = "ISOLATED_TEST";

/// True in the test's own process. Otherwise it runs the test there, and returns false.
pub(crate) fn in_own_process() -> bool {
    rerun(Command::new("env"))
}

/// The same, with a network and mounts of its own. Where those are not allowed, the test is skipped.
pub(crate) fn in_own_network() -> bool {
    let unshare = || {
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--net", "--mount"]);
        command
    };
    if std::env::var_os(INSIDE).is_some() {
        run("ip link set lo up");
        return true;
    }
    let probe = unshare().args(["ip", "link", "add", "type", "veth"]).output();
    if !probe.is_ok_and(|probe| probe.status.success()) {
        covey_tests::skip("this test needs `unshare`, `ip` and the right to make namespaces");
        return false;
    }
    rerun(unshare())
}

fn rerun(mut wrapper: Command) -> bool {
    if std::env::var_os(INSIDE).is_some() {
        return true;
    }
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    wrapper.arg(std::env::current_exe().unwrap()).args(["--exact", &test, "--nocapture"]);
    let output = wrapper.env(INSIDE, "1").output().unwrap();
    let printed = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{printed}");
    assert!(output.status.success() && printed.contains("1 passed"), "{test} failed on its own");
    false
}

/// Runs a command whose words are separated by spaces.
pub(crate) fn run(line: &str) {
    let mut words = line.split(' ');
    let status = Command::new(words.next().unwrap()).args(words).status().unwrap();
    assert!(status.success(), "{line}: {status}");
}
