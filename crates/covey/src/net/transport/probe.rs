//! What a host says to a TCP connection, which tells why its UDP port is silent.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Probe {
    Accepted,
    Refused,
    Unanswered,
}

impl Probe {
    pub(crate) async fn at(address: SocketAddr, limit: Duration) -> Self {
        match tokio::time::timeout(limit, TcpStream::connect(address)).await {
            Ok(Ok(_)) => Self::Accepted,
            Ok(Err(error)) if error.kind() == io::ErrorKind::ConnectionRefused => Self::Refused,
            _ => Self::Unanswered,
        }
    }

    pub(crate) fn why_silent(self) -> &'static str {
        match self {
            Self::Accepted => {
                "it answers on TCP but not on UDP: UDP is blocked, the process is stalled, or this \
                 is not a cluster port"
            }
            Self::Refused => "nothing is listening there",
            Self::Unanswered => "no answer on UDP or TCP: the host is down, or the port is blocked",
        }
    }
}
