//! A stand-in for a bank's slow services, and the gateway's way to call them.
//!
//! It takes any token of the form `CLIENT.ANYTHING` until that is revoked. A client's signing key
//! is `key-of-CLIENT`.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

const DELAY: Duration = Duration::from_millis(200);

/// What a token stands for.
#[derive(Serialize, Deserialize)]
pub(crate) struct Grant {
    pub(crate) client: String,
}

/// What a customer allows a client to do.
#[derive(Serialize, Deserialize)]
pub(crate) struct Consent {
    pub(crate) accounts: Vec<String>,
    pub(crate) payments: bool,
}

/// Proof of a payment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// How many payments the bank has made, with this one.
    number: u64,
}

#[derive(Default)]
struct Books {
    revoked: HashSet<String>,
    payments: u64,
}

pub(crate) fn routes() -> Router {
    Router::new().route("/{service}", post(answer)).with_state(Arc::default())
}

async fn answer(
    State(books): State<Arc<Mutex<Books>>>,
    Path(service): Path<String>,
    about: String,
) -> Result<Json<Value>, StatusCode> {
    tokio::time::sleep(DELAY).await;
    println!("bank: {service}");
    let mut books = books.lock();
    Ok(Json(match service.as_str() {
        "grant" => {
            let client = about.split_once('.').filter(|_| !books.revoked.contains(&about));
            json!(client.map(|(client, _)| Grant { client: client.into() }))
        }
        "revoke" => json!(books.revoked.insert(about)),
        "consent" => json!(Consent { accounts: vec!["current".into()], payments: true }),
        "signing-key" => json!(format!("key-of-{about}")),
        "pay" => {
            books.payments += 1;
            json!(Receipt { number: books.payments })
        }
        _ => return Err(StatusCode::NOT_FOUND),
    }))
}

/// The gateway's client of the bank.
pub(crate) struct Bank {
    address: SocketAddr,
    agent: ureq::Agent,
}

impl Bank {
    pub(crate) fn at(address: SocketAddr) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(20 * DELAY));
        Self { address, agent: config.build().into() }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        service: &str,
        about: &str,
    ) -> anyhow::Result<T> {
        let request = self.agent.post(format!("http://{}/{service}", self.address));
        let about = about.to_owned();
        let body = tokio::task::spawn_blocking(|| request.send(about)?.body_mut().read_to_vec());
        Ok(serde_json::from_slice(&body.await??)?)
    }
}
