//! Filling a missing key with one load for the whole cluster.

use std::fmt;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{Action, Condition, Error, Life, MAX_CAUSE, Op, Reply, Ticket};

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
    /// The call was refused, or another caller's load has [failed](Error::LoadFailed) or took too long.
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

/// A loader's value, with how it is to be stored.
#[derive(Clone, Debug)]
pub struct Loaded<V> {
    value: V,
    ttl: Option<Duration>,
    tags: Option<Vec<String>>,
}

impl<V> Loaded<V> {
    /// A value with the lifetime and the tags of the cache's handle.
    pub fn new(value: V) -> Self {
        Self { value, ttl: None, tags: None }
    }

    /// Ends its entry this long after it is stored.
    #[must_use]
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: Some(ttl), ..self }
    }

    /// Gives its entry these [tags](Cache::with_tags), in place of the handle's.
    #[must_use]
    pub fn tags(self, tags: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tags: Some(tags.into_iter().map(Into::into).collect()), ..self }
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
    ///   their handle's [patience](Self::with_patience). If it fails, they get [`Error::LoadFailed`]
    ///   with its message. If it is cancelled or its process dies, another takes over.
    /// - A stored value that no longer decodes counts as missing.
    /// - The loaded value is returned but not stored if the key was written or removed, or one of its tags invalidated, meanwhile,
    ///   if the cluster is unavailable or has no room, or if this client may not write.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = covey::testing::Cluster::start(1).await;
    /// # let owners: covey::Cache<String, String> = cluster.node(0).cache("owners").open().await?;
    /// async fn fetch_owner(api: &str) -> std::io::Result<String> {
    ///     Ok(format!("the owner of {api}"))
    /// }
    /// let owner = owners.get_or_load("payments", || fetch_owner("payments")).await?;
    /// assert_eq!(owners.get("payments").await?, Some(owner));
    /// # Ok(()) }
    /// ```
    pub async fn get_or_load<E: fmt::Display, F: Future<Output = Result<V, E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        self.get_or_load_with(key, async || load().await.map(Loaded::new)).await
    }

    /// Like [`get_or_load`](Self::get_or_load), and the loader also says how long its value lives.
    pub async fn get_or_load_with_ttl<
        E: fmt::Display,
        F: Future<Output = Result<(V, Duration), E>>,
    >(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        self.get_or_load_with(key, async || load().await.map(|(it, ttl)| Loaded::new(it).ttl(ttl)))
            .await
    }

    /// Like [`get_or_load`](Self::get_or_load), and the loader can also give its value a lifetime and tags.
    pub async fn get_or_load_with<E: fmt::Display, F: Future<Output = Result<Loaded<V>, E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        let found = self.get(key).await;
        self.or_load(key, found, load).await
    }

    /// Goes on from what a `get` has `found`.
    pub(super) async fn or_load<E: fmt::Display, F: Future<Output = Result<Loaded<V>, E>>>(
        &self,
        key: &(impl AsKey<K> + ?Sized),
        found: Result<Option<V>, Error>,
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        let turn = match found {
            Ok(Some(value)) => Turn::Found(value),
            Ok(None) | Err(Error::Decode { .. }) => self.await_turn(self.identity(key)?).await?,
            Err(error) => without_the_cluster(error)?,
        };
        match turn {
            Turn::Found(value) => Ok(value),
            Turn::LoadOnly => Ok(load().await.map_err(LoadError::Loader)?.value),
            Turn::LoadAndStore(ticket) => {
                self.load_and_store(self.identity(key)?, ticket, load).await
            }
        }
    }

    pub(super) async fn load_and_store<
        E: fmt::Display,
        F: Future<Output = Result<Loaded<V>, E>>,
    >(
        &self,
        key: Bytes,
        ticket: Ticket,
        load: impl FnOnce() -> F,
    ) -> Result<V, LoadError<E>> {
        let hold_load = |keep| Op::HoldLoad { key: key.clone(), ticket, keep };
        let guard = Guard::new(self.raw(), hold_load(true), hold_load(false));
        let Loaded { value, ttl, tags } = match load().await {
            Ok(loaded) => loaded,
            Err(error) => {
                let mut cause = error.to_string();
                cause.truncate(cause.floor_char_boundary(MAX_CAUSE));
                guard.give_up_by(Op::FailLoad { key, ticket, cause });
                return Err(LoadError::Loader(error));
            }
        };
        let life = Life { ttl: ttl.map_or(self.life.ttl, limit), ..self.life };
        let put = Action::put(self.raw().counted(AsValue::<V>::encode(&value))?, life);
        let step = tags.map(|tags| self.with_tags(tags)).as_ref().unwrap_or(self).step(key, put);
        match self.write(step.when(Condition::Loading(ticket))).await {
            // If an invalidated tag kept it out, this caller is still the loader, and the guard ends that.
            Ok(attempt) if !attempt.applied => {}
            Ok(_) => guard.settle(),
            Err(error) => {
                tracing::debug!(cache = self.name(), %error, "a loaded value was not stored")
            }
        }
        Ok(value)
    }

    async fn await_turn(&self, key: Bytes) -> Result<Turn<V>, Error> {
        let (raw, began) = (self.raw().uncounted(), clock::now());
        let (mut unusable, mut waited) = (None, Duration::ZERO);
        loop {
            match raw.call(Op::Load { key: key.clone(), unusable, waited }).await {
                Ok(Reply::Load(ticket)) => return Ok(Turn::LoadAndStore(ticket)),
                Ok(Reply::Entry(seen)) => {
                    let stored =
                        raw.counted(seen.found.ok_or_else(wrong_reply).and_then(plain_value))?;
                    match value::decode(stored) {
                        Ok(value) => return Ok(Turn::Found(value)),
                        Err(_) => unusable = Some(seen.version),
                    }
                }
                Ok(Reply::Again) => {}
                Ok(_) => return Err(wrong_reply()),
                // It could read the key, so it may only not write.
                Err(Error::Denied(_)) => return Ok(Turn::LoadOnly),
                Err(error) => return without_the_cluster(raw.count(error)),
            }
            waited = clock::now() - began;
            if waited > self.patience {
                return Err(raw.count(Error::Timeout));
            }
        }
    }
}

/// A service slows down instead of failing while its cache cannot answer.
fn without_the_cluster<V>(error: Error) -> Result<Turn<V>, Error> {
    if error.is_transient() { Ok(Turn::LoadOnly) } else { Err(error) }
}
