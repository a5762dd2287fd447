//! A store for `tower-sessions`.

use std::collections::HashMap;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use covey::{Cache, CacheBuilder};
use ring::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use tower_sessions_core::session::{Id, Record};
use tower_sessions_core::session_store::{self, Error, Result};

/// Keeps the sessions of `tower-sessions` in a cache, each until its expiry.
///
/// A session that is deleted is gone on every instance at once, and a request that was still
/// running with it does not bring it back.
#[derive(Clone, Debug)]
pub struct SessionStore {
    sessions: Cache<String, Session>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Session {
    data: HashMap<String, serde_json::Value>,
    expiry: SystemTime,
}

impl Session {
    fn of(record: &Record) -> Self {
        Self { data: record.data.clone(), expiry: record.expiry_date.into() }
    }

    fn time_left(&self) -> Option<Duration> {
        self.expiry.duration_since(SystemTime::now()).ok().filter(|left| !left.is_zero())
    }
}

impl SessionStore {
    /// Opens `cache`, as in `SessionStore::open(node.cache("sessions"))`.
    pub async fn open(cache: CacheBuilder) -> std::result::Result<Self, covey::Error> {
        Ok(Self { sessions: cache.open().await?.with_idle(None) })
    }
}

#[async_trait]
impl session_store::SessionStore for SessionStore {
    async fn create(&self, record: &mut Record) -> Result<()> {
        let session = Session::of(record);
        let Some(left) = session.time_left() else { return Ok(()) };
        let sessions = self.sessions.with_ttl(left);
        while !sessions.put_if_absent(&key(&record.id), &session).await.map_err(failure)? {
            record.id = Id::default();
        }
        Ok(())
    }

    async fn save(&self, record: &Record) -> Result<()> {
        let session = Session::of(record);
        let Some(left) = session.time_left() else { return self.delete(&record.id).await };
        let if_present = |old: Option<Session>| old.map(|_| session.clone());
        self.sessions.with_ttl(left).update(&key(&record.id), if_present).await.map_err(failure)?;
        Ok(())
    }

    async fn load(&self, id: &Id) -> Result<Option<Record>> {
        let session = self.sessions.get(&key(id)).await.map_err(failure)?;
        // The entry's lifetime began when the write arrived, so it ends a little late.
        let session = session.filter(|session| session.time_left().is_some());
        Ok(session.map(|it| Record { id: *id, data: it.data, expiry_date: it.expiry.into() }))
    }

    async fn delete(&self, id: &Id) -> Result<()> {
        self.sessions.remove(&key(id)).await.map(drop).map_err(failure)
    }
}

/// An id is all that it takes to use a session, so whoever can list the cache must not see it.
fn key(id: &Id) -> String {
    hex::encode(digest(&SHA256, &id.0.to_le_bytes()))
}

fn failure(error: covey::Error) -> Error {
    match error {
        covey::Error::Decode { .. } => Error::Decode(error.to_string()),
        _ => Error::Backend(error.to_string()),
    }
}
