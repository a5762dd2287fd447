//! What is kept out of a cluster, and what it is told.

use std::net::{TcpListener, UdpSocket};
use std::time::Duration;

use covey::testing::{Cluster, FreePort, eventually};
use covey::{Cache, Client, Config, Error, Node, Secret, admin};

use crate::traffic::{assert_filled, fill};

/// Waits until the node's status gives `reason` as its trouble or as an obstacle.
pub(crate) async fn says(node: &Node, reason: &str) {
    eventually(&format!("the node says {reason:?}"), async || {
        let status = node.status();
        let obstacles = status.obstacles.into_iter().map(|obstacle| obstacle.reason);
        obstacles.chain(status.trouble).any(|told| told.contains(reason))
    })
    .await;
}

/// A cluster of two, and a third node that differs by `tweak`.
async fn with_outsider(tweak: fn(&mut Config)) -> Cluster {
    let mut cluster = Cluster::plan(3, |_, _| {});
    tweak(cluster.config(2));
    cluster.restart(0).await;
    cluster.restart(1).await;
    cluster.settled().await;
    cluster.restart(2).await;
    cluster
}

async fn assert_apart(cluster: &Cluster) {
    fill(cluster.node(0).cache("a")).await;
    assert_eq!(cluster.node(0).status().members.len(), 2);
    assert!(!cluster.node(2).status().is_ready());
}

#[tokio::test]
async fn a_wrong_secret_is_named_at_both_ends() {
    let cluster = with_outsider(|config| config.cluster.secret = Some(Secret::generate())).await;
    says(cluster.node(2), "wrong secret").await;
    says(cluster.node(0), "wrong secret").await;
    assert_apart(&cluster).await;
}

#[tokio::test]
async fn a_node_with_another_lease_is_told_so() {
    let cluster = with_outsider(|config| config.cluster.lease = Duration::from_secs(1)).await;
    says(cluster.node(2), "`lease` is 1s here and 500ms there").await;
    assert_apart(&cluster).await;
}

#[tokio::test]
async fn a_seed_with_another_secret_forbids_founding_until_the_operator_insists() {
    let mut cluster = Cluster::plan(3, |_, _| {});
    cluster.config(0).cluster.secret = Some(Secret::generate());
    for node in 0..3 {
        cluster.restart(node).await;
    }
    says(cluster.node(2), "may be serving one: wrong secret").await;
    cluster.node(2).start_over().await.unwrap();
    eventually("the two found one", async || cluster.node(1).status().settled).await;
}

#[tokio::test]
async fn a_seed_of_another_cluster_does_not_hold_founding_up() {
    let mut cluster = Cluster::plan(3, |_, _| {});
    cluster.config(0).cluster.name = Some("other".into());
    for node in 0..3 {
        cluster.restart(node).await;
    }
    fill(cluster.node(1).cache("a")).await;
}

#[tokio::test]
async fn nodes_that_all_advertise_the_first_ones_address_found_nothing_and_name_it() {
    for listed in [1, 3] {
        let mut cluster = Cluster::plan(3, move |_, config| {
            config.node.advertise = Some(config.cluster.seeds[0].clone());
            config.cluster.seeds.truncate(listed);
        });
        let mistake = format!("two nodes advertise the address {}", cluster.config(0).node.listen);
        for node in 0..3 {
            cluster.restart(node).await;
        }
        for node in cluster.nodes() {
            let said = || node.status().trouble.is_some_and(|why| why.contains(&mistake));
            eventually("it refuses, and says why", async || said()).await;
        }
    }
}

#[tokio::test]
async fn another_clusters_node_at_a_dead_members_address_stays_apart() {
    let mut cluster = Cluster::start(3).await;
    fill(cluster.node(0).cache("a")).await;
    let config = cluster.config(2);
    config.cluster.name = Some("other".into());
    config.cluster.seeds.clear();
    cluster.restart(2).await;
    says(cluster.node(0), "wrong cluster name").await;
    says(cluster.node(2), "wrong cluster name").await;
    assert_filled(cluster.node(0).cache("a")).await;
    let other: Cache<u64, u64> = cluster.node(2).cache("a").open().await.unwrap();
    assert_eq!(other.is_empty().await, Ok(true));
    assert_eq!(cluster.node(2).status().members.len(), 1);
}

#[tokio::test]
async fn a_node_tells_a_seed_that_is_down_from_one_whose_udp_is_blocked() {
    let mut cluster = Cluster::plan(3, |_, _| {});
    let _only_tcp = TcpListener::bind(cluster.config(1).node.listen).unwrap();
    cluster.restart(0).await;
    says(cluster.node(0), "UDP is blocked").await;
    says(cluster.node(0), "nothing is listening").await;
    assert!(!cluster.node(0).status().is_ready());
}

#[tokio::test]
async fn a_client_and_an_operator_are_told_of_a_wrong_secret_or_a_closed_port() {
    let cluster = Cluster::start(1).await;
    let mut config = cluster.client_config();
    config.cluster.secret = Some(Secret::generate());
    config.cluster.timeout = Duration::from_secs(2);
    let asked = admin::status(&config, &cluster.node(0).address().to_string()).await;
    let client = Client::connect(config.clone()).await.unwrap();
    let called = client.cache("a").open::<u64, u64>().await.unwrap().get(&1).await;
    for error in [asked.unwrap_err(), called.unwrap_err()] {
        assert!(
            matches!(&error, Error::Unavailable(why) if why.contains("wrong secret")),
            "{error}"
        );
    }
    let closed = admin::status(&config, &FreePort::claim().address().to_string()).await;
    assert!(closed.unwrap_err().to_string().contains("nothing is listening"));
}

#[tokio::test]
async fn a_port_in_use_for_udp_or_tcp_is_named() {
    let mut plan = Cluster::plan(1, |_, _| {});
    let config = plan.config(0).clone();
    let address = config.node.listen;
    let refused = async || {
        let error = Node::start(config.clone()).await.unwrap_err().to_string();
        assert!(error.contains(&address.to_string()) && error.contains("in use"), "{error}");
    };
    let udp = UdpSocket::bind(address).unwrap();
    refused().await;
    drop(udp);
    let _tcp = TcpListener::bind(address).unwrap();
    refused().await;
}

#[tokio::test]
async fn with_no_secret_a_node_will_not_listen_beyond_loopback() {
    let mut config = Config::default();
    config.node.listen = "0.0.0.0:0".parse().unwrap();
    let error = Node::start(config).await.unwrap_err().to_string();
    assert!(error.contains("only loopback") && error.contains("covey keygen"), "{error}");
}

#[tokio::test]
async fn a_client_takes_the_clusters_limits_and_the_largest_value_gets_through() {
    const LIMIT: usize = 20 << 20;
    let cluster = Cluster::start_with(2, |_, config| config.cluster.max_value = LIMIT as u64).await;
    let client = cluster.client_with(|config| config.cluster.max_value = 1).await;
    let cache: Cache<String, String> = client.cache("a").open().await.unwrap();
    let largest = "v".repeat(LIMIT);
    cache.put("key", &largest).await.unwrap();
    let over = cache.put("key", &format!("{largest}v")).await;
    assert!(matches!(over, Err(Error::ValueTooLarge { .. })), "{over:?}");
    let long = cache.get(&"k".repeat(64 << 10)).await;
    assert!(matches!(long, Err(Error::KeyTooLarge { .. })), "{long:?}");
    assert!(cache.get("key").await == Ok(Some(largest)));
}
