//! Hazelcast's `IMap` and near cache.

use covey::config::Role;
use covey::testing::Cluster;
use covey::{Error, Event};

use super::{HOUR, Stock, keep_near, life_of_new_entry, open};

/// One map, as a member and a client see it.
async fn stock() -> (Cluster, Stock, Stock) {
    let cluster = Cluster::start(1).await;
    let member = open(cluster.node(0).cache("stock")).await;
    let client = open(cluster.client().await.cache("stock")).await;
    (cluster, member, client)
}

/// - an embedded member, a client
/// - an `IMap`, from `getMap(name)`
/// - `get`, `set`, `delete`, `containsKey`, `size`
#[tokio::test]
async fn a_member_and_a_client_share_a_map_by_its_name() {
    let (_cluster, member, client) = stock().await;
    member.put("plums", &8).await.unwrap();
    assert_eq!(client.get("plums").await, Ok(Some(8)));
    assert_eq!((client.contains("plums").await, client.len().await), (Ok(true), Ok(1)));
    client.remove("plums").await.unwrap();
    assert_eq!((member.contains("plums").await, member.len().await), (Ok(false), Ok(0)));
}

/// - a lite member
#[tokio::test]
async fn a_witness_uses_a_map_and_holds_none_of_it() {
    let roles = [Role::Member, Role::Witness];
    let cluster = Cluster::start_with(2, move |node, config| config.node.role = roles[node]).await;
    let lite = open(cluster.node(1).cache("stock")).await;
    lite.put("plums", &8).await.unwrap();
    assert_eq!(lite.get("plums").await, Ok(Some(8)));
    let holders = lite.holders("plums").await.unwrap();
    assert_eq!(Vec::from_iter(holders.iter().map(|holder| &holder.name)), ["node-0"]);
}

/// - `putIfAbsent`, `replace(key, old, new)`
/// - `remove`, which returns the value
#[tokio::test]
async fn conditional_calls_act_on_what_the_key_holds() {
    let (_cluster, member, client) = stock().await;
    assert_eq!(member.put_if_absent("plums", &8).await, Ok(true));
    assert_eq!(client.put_if_absent("plums", &9).await, Ok(false));
    assert_eq!(client.compare_and_set("plums", &9, &1).await, Ok(false));
    assert_eq!(client.compare_and_set("plums", &8, &7).await, Ok(true));
    assert_eq!((member.take("plums").await, client.take("plums").await), (Ok(Some(7)), Ok(None)));
}

/// - `getAll`, `putAll`
#[tokio::test]
async fn many_entries_are_written_and_read_in_one_call() {
    let (_cluster, member, client) = stock().await;
    client.put_many([("pears", 3), ("plums", 8)]).await.unwrap();
    assert_eq!(member.get_many(["plums", "figs", "pears"]).await, Ok(vec![Some(8), None, Some(3)]));
}

/// - an `EntryProcessor`
#[tokio::test]
async fn updates_that_race_each_take_effect() {
    let (_cluster, member, client) = stock().await;
    let add_one = |count: Option<u32>| Some(count.unwrap_or(0) + 1);
    tokio::try_join!(client.update("plums", add_one), member.update("plums", add_one)).unwrap();
    assert_eq!(member.get("plums").await, Ok(Some(2)));
}

/// - a `MapLoader`
#[tokio::test]
async fn a_missing_key_is_loaded_once() {
    let (_cluster, member, client) = stock().await;
    assert_eq!(member.get_or_load("plums", async || Ok::<_, Error>(8)).await, Ok(8));
    assert_eq!(client.get_or_load("plums", async || Err("loaded again")).await, Ok(8));
}

/// - an `EntryListener`
#[tokio::test]
async fn a_listener_hears_of_anothers_write() {
    let (_cluster, member, client) = stock().await;
    // Once the member serves, its listener misses nothing.
    member.len().await.unwrap();
    let mut events = member.events();
    client.put("plums", &8).await.unwrap();
    assert!(matches!(events.next().await, Some(Event::Written(key)) if key == "plums"));
}

/// - `time-to-live-seconds`, `max-idle-seconds`
#[tokio::test]
async fn an_entry_takes_its_maps_lifetimes() {
    let cluster = Cluster::start(1).await;
    let map = open(cluster.node(0).cache("stock").ttl(2 * HOUR).idle(HOUR)).await;
    assert_eq!(life_of_new_entry(&map).await, (Some(2), Some(HOUR)));
}

/// - `backup-count`
#[tokio::test]
async fn a_key_has_an_owner_and_as_many_backups_as_were_asked_for() {
    let cluster = Cluster::start_with(3, |_, config| config.cluster.backups = 2).await;
    let map = open(cluster.node(0).cache("stock")).await;
    assert_eq!(map.holders("plums").await.unwrap().len(), 3);
}

/// - a near cache
#[tokio::test]
async fn a_near_copy_is_invalid_before_a_write_returns() {
    let (_cluster, member, client) = stock().await;
    member.put("plums", &8).await.unwrap();
    keep_near(&client, "plums").await;
    member.put("plums", &7).await.unwrap();
    assert_eq!(client.get("plums").await, Ok(Some(7)));
}
