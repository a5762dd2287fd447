//! Covey through its command line.

use std::ffi::OsStr;
use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use covey_load::Target;
use covey_load::agent::{Cache, System};

use crate::cases::operations::expand;

/// Each call blocks its thread, so loads on this have one call in flight.
#[derive(Clone)]
pub(super) struct Commands {
    pub(super) covey: PathBuf,
    pub(super) config: PathBuf,
    pub(super) cache: &'static str,
}

impl Commands {
    /// Returns what the command printed.
    fn run(&self, words: &[impl AsRef<OsStr>], input: &str) -> Result<Vec<u8>> {
        let mut command = Command::new(&self.covey);
        command.args(words).arg("--config").arg(&self.config);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        child.stdin.take().context("no pipe")?.write_all(input.as_bytes())?;
        let output = child.wait_with_output()?;
        ensure!(output.status.success(), "{command:?} ended with {}", output.status);
        Ok(output.stdout)
    }
}

impl System for Commands {
    type Target = Self;

    async fn open(&mut self, cache: Cache) -> Result<Self> {
        Ok(Self { cache: super::name(cache), ..self.clone() })
    }
}

impl Target for Commands {
    async fn get(&self, key: &String) -> Result<Option<usize>> {
        Ok(Some(self.run(&["get", self.cache, key], "")?.len()))
    }

    async fn put(&self, key: &String, value: &String) -> Result<()> {
        self.run(&["put", self.cache, key], value).map(drop)
    }

    async fn perform(&self, command: &str, number: u32, value: &String) -> Result<bool> {
        self.run(&expand(command, self.cache, number, value), "").map(|_| true)
    }
}
