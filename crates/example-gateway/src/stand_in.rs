//! A stand-in for a bank's slow services. It is the one part of the example that is not to be copied.
//!
//! It takes any token of the form `CLIENT.USER` or `CLIENT.USER.EXP` until that, or its user, is
//! revoked. `EXP` is a Unix time. A client's signing key is `key-of-CLIENT`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::bank::{Consent, Introspection, Receipt};
use crate::clock;

const DELAY: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Books {
    revoked_tokens: HashSet<String>,
    revoked_users: HashSet<String>,
    /// Each payment's number.
    payments: HashMap<String, usize>,
    /// The greatest fencing token so far.
    fence: u64,
}

type Shared = State<Arc<Mutex<Books>>>;

pub(crate) fn routes() -> Router {
    let routes = Router::new().route("/settle", post(settle)).route("/{service}", post(answer));
    routes.with_state(Arc::default())
}

/// Refuses a leader that has been succeeded, although it may not know that yet.
async fn settle(books: Shared, fence: String) -> Result<Json<bool>, StatusCode> {
    let fence: u64 = fence.parse().map_err(|_| StatusCode::BAD_REQUEST)?;
    let mut books = books.lock();
    books.fence = books.fence.max(fence);
    Ok(Json(books.fence == fence))
}

async fn answer(
    books: Shared,
    Path(service): Path<String>,
    about: String,
) -> Result<Json<Value>, StatusCode> {
    let text = || serde_json::from_str::<String>(&about).map_err(|_| StatusCode::BAD_REQUEST);
    let answer = match (service.as_str(), &mut *books.lock()) {
        ("introspect", books) => json!(books.introspect(&text()?).unwrap_or_default()),
        ("revoke-token", books) => json!(books.revoked_tokens.insert(text()?)),
        ("revoke-user", books) => json!(books.revoked_users.insert(text()?)),
        ("consent", _) => json!(Consent { accounts: vec!["current".into()], payments: true }),
        ("signing-key", _) => json!(format!("key-of-{}", text()?)),
        ("pay", books) => {
            let next = books.payments.len() + 1;
            json!(Receipt { number: *books.payments.entry(about).or_insert(next) })
        }
        _ => return Err(StatusCode::NOT_FOUND),
    };
    println!("bank: {service}");
    tokio::time::sleep(DELAY).await;
    Ok(Json(answer))
}

impl Books {
    fn introspect(&self, token: &str) -> Option<Introspection> {
        let mut fields = token.split('.');
        let (client, user) = (fields.next()?, fields.next()?);
        let exp = fields.next().map(str::parse).transpose().ok()?;
        let active = !self.revoked_tokens.contains(token)
            && !self.revoked_users.contains(user)
            && exp.is_none_or(|exp| clock::now().as_secs() < exp);
        active.then(|| Introspection { active, client_id: client.into(), sub: user.into(), exp })
    }
}
