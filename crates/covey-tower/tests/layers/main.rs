//! The layers and the store, in axum services on a real cluster.

mod idempotency;
mod rate_limit;
mod sessions;

use axum::Router;
use axum::body::{Body, to_bytes};
use http::request::Parts;
use http::{Request, Response};
use tower_service::Service;

fn request(method: &str, headers: &[(&str, &str)], body: impl Into<Body>) -> Request<Body> {
    let request = Request::builder().method(method);
    let request = headers.iter().fold(request, |to, &(name, value)| to.header(name, value));
    request.body(body.into()).unwrap()
}

async fn send(app: &Router, request: Request<Body>) -> Response<String> {
    let (head, body) = app.clone().call(request).await.unwrap().into_parts();
    let body = to_bytes(body, usize::MAX).await.unwrap();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

fn caller(head: &Parts) -> Option<String> {
    Some(head.headers.get("caller")?.to_str().ok()?.into())
}
