//! Proof from a member's host that its process is gone.
//!
//! Each member keeps an idle TCP connection to each other one. When a process dies, its kernel
//! closes that connection and refuses new ones. A proxy could do the same for a living process, so
//! a lifeline counts only once the other end has confirmed, over the authenticated link, that it
//! sees the same pair of addresses. No byte is ever sent or read on TCP.

use std::collections::{HashMap, VecDeque};
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::{Duration, Instant};

use covey_core::{NodeId, Observation};
use parking_lot::Mutex;
use quinn::Connection;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::AsyncReadExt;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use super::transport::failure::Failure;
use super::transport::hello;
use super::transport::hello::MAX_MESSAGE;
use super::transport::probe::Probe;
use crate::process::{EngineHandle, Process};
use crate::status::no_lifeline;

/// Anyone can connect, so connections that no member has claimed are few and short-lived.
const MAX_UNCLAIMED: usize = 128;
const CLAIM_WITHIN: Duration = Duration::from_secs(2);
/// How soon a refusal must come to count.
const AT_ONCE: Duration = Duration::from_millis(250);
const MAX_RETRY: Duration = Duration::from_secs(30);
/// After so many tries in a row have failed, an operator is told.
const MISSING_AFTER: u32 = 3;

/// The dialling end and the listening end of a TCP connection.
type Ends = [(IpAddr, u16); 2];

fn ends(from: SocketAddr, to: SocketAddr) -> Ends {
    [from, to].map(|end| (end.ip().to_canonical(), end.port()))
}

pub(crate) struct Lifelines {
    process: Arc<Process>,
    engine: EngineHandle,
    unclaimed: Mutex<VecDeque<(Ends, Instant, TcpStream)>>,
    /// The members to which this node has a confirmed lifeline.
    watched: Mutex<HashMap<SocketAddr, (NodeId, AbortHandle)>>,
}

impl Lifelines {
    pub(crate) fn start(
        process: Arc<Process>,
        engine: EngineHandle,
        listener: TcpListener,
    ) -> Arc<Self> {
        let this = Arc::new(Self {
            process,
            engine,
            unclaimed: Mutex::default(),
            watched: Mutex::default(),
        });
        tokio::spawn(this.clone().listen(listener));
        this
    }

    /// The listener must stay open for as long as the node can serve, whatever `accept` says.
    async fn listen(self: Arc<Self>, listener: TcpListener) {
        loop {
            let accepted = timeout(CLAIM_WITHIN, listener.accept()).await;
            self.unclaimed.lock().retain(|(_, since, _)| since.elapsed() < CLAIM_WITHIN);
            match accepted {
                Ok(Ok((stream, from))) => {
                    let Ok(to) = stream.local_addr() else { continue };
                    let mut unclaimed = self.unclaimed.lock();
                    if unclaimed.len() == MAX_UNCLAIMED {
                        unclaimed.pop_front();
                    }
                    unclaimed.push_back((ends(from, to), Instant::now(), stream));
                }
                Ok(Err(_)) => sleep(AT_ONCE).await,
                Err(_) => {}
            }
        }
    }

    /// Confirms the lifelines that the member at the other end of `link` has made to this node.
    pub(crate) async fn confirm(self: Arc<Self>, link: Connection) -> Result<(), Failure> {
        loop {
            let (mut answer, mut question) = link.accept_bi().await?;
            let ends = hello::read(&mut question, MAX_MESSAGE).await?;
            let mut stream = self.claim(ends);
            if stream.is_none() {
                // The question may have overtaken the listener.
                sleep(Duration::from_millis(5)).await;
                stream = self.claim(ends);
            }
            let confirmed = stream.map(|stream| tokio::spawn(closed_by_fin(stream))).is_some();
            hello::write(&mut answer, &confirmed).await?;
        }
    }

    fn claim(&self, wanted: Ends) -> Option<TcpStream> {
        let mut unclaimed = self.unclaimed.lock();
        let index = unclaimed.iter().position(|(ends, ..)| *ends == wanted)?;
        unclaimed.remove(index).map(|(.., stream)| stream)
    }

