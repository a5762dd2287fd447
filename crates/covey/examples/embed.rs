//! Two nodes share a cache of consents. A real service starts one node in each of its instances.
//!
//! Run it with `cargo run --example embed`.

use std::error::Error;
use std::time::Duration;

use covey::{Cache, Config, Node};
use serde::{Deserialize, Serialize};

#[derive(Serialize)]
struct ConsentKey {
    client: String,
    id: u64,
}

#[derive(Debug, Serialize, Deserialize)]
struct Consent {
    scopes: Vec<String>,
}

async fn fetch_consent(key: &ConsentKey) -> std::io::Result<Consent> {
    println!("asking the database for consent {} of {}", key.id, key.client);
    Ok(Consent { scopes: vec!["accounts".into()] })
}

async fn open_consents(node: &Node) -> Result<Cache<ConsentKey, Consent>, covey::Error> {
    node.cache("consents").ttl(Duration::from_secs(3600)).open().await
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut config = Config::default();
    config.node.listen.set_port(0);
    let first = Node::start(config.clone()).await?;
    config.cluster.seeds = vec![first.address().to_string()];
    let second = Node::start(config).await?;

    let (here, there) = (open_consents(&first).await?, open_consents(&second).await?);
    let key = ConsentKey { client: "acme".into(), id: 7 };

    let consent = here.get_or_load(&key, || fetch_consent(&key)).await?;
    println!("the first node loaded {consent:?}");
    let consent = there.get_or_load(&key, || fetch_consent(&key)).await?;
    println!("the second node found {consent:?}");

    there.remove(&key).await?;
    println!("once the second has removed it, the first reads {:?}", here.get(&key).await?);

    second.shutdown().await?;
    first.shutdown().await?;
    Ok(())
}
