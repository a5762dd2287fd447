//! The gateway's way to call the bank, and what the bank answers.

use std::net::SocketAddr;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const TIMEOUT: Duration = Duration::from_secs(4);

/// What the bank says of a token (RFC 7662). Of one that is not active it says no more.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Introspection {
    pub(crate) active: bool,
    pub(crate) client_id: String,
    /// The user for whom the client acts.
    pub(crate) sub: String,
    /// When it expires, as a Unix time.
    pub(crate) exp: Option<u64>,
}

/// What a user allows a client to do.
#[derive(Serialize, Deserialize)]
pub(crate) struct Consent {
    pub(crate) accounts: Vec<String>,
    pub(crate) payments: bool,
}

/// Proof of a payment.
#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// How many payments the bank has made, with this one.
    pub(crate) number: usize,
}

/// The gateway's client of the bank.
#[derive(Clone)]
pub(crate) struct Bank {
    address: SocketAddr,
    agent: ureq::Agent,
}

impl Bank {
    pub(crate) fn at(address: SocketAddr) -> Self {
        let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(TIMEOUT));
        Self { address, agent: config.build().into() }
    }

    pub(crate) async fn ask<T: DeserializeOwned>(
        &self,
        service: &str,
        about: impl Serialize,
    ) -> anyhow::Result<T> {
        let request = self.agent.post(format!("http://{}/{service}", self.address));
        let about = serde_json::to_vec(&about)?;
        let body = tokio::task::spawn_blocking(|| request.send(about)?.body_mut().read_to_vec());
        Ok(serde_json::from_slice(&body.await??)?)
    }
}
