//! The distributed cache of WSO2 Open Banking.

use covey::testing::{Cluster, FreePort};
use covey::{Cache, Config, Error, Secret};
use serde::{Deserialize, Serialize};

use super::{HOUR, life_of_new_entry, open};
use crate::discovery::add_lan;
use crate::isolated::in_own_network;

#[derive(Deserialize)]
struct Deployment {
    distributed_cache: Config,
}

#[derive(Serialize)]
struct ConsentKey {
    client: &'static str,
    id: u64,
}

/// Starts two gateways, each from a `deployment.toml` with these lines about the cluster.
async fn assert_gateways_meet(listen: [String; 2], lines: String) {
    let secret = Secret::generate().reveal();
    let cluster = Cluster::start_with(2, move |node, config| {
        let listen = &listen[node];
        let file = format!(
            "server.hostname = 'gateway'
            distributed_cache.node.listen = '{listen}'
            [distributed_cache.cluster]
            secret = '{secret}'
            {lines}"
        );
        *config = toml::from_str::<Deployment>(&file).unwrap().distributed_cache;
    })
    .await;
    open(cluster.node(0).cache("calls")).await.put("acme", &1).await.unwrap();
    assert_eq!(open(cluster.node(1).cache("calls")).await.get("acme").await, Ok(Some(1)));
}

/// - a cache class with a name
/// - a key class
/// - `addToCache`, `removeFromCache`, `isEmpty`
/// - `getFromCache`, without and with a retriever
#[tokio::test]
async fn gateways_share_a_named_cache_with_a_key_type_of_their_own() {
    let cluster = Cluster::start(2).await;
    let here: Cache<ConsentKey, String> = cluster.node(0).cache("consents").open().await.unwrap();
    let there: Cache<ConsentKey, String> = cluster.node(1).cache("consents").open().await.unwrap();
    let key = |id| ConsentKey { client: "acme", id };

    here.put(&key(7), "authorised").await.unwrap();
    assert_eq!(there.get(&key(7)).await, Ok(Some("authorised".into())));
    assert_eq!(there.get(&key(8)).await, Ok(None));
    assert_eq!(there.is_empty().await, Ok(false));
    there.remove(&key(7)).await.unwrap();
    assert_eq!(here.is_empty().await, Ok(true));

    let retrieve = async || Ok::<_, Error>("revoked".into());
    assert_eq!(here.get_or_load(&key(7), retrieve).await, Ok("revoked".into()));
    assert_eq!(there.get(&key(7)).await, Ok(Some("revoked".into())));
}

/// - `getCacheTimeToLiveMinutes`
#[tokio::test]
async fn a_caches_lifetime_comes_from_its_code_unless_the_settings_name_one() {
    let cluster = Cluster::start_with(1, |_, config| {
        config.caches = toml::from_str("tokens.ttl = '120m'").unwrap();
    })
    .await;
    for (name, hours) in [("consents", 1), ("tokens", 2)] {
        let cache = open(cluster.node(0).cache(name).ttl(HOUR)).await;
        assert_eq!(life_of_new_entry(&cache).await, (Some(hours), None), "{name}");
    }
}

/// - a table in `deployment.toml`
/// - TCP discovery with a member list
#[tokio::test]
async fn gateways_find_each_other_by_a_list_in_their_own_settings() {
    let ports = [(); 2].map(|()| FreePort::claim());
    let listen = ports.each_ref().map(|port| port.address().to_string());
    assert_gateways_meet(listen.clone(), format!("seeds = {listen:?}")).await;
}

/// - multicast discovery
#[tokio::test]
async fn gateways_find_each_other_by_multicast() {
    if !in_own_network() {
        return;
    }
    add_lan("lan", "10.1.0.1");
    let lines = "discovery = 'lan'\ninterfaces = ['lan']\nexpected_members = 2";
    assert_gateways_meet(["0.0.0.0:7700".into(), "0.0.0.0:7701".into()], lines.into()).await;
}
