//! `Limiter`.

use std::time::Duration;

use covey::testing::{Cluster, eventually};
use covey::{Cache, Error, Rate};
use futures_util::future::{join_all, try_join_all};

use super::{HOUR, SECOND, owner_of};

#[tokio::test]
async fn nodes_and_clients_share_one_burst_exactly() -> Result<(), Error> {
    let (cluster, rate) = (Cluster::start(3).await, Rate::per_hour(1).burst(100));
    let client = cluster.client().await;
    let mut limiters = try_join_all(cluster.nodes().map(|node| node.limiter("l", rate))).await?;
    limiters.push(client.limiter("l", rate).await?);

    let verdicts = try_join_all(limiters.iter().cycle().take(400).map(|it| it.check("k"))).await?;
    let mut left = Vec::from_iter(verdicts.iter().filter(|it| it.allowed).map(|it| it.remaining));
    left.sort_unstable();
    assert_eq!(left, Vec::from_iter(0..100));
    assert!(limiters[0].check("another").await?.allowed);
    Ok(())
}

#[tokio::test]
async fn a_refused_call_uses_nothing_up_and_is_told_when_to_come_back() -> Result<(), Error> {
    let cluster = Cluster::start(1).await;
    let limiter = cluster.node(0).limiter("l", Rate::per_hour(1).burst(5)).await?;
    assert_eq!(limiter.check_cost("k", 3).await?.retry_after, Duration::ZERO);

    for _ in 0..2 {
        let refused = limiter.check_cost("k", 4).await?;
        assert_eq!((refused.allowed, refused.remaining), (false, 2));
        assert!((HOUR * 19 / 10..=2 * HOUR).contains(&refused.retry_after), "{refused:?}");
    }
    assert!(limiter.check_cost("k", 2).await?.allowed);
    Ok(())
}

#[tokio::test]
async fn to_remove_a_keys_entry_lifts_its_refusal_and_gives_it_the_whole_burst() -> Result<(), Error>
{
    let cluster = Cluster::start(1).await;
    let limiter = cluster.node(0).limiter("l", Rate::per_hour(1).burst(3)).await?;
    assert!(limiter.check_cost("k", 3).await?.allowed && !limiter.check("k").await?.allowed);
    cluster.node(0).cache("l").attach::<String, ()>()?.clear().await?;
    eventually("a call is allowed", async || limiter.check("k").await.unwrap().allowed).await;
    assert!(limiter.check_cost("k", 2).await?.allowed && !limiter.check("k").await?.allowed);
    Ok(())
}

#[tokio::test]
async fn the_allowance_comes_back_no_sooner_than_the_rate_says() -> Result<(), Error> {
    let cluster = Cluster::start(1).await;
    let limiter = cluster.node(0).limiter("l", Rate::per_second(5).burst(1)).await?;
    let began = std::time::Instant::now();
    for _ in 0..4 {
        eventually("a call is allowed", async || limiter.check("k").await.unwrap().allowed).await;
    }
    assert!(began.elapsed() >= SECOND * 3 / 5);
    Ok(())
}

#[tokio::test]
async fn a_used_burst_outlives_its_owner_and_a_flood_needs_no_cluster() -> Result<(), Error> {
    let (mut cluster, rate) = (Cluster::start(3).await, Rate::per_hour(2));
    let client = cluster.client().await;
    let limiter = client.limiter("l", rate).await?;
    let backlogs: Cache<String, ()> = client.cache("l").open().await?;
    assert!(limiter.check_cost("k", 2).await?.allowed);

    let owner = owner_of(&backlogs, "k").await;
    cluster.kill(owner).await;
    eventually("it refuses", async || limiter.check("k").await.is_ok_and(|it| !it.allowed)).await;
    for other in [1, 2] {
        cluster.kill((owner + other) % 3).await;
    }
    let flood = join_all((0..100).map(|_| limiter.check("k"))).await;
    assert!(flood.iter().all(|verdict| verdict.as_ref().is_ok_and(|it| !it.allowed)));
    Ok(())
}

#[tokio::test]
async fn a_rate_or_a_cost_that_can_never_be_met_is_an_error() -> Result<(), Error> {
    let cluster = Cluster::start(1).await;
    let zero_period = Rate::new(1, Duration::ZERO);
    let too_long = Rate::new(1, Duration::MAX);
    for rate in [Rate::per_hour(0), Rate::per_hour(1).burst(0), zero_period, too_long] {
        assert!(matches!(cluster.node(0).limiter("l", rate).await, Err(Error::Config(_))));
    }
    let limiter = cluster.node(0).limiter("l", Rate::per_hour(5)).await?;
    assert!(matches!(limiter.check_cost("k", 6).await, Err(Error::Invalid(_))));
    Ok(())
}

#[tokio::test]
async fn a_slow_answer_does_not_shorten_the_next_refusal_s_wait() -> Result<(), Error> {
    let cluster = Cluster::start(1).await;
    let client = cluster.client().await;
    let limiter = client.limiter("l", Rate::new(1, 2 * SECOND)).await?;
    assert!(limiter.check("k").await?.allowed);
    cluster.node(0).raw().runtime().spawn(async { std::thread::sleep(SECOND / 3) });
    let [first, second] = [limiter.check("k").await?, limiter.check("k").await?];

    tokio::time::sleep(second.retry_after).await;
    assert!(first.allowed || second.allowed || limiter.check("k").await?.allowed);
    Ok(())
}
