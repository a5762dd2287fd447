//! The gateway's routes, and the caches behind them.

use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{delete, get, post};
use axum::{Json, Router};
use covey::{Cache, Claim, Node, Once, Outcome};
use ring::hmac;

use crate::bank::{Bank, Consent, Grant, Receipt};

const MINUTE: Duration = Duration::from_secs(60);
const HOUR: Duration = Duration::from_secs(60 * 60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const CALLS_A_MINUTE: i64 = 100;
/// How far a client's clock may be ahead of ours.
const SKEW: Duration = Duration::from_secs(1);

/// A client's name, and an id that it chose.
type Scoped = (String, String);
type Answer<T> = Result<T, (StatusCode, String)>;

struct Gateway {
    bank: Bank,
    tokens: Cache<String, Option<Grant>>,
    consents: Cache<String, Consent>,
    signing_keys: Cache<String, String>,
    request_ids: Cache<Scoped, ()>,
    payments: Cache<Scoped, Once<Option<Receipt>>>,
    calls: Cache<String, i64>,
}

pub(crate) async fn routes(node: &Node, bank: Bank) -> Result<Router, covey::Error> {
    let gateway = Gateway {
        bank,
        tokens: node.cache("tokens").ttl(15 * MINUTE).open().await?,
        consents: node.cache("consents").ttl(HOUR).open().await?,
        signing_keys: node.cache("signing-keys").ttl(HOUR).open().await?,
        request_ids: node.cache("request-ids").open().await?,
        payments: node.cache("payments").open().await?,
        calls: node.cache("calls").ttl(MINUTE).open().await?,
    };
    let node = node.clone();
    Ok(Router::new()
        .route("/accounts", get(accounts))
        .route("/payments", post(pay))
        .route("/token", delete(revoke))
        .route("/status", get(async move || Json(node.status())))
        .with_state(Arc::new(gateway)))
}

async fn accounts(gateway: State<Arc<Gateway>>, headers: HeaderMap) -> Answer<Json<Vec<String>>> {
    let client = gateway.admit(&headers).await?;
    Ok(Json(gateway.consent(&client).await?.accounts))
}

async fn revoke(gateway: State<Arc<Gateway>>, headers: HeaderMap) -> Answer<StatusCode> {
    let token = bearer(&headers)?;
    // The bank first: a lookup that is running then sees the revocation, or is not stored.
    gateway.bank.ask::<bool>("revoke", token).await.map_err(unavailable)?;
    gateway.tokens.remove(token).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

async fn pay(
    gateway: State<Arc<Gateway>>,
    headers: HeaderMap,
    order: String,
) -> Answer<Json<Receipt>> {
    let client = gateway.admit(&headers).await?;
    gateway.check_signature(&client, &headers, &order).await?;
    if !gateway.consent(&client).await?.payments {
        return refuse(StatusCode::FORBIDDEN, "the consent does not cover payments");
    }
    let key = (client, header(&headers, "idempotency-key")?.into());
    // In a task of its own, so that a caller who hangs up does not leave the payment in doubt.
    let payment = tokio::spawn(async move {
        let send = || async { gateway.bank.ask("pay", &order).await.ok() };
        gateway.payments.once(&key, &order, DAY, send).await
    });
    match payment.await.map_err(unavailable)?.map_err(unavailable)? {
        Outcome::Ran(Some(receipt)) | Outcome::Shared(Some(receipt)) => Ok(Json(receipt)),
        Outcome::Conflict => {
            refuse(StatusCode::UNPROCESSABLE_ENTITY, "the key was used for another order")
        }
        Outcome::Running => refuse(StatusCode::CONFLICT, "the payment is still being made"),
        Outcome::Ran(None) | Outcome::Shared(None) | Outcome::InDoubt | Outcome::CannotTell => {
            refuse(StatusCode::BAD_GATEWAY, "the payment may or may not have been made")
        }
    }
}

impl Gateway {
    /// Checks the token and the rate limit, and returns the client's name.
    async fn admit(&self, headers: &HeaderMap) -> Answer<String> {
        let token = bearer(headers)?;
        let grant = self.tokens.get_or_load(token, || self.bank.ask("grant", token)).await;
        let Some(Grant { client }) = grant.map_err(unavailable)? else {
            return refuse(StatusCode::UNAUTHORIZED, "the token is not valid");
        };
        if self.calls.incr(&client, 1).await.map_err(unavailable)? > CALLS_A_MINUTE {
            return refuse(StatusCode::TOO_MANY_REQUESTS, "too many calls this minute");
        }
        Ok(client)
    }

    async fn consent(&self, client: &str) -> Answer<Consent> {
        let consent = self.consents.get_or_load(client, || self.bank.ask("consent", client));
        consent.await.map_err(unavailable)
    }

    /// Accepts a request that the client signed, the first time that any gateway sees it.
    async fn check_signature(&self, client: &str, headers: &HeaderMap, body: &str) -> Answer<()> {
        let (id, issued) = (header(headers, "request-id")?, header(headers, "issued-at")?);
        let signed = format!("{id}\n{issued}\n{}\n{body}", header(headers, "idempotency-key")?);
        let signature = hex::decode(header(headers, "signature")?).unwrap_or_default();
        let key = self.signing_keys.get_or_load(client, || self.bank.ask("signing-key", client));
        let key = hmac::Key::new(hmac::HMAC_SHA256, key.await.map_err(unavailable)?.as_bytes());
        if hmac::verify(&key, signed.as_bytes(), &signature).is_err() {
            return refuse(StatusCode::UNAUTHORIZED, "the signature is wrong");
        }
        let Some(age) = greatest_age(issued) else {
            return refuse(StatusCode::BAD_REQUEST, "issued-at is not a past Unix time");
        };
        let id = (client.into(), id.into());
        match self.request_ids.claim(&id, age, 2 * MINUTE).await.map_err(unavailable)? {
            Claim::First => Ok(()),
            Claim::Repeat => refuse(StatusCode::FORBIDDEN, "the request is a replay"),
            Claim::CannotTell => {
                refuse(StatusCode::UNAUTHORIZED, "the request is too old; sign it again")
            }
        }
    }
}

/// How long ago a request that bears this Unix time may have been signed.
fn greatest_age(issued: &str) -> Option<Duration> {
    let issued = UNIX_EPOCH.checked_add(Duration::from_secs(issued.parse().ok()?))?;
    (SystemTime::now() + SKEW).duration_since(issued).ok()
}

fn bearer(headers: &HeaderMap) -> Answer<&str> {
    let token = header(headers, "authorization").ok().and_then(|it| it.strip_prefix("Bearer "));
    token.map_or_else(|| refuse(StatusCode::UNAUTHORIZED, "a bearer token is needed"), Ok)
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Answer<&'a str> {
    let value = headers.get(name).and_then(|value| value.to_str().ok());
    value.ok_or_else(|| (StatusCode::BAD_REQUEST, format!("the {name} header is needed\n")))
}

fn refuse<T>(code: StatusCode, reason: &str) -> Answer<T> {
    Err((code, format!("{reason}\n")))
}

fn unavailable(cause: impl std::fmt::Display) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{cause}\n"))
}
