//! Random calls through nodes and a client give the answers that a plain map gives.

use std::collections::BTreeMap;

use covey::testing::Cluster;
use covey::{Blocking, Cache, Error};
use futures_util::TryStreamExt;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

use super::{HOUR, on_each_node};

type Key = (u8, u8);
/// Each key's value, and whether it has a lifetime.
type Model = BTreeMap<Key, (i64, bool)>;

#[derive(Clone, Debug)]
enum Call {
    Get(Key),
    Lifetime(Key),
    Put(Key, i64),
    PutWithTtl(Key, i64),
    SetTtl(Key, bool),
    PutIfAbsent(Key, i64),
    CompareAndSet(Key, i64, i64),
    Incr(Key, i64),
    Toggle(Key),
    Load(Key, i64),
    Remove(Key),
    Take(Key),
    GetMany(Vec<Key>),
    PutMany(Vec<(Key, i64)>),
    RemoveMany(Vec<Key>),
    Scan(u8),
    RemovePrefix(u8),
    Len,
}

fn call() -> impl Strategy<Value = Call> {
    // As text, 1 is a prefix of 11.
    let group = || prop_oneof![Just(1), Just(11)];
    let key = || (group(), 0..3_u8);
    let value = || -1..3_i64;
    prop_oneof![
        30 => key().prop_map(Call::Get),
        6 => key().prop_map(Call::Lifetime),
        4 => (key(), value()).prop_map(|(key, value)| Call::Put(key, value)),
        4 => (key(), value()).prop_map(|(key, value)| Call::PutWithTtl(key, value)),
        4 => (key(), any::<bool>()).prop_map(|(key, ends)| Call::SetTtl(key, ends)),
        4 => (key(), value()).prop_map(|(key, value)| Call::PutIfAbsent(key, value)),
        6 => (key(), value(), value()).prop_map(|(key, old, new)| Call::CompareAndSet(key, old, new)),
        4 => (key(), value()).prop_map(|(key, by)| Call::Incr(key, by)),
        4 => key().prop_map(Call::Toggle),
        4 => (key(), value()).prop_map(|(key, value)| Call::Load(key, value)),
        3 => key().prop_map(Call::Remove),
        3 => key().prop_map(Call::Take),
        8 => vec(key(), 0..8).prop_map(Call::GetMany),
        2 => vec((key(), value()), 0..5).prop_map(Call::PutMany),
        2 => vec(key(), 0..5).prop_map(Call::RemoveMany),
        1 => group().prop_map(Call::Scan),
        1 => group().prop_map(Call::RemovePrefix),
        1 => Just(Call::Len),
    ]
}

/// Makes the call on both, and compares the answers.
async fn check(cache: &Cache<Key, i64>, model: &mut Model, call: Call) -> Result<(), Error> {
    let before = model.clone();
    let value_of = |key: &Key| before.get(key).map(|&(value, _)| value);
    match call {
        Call::Get(key) => assert_eq!(cache.get(&key).await?, value_of(&key)),
        Call::Lifetime(key) => {
            let ends = cache.lifetime(&key).await?.map(|lifetime| lifetime.ttl.is_some());
            assert_eq!(ends, model.get(&key).map(|&(_, ends)| ends));
        }
        Call::Put(key, value) => {
            cache.put(&key, &value).await?;
            model.insert(key, (value, false));
        }
        Call::PutWithTtl(key, value) => {
            cache.put_with_ttl(&key, &value, HOUR).await?;
            model.insert(key, (value, true));
        }
        Call::SetTtl(key, ends) => {
            assert_eq!(cache.set_ttl(&key, ends.then_some(HOUR)).await?, model.contains_key(&key));
            model.entry(key).and_modify(|entry| entry.1 = ends);
        }
        Call::PutIfAbsent(key, value) => {
            assert_eq!(cache.put_if_absent(&key, &value).await?, !model.contains_key(&key));
            model.entry(key).or_insert((value, false));
        }
        Call::CompareAndSet(key, old, new) => {
            let equal = value_of(&key) == Some(old);
            assert_eq!(cache.compare_and_set(&key, &old, &new).await?, equal);
            model.extend(equal.then(|| (key, (new, before[&key].1))));
        }
        Call::Incr(key, by) => {
            let counter = model.entry(key).or_insert((0, true));
            counter.0 += by;
            assert_eq!(cache.with_ttl(HOUR).incr(&key, by).await?, counter.0);
        }
        Call::Toggle(key) => {
            let toggle = |value: Option<i64>| (value != Some(0)).then_some(0);
            assert_eq!(cache.update(&key, toggle).await?, toggle(value_of(&key)));
            model.remove(&key);
            let ends = before.get(&key).is_some_and(|&(_, ends)| ends);
            model.extend(toggle(value_of(&key)).map(|value| (key, (value, ends))));
        }
        Call::Load(key, value) => {
            let loaded = cache.get_or_load(&key, async || Ok(value)).await?;
            assert_eq!(loaded, model.entry(key).or_insert((value, false)).0);
        }
        Call::Remove(key) => assert_eq!(cache.remove(&key).await?, model.remove(&key).is_some()),
        Call::Take(key) => assert_eq!(cache.take(&key).await?, model.remove(&key).map(|it| it.0)),
        Call::GetMany(keys) => {
            assert_eq!(cache.get_many(&keys).await?, Vec::from_iter(keys.iter().map(value_of)));
        }
        Call::PutMany(entries) => {
            cache.put_many(entries.clone()).await?;
            model.extend(entries.into_iter().map(|(key, value)| (key, (value, false))));
        }
        Call::RemoveMany(keys) => {
            model.retain(|key, _| !keys.contains(key));
            assert_eq!(cache.remove_many(keys).await?, (before.len() - model.len()) as u64);
        }
        Call::Scan(group) => {
            let scan = cache.scan(format!("{group}:*")).map_ok(|(key, n)| (key.to_string(), n));
            let mut listed: Vec<_> = scan.try_collect().await?;
            listed.sort();
            let expected = model.range((group, 0)..(group + 1, 0));
            assert_eq!(
                listed,
                Vec::from_iter(expected.map(|((a, b), it)| (format!("{a}:{b}"), it.0)))
            );
        }
        Call::RemovePrefix(group) => {
            model.retain(|key, _| key.0 != group);
            assert_eq!(cache.remove_prefix(&(group,)).await?, (before.len() - model.len()) as u64);
        }
        Call::Len => {
            assert_eq!(cache.len().await?, model.len() as u64);
            assert_eq!(cache.is_empty().await?, model.is_empty());
        }
    }
    Ok(())
}

#[test]
fn the_cache_answers_as_a_plain_map_does() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let cluster = runtime.block_on(Cluster::start(3));
    let mut caches = runtime.block_on(on_each_node(&cluster, "c"));
    caches.push(cluster.client().wait().cache("c").open().wait().unwrap());

    let mut runner = TestRunner::new(ProptestConfig {
        cases: 20,
        max_shrink_iters: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let outcome = runner.run(&vec((0..caches.len(), call()), 0..300), |calls| {
        caches[0].clear().wait()?;
        let mut model = Model::new();
        for (caller, call) in calls {
            check(&caches[caller], &mut model, call).wait()?;
        }
        Ok(())
    });
    outcome.unwrap();
}
