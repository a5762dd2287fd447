//! Accepts clients, with TLS if it is set up.

use std::io::{self, Write};
use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow, ensure};
use covey::config::RedisConfig;
use covey::raw::Raw;
use rustls::ServerConfig;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::script::Scripts;
use super::session::connection::Connection;
use super::session::socket::Socket;
use super::state::{Password, Server, Session};

/// How long a TLS handshake may take.
const HANDSHAKE: Duration = Duration::from_secs(10);

/// The Redis port's settings, checked and with their files read.
pub(crate) struct Port {
    password: Option<Password>,
    tls: Option<TlsAcceptor>,
    max_clients: u32,
}

impl Port {
    pub(crate) fn new(config: &RedisConfig) -> anyhow::Result<Self> {
        let password = config.password_file.as_deref().map(read_password).transpose()?;
        if let Some(listen) = config.listen {
            ensure!(
                password.is_some() || listen.ip().to_canonical().is_loopback(),
                "`redis.listen` is {listen}, beyond loopback, so `redis.password_file` must be set"
            );
        }
        let files = config.cert_file.as_deref().zip(config.key_file.as_deref());
        let tls = files.map(|(certificate, key)| read_tls(certificate, key)).transpose()?;
        Ok(Self { password, tls, max_clients: config.max_connections.min(1 << 24) as u32 })
    }

    /// Serves until `shutdown`, and then until the commands in flight have been answered.
    pub(crate) async fn serve(
        self,
        listener: TcpListener,
        raw: Raw,
        shutdown: impl Future<Output = ()>,
    ) {
        let room = Arc::new(Semaphore::new(self.max_clients as usize));
        let scripts = Arc::new(Scripts::default());
        let _jobs = AbortOnDropHandle::new(tokio::spawn(scripts.clone().serve_jobs(raw.clone())));
        let grace = raw.timeout();
        let server = Arc::new(Server {
            raw,
            scripts,
            password: self.password,
            max_clients: self.max_clients as usize,
            room: room.clone(),
            started: Instant::now(),
        });
        let closing = CancellationToken::new();
        let mut shutdown = pin!(shutdown);
        for id in 1.. {
            let stream = tokio::select! {
                () = &mut shutdown => break,
                stream = accept(&listener) => stream,
            };
            let Ok(permit) = room.clone().try_acquire_owned() else {
                let refusal = b"-ERR max number of clients reached\r\n";
                // The client is turned away whether or not it hears why.
                let _ = stream.into_std().and_then(|mut stream| stream.write(refusal));
                continue;
            };
            let (tls, closing) = (self.tls.clone(), closing.child_token());
            let client = serve_client(stream, id, server.clone(), tls, closing);
            tokio::spawn(async move {
                match client.await {
                    Err(why) if why.kind() == io::ErrorKind::OutOfMemory => {
                        tracing::warn!(id, "closed a Redis client's connection: {why}")
                    }
                    Err(error) => tracing::debug!(id, %error, "a Redis client's connection ended"),
                    Ok(()) => {}
                }
                drop(permit);
            });
        }
        drop(listener);
        closing.cancel();
        if timeout(grace, room.acquire_many(self.max_clients)).await.is_err() {
            tracing::warn!("some Redis clients had not read their replies at shutdown");
        }
    }
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await {
            Ok((stream, _)) => return stream,
            Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
            Err(error) => {
                tracing::warn!(%error, "the Redis port cannot accept a client");
                sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn serve_client(
    mut stream: TcpStream,
    id: u64,
    server: Arc<Server>,
    tls: Option<TlsAcceptor>,
    closing: CancellationToken,
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A client whose host has gone would otherwise keep its place for ever.
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(300));
    socket2::SockRef::from(&stream).set_tcp_keepalive(&keepalive)?;
    let session = Session::new(server, id, stream.local_addr()?, stream.peer_addr()?);
    if let Some(tls) = tls {
        let (reader, writer) = tokio::io::split(timeout(HANDSHAKE, tls.accept(stream)).await??);
        Connection::new(Socket::new(reader, writer), session).serve(closing).await
    } else {
        let (reader, writer) = stream.split();
        Connection::new(Socket::new(reader, writer), session).serve(closing).await
    }
}

fn read_password(path: &Path) -> anyhow::Result<Password> {
    let text = std::fs::read(path).with_context(|| unreadable("password_file", path))?;
    let password = text.trim_ascii();
    ensure!(!password.is_empty(), "`redis.password_file` ({}) is empty", path.display());
    Ok(Password::new(password))
}

fn read_tls(certificate: &Path, key: &Path) -> anyhow::Result<TlsAcceptor> {
    // The parser's own report can quote a private key, and one file may hold both.
    let fault = |setting, path, error| match error {
        pem::Error::Io(error) => anyhow!(error).context(unreadable(setting, path)),
        _ => anyhow!("it is not whole PEM").context(unreadable(setting, path)),
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| fault("cert_file", certificate, error))?;
    let key = PrivateKeyDer::from_pem_file(key).map_err(|error| fault("key_file", key, error))?;
    #[allow(deprecated, reason = "ring has no post-quantum key exchange, but needs no cmake")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .context("`redis.cert_file` and `redis.key_file` are not a certificate and its key")?;
    Ok(Arc::new(config).into())
}

fn unreadable(setting: &str, path: &Path) -> String {
    format!("cannot read `redis.{setting}` ({})", path.display())
}
