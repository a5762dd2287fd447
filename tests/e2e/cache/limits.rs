//! Bad input, and caches that are full.

use std::time::Duration;

use covey::config::WhenFull;
use covey::testing::{Cluster, eventually};
use covey::{Cache, Error};
use futures_util::FutureExt as _;

use super::{HOUR, SECOND, on_each_node};

#[tokio::test]
async fn bad_names_settings_and_keys_are_refused_and_the_node_goes_on() {
    let cluster = Cluster::start(1).await;
    let node = cluster.node(0);
    for name in ["", "a:b", "{a", "a}", &"n".repeat(256)] {
        let error = node.cache(name).open::<u8, u8>().await.unwrap_err();
        assert!(error.to_string().contains(&format!("{name:?}")), "{error}");
    }
    let error = node.cache("c").ttl(Duration::ZERO).open::<u8, u8>().await.unwrap_err();
    assert!(error.to_string().contains("`ttl`"), "{error}");
    let floats: Cache<f64, u8> = node.cache("c").open().await.unwrap();
    assert!(matches!(floats.put(&0.5, &1).await, Err(Error::Invalid(_))));

    let cache: Cache<String, u8> = node.cache("c").open().await.unwrap();
    let (longest, too_long) = ("k".repeat(65_534), "k".repeat(65_535));
    let refusal = Error::KeyTooLarge { size: 65_537, limit: 65_536 };
    assert_eq!(cache.get(&too_long).await, Err(refusal.clone()));
    assert_eq!(cache.put_many([(&longest, 1), (&too_long, 1)]).await, Err(refusal));
    assert_eq!(cache.put_if_absent(&longest, &1).await, Ok(true));
}

#[tokio::test]
async fn a_value_larger_than_the_limit_or_the_whole_cache_is_refused_with_both_sizes() {
    let cluster = Cluster::start(2).await;
    let large: Cache<u8, Vec<u8>> = cluster.node(0).cache("large").open().await.unwrap();
    let small: Cache<u8, Vec<u8>> =
        cluster.node(0).cache("small").max_size(10_000).open().await.unwrap();

    for key in 0..4 {
        for (cache, most, named) in [(&large, 16 << 20, "max_value"), (&small, 10_000, "max_size")]
        {
            let error = cache.put(&key, &vec![0; most as usize + 1]).await.unwrap_err();
            let Error::ValueTooLarge { size, limit, setting } = error else { panic!("{error}") };
            assert!(
                size > most && limit == most && setting.contains(named),
                "{size} {limit} {setting}"
            );
        }
    }
    assert_eq!(large.put(&0, &vec![0; 16 << 20]).await, Ok(()));
}

#[tokio::test]
async fn a_limit_smaller_than_one_entry_for_each_partition_still_stores_as_much_as_fits() {
    let cluster = Cluster::start(1).await;
    let cache: Cache<u32, Vec<u8>> =
        cluster.node(0).cache("c").max_size(100_000).open().await.unwrap();
    for key in 0..2_000 {
        cache.put(&key, &vec![0; 1_000]).await.unwrap();
    }
    eventually("it is within its limit", async || cache.stats().bytes <= 100_000).await;
    let kept = cache.len().await.unwrap();
    assert!((75..=100).contains(&kept), "{kept} entries of 1,000 bytes are kept in 100,000");
}

#[tokio::test]
async fn a_cache_that_rejects_says_that_it_is_full_and_evicts_nothing() {
    let cluster = Cluster::start(1).await;
    let builder = cluster.node(0).cache("c").max_size(100_000).when_full(WhenFull::Reject);
    let cache: Cache<u32, Vec<u8>> = builder.open().await.unwrap();
    let mut stored = 0;
    while cache.put(&stored, &vec![0; 1_000]).await != Err(Error::Full) {
        stored += 1;
        assert!(stored <= 100);
    }
    assert!(stored >= 75, "only {stored} entries of 1,000 bytes fit in 100,000");
    assert_eq!(cache.len().await, Ok(stored.into()));
    cache.remove(&0).await.unwrap();
    assert_eq!(cache.put(&0, &vec![0; 1_000]).await, Ok(()));
}

