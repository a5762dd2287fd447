//! What calls leave on the heap. It counts every allocation, so it has a process to itself.

use std::alloc::System;

use cap::Cap;
use covey::testing::{Cluster, eventually};
use covey::{Cache, Client, Error, Loaded};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt, stream};

#[global_allocator]
static HEAP: Cap<System> = Cap::new(System, usize::MAX);

/// Enough to reach nearly every partition.
const KEYS: u32 = 4096;
const HOT_KEYS: u32 = 64;
const BURST: usize = 1000;

/// What two nodes and a client may keep for their next calls: 2 KiB for each partition of each.
const KEPT: usize = 3 * 1024 * (2 << 10);

async fn use_and_remove(client: &Client, cache: &Cache<u32, i64>, key: u32) -> Result<(), Error> {
    let load = async || Ok::<_, Error>(Loaded::new(0).tags(["tag"]));
    cache.get_or_load_with(&key, load).await?;
    for _ in 0..3 {
        cache.get(&key).await?;
    }
    let keys = [key, key + KEYS];
    client.transaction(async |tx| keys.iter().try_for_each(|key| tx.put(cache, key, &1))).await?;
    cache.remove_many(&keys).await.map(drop)
}

#[tokio::test]
async fn a_cluster_at_rest_gives_back_what_its_features_and_its_bursts_took() {
    let cluster = Cluster::start(2).await;
    let client = cluster.client().await;
    let remote: Cache<u32, i64> = client.cache("numbers").open().await.unwrap();
    let embedded: Cache<u32, i64> = cluster.node(0).cache("numbers").open().await.unwrap();
    let most = HEAP.allocated() + KEPT;

    let uses = stream::iter(0..KEYS).map(|key| use_and_remove(&client, &remote, key));
    uses.buffer_unordered(64).try_collect::<()>().await.unwrap();
    for key in 0..HOT_KEYS {
        for cache in [&remote, &embedded] {
            try_join_all((0..BURST).map(|_| cache.incr(&key, 1))).await.unwrap();
        }
    }
    eventually("the heap has come down", async || HEAP.allocated() <= most).await;
}
