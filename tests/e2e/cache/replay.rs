//! `claim`.

use std::time::{Duration, Instant};

use covey::testing::Cluster;
use covey::{Cache, Claim, Error};
use futures_util::future::join_all;
use tokio::time::sleep;

use super::{HOUR, SECOND, on_each_node, owner_of, until_claims_can_tell};

const FRESH: Duration = Duration::ZERO;

#[tokio::test]
async fn one_of_many_claims_is_the_first_and_a_crash_forgets_none() {
    let mut cluster = Cluster::start(3).await;
    until_claims_can_tell(&cluster).await;
    let caches = on_each_node::<u32, ()>(&cluster, "ids").await;
    for id in 0..30 {
        let claims = join_all(caches.iter().map(|cache| cache.claim(&id, FRESH, HOUR))).await;
        let told = |answer| claims.iter().filter(|&claim| *claim == Ok(answer)).count();
        assert_eq!((told(Claim::First), told(Claim::Repeat)), (1, 2));
    }
    let crashed = Instant::now();
    cluster.kill(0).await;
    for id in 0..30 {
        assert_eq!(caches[1].claim(&id, FRESH, HOUR).await, Ok(Claim::Repeat));
    }
    // The backups' memory is as old as the owners' was.
    for id in 30..60 {
        assert_eq!(caches[1].claim(&id, crashed.elapsed(), HOUR).await, Ok(Claim::First));
    }
}

#[tokio::test]
async fn a_token_older_than_the_cluster_s_memory_cannot_be_told() {
    let cluster = Cluster::start(1).await;
    let ids: Cache<String, ()> = cluster.node(0).cache("ids").open().await.unwrap();
    assert_eq!(ids.claim("before the founding", HOUR / 2, HOUR).await, Ok(Claim::CannotTell));
    assert_eq!(ids.contains("before the founding").await, Ok(false));

    let issued = Instant::now();
    sleep(SECOND / 5).await;
    assert_eq!(ids.claim("forgettable", SECOND / 10, SECOND / 20).await, Ok(Claim::CannotTell));
    assert_eq!(ids.claim("cleared", SECOND / 10, HOUR).await, Ok(Claim::First));
    ids.clear().await.unwrap();
    assert_eq!(ids.claim("cleared", issued.elapsed(), HOUR).await, Ok(Claim::CannotTell));
}

#[tokio::test]
async fn a_replay_that_waits_while_its_partition_is_lost_is_not_the_first() {
    let mut cluster = Cluster::start_with(3, |_, config| config.cluster.backups = 0).await;
    until_claims_can_tell(&cluster).await;
    let client = cluster.client().await;
    let ids: Cache<String, ()> = client.cache("ids").open().await.unwrap();
    let owner = owner_of(&ids, "id").await;
    let issued = Instant::now();
    assert_eq!(ids.claim("id", FRESH, HOUR).await, Ok(Claim::First));

    cluster.kill(owner).await;
    let replay = ids.claim("id", issued.elapsed(), HOUR).await;
    assert!(matches!(replay, Ok(Claim::CannotTell) | Err(Error::OutcomeUnknown)), "{replay:?}");
}

#[tokio::test]
async fn an_id_is_remembered_for_as_long_as_asked_whatever_the_cache_s_settings() {
    let cluster = Cluster::start(1).await;
    let builder = cluster.node(0).cache("ids").ttl(SECOND).idle(SECOND).max_size(20_000);
    let ids: Cache<u32, ()> = builder.open().await.unwrap();
    let mut claimed = 0;
    while ids.claim(&claimed, FRESH, HOUR).await != Err(Error::Full) {
        claimed += 1;
        assert!(claimed < 20_000);
    }

    let lifetime = ids.lifetime(&0).await.unwrap().unwrap();
    assert!(lifetime.ttl > Some(HOUR / 2) && lifetime.idle.is_none(), "{lifetime:?}");
    for id in 0..claimed {
        assert_eq!(ids.claim(&id, FRESH, HOUR).await, Ok(Claim::Repeat));
    }
}
