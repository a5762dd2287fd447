//! What two processes say before anything else, and why a connection came to nothing.
//!
//! Each record is the protocol's version, a length and MessagePack. That layout never changes, so
//! any two releases can tell each other their versions.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use covey_core::NodeId;
use quinn::{Connection, ConnectionError, RecvStream, SendStream, TransportErrorCode, VarInt};
use rustls::pki_types::CertificateDer;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use crate::config::Config;

pub(crate) const PROTOCOL: u16 = 1;

/// The longest record that a node reads. Only the answer to [`Opening::Status`] is longer.
pub(crate) const MAX_RECORD: u32 = 4096;

/// A connection's closing code when all is well, and when its reason is for the operator.
pub(crate) const DONE: VarInt = VarInt::from_u32(0);
const REFUSED: VarInt = VarInt::from_u32(1);

/// What the dialling end wants.
#[derive(Serialize, Deserialize)]
pub(crate) enum Opening {
    /// Answered by a `Hello`. The dialler then ends the stream to go ahead, or closes.
    Link(Hello),
    /// Answered by a `Result<Status, Error>`, as is `StartOver`.
    Status,
    StartOver,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    /// `None` from a client that takes any cluster.
    pub(crate) cluster: Option<String>,
    pub(crate) id: NodeId,
    /// `None` from a client.
    pub(crate) address: Option<SocketAddr>,
    pub(crate) max_value: u64,
}

impl Hello {
    /// Whether the process that said `self` may link with the one that said `theirs`.
    pub(crate) fn admits(&self, theirs: &Self, certified_member: bool) -> Result<(), Failure> {
        if let (Some(ours), Some(theirs)) = (&self.cluster, &theirs.cluster)
            && ours != theirs
        {
            return Err(Failure::Refused(format!("wrong cluster name: {theirs:?} met {ours:?}")));
        }
        match (theirs.id.is_client(), theirs.address) {
            (true, None) => Ok(()),
            (false, Some(_)) if certified_member => Ok(()),
            _ => Err(Failure::Refused("a client's credential cannot join".into())),
        }
    }
}

#[derive(Debug)]
pub(crate) enum Failure {
    /// One end will not have the other, and trying again will not help.
    Refused(String),
    /// TLS did not accept a certificate.
    Untrusted(String),
    /// Nothing answered in time.
    Silent,
    /// The other end closed, restarted or changed its mind.
    Gone,
}

impl Failure {
    /// What an operator should be told, if anything.
    pub(crate) fn reason(&self, config: &Config) -> Option<String> {
        match self {
            Self::Refused(reason) => Some(reason.clone()),
            Self::Untrusted(detail) if config.tls.cert_file.is_some() => {
                Some(format!("wrong secret or certificate: {detail}"))
            }
            Self::Untrusted(_) if config.is_secured() => Some("wrong secret".into()),
            Self::Untrusted(_) => Some("wrong secret: none is set here".into()),
            Self::Silent | Self::Gone => None,
        }
    }

    /// Closes the connection, and tells the other end why.
    pub(crate) fn close(&self, connection: &Connection) {
        match self {
            Self::Refused(reason) => connection.close(REFUSED, reason.as_bytes()),
            _ => connection.close(DONE, b""),
        }
    }

    fn of_transport(code: TransportErrorCode, detail: String) -> Self {
        const NO_APPLICATION_PROTOCOL: u8 = 120;
        if code == TransportErrorCode::crypto(NO_APPLICATION_PROTOCOL) {
            Self::Refused("the other end is not Covey".into())
        } else if u64::from(code) >> 8 == 1 {
            Self::Untrusted(detail)
        } else {
            Self::Gone
        }
    }
}

impl From<ConnectionError> for Failure {
    fn from(error: ConnectionError) -> Self {
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        match error {
            ConnectionError::ApplicationClosed(close) if close.error_code == REFUSED => {
                Self::Refused(text(&close.reason))
            }
            ConnectionError::TransportError(error) => Self::of_transport(error.code, error.reason),
            ConnectionError::ConnectionClosed(close) => {
                Self::of_transport(close.error_code, text(&close.reason))
            }
            ConnectionError::TimedOut => Self::Silent,
            _ => Self::Gone,
        }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        let mut causes = std::iter::successors(
            error.get_ref().map(|inner| inner as &dyn std::error::Error),
            |cause| cause.source(),
        );
        let lost = causes.find_map(|cause| cause.downcast_ref::<ConnectionError>());
        lost.cloned().map_or(Self::Gone, Self::from)
    }
}

pub(crate) async fn write(to: &mut SendStream, record: &impl Serialize) -> Result<(), Failure> {
    let body = rmp_serde::to_vec_named(record).map_err(|_| Failure::Gone)?;
    let record = [&PROTOCOL.to_be_bytes()[..], &(body.len() as u32).to_be_bytes(), &body].concat();
    Ok(to.write_all(&record).await.map_err(io::Error::from)?)
}

pub(crate) async fn read<T: DeserializeOwned>(
    from: &mut RecvStream,
    limit: u32,
) -> Result<T, Failure> {
    let version = from.read_u16().await?;
    if version != PROTOCOL {
        let reason = format!("wrong version: protocol {version} met protocol {PROTOCOL}");
        return Err(Failure::Refused(reason));
    }
    let malformed = || Failure::Refused("malformed hello".into());
    let length = Some(from.read_u32().await?).filter(|&n| n <= limit).ok_or_else(malformed)?;
    let mut body = vec![0; length as usize];
    AsyncReadExt::read_exact(from, &mut body).await?;
    let mut decoder = rmp_serde::Deserializer::from_read_ref(&body);
    decoder.set_max_depth(16);
    T::deserialize(&mut decoder).map_err(|_| malformed())
}

/// The certificates that the other end showed, its own first.
pub(crate) fn chain(connection: &Connection) -> Vec<CertificateDer<'static>> {
    connection.peer_identity().and_then(|any| any.downcast().ok()).map_or(Vec::new(), |all| *all)
}

/// What a host says to a TCP connection, which tells why its UDP port is silent.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Knock {
    Accepted,
    Refused,
    Unanswered,
}

impl Knock {
    pub(crate) async fn at(address: SocketAddr, patience: Duration) -> Self {
        match tokio::time::timeout(patience, TcpStream::connect(address)).await {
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
