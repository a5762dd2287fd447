//! Remote clients.

use std::time::Instant;

use covey::testing::{Cluster, eventually};
use covey::{Blocking, Cache, Client, Config, Error, Node};
use futures_util::FutureExt;

use super::{HOUR, SECOND, keep_near};

async fn open<V>(client: &Client) -> Cache<u32, V> {
    client.cache("c").open().await.unwrap()
}

#[tokio::test]
async fn a_client_can_be_created_before_any_server_is_up() {
    let mut cluster = Cluster::plan(1, |_, _| {});
    let cache =
        open::<u32>(&cluster.client_with(|config| config.cluster.timeout = HOUR).await).await;
    let (put, ()) = tokio::join!(cache.put(&1, &1), cluster.restart(0));
    assert_eq!((put, cache.get(&1).await), (Ok(()), Ok(Some(1))));
}

#[tokio::test]
async fn a_client_outlives_a_restart_of_the_whole_cluster_and_declares_its_cache_again() {
    let mut cluster = Cluster::start(3).await;
    let client = cluster.client().await;
    let cache: Cache<u32, u32> = client.cache("c").ttl(HOUR).open().await.unwrap();
    cache.put(&1, &1).await.unwrap();
    keep_near(&cache, &1).await;

    for node in 0..3 {
        cluster.kill(node).await;
    }
    for node in 0..3 {
        cluster.restart(node).await;
    }
    cluster.settled().await;
    eventually("the client is back", async || cache.put(&2, &2).await.is_ok()).await;
    assert_eq!(cache.get(&1).await, Ok(None));
    assert!(cache.lifetime(&2).await.unwrap().unwrap().ttl.is_some());
}

#[tokio::test]
async fn a_paused_client_delays_writers_once_and_reads_nothing_stale_when_it_wakes() {
    let lease = 2 * SECOND;
    let cluster = Cluster::start_with(1, move |_, config| {
        (config.cluster.lease, config.cluster.suspicion) = (lease, 3 * lease);
        config.cluster.timeout = 10 * lease;
    })
    .await;
    let client = cluster.client().await;
    let reader = open::<u32>(&client).await;
    let writer: Cache<u32, u32> = cluster.node(0).cache("c").open().await.unwrap();
    for key in 0..10 {
        keep_near(&reader, &key).await;
    }

    let (resume, paused) = std::sync::mpsc::channel::<()>();
    let (pausing, has_paused) = tokio::sync::oneshot::channel();
    client.raw().runtime().spawn(async move { (pausing.send(()), paused.recv()) });
    has_paused.await.unwrap();
    let start = Instant::now();
    for key in 0..10 {
        writer.put(&key, &1).await.unwrap();
    }
    assert!(start.elapsed() < 2 * lease, "ten writes took {:?}", start.elapsed());
    assert_eq!(reader.get(&0).now_or_never(), None, "its near copy answered");
    drop(resume);
    assert_eq!(reader.get_many(0..10).await, Ok(vec![Some(1); 10]));
}

#[tokio::test]
async fn a_cache_that_refreshes_has_the_new_value_near_without_being_asked() {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let reader: Cache<u32, u32> = client.cache("c").refresh(true).open().await.unwrap();
    reader.put(&1, &1).await.unwrap();
    keep_near(&reader, &1).await;

    cluster.node(0).cache("c").open::<u32, u32>().await.unwrap().put(&1, &2).await.unwrap();
    // A peek never asks the owner.
    let near = async || client.raw().peek(b"c:1") == Some(Some("2".into()));
    eventually("the new value is near", near).await;
}

#[tokio::test]
async fn a_get_only_client_reads_and_loads_but_writes_and_declares_nothing() {
    let cluster = Cluster::start(1).await;
    let writer: Cache<u32, i64> = cluster.node(0).cache("c").open().await.unwrap();
    writer.put(&1, &1).await.unwrap();
    let client = cluster.client_with(|config| config.client.get_only = true).await;
    let reader: Cache<u32, i64> = client.cache("c").ttl(HOUR).open().await.unwrap();

    assert_eq!(reader.get(&1).await, Ok(Some(1)));
    assert_eq!(reader.get_or_load(&2, async || Ok::<_, Error>(2)).await, Ok(2));
    for refused in [
        reader.put(&1, &2).await.err(),
        reader.remove(&1).await.err(),
        reader.incr(&1, 1).await.err(),
        reader.clear().await.err(),
    ] {
        assert!(matches!(refused, Some(Error::Denied(_))), "{refused:?}");
    }
    assert_eq!(writer.get_many([1, 2]).await, Ok(vec![Some(1), None]));
    assert_eq!(writer.stats().settings.ttl, None);
}

#[tokio::test]
async fn one_process_keeps_caches_on_several_clusters_apart() {
    let (east, west) = tokio::join!(Cluster::start(1), Cluster::start(1));
    let caches = [open::<String>(&east.client().await).await, open(&west.client().await).await];
    caches[0].put(&1, "east").await.unwrap();
    caches[1].put(&1, "west").await.unwrap();
    for _ in 0..5 {
        assert_eq!(caches[0].get(&1).await.unwrap().unwrap(), "east");
        assert_eq!(caches[1].get(&1).await.unwrap().unwrap(), "west");
    }
}

#[test]
fn a_program_without_a_runtime_has_the_whole_api() -> Result<(), Error> {
    let mut config = Config::default();
    config.node.listen.set_port(0);
    let node = Node::start(config.clone()).wait()?;
    config.cluster.seeds = vec![node.address().to_string()];
    let client = Client::connect(config).wait()?;
    let cache: Cache<u32, u32> = client.cache("c").open().wait()?;

    let count_to_ten = || {
        for _ in 0..10 {
            cache.with_patience(HOUR).update(&1, |n| Some(n.unwrap_or(0) + 1)).wait().unwrap();
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(count_to_ten);
        }
    });
    let nested = || async { cache.get(&1).wait().map(Option::unwrap) };
    assert_eq!(cache.get_or_load(&2, nested).wait()?, 80);
    assert_eq!(cache.scan("2").next().wait().unwrap()?.1, 80);
    client.shutdown().wait()?;
    node.shutdown().wait()
}
