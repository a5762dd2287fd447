//! Listing a cache's entries, a page at a time.

use std::collections::{HashSet, VecDeque};
use std::future::poll_fn;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Wake, Waker};
use std::time::Duration;
use std::vec;

use bytes::Bytes;
use covey_core::{Detail, Error, Instant, Kind, Listed, Op, PARTITIONS, PartitionId, Reply};
use futures_util::{FutureExt as _, StreamExt as _, stream};

use super::handle::{Cache, wrong_reply};
use crate::api::feed::Feed;
use crate::api::raw::{Call, Glob, Raw};
use crate::codec::key::Key;
use crate::codec::value::Value;
use crate::process::clock;

/// How many partitions have a page on its way. A page of values can be as large as any value.
const READ_AHEAD_OF_KEYS: usize = 64;
const READ_AHEAD_OF_VALUES: usize = 16;
const PAGE: u32 = 256;

impl<K: 'static, V: Value> Cache<K, V> {
    /// Lists the entries whose keys match a pattern, such as `"*"` or `"acme:*"`, in no order. `*`
    /// is any run of bytes, `?` is one byte, `[a-c]` and `[^a-c]` are one byte in or outside a set,
    /// and `\` makes the next byte literal.
    ///
    /// An entry that is present throughout is listed exactly once, even while partitions move. One
    /// that is written or removed meanwhile may or may not be. A value that does not decode is an
    /// error in its place, and any other error is the last item. It is [`Error::Timeout`] if the next
    /// entry, or the end, is not found within `timeout`, or the handle's longer
    /// [patience](Self::with_patience).
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), covey::Error> {
    /// # let cluster = covey::testing::Cluster::start(1).await;
    /// let stock: covey::Cache<String, u32> = cluster.node(0).cache("stock").open().await?;
    /// stock.put_many([("pears", 0), ("plums", 8), ("figs", 0)]).await?;
    /// let mut entries = stock.scan("p*");
    /// while let Some(entry) = entries.next().await {
    ///     if let (key, 0) = entry? {
    ///         stock.remove(&key).await?;
    ///     }
    /// }
    /// assert_eq!(stock.len().await?, 2);
    /// # Ok(()) }
    /// ```
    pub fn scan(&self, pattern: impl AsRef<[u8]>) -> Feed<Result<(Key, V), Error>> {
        let cache = self.clone();
        Feed::new(self.list(pattern.as_ref(), true).map(move |listed| {
            let Listed { key, kind, value, .. } = listed?;
            let cause = match kind {
                Some(Kind::Set) => "it is a set",
                Some(Kind::SortedSet) => "it is a sorted set",
                Some(Kind::List) => "it is a list",
                Some(Kind::Hash) | None => "it is a hash",
            };
            let stored = value.ok_or_else(|| cache.undecodable(&key, cause.into()));
            let stored = cache.raw().counted(stored)?;
            Ok((Key::within(cache.name().len(), &key), cache.decode(&key, stored)?))
        }))
    }
}

impl<K, V> Cache<K, V> {
    /// Like [`scan`](Self::scan), without fetching the values.
    pub fn keys(&self, pattern: impl AsRef<[u8]>) -> Feed<Result<Key, Error>> {
        let name_len = self.name().len();
        let listed = self.list(pattern.as_ref(), false);
        Feed::new(listed.map(move |listed| Ok(Key::within(name_len, &listed?.key))))
    }

    fn list(&self, pattern: &[u8], values: bool) -> Feed<Result<Listed, Error>> {
        let glob = Glob::new(pattern);
        let walk = Walk {
            raw: self.raw().uncounted(),
            prefix: self.prefix(glob.prefix()),
            name_len: self.name().len(),
            glob,
            values,
            patience: self.patience.max(self.raw().timeout()),
            unrequested: 0..PARTITIONS,
            requested: VecDeque::new(),
            page: Vec::new().into_iter(),
        };
        Feed::new(stream::try_unfold(walk, |mut walk| async {
            let next = walk.next().await;
            Ok(walk.raw.counted(next)?.map(|listed| (listed, walk)))
        }))
    }
}

/// A scan's way through the partitions.
struct Walk {
    raw: Raw,
    prefix: Bytes,
    name_len: usize,
    glob: Glob,
    values: bool,
    patience: Duration,
    unrequested: Range<u16>,
    requested: VecDeque<(Progress, Call)>,
    page: vec::IntoIter<Listed>,
}

struct Progress {
    partition: PartitionId,
    /// The keys of its earlier pages, which the core lists again if the partition moves.
    listed: HashSet<Bytes, ahash::RandomState>,
}

impl Walk {
    async fn next(&mut self) -> Result<Option<Listed>, Error> {
        if let Some(listed) = self.page.next() {
            return Ok(Some(listed));
        }
        let read_ahead = if self.values { READ_AHEAD_OF_VALUES } else { READ_AHEAD_OF_KEYS };
        let mut deadline = clock::now() + self.patience;
        loop {
            if clock::now() > deadline {
                return Err(Error::Timeout);
            }
            while self.requested.len() < read_ahead
                && let Some(partition) = self.unrequested.next().map(PartitionId)
            {
                self.request(Progress { partition, listed: HashSet::default() }, 0);
            }
            let Some((mut progress, call)) = self.requested.pop_front() else { return Ok(None) };
            let (reply, unattended) = with_time_unattended(call).await;
            deadline = deadline + unattended;
            let Reply::Page { mut entries, cursor } = reply? else { return Err(wrong_reply()) };
            entries.retain(|Listed { key, .. }| {
                self.glob.matches(key.get(self.name_len + 1..).unwrap_or_default())
                    && progress.listed.insert(key.clone())
            });
            self.page = entries.into_iter();
            if cursor != 0 {
                self.request(progress, cursor);
            }
            if let Some(listed) = self.page.next() {
                return Ok(Some(listed));
            }
        }
    }

    fn request(&mut self, progress: Progress, cursor: u64) {
        let (partition, prefix, values) = (progress.partition, self.prefix.clone(), self.values);
        let detail = if values { Detail::Values } else { Detail::Keys };
        let call = self.raw.call(Op::Scan { partition, prefix, cursor, limit: PAGE, detail });
        self.requested.push_back((progress, call));
    }
}

/// Also tells how long the answer lay ready, as it does while a feed's reader has cancelled its `next`.
async fn with_time_unattended(mut call: Call) -> (Result<Reply, Error>, Duration) {
    struct Alarm(Waker, OnceLock<Instant>);
    impl Wake for Alarm {
        fn wake(self: Arc<Self>) {
            self.1.get_or_init(clock::now);
            self.0.wake_by_ref();
        }
    }
    let (mut last, mut unattended) = (None::<Arc<Alarm>>, Duration::ZERO);
    let reply = poll_fn(|cx| {
        let alarm = Arc::new(Alarm(cx.waker().clone(), OnceLock::new()));
        let rang = last.replace(alarm.clone()).and_then(|last| last.1.get().copied());
        unattended += rang.map_or(Duration::ZERO, |rang| clock::now() - rang);
        call.poll_unpin(&mut Context::from_waker(&alarm.into()))
    });
    (reply.await, unattended)
}
