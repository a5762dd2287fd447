//! Founding, joining, leaving and crashing.

use std::net::UdpSocket;
use std::time::Duration;

use covey::config::Role;
use covey::testing::{Cluster, eventually};
use covey::{Cache, Error, admin};

use crate::traffic::{Traffic, assert_filled, fill};

#[tokio::test]
async fn five_nodes_that_start_at_once_are_one_cluster_with_even_shares() {
    let cluster = Cluster::start(5).await;
    for member in cluster.node(0).status().members {
        assert!((170..=235).contains(&member.owned), "{member:?}");
    }
    fill(cluster.node(0).cache("a")).await;
    assert_filled(cluster.node(4).cache("a")).await;
}

#[tokio::test]
async fn a_call_made_before_the_cluster_exists_waits_for_it() {
    let mut cluster = Cluster::plan(3, |_, _| {});
    let client = cluster.client().await;
    let early = tokio::spawn(fill(client.cache("a")));
    cluster.restart(2).await;
    assert!(!cluster.node(2).status().is_ready(), "one of three founds nothing");
    cluster.restart(1).await;
    early.await.unwrap();
    assert_filled(cluster.node(2).cache("a")).await;
}

#[tokio::test]
async fn no_call_fails_while_members_join_leave_crash_and_return() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let mut traffic = Traffic::start(cluster.node(2).cache("a"), client.cache("a")).await;
    cluster.add().await;
    cluster.settled().await;
    traffic.flows().await;
    cluster.stop(1).await;
    cluster.settled().await;
    traffic.flows().await;
    cluster.kill(0).await;
    cluster.settled().await;
    traffic.flows().await;
    cluster.restart(0).await;
    cluster.settled().await;
    traffic.finish().await;
    assert_eq!(cluster.node(2).status().partitions.lost, 0);
}

#[tokio::test]
async fn a_pair_survives_a_crash_because_the_host_reports_it() {
    let mut cluster = Cluster::start(2).await;
    fill(cluster.node(0).cache("a")).await;
    cluster.kill(0).await;
    assert_filled(cluster.node(1).cache("a")).await;
}

#[tokio::test]
async fn a_witness_votes_and_holds_nothing() {
    let role = |node| if node == 2 { Role::Witness } else { Role::Member };
    let mut cluster =
        Cluster::start_with(3, move |node, config| config.node.role = role(node)).await;
    fill(cluster.node(2).cache("a")).await;
    let members = cluster.node(0).status().members;
    let witness = members.iter().find(|member| member.role == Role::Witness).unwrap();
    assert_eq!((witness.owned, witness.backed), (0, 0));
    cluster.kill(0).await;
    assert_filled(cluster.node(1).cache("a")).await;
}

#[tokio::test]
async fn two_backups_survive_two_crashes_at_once() {
    let mut cluster = Cluster::start_with(5, |_, config| config.cluster.backups = 2).await;
    fill(cluster.node(0).cache("a")).await;
    cluster.kill(0).await;
    cluster.kill(1).await;
    assert_filled(cluster.node(4).cache("a")).await;
}

#[tokio::test]
async fn with_no_backups_a_leave_loses_nothing_and_a_crash_is_counted() {
    let mut cluster = Cluster::start_with(4, |_, config| config.cluster.backups = 0).await;
    fill(cluster.node(0).cache("a")).await;
    cluster.stop(0).await;
    assert_filled(cluster.node(1).cache("a")).await;
    cluster.settled().await;
    let members = cluster.node(1).status().members;
    let owned = members.iter().find(|member| member.name == "node-3").unwrap().owned;
    cluster.kill(3).await;
    cluster.settled().await;
    assert_eq!(cluster.node(1).status().partitions.lost, owned as u64);
}

#[tokio::test]
async fn a_node_without_a_quorum_refuses_until_it_is_told_to_start_over() {
    let mut cluster = Cluster::start(3).await;
    let (config, address) = (cluster.client_config(), cluster.node(2).address().to_string());
    admin::start_over(&config, &address).await.expect_err("it has a quorum");
    cluster.kill(0).await;
    cluster.kill(1).await;
    let cache: Cache<u64, u64> = cluster.node(2).cache("a").open().await.unwrap();
    let refused = async || matches!(cache.get(&1).await, Err(Error::Unavailable(_)));
    eventually("calls are refused", refused).await;
    assert!(!admin::status(&config, &address).await.unwrap().is_ready());
    admin::start_over(&config, &address).await.unwrap();
    cluster.settled().await;
    cache.put(&1, &1).await.unwrap();
}

#[tokio::test]
async fn shutdown_frees_the_port_and_ends_calls_through_every_handle() {
    let mut cluster = Cluster::start(1).await;
    let node = cluster.node(0).clone();
    let cache: Cache<u64, u64> = node.cache("a").open().await.unwrap();
    cache.put(&1, &1).await.unwrap();
    cluster.stop(0).await;
    UdpSocket::bind(node.address()).unwrap();
    assert_eq!(cache.get(&1).await, Err(Error::Stopped));
    assert_eq!(node.shutdown().await, Ok(()));
}

#[tokio::test]
async fn a_dropped_client_says_goodbye() {
    // With this suspicion, a client that merely fell silent would be kept for 20 minutes.
    let mut config = covey::Config::default();
    config.cluster.suspicion = Duration::from_secs(600);
    config.node.listen.set_port(0);
    let node = covey::Node::start(config.clone()).await.unwrap();
    config.cluster.seeds.push(node.address().to_string());
    let client = covey::Client::connect(config).await.unwrap();
    fill(client.cache("a")).await;
    assert_eq!(node.status().clients, 1);
    drop(client);
    eventually("the node has no client", async || node.status().clients == 0).await;
}

#[tokio::test]
async fn a_node_runs_until_its_last_handle_is_dropped() {
    let mut plan = Cluster::plan(1, |_, _| {});
    let node = covey::Node::start(plan.config(0).clone()).await.unwrap();
    let cache: Cache<u64, u64> = node.cache("a").open().await.unwrap();
    let address = node.address();
    drop(node);
    cache.put(&1, &1).await.unwrap();
    drop(cache);
    eventually("the port is free", async || UdpSocket::bind(address).is_ok()).await;
}
