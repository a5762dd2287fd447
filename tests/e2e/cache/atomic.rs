//! Callers that race for one key.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use covey::testing::{Cluster, eventually};
use covey::{Cache, Error};
use futures_util::future::join_all;

use super::{HOUR, SECOND, on_each_node, owner_of};

#[tokio::test]
async fn of_callers_that_race_one_puts_one_swaps_and_one_takes() {
    let cluster = Cluster::start(3).await;
    let caches = on_each_node::<u32, usize>(&cluster, "c").await;
    let rivals = || caches.iter().cycle().take(12).enumerate();
    let winner = |won: Vec<Result<bool, Error>>| {
        assert_eq!(won.iter().filter(|won| *won.as_ref().unwrap()).count(), 1);
        won.iter().position(|won| *won == Ok(true)).unwrap()
    };

    for key in &Vec::from_iter(0..20) {
        let puts = rivals().map(async |(me, cache)| cache.put_if_absent(key, &me).await);
        let first = winner(join_all(puts).await);
        let swaps =
            rivals().map(async |(me, cache)| cache.compare_and_set(key, &first, &(100 + me)).await);
        let second = winner(join_all(swaps).await);
        let taken = join_all(rivals().map(|(_, cache)| cache.take(key))).await;
        assert_eq!(Vec::from_iter(taken.into_iter().filter_map(Result::unwrap)), [100 + second]);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_update_or_increment_is_lost() {
    let cluster = Cluster::start(3).await;
    let caches = on_each_node::<String, i64>(&cluster, "c").await;
    let callers = caches.iter().cycle().take(30).map(|cache| {
        let cache = cache.with_patience(HOUR);
        tokio::spawn(async move {
            for _ in 0..10 {
                cache.update("k", |n| Some(n.unwrap_or(0) + 1)).await.unwrap();
                cache.incr("k", 1_000).await.unwrap();
            }
        })
    });
    join_all(callers).await.into_iter().for_each(Result::unwrap);
    assert_eq!(caches[0].get("k").await, Ok(Some(300_300)));
}

#[tokio::test(flavor = "multi_thread")]
async fn callers_on_the_owner_that_update_without_a_break_do_not_starve_a_remote_one() {
    let cluster = Cluster::start(2).await;
    let caches = on_each_node::<String, (u64, u64)>(&cluster, "c").await;
    let on_owner = caches[owner_of(&caches[0], "k").await].with_patience(HOUR);
    let done = Arc::new(AtomicBool::new(false));
    let rivals = [(); 4].map(|()| {
        let (cache, done) = (on_owner.clone(), done.clone());
        tokio::spawn(async move {
            while !done.load(SeqCst) {
                let count_local = |old: Option<_>| old.map(|(local, remote)| (local + 1, remote));
                cache.update("k", count_local).await.unwrap();
            }
        })
    });
    on_owner.put("k", &(0, 0)).await.unwrap();
    eventually("the rivals run", async || on_owner.get("k").await != Ok(Some((0, 0)))).await;

    let client = cluster.client().await;
    let far: Cache<String, (u64, u64)> = client.cache("c").open().await.unwrap();
    let count_remote = |old: Option<_>| {
        // Stands in for a longer round trip than loopback has.
        std::thread::sleep(SECOND / 50);
        old.map(|(local, remote)| (local, remote + 1))
    };
    for count in 1..=5 {
        let updated = far.with_patience(30 * SECOND).update("k", count_remote).await;
        assert_eq!(updated.unwrap().unwrap().1, count);
    }
    done.store(true, SeqCst);
    join_all(rivals).await.into_iter().for_each(Result::unwrap);
    assert_eq!(far.len().await, Ok(1), "taking turns stores nothing");
}

#[tokio::test]
async fn compare_and_set_compares_values_and_not_their_bytes() {
    let cluster = Cluster::start(1).await;
    let bytes: Cache<u8, Vec<u8>> = cluster.node(0).cache("c").open().await.unwrap();
    let maps: Cache<u8, BTreeMap<u8, u8>> = cluster.node(0).cache("c").open().await.unwrap();
    let map_in_falling_order = vec![0x82, 2, 0, 1, 0];
    bytes.put(&0, &map_in_falling_order).await.unwrap();

    let (same, other) = (BTreeMap::from([(1, 0), (2, 0)]), BTreeMap::from([(3, 0)]));
    assert_eq!(maps.compare_and_set(&0, &other, &other).await, Ok(false));
    assert_eq!(maps.compare_and_set(&0, &same, &other).await, Ok(true));
    assert_eq!(maps.get(&0).await, Ok(Some(other)));
}

#[tokio::test]
async fn a_counter_refuses_to_overflow_or_to_add_to_text() {
    let cluster = Cluster::start(1).await;
    let counters: Cache<String, i64> = cluster.node(0).cache("c").open().await.unwrap();
    let text: Cache<String, String> = cluster.node(0).cache("c").open().await.unwrap();
    text.put("word", "x").await.unwrap();

    assert_eq!(counters.incr("word", 1).await, Err(Error::NotAnInteger));
    assert_eq!(counters.incr("n", i64::MAX).await, Ok(i64::MAX));
    assert_eq!(counters.incr("n", 1).await, Err(Error::Overflow));
}

#[tokio::test]
async fn remove_if_removes_only_the_value_that_it_expects() -> Result<(), Error> {
    let cluster = Cluster::start(1).await;
    let cache: Cache<u32, String> = cluster.node(0).cache("c").open().await?;
    cache.put(&1, "mine").await?;
    for (expected, removes) in [("theirs", false), ("mine", true), ("mine", false)] {
        assert_eq!(cache.remove_if(&1, expected).await?, removes);
    }
    assert_eq!(cache.get(&1).await?, None);
    Ok(())
}
