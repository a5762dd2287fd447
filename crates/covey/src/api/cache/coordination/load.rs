//! Filling a missing key with one load for the whole cluster.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{Action, Condition, Error, Life, Limit, Op, Reply, Step, Ticket};

use super::guard::Guard;
use crate::api::cache::handle::{Cache, limit, plain_value, wrong_reply};
use crate::codec::key::AsKey;
use crate::codec::value;
use crate::codec::value::{AsValue, Value};
use crate::process::clock;

/// Why [`Cache::get_or_load`] has no value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LoadError<E> {
    /// The loader's own error. Nothing was stored.
    Loader(E),
    /// The call was refused, or another caller's load took too long.
    Cache(Error),
}

impl<E: fmt::Display> fmt::Display for LoadError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loader(error) => error.fmt(f),
            Self::Cache(error) => error.fmt(f),
        }
    }
}

// Boxed errors and `anyhow::Error` are not `Error`s themselves, and `?` has to work for them too.
impl<E: fmt::Debug + fmt::Display> std::error::Error for LoadError<E> {}

impl<E> From<Error> for LoadError<E> {
    fn from(error: Error) -> Self {
        Self::Cache(error)
    }
}

impl From<LoadError<Self>> for Error {
    fn from((LoadError::Loader(error) | LoadError::Cache(error)): LoadError<Self>) -> Self {
        error
    }
}

/// What a caller that missed does next.
enum Turn<V> {
    Found(V),
    LoadAndStore(Ticket),
    LoadOnly,
}

impl<K, V: Value> Cache<K, V> {
    /// Reads a value or, if it is missing, runs `load` and stores what that returns.
    ///
    /// - One caller in the whole cluster loads, and the others wait for its value, for as long as
    ///   their handle's [patience](Self::with_patience). If it fails, is cancelled or its process
    ///   dies, another takes over.
    /// - A stored value that no longer decodes counts as missing.
    /// - The loaded value is returned but not stored if the key was written or removed meanwhile,
    ///   if the cluster is unavailable or has no room, or if this client may not write.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = covey::testing::Cluster::start(1).await;
    /// # let owners: covey::Cache<String, String> = cluster.node(0).cache("owners").open().await?;
    /// async fn fetch_owner(token: &str) -> std::io::Result<String> {
    ///     Ok(format!("the owner of {token}"))
    /// }
    /// let owner = owners.get_or_load("abc", || fetch_owner("abc")).await?;
    /// assert_eq!(owners.get("abc").await?, Some(owner));
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load<E, F: Future<Output = Result<V, E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        self.read_through(key, load, |value| (value, self.life.ttl)).await
    }

    /// Like [`get_or_load`](Self::get_or_load), and the loader also says how long its value lives.
    pub async fn get_or_load_with_ttl<E, F: Future<Output = Result<(V, Duration), E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        self.read_through(key, load, |(value, ttl)| (value, limit(ttl))).await
    }

    async fn read_through<T, E, F: Future<Output = Result<T, E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
        with_ttl: impl FnOnce(T) -> (V, Limit),
    ) -> Result<V, LoadError<E>> {
        let turn = match self.get(key).await {
            Ok(Some(value)) => Turn::Found(value),
            Ok(None) | Err(Error::Decode { .. }) => self.await_turn(self.identity(key)?).await?,
            Err(error) => without_the_cluster(error)?,
        };
        let load = async || load().await.map(with_ttl).map_err(LoadError::Loader);
        let ticket = match turn {
            Turn::Found(value) => return Ok(value),
            Turn::LoadOnly => return Ok(load().await?.0),
            Turn::LoadAndStore(ticket) => ticket,
        };

        let key = self.identity(key)?;
        let hold_load = |keep| Op::HoldLoad { key: key.clone(), ticket, keep };
        let guard = Guard::new(self.raw(), hold_load(false)).renewed_by(hold_load(true));
        let (value, ttl) = load().await?;
        let put = Action::put(AsValue::<V>::encode(&value)?, Life { ttl, ..self.life });
        match self.write(Step::new(key.clone(), put).when(Condition::Loading(ticket))).await {
            Ok(_) => guard.settle(),
            Err(error) => {
                tracing::debug!(cache = self.name(), %error, "a loaded value was not stored")
            }
        }
        Ok(value)
    }

    async fn await_turn(&self, key: Bytes) -> Result<Turn<V>, Error> {
        let deadline = clock::now() + self.patience;
        let mut unusable = None;
        loop {
            match self.raw().call(Op::Load { key: key.clone(), unusable }).await {
                Ok(Reply::Load(ticket)) => return Ok(Turn::LoadAndStore(ticket)),
                Ok(Reply::Entry(seen)) => {
                    let stored = plain_value(seen.found.ok_or_else(wrong_reply)?)?;
                    match value::decode(stored) {
                        Ok(value) => return Ok(Turn::Found(value)),
                        Err(_) => unusable = Some(seen.version),
                    }
                }
                Ok(Reply::Again) => {}
                Ok(_) => return Err(wrong_reply()),
                // It could read the key, so it may only not write.
                Err(Error::Denied(_)) => return Ok(Turn::LoadOnly),
                Err(error) => return without_the_cluster(error),
            }
            if clock::now() > deadline {
                return Err(Error::Timeout);
            }
        }
    }
}

/// A service slows down instead of failing while its cache cannot answer.
fn without_the_cluster<V>(error: Error) -> Result<Turn<V>, Error> {
    match error {
        Error::Unavailable(_) | Error::Timeout | Error::Overloaded | Error::OutcomeUnknown => {
            Ok(Turn::LoadOnly)
        }
        error => Err(error),
    }
}
