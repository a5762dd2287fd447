//! The remote cache of Apache JCS.

use std::time::Duration;

use covey::testing::{Cluster, eventually};
use covey::{Client, Error};

use super::{HOUR, Stock, keep_near, life_of_new_entry, open};

/// - a region
/// - the default region, `jcs.default`
/// - `MaxLife`, `IdleTime`
#[tokio::test]
async fn regions_keep_their_entries_apart_and_take_the_defaults_that_they_do_not_set() {
    let servers = Cluster::start_with(1, |_, config| {
        config.defaults = toml::from_str("ttl = '2h'\nidle = '1h'").unwrap();
        config.caches = toml::from_str("orders.ttl = '3h'").unwrap();
    })
    .await;
    let client = servers.client().await;
    let (stock, orders) = (open(client.cache("stock")).await, open(client.cache("orders")).await);
    assert_eq!(life_of_new_entry(&stock).await, (Some(2), Some(HOUR)));
    assert_eq!(orders.is_empty().await, Ok(true));
    assert_eq!(life_of_new_entry(&orders).await, (Some(3), Some(HOUR)));
}

/// - a region's auxiliary
#[tokio::test]
async fn a_region_is_on_the_servers_of_the_client_that_opened_it() {
    let (east, west) = tokio::join!(Cluster::start(1), Cluster::start(1));
    open(east.client().await.cache("stock")).await.put("plums", &8).await.unwrap();
    assert_eq!(open(east.client().await.cache("stock")).await.get("plums").await, Ok(Some(8)));
    assert_eq!(open(west.client().await.cache("stock")).await.get("plums").await, Ok(None));
}

/// - `FailoverServers`
#[tokio::test]
async fn clients_old_and_new_carry_on_when_their_first_server_crashes() {
    let mut servers = Cluster::start(2).await;
    let old = open(servers.client().await.cache("stock")).await;
    old.put("plums", &8).await.unwrap();
    servers.kill(0).await;
    servers.settled().await;
    let new = open(servers.client().await.cache("stock")).await;
    assert_eq!((old.get("plums").await, new.get("plums").await), (Ok(Some(8)), Ok(Some(8))));
}

/// - the zombie queue
#[tokio::test]
async fn a_write_with_no_server_fails_and_is_not_sent_later() {
    let mut servers = Cluster::plan(1, |_, _| {});
    let mut config = servers.client_config();
    config.cluster.timeout = Duration::from_secs(1);
    let region = open(Client::connect(config).await.unwrap().cache("stock")).await;
    let refused = region.put("plums", &8).await;
    assert!(matches!(refused, Err(Error::Unavailable(_))), "{refused:?}");

    servers.restart(0).await;
    eventually("the client is served", async || region.put("pears", &3).await.is_ok()).await;
    assert_eq!(open(servers.node(0).cache("stock")).await.get("plums").await, Ok(None));
}

/// A client whose near copy of `plums` another has just changed from 8 to 7.
async fn after_a_remote_put(servers: &Cluster, refresh: bool) -> (Client, Stock) {
    let client = servers.client().await;
    let reader = open(client.cache("stock").refresh(refresh)).await;
    reader.put("plums", &8).await.unwrap();
    keep_near(&reader, "plums").await;
    open(servers.client().await.cache("stock")).await.put("plums", &7).await.unwrap();
    (client, reader)
}

/// - `RemoveUponRemotePut=true`
#[tokio::test]
async fn anothers_write_removes_the_near_copy() {
    let servers = Cluster::start(1).await;
    let (_, reader) = after_a_remote_put(&servers, false).await;
    let near_hits = reader.stats().near_hits;
    assert_eq!(reader.get("plums").await, Ok(Some(7)));
    assert_eq!(reader.stats().near_hits, near_hits);
}

/// - `RemoveUponRemotePut=false`
#[tokio::test]
async fn with_refresh_anothers_write_replaces_the_near_copy() {
    let servers = Cluster::start(1).await;
    let (client, _) = after_a_remote_put(&servers, true).await;
    // A peek never asks the owner.
    let is_near = async || client.raw().peek(b"stock:plums") == Some(Some("7".into()));
    eventually("the new value is near", is_near).await;
}

/// - `GetOnly`
#[tokio::test]
async fn a_get_only_client_reads_and_cannot_write() {
    let servers = Cluster::start(1).await;
    open(servers.client().await.cache("stock")).await.put("plums", &8).await.unwrap();
    let get_only = servers.client_with(|config| config.client.get_only = true).await;
    let reader = open(get_only.cache("stock")).await;
    assert!(matches!(reader.put("plums", &7).await, Err(Error::Denied(_))));
    assert_eq!(reader.get("plums").await, Ok(Some(8)));
}
