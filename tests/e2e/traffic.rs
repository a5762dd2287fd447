//! Calls that check their own results, for tests that do something to a cluster meanwhile.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use covey::testing::eventually;
use covey::{Cache, CacheBuilder};
use tokio::task::JoinSet;

/// Enough that every member owns some.
const KEYS: u64 = 300;

pub(crate) async fn fill(cache: CacheBuilder) {
    let cache: Cache<u64, u64> = cache.open().await.unwrap();
    for key in 0..KEYS {
        cache.put(&key, &(key * 7)).await.unwrap();
    }
}

pub(crate) async fn assert_filled(cache: CacheBuilder) {
    let cache: Cache<u64, u64> = cache.open().await.unwrap();
    for key in 0..KEYS {
        assert_eq!(cache.get(&key).await, Ok(Some(key * 7)), "key {key}");
    }
}

/// Counts up through one process and reads each count through another. A call that fails, counts
/// twice, is lost or reads stale fails the test.
pub(crate) struct Traffic {
    tasks: JoinSet<()>,
    rounds: Arc<AtomicU64>,
    stopping: Arc<AtomicBool>,
}

impl Traffic {
    pub(crate) async fn start(writer: CacheBuilder, reader: CacheBuilder) -> Self {
        let writer: Cache<u64, i64> = writer.open().await.unwrap();
        let reader: Cache<u64, i64> = reader.open().await.unwrap();
        let mut traffic =
            Self { tasks: JoinSet::new(), rounds: Arc::default(), stopping: Arc::default() };
        for task in 0..4 {
            let (writer, reader) = (writer.clone(), reader.clone());
            let (rounds, stopping) = (traffic.rounds.clone(), traffic.stopping.clone());
            traffic.tasks.spawn(async move {
                for count in (1..).take_while(|_| !stopping.load(Relaxed)) {
                    for key in task * 8..task * 8 + 8 {
                        assert_eq!(writer.incr(&key, 1).await, Ok(count));
                        // The second read leaves a near copy for the next write to invalidate.
                        assert_eq!(reader.get(&key).await, Ok(Some(count)));
                        assert_eq!(reader.get(&key).await, Ok(Some(count)));
                    }
                    rounds.fetch_add(1, Relaxed);
                }
            });
        }
        traffic.flows().await;
        traffic
    }

    pub(crate) async fn flows(&mut self) {
        let goal = self.rounds.load(Relaxed) + 8;
        eventually("calls go on", async || {
            assert!(self.tasks.try_join_next().is_none(), "a call went wrong");
            self.rounds.load(Relaxed) >= goal
        })
        .await;
    }

    pub(crate) async fn finish(mut self) {
        self.flows().await;
        self.stopping.store(true, Relaxed);
        self.tasks.join_all().await;
    }
}
