//! A running agent: a process that embeds a system and obeys [`covey_load::agent::Order`]s.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// How long one order may take.
pub(crate) const PATIENCE: Duration = Duration::from_secs(600);

/// Dropping this kills the process. It also ends by itself when its input closes.
pub(crate) struct Agent {
    child: Child,
    orders: ChildStdin,
    answers: Receiver<String>,
    log: NamedTempFile,
}

impl Agent {
    pub(crate) fn spawn(command: &mut Command) -> Result<Self> {
        let log = NamedTempFile::new()?;
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.reopen()?);
        // A backtrace would push an error's cause out of the end of the log.
        command.env("RUST_LIB_BACKTRACE", "0");
        let mut child = command.spawn().with_context(|| format!("cannot run {command:?}"))?;
        let (orders, output) = child.stdin.take().zip(child.stdout.take()).context("no pipes")?;
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || {
            BufReader::new(output).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Ok(Self { child, orders, answers, log })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// Gives an order, and does not wait for it to be carried out.
    pub(crate) fn tell(&self, order: &impl Serialize) -> Result<()> {
        let line = serde_json::to_string(order)?;
        writeln!(&self.orders, "{line}").map_err(|error| self.failure(error))
    }

    /// Waits for the answer to the oldest unanswered order.
    pub(crate) fn answer<T: DeserializeOwned>(&self) -> Result<T> {
        let line = self.answers.recv_timeout(PATIENCE).map_err(|error| self.failure(error))?;
        serde_json::from_str(&line).with_context(|| format!("an agent said {line:?}"))
    }

    fn failure(&self, error: impl std::fmt::Display) -> anyhow::Error {
        let log = std::fs::read_to_string(&self.log).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        let end = lines[lines.len().saturating_sub(20)..].join("\n");
        anyhow!("an agent did not answer ({error}); its log ends:\n{end}")
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Has all the agents carry out an order at the same time.
pub(crate) fn order_all<'a>(
    agents: impl IntoIterator<Item = &'a Agent> + Clone,
    order: &covey_load::agent::Order,
) -> Result<()> {
    agents.clone().into_iter().try_for_each(|agent| agent.tell(order))?;
    agents.into_iter().try_for_each(|agent| agent.answer::<covey_load::Report>().map(drop))
}
