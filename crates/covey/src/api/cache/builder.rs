//! Names a cache, declares its settings and opens it.

use std::fmt;
use std::time::Duration;

use covey_core::{CacheSettings, Declaration, Error, Life, Limit, View, WhenFull};

use super::handle::Cache;
use crate::api::raw::Raw;
use crate::process::May;

/// A cache that is about to be opened, from [`Node::cache`](crate::Node::cache) or
/// [`Client::cache`](crate::Client::cache).
///
/// The handle's writes carry the `ttl` and `idle` that are named here. Otherwise settings are
/// cluster-wide: each of these takes effect once nobody asks for the value in force. A setting in
/// the members' files beats any here.
#[must_use = "nothing happens until the cache is opened"]
pub struct CacheBuilder {
    raw: Raw,
    name: String,
    settings: CacheSettings,
}

impl CacheBuilder {
    pub(crate) fn new(raw: Raw, name: &str) -> Self {
        Self { raw, name: name.into(), settings: CacheSettings::default() }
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
    /// A client that is `get_only`, or whose credential is limited, declares nothing. If it may
    /// write and names more than lifetimes, it waits for the cluster's settings, and fails with
    /// [`Error::Denied`] unless they agree.
    pub async fn open<K, V>(self) -> Result<Cache<K, V>, Error> {
        let cache = self.raw.counted(self.handle())?;
        let Self { raw, name, settings } = self;
        let cluster_wide = CacheSettings { ttl: None, idle: None, ..settings };
        match raw.process().may {
            May::Declare => {
                raw.counted(raw.process().shards.declare(Declaration::Code(name, settings)))?
            }
            May::Write if cluster_wide != CacheSettings::default() => {
                raw.view_where(|view| check_in_force(view, &name, cluster_wide)).await?
            }
            May::Write | May::Read => {}
        }
        Ok(cache)
    }

    /// Returns the cache's handle and declares nothing, so it leaves no trace in the cluster. It
    /// suits tools, which can read any value as [`Bytes`](bytes::Bytes).
    pub fn attach<K, V>(self) -> Result<Cache<K, V>, Error> {
        self.raw.counted(self.handle())
    }

    fn handle<K, V>(&self) -> Result<Cache<K, V>, Error> {
        let Self { raw, name, settings } = self;
        let zeros = [
            ("ttl", settings.ttl == Some(Duration::ZERO)),
            ("idle", settings.idle == Some(Duration::ZERO)),
            ("max_size", settings.max_size == Some(0)),
        ];
        if let Some((setting, _)) = zeros.into_iter().find(|&(_, is_zero)| is_zero) {
            return Err(Error::Config(format!("`{setting}` of cache {name:?} must be above zero")));
        }
        let CacheSettings { ttl, idle, .. } = raw.process().own_settings(name, *settings);
        let limit = |named: Option<Duration>| named.map_or(Limit::Default, Limit::Preferred);
        Cache::new(raw.clone(), name, Life { ttl: limit(ttl), idle: limit(idle) })
    }
}

/// Fails unless each `wanted` setting is in force, or the operator or the members' files overrule it.
fn check_in_force(view: &View, name: &str, wanted: CacheSettings) -> Result<(), Error> {
    let all = &view.declarations;
    let cache = all.get(name.as_bytes());
    let in_force =
        cache.map_or(all.defaults(), |cache| all.in_force(cache)).or(CacheSettings::USUAL);
    let wanted = cache.map_or(wanted, |cache| cache.imposed().or(wanted));
    let mut both = wanted.or(in_force).named().into_iter().zip(in_force.named());
    match both.find(|(wanted, in_force)| wanted != in_force) {
        Some(((setting, _), _)) => Err(Error::Denied(format!(
            "cache {name:?} has another `{setting}`, and this client's credential cannot change \
             settings; set it on the members"
        ))),
        None => Ok(()),
    }
}

impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, settings, .. } = self;
        f.debug_struct("CacheBuilder").field("name", name).field("settings", settings).finish()
    }
}
