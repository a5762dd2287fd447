//! Whose settings count, and the lifetimes that writes carry.

use std::time::Duration;

use covey::testing::{Cluster, eventually};
use covey::{Cache, CacheBuilder};

const HOUR: Duration = Duration::from_secs(3600);

async fn open(cache: CacheBuilder) -> Cache<u8, u8> {
    cache.open().await.unwrap()
}

/// What is left of key 0's lifetime, in whole hours rounded up.
async fn hours_left(cache: &Cache<u8, u8>) -> Option<u64> {
    cache.lifetime(&0).await.unwrap().unwrap().ttl.map(|ttl| ttl.as_secs().div_ceil(3600))
}

async fn hours_of_a_put(cache: &Cache<u8, u8>) -> Option<u64> {
    cache.put(&0, &0).await.unwrap();
    hours_left(cache).await
}

#[tokio::test]
async fn a_client_with_one_setting_of_its_own_erases_no_lifetime() {
    let with_ttl = |_, config: &mut covey::Config| {
        config.caches.entry("a".into()).or_default().ttl = Some(HOUR)
    };
    let cluster = Cluster::start_with(2, with_ttl).await;
    let client = cluster
        .client_with(|config| config.caches.entry("a".into()).or_default().near = Some(false))
        .await;
    let cache = open(client.cache("a")).await;
    assert_eq!(hours_of_a_put(&cache).await, Some(1));
    assert_eq!(cache.stats().settings.near, Some(false));
}

#[tokio::test]
async fn each_handle_writes_with_its_own_lifetime_and_the_disagreement_is_shown() {
    let cluster = Cluster::start(2).await;
    let short = open(cluster.node(0).cache("a").ttl(HOUR)).await;
    assert_eq!(hours_of_a_put(&short).await, Some(1));
    let long = open(cluster.node(1).cache("a").ttl(24 * HOUR)).await;
    let client = cluster
        .client_with(|config| config.caches.entry("a".into()).or_default().ttl = Some(3 * HOUR))
        .await;
    let (by_file, bare) = (open(client.cache("a")).await, open(cluster.node(1).cache("a")).await);
    for (cache, hours) in [(&long, 24), (&short, 1), (&by_file, 3), (&bare, 1)] {
        assert_eq!(hours_of_a_put(cache).await, Some(hours));
    }
    let warnings = cluster.node(1).status().warnings;
    assert!(
        matches!(&warnings[..], [one] if one.contains("caches.a.ttl") && one.contains("node-1"))
    );
}

#[tokio::test]
async fn a_change_of_a_value_keeps_its_lifetime_unless_the_handle_names_one() {
    let cluster = Cluster::start(1).await;
    let cache = open(cluster.node(0).cache("a")).await;
    cache.put_with_ttl(&0, &0, 2 * HOUR).await.unwrap();
    cache.update(&0, |_| Some(1)).await.unwrap();
    assert_eq!(cache.compare_and_set(&0, &1, &2).await, Ok(true));
    assert_eq!(hours_left(&cache).await, Some(2));
    cache.with_ttl(5 * HOUR).update(&0, |_| Some(3)).await.unwrap();
    assert_eq!(hours_left(&cache).await, Some(5));
    let named = open(cluster.node(0).cache("a").ttl(7 * HOUR)).await;
    assert_eq!(named.compare_and_set(&0, &3, &4).await, Ok(true));
    assert_eq!(hours_left(&cache).await, Some(7));
}

#[tokio::test]
async fn large_values_pass_after_max_value_is_raised_and_stay_after_it_is_lowered() {
    let mut cluster = Cluster::start_with(2, |_, config| config.cluster.max_value = 1024).await;
    let client = cluster.client_with(|config| config.cluster.max_value = 1024).await;
    let cache: Cache<u8, Vec<u8>> = client.cache("a").open().await.unwrap();
    let large = vec![7; 12 << 20];
    for (max_value, fits) in [(16 << 20, true), (1024, false)] {
        for node in 0..2 {
            cluster.config(node).cluster.max_value = max_value;
            cluster.stop(node).await;
            cluster.restart(node).await;
            cluster.settled().await;
        }
        eventually("the limit is in force", async || cache.put(&0, &large).await.is_ok() == fits)
            .await;
        assert!(cache.get(&0).await.unwrap().as_ref() == Some(&large));
    }
}
