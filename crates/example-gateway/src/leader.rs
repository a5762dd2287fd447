//! Work that only one gateway at a time may do: having the bank settle its payments.

use std::time::Duration;

use covey::{Lock, Node};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::bank::Bank;
use crate::clock;

const SETTLE_EVERY: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_millis(500);

/// Leads whenever it is this gateway's turn, until it is `stopping`.
pub(crate) async fn campaign(node: &Node, bank: &Bank, stopping: &CancellationToken) {
    while let Some(lock) = stopping.run_until_cancelled(node.lock("leader")).await {
        let term = async {
            let lock = lock?;
            lead(&lock, bank, stopping).await;
            lock.release().await
        };
        if let Err(error) = term.await {
            eprintln!("gateway: {error}");
            sleep(RETRY_AFTER).await;
        }
    }
}

async fn lead(lock: &Lock, bank: &Bank, stopping: &CancellationToken) {
    let (token, since) = (lock.token(), clock::now());
    println!("leader: token {token} is held by process {}", std::process::id());
    // The log gives the time for which the lock was certainly held, so the clock is read first.
    let (mut until, mut now) = (None, since);
    while lock.is_held() && !stopping.is_cancelled() {
        until = Some(now);
        // This process can be paused right here, and go on when another leads. So the bank gets the
        // token, and refuses one that is lower than the last.
        match bank.ask("settle", token).await {
            Ok(true) => {}
            Ok(false) => println!("leader: the bank refused token {token}"),
            Err(error) => eprintln!("gateway: {error}"),
        }
        sleep(SETTLE_EVERY).await;
        now = clock::now();
    }
    if let Some(until) = until {
        println!(
            "leader: token {token} was held from {} to {}",
            since.as_micros(),
            until.as_micros()
        );
    }
}
