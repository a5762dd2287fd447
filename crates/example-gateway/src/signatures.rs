//! Accepts a request that its client has signed, the first time that any gateway sees it.

use std::time::Duration;

use axum::Extension;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::Next;
use axum::response::Response;
use covey::{Cache, Claim, Error, Node};
use ring::hmac;

use crate::bank::Bank;
use crate::clock;
use crate::refusal::{Refusal, unavailable};
use crate::tokens::Grant;

const MAX_BODY: usize = 64 << 10;
const KEY_TTL: Duration = Duration::from_secs(60 * 60);
/// How long a signature is accepted.
const MAX_AGE: Duration = Duration::from_secs(2 * 60);
/// How far a client's clock may be ahead of ours.
const SKEW: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub(crate) struct Signatures {
    bank: Bank,
    keys: Cache<String, String>,
    /// Each client's name, with an id that it chose.
    request_ids: Cache<(String, String), ()>,
}

impl Signatures {
    pub(crate) async fn open(node: &Node, bank: Bank) -> Result<Self, Error> {
        let keys = node.cache("signing-keys").ttl(KEY_TTL).open().await?;
        Ok(Self { bank, keys, request_ids: node.cache("request-ids").open().await? })
    }
}

pub(crate) async fn verify(
    State(Signatures { bank, keys, request_ids }): State<Signatures>,
    Extension(Grant { client, .. }): Extension<Grant>,
    request: Request,
    next: Next,
) -> Result<Response, Refusal> {
    let (head, body) = request.into_parts();
    let too_large = Refusal::Other(StatusCode::PAYLOAD_TOO_LARGE, "the body is too large");
    let body = to_bytes(body, MAX_BODY).await.map_err(|_| too_large)?;
    let [id, issued, idempotency_key, signature] = signed_headers(&head.headers)?;
    let signed = [format!("{id}\n{issued}\n{idempotency_key}\n").as_bytes(), &body].concat();
    let key = keys.get_or_load(&client, || bank.ask("signing-key", &client)).await;
    let key = hmac::Key::new(hmac::HMAC_SHA256, key.map_err(unavailable)?.as_bytes());
    let forbidden = |reason| Refusal::Other(StatusCode::FORBIDDEN, reason);
    hmac::verify(&key, &signed, &hex::decode(signature).unwrap_or_default())
        .map_err(|_| forbidden("the signature is wrong"))?;

    let age = greatest_age(issued)
        .ok_or(Refusal::Other(StatusCode::BAD_REQUEST, "issued-at is not a past Unix time"))?;
    match request_ids.claim(&(client, id.into()), age, MAX_AGE).await.map_err(unavailable)? {
        Claim::First => Ok(next.run(Request::from_parts(head, body.into())).await),
        Claim::Repeat => Err(forbidden("the request is a replay")),
        Claim::CannotTell => Err(forbidden("the request is too old; sign it again")),
    }
}

fn signed_headers(headers: &HeaderMap) -> Result<[&str; 4], Refusal> {
    let reason =
        "request-id, issued-at, idempotency-key and signature are needed, of at most 255 bytes";
    let get = |name| {
        let value = headers.get(name).and_then(|value| value.to_str().ok());
        value.filter(|it| it.len() <= 255).ok_or(Refusal::Other(StatusCode::BAD_REQUEST, reason))
    };
    Ok([get("request-id")?, get("issued-at")?, get("idempotency-key")?, get("signature")?])
}

/// How long ago a request that bears this Unix time may have been signed.
fn greatest_age(issued: &str) -> Option<Duration> {
    (clock::now() + SKEW).checked_sub(Duration::from_secs(issued.parse().ok()?))
}
