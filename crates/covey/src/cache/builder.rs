//! Names a cache, declares its settings and opens it.

use std::fmt;
use std::time::Duration;

use covey_core::{Declaration, Error, Settings, WhenFull};

use super::handle::Cache;
use crate::raw::Raw;

/// A cache that is about to be opened, from [`Node::cache`](crate::Node::cache) or
/// [`Client::cache`](crate::Client::cache).
///
/// Settings are cluster-wide. One that is not named here stays as it is, and one that a config
/// file sets beats the one here.
#[must_use = "nothing happens until the cache is opened"]
pub struct CacheBuilder {
    raw: Raw,
    name: String,
    settings: Settings,
}

impl CacheBuilder {
    pub(crate) fn new(raw: Raw, name: &str) -> Self {
        Self { raw, name: name.into(), settings: Settings::default() }
    }

    /// Ends each entry this long after its last write. `None` is no limit.
    pub fn ttl(mut self, ttl: impl Into<Option<Duration>>) -> Self {
        self.settings.ttl = Some(ttl.into().unwrap_or(Duration::MAX));
        self
    }

    /// Ends each entry this long after its last read or write. `None` is no limit.
    pub fn idle(mut self, idle: impl Into<Option<Duration>>) -> Self {
        self.settings.idle = Some(idle.into().unwrap_or(Duration::MAX));
        self
    }

    /// The bytes that the cache may take on each node.
    pub fn max_size(mut self, bytes: u64) -> Self {
        self.settings.max_size = Some(bytes);
        self
    }

    /// What to do when there is no room. The default is to evict.
    pub fn when_full(mut self, when_full: WhenFull) -> Self {
        self.settings.when_full = Some(when_full);
        self
    }

    /// Whether readers keep near copies. The default is yes.
    pub fn near(mut self, near: bool) -> Self {
        self.settings.near = Some(near);
        self
    }

    /// Whether a reader fetches a key again as soon as its near copy is invalidated, so that its
    /// next read need not wait. The default is no.
    pub fn refresh(mut self, refresh: bool) -> Self {
        self.settings.refresh = Some(refresh);
        self
    }

    /// Whether values that memory cannot hold go to the disk, on each node that has a
    /// [`data_dir`](crate::config::NodeConfig::data_dir). The default is no.
    pub fn disk(mut self, disk: bool) -> Self {
        self.settings.disk = Some(disk);
        self
    }

    /// Declares the cache and returns its handle. It does not wait for the cluster.
    ///
    /// A client that is `get_only`, or whose credential is limited, declares nothing.
    pub async fn open<K, V>(self) -> Result<Cache<K, V>, Error> {
        let cache = Cache::new(self.raw, &self.name)?;
        let Settings { ttl, idle, max_size, .. } = self.settings;
        let zeros = [
            ("ttl", ttl == Some(Duration::ZERO)),
            ("idle", idle == Some(Duration::ZERO)),
            ("max_size", max_size == Some(0)),
        ];
        if let Some((setting, _)) = zeros.into_iter().find(|&(_, is_zero)| is_zero) {
            let name = self.name;
            return Err(Error::Config(format!("`{setting}` of cache {name:?} must be above zero")));
        }
        cache.raw().declare(Declaration::Code(self.name, self.settings))?;
        Ok(cache)
    }

    /// Returns the cache's handle and declares nothing, so it leaves no trace in the cluster. It
    /// suits tools, which can read any value as [`Bytes`](bytes::Bytes).
    pub fn attach<K, V>(self) -> Result<Cache<K, V>, Error> {
        Cache::new(self.raw, &self.name)
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, settings, .. } = self;
        f.debug_struct("CacheBuilder").field("name", name).field("settings", settings).finish()
    }
}
