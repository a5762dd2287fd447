//! Accepts clients, with TLS if it is set up.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::ensure;
use covey::config::RedisConfig;
use covey::raw::{Caller, Raw};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::task_tracker::TaskTrackerToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::credentials::Credentials;
use super::push::Hub;
use super::push::mailbox::Closure;
use super::script::Scripts;
use super::session::connection::Connection;
use super::session::socket::{DROPPED, Socket};
use super::state::{Server, Session};

/// How long a TLS handshake may take.
const HANDSHAKE: Duration = Duration::from_secs(10);

/// How long a node that has left still tells cluster-mode clients where their keys are.
const REDIRECT_FOR: Duration = Duration::from_secs(3);

/// How many connections at a time have socket buffers that the kernel may grow to megabytes. Those of a
/// crowd would use up its memory for TCP, and it would then drop segments for seconds.
const ROOMY: usize = 16;

/// What the others have in each direction. Linux doubles it.
const SOCKET_BUFFER: usize = 128 * 1024;

/// The Redis port's settings, checked and with their files read.
pub(crate) struct Port {
    pub(crate) credentials: Arc<Credentials>,
    max_clients: u32,
}

impl Port {
    pub(crate) fn new(config: &RedisConfig) -> anyhow::Result<Self> {
        let credentials = Credentials::read(config)?;
        if let Some(listen) = config.listen {
            ensure!(
                !credentials.is_open() || listen.ip().to_canonical().is_loopback(),
                "`redis.listen` is {listen}, beyond loopback, so `redis.password_file` must be set"
            );
        }
        Ok(Self { credentials, max_clients: config.max_connections.min(1 << 24) as u32 })
    }

    /// Serves until the node is `leaving` and owns nothing more, and then until the commands in flight
    /// have been answered.
    pub(crate) async fn serve(self, listener: TcpListener, raw: Raw, leaving: CancellationToken) {
        let hub = Hub::new(raw.clone());
        let scripts = Scripts::new(hub.clone());
        let _jobs = AbortOnDropHandle::new(tokio::spawn(scripts.clone().serve_jobs(raw.clone())));
        let _tidying = AbortOnDropHandle::new(tokio::spawn(scripts.clone().keep_tidy()));
        let _pushes = AbortOnDropHandle::new(tokio::spawn(hub.clone().run()));
        let _files = AbortOnDropHandle::new(tokio::spawn(self.credentials.clone().follow()));
        raw.shards().set_lingering(true);
        let (clients, stats, before) = Default::default();
        let server = Arc::new(Server {
            raw,
            scripts,
            credentials: self.credentials,
            max_clients: self.max_clients as usize,
            clients,
            hub,
            stats,
            started: Instant::now(),
            leaving: before,
        });
        let all = Connections::default();
        let accepting = accept_all(listener, &server, &all);
        let handed_over = async {
            leaving.cancelled().await;
            hand_over(&server).await;
        };
        let mut accepting = Box::pin(accepting);
        tokio::select! {
            never = &mut accepting => never,
            () = handed_over => {}
        }
        let grace = server.raw.timeout();
        let stop = async {
            all.closing.cancel();
            all.serving.close();
            _ = timeout(grace, all.serving.wait()).await;
            server.hub.retire();
            server.raw.shards().set_lingering(false);
        };
        if server.hub.has_cluster_clients() {
            tokio::select! {
                never = accepting => never,
                _ = async { tokio::join!(stop, sleep(REDIRECT_FOR)) } => {}
            }
            return;
        }
        drop(accepting);
        stop.await;
        all.open.close();
        if timeout(grace, all.open.wait()).await.is_err() {
            tracing::warn!("some Redis clients had not read their replies at shutdown");
        }
    }
}

#[derive(Default)]
struct Connections {
    open: TaskTracker,
    /// Those that may still run a command.
    serving: TaskTracker,
    closing: CancellationToken,
}

/// Ends when the node owns nothing more, or has no heir. Until then cluster-mode clients are still sent to it.
async fn hand_over(server: &Server) {
    let (raw, mut views) = (&server.raw, server.raw.views());
    raw.view().into_iter().for_each(|view| _ = server.leaving.set((raw.id(), view)));
    let owns_any = || {
        raw.view().is_some_and(|view| view.placements.iter().any(|it| it.owner() == Some(raw.id())))
    };
    while owns_any() && !raw.shards().is_draining() {
        _ = timeout(Duration::from_millis(2), views.recv()).await;
    }
}

async fn accept_all<Never>(
    listener: TcpListener,
    server: &Arc<Server>,
    all: &Connections,
) -> Never {
    // Ids differ between nodes, so a client that is sent to another cannot name a stranger there.
    let mut id = fastrand::u64(..1 << 30);
    let roomy = Arc::new(Semaphore::new(ROOMY));
    loop {
        let stream = accept(&listener).await;
        if all.open.len() >= server.max_clients {
            let refusal = b"-ERR max number of clients reached\r\n";
            // The client is turned away whether or not it hears why.
            let _ = stream.into_std().and_then(|mut stream| stream.write(refusal));
            server.stats.rejected.fetch_add(1, Relaxed);
            continue;
        }
        server.stats.connections.fetch_add(1, Relaxed);
        id += 1;
        let signals = (all.serving.token(), all.closing.child_token());
        let (server, room) = (server.clone(), roomy.clone().try_acquire_owned());
        all.open.spawn(async move {
            match serve_client(stream, room.is_ok(), id, server, signals).await {
                Err(why) if why.kind() == DROPPED => {
                    tracing::warn!(id, "closed a Redis client's connection: {why}")
                }
                Err(error) => tracing::debug!(id, %error, "a Redis client's connection ended"),
                Ok(()) => {}
            }
        });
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
    is_roomy: bool,
    id: u64,
    server: Arc<Server>,
    (serving, closing): (TaskTrackerToken, CancellationToken),
) -> io::Result<()> {
    stream.set_nodelay(true)?;
    // A client whose host has gone would otherwise keep its place for ever.
    let keepalive = socket2::TcpKeepalive::new().with_time(Duration::from_secs(300));
    let options = socket2::SockRef::from(&stream);
    options.set_tcp_keepalive(&keepalive)?;
    if !is_roomy {
        options.set_recv_buffer_size(SOCKET_BUFFER)?;
        options.set_send_buffer_size(SOCKET_BUFFER)?;
    }
    let tls = server.credentials.tls();
    let session = Session::new(server, id, stream.local_addr()?, stream.peer_addr()?);
    let mailbox = session.client.mailbox.clone();
    let served = async {
        if let Some(tls) = tls {
            let (reader, writer) = tokio::io::split(timeout(HANDSHAKE, tls.accept(stream)).await??);
            let socket = Socket::new(reader, writer, mailbox.clone());
            Connection::new(socket, session, serving).serve(closing).await
        } else {
            let (reader, writer) = stream.split();
            let socket = Socket::new(reader, writer, mailbox.clone());
            Connection::new(socket, session, serving).serve(closing).await
        }
    };
    tokio::select! {
        biased;
        served = served => served,
        why = mailbox.closed() => {
            Err(if why == Closure::Slow { io::Error::new(DROPPED, why) } else { io::Error::other(why) })
        }
    }
}
