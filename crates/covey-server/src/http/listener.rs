//! Accepts HTTP connections within bounds, since anyone who reaches the port may open them and the
//! cluster port needs the same file descriptors.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 256;
const MAX_REQUEST: usize = 64 * 1024;
/// A connection carries one request, so this also bounds a slow sender or reader.
const MAX_AGE: Duration = Duration::from_secs(10);

pub(super) async fn serve(mut listener: TcpListener, router: Router) {
    let places = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, _) = Listener::accept(&mut listener).await;
        let connection = http1::Builder::new()
            .keep_alive(false)
            .max_buf_size(MAX_REQUEST)
            .serve_connection(TokioIo::new(stream), TowerToHyperService::new(router.clone()));
        tokio::spawn(async move {
            // A failure concerns that client alone.
            let _ = tokio::time::timeout(MAX_AGE, connection).await;
            drop(place);
        });
    }
}
