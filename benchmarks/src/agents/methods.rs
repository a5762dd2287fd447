//! Each method of Covey's typed cache, by its name.

use std::convert::Infallible;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use covey::{Cache, CacheBuilder, Claim, Feed, Limiter, Node, Once, Outcome, Rate};
use tokio::sync::OnceCell;

use crate::cases::operations::{KEYS, batch};

const HOUR: Duration = Duration::from_secs(3600);

/// One cache, as each of the types that its methods ask for.
pub(super) struct Methods {
    texts: Cache<String, String>,
    counters: Cache<String, i64>,
    ids: Cache<String, ()>,
    records: Cache<String, Once<String>>,
    member: Option<Node>,
    limiter: OnceCell<Limiter>,
}

impl Methods {
    pub(super) fn attach(cache: impl Fn() -> CacheBuilder, member: Option<Node>) -> Result<Self> {
        Ok(Self {
            texts: cache().attach()?,
            counters: cache().attach()?,
            ids: cache().attach()?,
            records: cache().attach()?,
            member,
            limiter: OnceCell::new(),
        })
    }

    /// Tells whether the call had its effect.
    pub(super) async fn call(&self, method: &str, number: u32, value: &String) -> Result<bool> {
        let Self { texts, counters, ids, records, member, limiter } = self;
        let member = || member.as_ref().context("only a member is measured on this");
        let key = &covey_load::key(number);
        let all = u64::from(KEYS);
        Ok(match method {
            "get" => texts.get(key).await?.is_some(),
            "contains" => texts.contains(key).await?,
            "put" => texts.put(key, value).await.map(|()| true)?,
            "remove" => texts.remove(key).await?,
            "take" => texts.take(key).await?.is_some(),
            "put_with_ttl" => texts.put_with_ttl(key, value, HOUR).await.map(|()| true)?,
            "set_ttl" => texts.set_ttl(key, HOUR).await?,
            "set_idle" => texts.set_idle(key, HOUR).await?,
            "lifetime" => texts.lifetime(key).await?.is_some(),
            "put_if_absent" => texts.put_if_absent(key, value).await?,
            "compare_and_set" => texts.compare_and_set(key, value, value).await?,
            "update" => texts.update(key, |old| Some(old? + "v")).await?.is_some(),
            "incr" => counters.incr(key, 1).await? == 1,
            "count by incr" => counters.incr(key, 1).await? > 0,
            "count by update" => {
                counters.update(key, |n| Some(n.unwrap_or(0) + 1)).await?.is_some()
            }
            "get_or_load hit" => !self.loads(key, value).await?,
            "get_or_load miss" => self.loads(key, value).await?,
            "claim" => ids.claim(key, Duration::ZERO, HOUR).await? == Claim::First,
            "once" => {
                let outcome = records.once(key, value, HOUR, || async { value.clone() }).await?;
                matches!(outcome, Outcome::Ran(_))
            }
            "holders" => !texts.holders(key).await?.is_empty(),
            "get_many" => texts.get_many(batch(number)).await?.iter().all(Option::is_some),
            "put_many" => {
                texts.put_many(batch(number).map(|key| (key, value))).await.map(|()| true)?
            }
            "remove_many" => texts.remove_many(batch(number)).await? == batch(number).len() as u64,
            "len" => texts.len().await? == all,
            "is_empty" => !texts.is_empty().await?,
            "keys" => count(texts.keys("*")).await? == all,
            "scan" => count(texts.scan("*")).await? == all,
            "clear" => texts.clear().await? == all,
            "remove_prefix" => texts.remove_prefix("key-").await? == all,
            "limit" => {
                let (member, rate) = (member()?, Rate::per_second(1_000_000_000));
                let limiter = limiter.get_or_try_init(|| member.limiter("limiter", rate)).await?;
                limiter.check(key).await?.allowed
            }
            "lock and release" => member()?.lock(key).await?.release().await.map(|()| true)?,
            "put_many with a tag" => {
                let entries = batch(number).map(|key| (key, value));
                texts.with_tags([key]).put_many(entries).await.map(|()| true)?
            }
            "tag ten and invalidate" => {
                let entries = batch(number).take(10).map(|key| (key + "+", value));
                texts.with_tags(["ten"]).put_many(entries).await?;
                texts.invalidate_tag("ten").await? == 10
            }
            _ => bail!("there is no method {method:?}"),
        })
    }

    /// Whether `get_or_load` runs its loader.
    async fn loads(&self, key: &String, value: &str) -> Result<bool> {
        let mut ran = false;
        let load = || {
            ran = true;
            async { Ok::<_, Infallible>(value.to_owned()) }
        };
        self.texts.get_or_load(key, load).await?;
        Ok(ran)
    }
}

async fn count<T>(mut feed: Feed<Result<T, covey::Error>>) -> Result<u64> {
    let mut count = 0;
    while feed.next().await.transpose()?.is_some() {
        count += 1;
    }
    Ok(count)
}
