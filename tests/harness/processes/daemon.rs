//! A background process that cannot outlive its test.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};

use rustix::process::{Pid, Signal, kill_process_group};

use super::wait::until;

/// A process in a group of its own. Dropping this kills the group.
#[derive(Debug)]
pub struct Daemon {
    child: Child,
    /// Kills the group when its input closes, which covers a test that is itself killed.
    watchdog: Child,
}

impl Daemon {
    /// Runs `command`, and appends all that it prints to `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let log = File::options().create(true).append(true).open(log).unwrap();
        command.stdin(Stdio::null()).stdout(log.try_clone().unwrap()).stderr(log).process_group(0);
        let child = command.spawn().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let watchdog = Command::new("sh")
            .args(["-c", r#"read -r _; kill -KILL "-$0""#, &child.id().to_string()])
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child, watchdog }
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Sends `signal` to the group, unless the process has exited.
    pub fn signal(&mut self, signal: Signal) {
        if self.exited().is_none() {
            kill_process_group(Pid::from_child(&self.child), signal).unwrap();
        }
    }

    /// How the process ended, if it has.
    pub fn exited(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Waits for the process to end.
    pub fn wait(mut self) -> ExitStatus {
        until("the process exits", || self.exited())
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.signal(Signal::KILL);
        let _ = self.watchdog.kill();
        let _ = self.watchdog.wait();
        let _ = self.child.wait();
    }
}
