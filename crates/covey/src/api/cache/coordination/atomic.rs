//! Writes that depend on what the key holds.

use covey_core::{Action, Condition, Error, Life, Limit, Query, Step};

use super::contention::Contention;
use crate::api::cache::handle::{Cache, plain_value};
use crate::codec::key::AsKey;
use crate::codec::value::{AsValue, Value};

impl<K, V: Value> Cache<K, V> {
    /// Stores a value unless the key has one, and tells whether it did. Of callers that race,
    /// exactly one is told so.
    pub async fn put_if_absent(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        value: &(impl AsValue<V> + ?Sized),
    ) -> Result<bool, Error> {
        Ok(self.write(self.put_step(key, value)?.when(Condition::Missing)).await?.applied)
    }

    /// What a change of a value asks for: the entry keeps each limit that this handle does not name.
    fn life_of_change(&self) -> Life {
        let named = |limit| if limit == Limit::Default { Limit::Keep } else { limit };
        Life { ttl: named(self.life.ttl), idle: named(self.life.idle) }
    }

    /// Stores `new` if the key's value equals `expected`, and tells whether it did. The entry keeps
    /// its lifetime, unless this handle names one.
    pub async fn compare_and_set(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        expected: &(impl AsValue<V> + ?Sized),
        new: &(impl AsValue<V> + ?Sized),
    ) -> Result<bool, Error>
    where
        V: PartialEq,
    {
        let put = Action::put(new.encode()?, self.life_of_change());
        let step = Step::new(self.identity(key)?, put).fetch();
        let mut expected = expected.encode()?;
        let mut contention = Contention::new(self.raw(), &step.key, self.patience);
        loop {
            let attempt =
                self.write(step.clone().when(Condition::Equals(expected.clone()))).await?;
            if attempt.applied {
                return Ok(true);
            }
            let Some(stored) = attempt.effect.previous else { return Ok(false) };
            // Equal values can have different bytes: a map's order, or a field that was added.
            if self.decode::<V>(&step.key, stored.clone())? != self.decode(&step.key, expected)? {
                return Ok(false);
            }
            expected = stored;
            contention.lost().await?;
        }
    }

    /// Replaces the key's value with what `change` makes of it, atomically, and returns that.
    /// `None` stands for no entry, in both directions. The entry keeps its lifetime, unless this
    /// handle names one.
    ///
    /// `change` runs here, and again whenever another write got in first. If that goes on for the
    /// handle's [patience](Self::with_patience), nothing is written and the error is
    /// [`Error::Timeout`]. Callers of `update` take turns at a busy key, but other writes never
    /// wait, so an unbroken run of those can keep it out. [`incr`](Self::incr) never has to retry.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
    /// # let cluster = covey::testing::Cluster::start(1).await;
    /// let scopes: covey::Cache<String, Vec<String>> = cluster.node(0).cache("scopes").open().await?;
    /// let granted = scopes.update("alice", |scopes| {
    ///     let mut scopes = scopes.unwrap_or_default();
    ///     scopes.push("payments".into());
    ///     Some(scopes)
    /// });
    /// assert_eq!(granted.await?.unwrap(), ["payments"]);
    /// # Ok(()) }
    /// ```
    pub async fn update(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        mut change: impl FnMut(Option<V>) -> Option<V>,
    ) -> Result<Option<V>, Error> {
        let key = self.identity(key)?;
        let mut contention = Contention::new(self.raw(), &key, self.patience);
        loop {
            contention.give_way().await?;
            let seen = self.inspect(key.clone(), Query::Value).await?;
            let stored = seen.found.map(plain_value).transpose()?;
            // A missing key's version also moves when its neighbours are removed.
            let unchanged = match stored {
                Some(_) => Condition::Version(seen.version),
                None => Condition::Missing,
            };
            let new = change(self.decode_any(&key, stored)?);
            let action = match &new {
                Some(new) => Action::put(AsValue::<V>::encode(new)?, self.life_of_change()),
                None => Action::Remove,
            };
            if self.write(Step::new(key.clone(), action).when(unchanged)).await?.applied {
                return Ok(new);
            }
            contention.lost().await?;
        }
    }
}

impl<K> Cache<K, i64> {
    /// Adds `by` to a counter, which starts from 0, and returns the sum.
    ///
    /// A counter's lifetime starts when it is created, and later increments do not extend it. So
    /// this is a fixed-window rate limit:
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
    /// # let cluster = covey::testing::Cluster::start(1).await; let node = cluster.node(0);
    /// let minute = std::time::Duration::from_secs(60);
    /// let calls: covey::Cache<String, i64> = node.cache("calls").ttl(minute).open().await?;
    /// let allowed = calls.incr("acme", 1).await? <= 100;
    /// # assert!(allowed); Ok(()) }
    /// ```
    pub async fn incr(&self, key: &(impl AsKey<K> + ?Sized), by: i64) -> Result<i64, Error> {
        let step = Step::new(self.identity(key)?, Action::Incr { by, life: self.life });
        Ok(self.write(step).await?.effect.number)
    }
}