#[tokio::test]
async fn a_busy_cache_pushes_out_no_claim_no_record_of_work_and_no_entry_of_a_rejecting_cache() {
    let cluster = Cluster::start_with(2, |_, config| config.node.memory = 16 << 20).await;
    super::until_claims_can_tell(&cluster).await;
    let node = cluster.node(0);
    let claims: Cache<u32, ()> = node.cache("claims").open().await.unwrap();
    let work: Cache<u32, covey::Once<u32>> = node.cache("work").open().await.unwrap();
    let kept: Cache<u32, u32> =
        node.cache("kept").when_full(WhenFull::Reject).open().await.unwrap();
    for id in 0..100 {
        _ = claims.claim(&id, Duration::ZERO, HOUR).await.unwrap();
        _ = work.once(&id, "", HOUR, || async { id }).await.unwrap();
        kept.put(&id, &id).await.unwrap();
    }

    let busy: Cache<u32, Vec<u8>> = node.cache("busy").open().await.unwrap();
    busy.put_many((0..8_000).map(|key| (key, vec![0; 8_000]))).await.unwrap();
    assert!(busy.len().await.unwrap() < 2_500);
    assert_eq!(
        [claims.len().await, work.len().await, kept.len().await],
        [Ok(100), Ok(100), Ok(100)]
    );
}

#[tokio::test]
async fn memory_levels_off_when_unique_counters_arrive_without_end_and_nobody_reads_them() {
    let cluster = Cluster::start(2).await;
    let caches = on_each_node::<u32, i64>(&cluster, "c").await;
    let counters = caches[0].with_ttl(SECOND / 10);
    let used = || cluster.nodes().map(|node| node.status().memory.used).sum::<u64>();

    let mut at_rest = Vec::new();
    for wave in 0..5 {
        for key in 0..2_000 {
            counters.incr(&(wave * 2_000 + key), 1).await.unwrap();
        }
        let all_gone = async || caches.iter().all(|cache| cache.stats().entries == 0);
        eventually("the counters have gone unread", all_gone).await;
        at_rest.push(used());
    }
    assert!(caches.iter().all(|cache| cache.stats().bytes == 0));
    assert!(at_rest[4] <= 2 * at_rest[1], "{at_rest:?}");
}

#[tokio::test]
async fn what_may_be_a_lock_or_a_quota_outlasts_pages_and_a_loaded_value_does_not() {
    let cluster = Cluster::start_with(2, |_, config| config.node.memory = 16 << 20).await;
    let small = &on_each_node::<String, i64>(&cluster, "small").await[0];
    for nth in 0..50 {
        let key = |kind| format!("{kind}:{nth}");
        small.put_if_absent(&key("lock"), &1).await.unwrap();
        small.set_ttl(&key("lock"), HOUR).await.unwrap();
        small.incr(&key("counter"), 1).await.unwrap();
        small.update(&key("updated"), |_| Some(1)).await.unwrap();
        small.put(&key("swapped"), &0).await.unwrap();
        small.compare_and_set(&key("swapped"), &0, &1).await.unwrap();
        small.get_or_load(&key("loaded"), || async { Ok::<_, Error>(1) }).await.unwrap();
    }
    let pages = &on_each_node::<u32, Vec<u8>>(&cluster, "pages").await[1];
    for first in (0..40_000).step_by(2_000) {
        pages.put_many((first..first + 2_000).map(|key| (key, vec![0; 4_000]))).await.unwrap();
    }
    assert_eq!(small.len().await, Ok(200));
    assert_eq!(small.remove_prefix("loaded").await, Ok(0));
    assert!(cluster.nodes().all(|node| node.status().memory.classes.state.evictions == 0));
}

#[tokio::test]
async fn a_scan_that_finds_nothing_ends_by_the_deadline_unless_its_handle_is_patient() {
    let cluster = Cluster::start_with(1, |_, config| config.cluster.timeout = SECOND / 10).await;
    let cache: Cache<u32, ()> = cluster.node(0).cache("c").open().await.unwrap();
    // More keys are added until no machine is fast enough.
    for first in (0..10_000_000).step_by(100_000) {
        cache.put_many((first..first + 100_000).map(|key| (key, ()))).await.unwrap();
        if let Some(item) = cache.keys("*x").next().await {
            assert_eq!(item, Err(Error::Timeout));
            return assert_eq!(cache.with_patience(HOUR).keys("*x").next().await, None);
        }
    }
    panic!("no scan timed out");
}

#[tokio::test]
async fn the_time_for_which_its_reader_is_away_does_not_end_a_scan() {
    let cluster = Cluster::start_with(1, |_, config| config.cluster.timeout = SECOND).await;
    let cache: Cache<u32, ()> = cluster.client().await.cache("c").open().await.unwrap();
    let mut keys = cache.keys("*");
    assert_eq!(keys.next().now_or_never(), None);
    tokio::time::sleep(SECOND * 3 / 2).await;
    assert_eq!(keys.next().await, None);
}