    /// Keeps a lifeline to the member at the other end of `link`. The lifeline outlives the link,
    /// because a process may stall for long before it dies.
    pub(crate) async fn keep(self: Arc<Self>, link: Connection, id: NodeId, address: SocketAddr) {
        let (mut pause, mut failures) = (Duration::from_millis(100), 0);
        let is_watched = || self.watched.lock().get(&address).is_some_and(|(it, _)| *it == id);
        loop {
            let heard = link.stats().udp_rx.datagrams;
            if !is_watched()
                && let Ok(Ok(stream)) = timeout(CLAIM_WITHIN, make(&link, address)).await
            {
                let watch = tokio::spawn(self.clone().watch(stream, id, address)).abort_handle();
                // A member that joins again has a new id, and its process never ends the old line.
                if let Some((_, old)) = self.watched.lock().insert(address, (id, watch)) {
                    old.abort();
                }
            }
            let is_missing = !is_watched();
            if !is_missing {
                self.process.without_lifeline.lock().remove(&id);
            }
            sleep(pause).await;
            // A dead or frozen member has no lifeline either, so a failure counts only while its
            // datagrams still arrive.
            let lives = link.stats().udp_rx.datagrams > heard;
            failures = if is_missing && lives { failures + 1 } else { 0 };
            if failures == MISSING_AFTER && self.process.without_lifeline.lock().insert(id) {
                tracing::warn!("{}", no_lifeline(address));
            }
            pause = (pause * 2).min(MAX_RETRY);
        }
    }

    async fn watch(self: Arc<Self>, stream: TcpStream, id: NodeId, address: SocketAddr) {
        if ends_in_death(stream, address).await {
            self.engine.observe(Observation::LifelineCut(id));
        }
        self.watched.lock().remove(&address);
    }
}

async fn make(link: &Connection, address: SocketAddr) -> Result<TcpStream, Failure> {
    let stream = TcpStream::connect(address).await?;
    let (mut question, mut answer) = link.open_bi().await?;
    hello::write(&mut question, &ends(stream.local_addr()?, stream.peer_addr()?)).await?;
    let confirmed: bool = hello::read(&mut answer, MAX_MESSAGE).await?;
    confirmed.then_some(stream).ok_or(Failure::Gone)
}

/// Waits for a lifeline to end, and tells whether its host then refuses a new one.
async fn ends_in_death(stream: TcpStream, address: SocketAddr) -> bool {
    if !closed_by_fin(stream).await {
        return false;
    }
    // A dying process's sockets close one by one, so its listener may linger a moment.
    for pause in [1, 2, 4, 8, 16, 32, 64].map(Duration::from_millis) {
        if Probe::at(address, AT_ONCE).await == Probe::Refused {
            return true;
        }
        sleep(pause).await;
    }
    false
}

/// Holds a lifeline until it ends. Keep-alives end it if the other host has vanished.
async fn closed_by_fin(mut stream: TcpStream) -> bool {
    let _ = SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(MAX_RETRY));
    matches!(stream.read(&mut [0]).await, Ok(0))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::FreePort;

    async fn is_death(reset: bool, still_listening: bool) -> bool {
        let port = FreePort::claim();
        let listener = TcpListener::bind(port.address()).await.unwrap();
        let lifeline = TcpStream::connect(port.address()).await.unwrap();
        let (far_end, _) = listener.accept().await.unwrap();
        SockRef::from(&far_end).set_linger(reset.then_some(Duration::ZERO)).unwrap();
        let _listener = still_listening.then_some(listener);
        drop(far_end);
        ends_in_death(lifeline, port.address()).await
    }

    #[tokio::test]
    async fn only_a_fin_and_then_a_refusal_prove_death() {
        assert!(is_death(false, false).await);
        assert!(!is_death(false, true).await, "a living node may close a lifeline");
        assert!(!is_death(true, false).await, "a firewall may reset and refuse");
    }
}
