//! An open-banking gateway that embeds Covey. Start reading at `gateway.rs`.
//! `scripts/gateway.sh` runs three of them in front of one bank.

mod bank;
mod clock;
mod gateway;
mod leader;
mod refusal;
mod signatures;
mod stand_in;
mod tokens;

use std::net::SocketAddr;

use axum::Router;
use clap::Parser;
use covey::{Config, Node, Rate};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::bank::Bank;

#[derive(Parser)]
enum Command {
    /// Runs the stand-in bank.
    Bank { listen: SocketAddr },
    /// Runs one gateway. Its node takes its settings from the COVEY_* variables.
    Gateway {
        listen: SocketAddr,
        bank: SocketAddr,
        /// Each client's rate, over all gateways.
        #[arg(long, default_value_t = 100)]
        calls_a_minute: u32,
        /// How many of those calls may come at once.
        #[arg(long, default_value_t = 100)]
        burst: u32,
    },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let stopping = CancellationToken::new();
    match Command::parse() {
        Command::Bank { listen } => serve(listen, stand_in::routes(), &stopping).await,
        Command::Gateway { listen, bank, calls_a_minute, burst } => {
            let (node, bank) = (Node::start(Config::from_env()?).await?, Bank::at(bank));
            let rate = Rate::per_minute(calls_a_minute).burst(burst);
            let routes = gateway::routes(&node, bank.clone(), rate).await?;
            // The last requests are answered and the lock is released before the node leaves.
            let (served, ()) = tokio::join!(
                serve(listen, routes, &stopping),
                leader::campaign(&node, &bank, &stopping)
            );
            node.shutdown().await?;
            served
        }
    }
}

/// Serves until SIGTERM. From then on, or if it cannot serve, the process is `stopping`.
async fn serve(
    listen: SocketAddr,
    routes: Router,
    stopping: &CancellationToken,
) -> anyhow::Result<()> {
    let guard = stopping.clone().drop_guard();
    let mut terminate = signal(SignalKind::terminate())?;
    let server = axum::serve(TcpListener::bind(listen).await?, routes);
    let terminated = async move {
        terminate.recv().await;
        drop(guard);
    };
    Ok(server.with_graceful_shutdown(terminated).await?)
}
