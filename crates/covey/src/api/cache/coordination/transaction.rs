//! Typed transactions over several keys and caches.

use std::fmt;
use std::mem;

use bytes::Bytes;
use covey_core::{Action, Error, Mode, Reply, Step, Steps};

use crate::api::cache::handle::{Cache, wrong_reply};
use crate::api::raw::{self, Raw};
use crate::codec::key::AsKey;
use crate::codec::value::{AsValue, Value};

/// Reads and writes, in any caches of one cluster, that take effect together or not at all.
///
/// Each key that it reads is locked until it ends. Its writes are invisible to others until then,
/// and its own reads see them.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
/// # let cluster = covey::testing::Cluster::start(1).await; let node = cluster.node(0);
/// let credits: covey::Cache<String, i64> = node.cache("credits").open().await?;
/// let grants: covey::Cache<String, String> = node.cache("grants").open().await?;
/// credits.put("acme", &1).await?;
///
/// let granted = node.transaction(async |tx| {
///     let left = tx.get(&credits, "acme").await?.unwrap_or(0);
///     if left > 0 {
///         tx.put(&credits, "acme", &(left - 1))?;
///         tx.put(&grants, "report-7", "acme")?;
///     }
///     Ok::<_, covey::Error>(left > 0)
/// });
/// assert!(granted.await?);
/// # Ok(()) }
/// ```
pub struct Transaction {
    inner: raw::Transaction,
    /// The writes that travel with the next read, or with the commit.
    unsent: Steps,
    /// What has ended this attempt, even if the caller's code has gone on.
    failure: Option<Error>,
}

impl Transaction {
    pub(crate) async fn run<T, E: From<Error>>(
        raw: &Raw,
        mut body: impl AsyncFnMut(&mut Self) -> Result<T, E>,
    ) -> Result<T, E> {
        let inner = raw::Transaction::new(raw.clone(), Mode::Exclusive);
        let mut tx = Self { inner, unsent: Steps::new(), failure: None };
        loop {
            let result = body(&mut tx).await;
            let (unsent, failure) = (mem::take(&mut tx.unsent), tx.failure.take());
            let ended = match failure {
                Some(error) => Err(error),
                None if tx.inner.is_late() => Err(Error::Timeout),
                None if result.is_ok() => tx.inner.commit(unsent, None).await.map(drop),
                None => tx.inner.release(None).await,
            };
            match ended {
                Ok(()) => return result,
                Err(Error::Conflict) => tx.inner.retry()?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Locks a key, and reads its value.
    pub async fn get<K, V: Value>(
        &mut self,
        cache: &Cache<K, V>,
        key: &(impl AsKey<K> + ?Sized),
    ) -> Result<Option<V>, Error> {
        let keys = vec![self.identity(cache, key)?];
        Ok(self.read(cache, keys).await?.pop().flatten())
    }

    /// Like [`get`](Self::get) for each key, in one round trip.
    pub fn get_many<'a, K, V: Value, I: IntoIterator<Item: AsKey<K>>>(
        &'a mut self,
        cache: &'a Cache<K, V>,
        keys: I,
    ) -> impl Future<Output = Result<Vec<Option<V>>, Error>> + use<'a, K, V, I> {
        let keys: Result<_, _> = keys.into_iter().map(|key| self.identity(cache, &key)).collect();
        async { self.read(cache, keys?).await }
    }

    /// Like [`Cache::update`]: it locks a key and changes its value, and the entry keeps its lifetime.
    pub async fn update<K, V: Value>(
        &mut self,
        cache: &Cache<K, V>,
        key: &(impl AsKey<K> + ?Sized),
        change: impl FnOnce(Option<V>) -> Option<V>,
    ) -> Result<Option<V>, Error> {
        let new = change(self.get(cache, key).await?);
        let value = new.as_ref().map(AsValue::<V>::encode).transpose()?;
        self.unsent.push(cache.change_step(cache.identity(key)?, value));
        Ok(new)
    }

    /// Like [`Cache::put`]: it stores a value, and starts its lifetime anew.
    pub fn put<K, V: Value>(
        &mut self,
        cache: &Cache<K, V>,
        key: &(impl AsKey<K> + ?Sized),
        value: &(impl AsValue<V> + ?Sized),
    ) -> Result<(), Error> {
        let put = Action::put(value.encode()?, cache.life);
        self.unsent.push(Step { stateful: true, ..Step::new(self.identity(cache, key)?, put) });
        Ok(())
    }

    /// Removes an entry, if there is one.
    pub fn remove<K, V: Value>(
        &mut self,
        cache: &Cache<K, V>,
        key: &(impl AsKey<K> + ?Sized),
    ) -> Result<(), Error> {
        self.unsent.push(cache.change_step(self.identity(cache, key)?, None));
        Ok(())
    }

    fn identity<K, V>(
        &self,
        cache: &Cache<K, V>,
        key: &(impl AsKey<K> + ?Sized),
    ) -> Result<Bytes, Error> {
        if !std::ptr::eq(cache.raw().process(), self.inner.caller().process()) {
            let name = cache.name();
            return Err(Error::Invalid(format!(
                "the cache {name:?} was opened on another node or client than the transaction"
            )));
        }
        cache.identity(key)
    }

    async fn read<K, V: Value>(
        &mut self,
        cache: &Cache<K, V>,
        keys: Vec<Bytes>,
    ) -> Result<Vec<Option<V>>, Error> {
        if let Some(error) = &self.failure {
            return Err(error.clone());
        }
        let mut steps = mem::take(&mut self.unsent);
        let writes = steps.len();
        steps.extend(keys.iter().map(|key| Step::new(key.clone(), Action::Get)));
        // If the caller gives up on this read, the writes that went with it are in doubt.
        self.failure =
            Some(Error::Invalid("a transaction's read was dropped before it ended".into()));
        let effects = self.inner.run(steps).await.and_then(|reply| match reply {
            Reply::Written(effects) => Ok(effects),
            _ => Err(wrong_reply()),
        });
        self.failure = effects.as_ref().err().cloned();
        let values = keys.iter().zip(effects?.into_iter().skip(writes));
        values.map(|(key, effect)| cache.decode_any(key, effect.previous)).collect()
    }
}

impl fmt::Debug for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Transaction").finish_non_exhaustive()
    }
}
