//! Lifetimes.

use std::time::{Duration, Instant};

use covey::testing::{Cluster, eventually};
use covey::{Cache, Lifetime};
use futures_util::StreamExt;
use tokio::time::sleep;

use super::{HOUR, SECOND, keep_near, on_each_node, owner_of};

#[tokio::test]
async fn an_entry_s_lifetime_can_be_set_read_changed_and_cleared() {
    let cluster = Cluster::start(2).await;
    let cache: Cache<u8, u8> = cluster.node(0).cache("c").ttl(HOUR).open().await.unwrap();
    let hours = async || {
        let Lifetime { ttl, idle } = cache.lifetime(&0).await.unwrap().unwrap();
        [ttl, idle].map(|limit| limit.map(|limit| limit.div_duration_f64(HOUR).round() as u8))
    };

    assert_eq!((cache.lifetime(&0).await, cache.set_ttl(&0, HOUR).await), (Ok(None), Ok(false)));
    cache.put(&0, &0).await.unwrap();
    assert_eq!(hours().await, [Some(1), None]);
    cache.put_with_ttl(&0, &0, 2 * HOUR).await.unwrap();
    assert_eq!(cache.set_idle(&0, 3 * HOUR).await, Ok(true));
    assert_eq!(hours().await, [Some(2), Some(3)]);
    cache.set_ttl(&0, None).await.unwrap();
    assert_eq!(hours().await, [None, Some(3)]);
    cache.with_idle(4 * HOUR).put(&0, &0).await.unwrap();
    assert_eq!(hours().await, [Some(1), Some(4)]);
    cache.with_ttl(None).put(&0, &0).await.unwrap();
    assert_eq!(hours().await, [None, None]);
    cache.put_with_ttl(&0, &0, Duration::MAX).await.unwrap();
    assert_eq!(cache.get(&0).await, Ok(Some(0)));
}

#[tokio::test]
async fn an_entry_ends_on_time_everywhere_though_it_is_copied_near_or_its_partition_moves() {
    let mut cluster = Cluster::start(3).await;
    let mut caches = on_each_node::<u32, u32>(&cluster, "c").await;
    let ttl = 3 * SECOND;
    let earliest_end = Instant::now() + ttl.mul_f64(0.9);
    caches[0].with_ttl(ttl).put_many((0..30).map(|key| (key, key))).await.unwrap();
    let latest_end = Instant::now() + ttl.mul_f64(1.1);

    sleep(SECOND).await;
    caches.pop();
    cluster.stop(2).await;
    loop {
        let asked = Instant::now();
        for cache in &caches {
            let found = cache.get_many(0..30).await.unwrap().into_iter().flatten().count();
            assert!(found == 30 || Instant::now() > earliest_end, "an entry ended early");
            assert!(found == 0 || asked < latest_end, "an entry outlived its lifetime");
        }
        if asked > latest_end {
            break;
        }
        sleep(SECOND / 50).await;
    }
}

#[tokio::test]
async fn incrementing_a_counter_does_not_move_its_deadline() {
    let cluster = Cluster::start(2).await;
    let counters: Cache<u8, i64> = cluster.node(0).cache("c").ttl(HOUR).open().await.unwrap();
    let left = async || counters.lifetime(&0).await.unwrap().unwrap().ttl.unwrap();
    counters.with_ttl(HOUR / 2).incr(&0, 1).await.unwrap();
    let before = left().await;

    assert_eq!(counters.incr(&0, 1).await, Ok(2));
    assert_eq!(counters.with_ttl(HOUR / 2).incr(&0, 1).await, Ok(3));
    assert!(left().await < before && before <= HOUR / 2);
}

#[tokio::test]
async fn an_idle_entry_that_is_read_only_from_a_near_copy_stays_alive_when_its_owner_crashes() {
    let mut cluster = Cluster::start(3).await;
    let idle = 3 * SECOND;
    let client = cluster.client().await;
    let cache: Cache<String, u8> = client.cache("c").idle(idle).open().await.unwrap();
    cache.put_many([("read", 1), ("unread", 1)]).await.unwrap();
    keep_near(&cache, "read").await;

    eventually("the unread entry has ended", async || {
        assert_eq!(cache.get("read").await, Ok(Some(1)));
        !cache.contains("unread").await.unwrap()
    })
    .await;
    let stats = cache.stats();
    assert!(stats.near_hits > stats.hits / 2, "{stats:?}");
    cluster.kill(owner_of(&cache, "read").await).await;
    cluster.settled().await;
    let survivor = on_each_node::<String, u8>(&cluster, "c").await.remove(0);
    assert_eq!(survivor.get("read").await, Ok(Some(1)));
}

#[tokio::test]
async fn len_a_scan_and_is_empty_agree_with_get_after_entries_have_expired() {
    let cluster = Cluster::start(3).await;
    let caches = on_each_node::<u32, u32>(&cluster, "c").await;
    let ttl = SECOND / 10;
    for cache in &caches {
        cache.with_ttl(ttl).put_many((0..500).map(|key| (key, key))).await.unwrap();
        cache.put(&500, &500).await.unwrap();
        sleep(ttl).await;

        assert_eq!(cache.len().await, Ok(1));
        assert_eq!(cache.scan("*").count().await, 1);
        assert_eq!(cache.get_many(0..501).await.unwrap().into_iter().flatten().count(), 1);
        cache.set_ttl(&500, ttl).await.unwrap();
        sleep(ttl).await;
        assert_eq!((cache.is_empty().await, cache.get(&500).await), (Ok(true), Ok(None)));
    }
}

#[tokio::test]
async fn more_entries_than_one_sweep_takes_expire_unread_while_other_calls_go_on() {
    const DOOMED: u32 = 20_000;
    let cluster = Cluster::start(3).await;
    let members = cluster.node(0).status().members;
    let doomed = on_each_node::<u32, u32>(&cluster, "doomed").await;
    let other: Cache<u8, i64> = cluster.node(0).cache("other").open().await.unwrap();
    let end = Instant::now() + 2 * SECOND;
    for first in (0..DOOMED).step_by(1_000) {
        let until_the_end = doomed[0].with_ttl(end.saturating_duration_since(Instant::now()));
        until_the_end.put_many((first..first + 1_000).map(|key| (key, key))).await.unwrap();
    }

    let mut count = 0;
    eventually("every copy has gone", async || {
        count += 1;
        assert_eq!(other.incr(&0, 1).await, Ok(count));
        doomed.iter().all(|cache| cache.stats().bytes == 0)
    })
    .await;
    let expirations: u64 = doomed.iter().map(|cache| cache.stats().expirations).sum();
    assert_eq!(expirations, u64::from(DOOMED));
    assert_eq!(cluster.node(0).status().members, members);
}
