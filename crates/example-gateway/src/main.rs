//! An open-banking gateway that embeds Covey. `gateway.rs` is the part to read, and
//! `scripts/gateway.sh` runs three of them in front of one bank.

mod bank;
mod gateway;

use std::net::SocketAddr;

use axum::Router;
use clap::Parser;
use covey::{Config, Node};
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};

#[derive(Parser)]
enum Command {
    /// Runs the stand-in bank.
    Bank { listen: SocketAddr },
    /// Runs one gateway. Its node takes its settings from the COVEY_* variables.
    Gateway { listen: SocketAddr, bank: SocketAddr },
}

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    match Command::parse() {
        Command::Bank { listen } => serve(listen, bank::routes()).await,
        Command::Gateway { listen, bank } => {
            let node = Node::start(Config::from_env()?).await?;
            serve(listen, gateway::routes(&node, bank::Bank::at(bank)).await?).await?;
            Ok(node.shutdown().await?)
        }
    }
}

/// Serves until SIGTERM.
async fn serve(listen: SocketAddr, routes: Router) -> anyhow::Result<()> {
    let mut terminate = signal(SignalKind::terminate())?;
    let server = axum::serve(TcpListener::bind(listen).await?, routes);
    Ok(server.with_graceful_shutdown(async move { _ = terminate.recv().await }).await?)
}
