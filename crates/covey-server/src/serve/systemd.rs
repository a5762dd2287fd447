//! What a node tells systemd, when that has started it with `Type=notify`.

use std::time::Duration;

use covey::Node;
use sd_notify::{NotifyState, notify};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

const POLL: Duration = Duration::from_millis(100);

/// The node gives up by itself after 25 seconds without progress, so systemd need not. If the node
/// hangs, these extensions end too.
const EXTEND_BY: Duration = Duration::from_secs(30);

/// Reports readiness once the node is settled, so that a rolling restart waits for each node.
pub(crate) async fn report(node: Node, leaving: CancellationToken) {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return;
    }
    leaving.run_until_cancelled(report_start(&node)).await;
    leaving.cancelled().await;
    tell(&[NotifyState::Stopping, NotifyState::Status("handing its partitions on")]);
    loop {
        tell(&[NotifyState::ExtendTimeoutUsec(EXTEND_BY.as_micros() as u32)]);
        sleep(EXTEND_BY / 6).await;
    }
}

async fn report_start(node: &Node) {
    let mut told = String::new();
    loop {
        let status = node.status();
        if status.settled {
            return tell(&[NotifyState::Ready, NotifyState::Status("")]);
        }
        let why = status.trouble.unwrap_or("waiting until every partition is in place".into());
        if why != told {
            tell(&[NotifyState::Status(&why)]);
            told = why;
        }
        sleep(POLL).await;
    }
}

fn tell(states: &[NotifyState]) {
    if let Err(error) = notify(states) {
        tracing::warn!("cannot report to systemd: {error}");
    }
}
