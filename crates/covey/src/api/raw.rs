//! Untyped calls on whole `cache:key` byte strings: what typed caches, the Redis port and the
//! command line are built on.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use covey_core::Caller;
pub use covey_core::{
    Action, Condition, Content, DATABASES, Database, Detail, Details, Effect, Effects, Elements,
    Event, EventKind, EventKinds, FINE_BITS, FieldAction, Float, Found, HostPort, Invalidation,
    Job, Keyspace, Kind, LARGE, Life, Limit, ListAction, Listed, MAX_KEY, MAX_PICKED, MAX_PREFIXES,
    Member, Mode, NodeId, Op, Order, PAGE_ELEMENTS, PARTITIONS, PREFETCH_BATCH, Packed,
    PartitionId, Pick, Placement, Query, Reply, SLOTS, Score, Scoring, Selection, Shrink, Signal,
    Skip, Step, Steps, Tell, Upcoming, Version, View, at_least, atomically, cache_of, covers,
    partition_of, slot_of,
};
use covey_core::{Error, Health, Instant, NewCall, Shards};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc};
use tokio_util::task::AbortOnDropHandle;

pub use crate::codec::glob::Glob;
pub use crate::codec::value::unpack;
use crate::config::Config;
use crate::driver::Driver;
pub use crate::process::budget::{Budget, Reservation};
pub use crate::process::call::Call;
use crate::process::call::Wake;
pub use crate::process::cork::Cork;
use crate::process::{Part, Process, clock};
pub use crate::security::reread::{REREAD, Rereading};
use crate::status::Status;

/// Untyped steps on any keys that take effect together.
pub type Transaction = covey_core::Transaction<Raw>;

/// A node's or a client's untyped way into the cluster. Cheap to clone, and keeps the node or
/// client running.
#[derive(Clone)]
pub struct Raw {
    process: Arc<Process>,
    pub(crate) driver: Arc<Driver>,
    get_only: bool,
    /// Whether its calls' errors count as failed calls.
    is_counted: bool,
    /// The most bytes that a reply may have. A larger one is [`Reply::Oversized`] instead.
    pub room: Option<u32>,
}

impl Raw {
    pub(crate) async fn start(config: Config, part: Part) -> Result<Self, Error> {
        let get_only = config.client.get_only;
        let driver = Arc::new(Driver::start(config, part).await?);
        Ok(Self { process: driver.process.clone(), driver, get_only, is_counted: true, room: None })
    }

    /// Reads a plain value if this process can do so without waiting: it is not large, and this
    /// process has the entry or a near copy. On `None`, [`call`](Self::call) with [`Op::Get`].
    pub fn peek(&self, key: &[u8]) -> Option<Option<Bytes>> {
        self.process.shards.peek(clock::now(), key)
    }

    /// Starts a call to the key's owner at once. It runs to its end whether or not the result is
    /// awaited, so calls that are started together travel together.
    pub fn call(&self, op: Op) -> Call {
        self.call_at(clock::now(), op)
    }

    /// The same, for a caller that has just read the clock.
    pub(crate) fn call_at(&self, now: Instant, op: Op) -> Call {
        self.submit(now, NewCall { room: self.room, ..NewCall::new(op, now) })
    }

    /// The same, for a write that has a place among others.
    pub fn call_in_order(&self, op: Op, order: Order) -> Call {
        let now = clock::now();
        self.submit(now, NewCall { op, began: now, room: self.room, order })
    }

    /// A handle for calls that are only part of a caller's, or that nobody waits for. Whoever passes
    /// one's error on must [`count`](Self::count) it.
    pub(crate) fn uncounted(&self) -> Self {
        Self { is_counted: false, ..self.clone() }
    }

    /// Counts an error that is on its way to a caller, and that no counted call has given.
    pub(crate) fn count(&self, error: Error) -> Error {
        self.process.inbox.stats.failures.record(&error);
        error
    }

    /// Counts the error of `result`, if it has one.
    pub(crate) fn counted<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        result.map_err(|error| self.count(error))
    }

    fn submit(&self, now: Instant, call: NewCall) -> Call {
        if self.get_only && (call.op.may_change() || call.op.is_for_loaders()) {
            let denied = Error::Denied("this client is `get_only`".into());
            return self.process.inbox.stats.ended(Err(denied), self.is_counted);
        }
        let unlinked = self.process.is_unlinked().then(|| self.process.obstacles.clone());
        Call { unlinked, ..self.process.inbox.submit(now, call, self.is_counted) }
    }

    /// Whether this node owns `key`, as far as it knows.
    pub fn owns(&self, key: &[u8]) -> bool {
        self.process.shards.owns(partition_of(key, PARTITIONS))
    }

    /// The transactions that other members forward to this one from now on. Each holds a lock, so
    /// their number is bounded.
    pub fn jobs(&self) -> mpsc::UnboundedReceiver<Job> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.process.shards.take_jobs(move |job| _ = sender.send(job));
        receiver
    }

    /// Waits for `work` until `deadline`. The caller may have no runtime, so the timer runs on this
    /// process's own thread.
    pub(crate) async fn until<T>(
        &self,
        deadline: Instant,
        work: impl Future<Output = T>,
    ) -> Result<T, Error> {
        let timer = async {
            let sleep = async move { tokio::time::sleep(deadline - clock::now()).await };
            AbortOnDropHandle::new(self.driver.runtime.spawn(sleep)).await
        };
        tokio::select! {
            biased;
            result = work => Ok(result),
            slept = timer => Err(slept.map_or(Error::Stopped, |()| Error::Timeout)),
        }
    }

    /// Makes the calls that are about to follow faster, by overlapping their waits for memory.
    pub fn prefetch<'a>(&self, batch: impl IntoIterator<Item = Upcoming<'a>>) {
        self.process.shards.prefetch(batch);
    }

    /// What requests and replies in flight draw on, whichever port they use.
    pub fn budget(&self) -> &Arc<Budget> {
        &self.process.budget
    }

    /// The view by which calls are routed, once there is one.
    pub fn view(&self) -> Option<Arc<View>> {
        self.process.shards.view()
    }

    /// Each view from now on. The channel closes when this process stops.
    pub fn views(&self) -> broadcast::Receiver<Arc<View>> {
        self.process.listeners.views()
    }

    /// The events of `cache` from now on, from every owner, for as long as the receiver lives. The
    /// channel closes when this process stops.
    pub(crate) fn events(&self, cache: &str) -> broadcast::Receiver<Event> {
        self.process.listeners.events(cache, || {
            self.process.shards.subscribe(clock::now(), Some(cache), EventKinds::ALL)
        })
    }

    pub(crate) fn process(&self) -> &Process {
        &self.process
    }

    /// Waits for a view that passes `check`: up to `timeout` for the first, and then for one lease,
    /// in which a change that is under way arrives.
    pub(crate) async fn view_where(
        &self,
        check: impl Fn(&View) -> Result<(), Error> + Sync,
    ) -> Result<(), Error> {
        let (mut views, mut deadline) = (self.views(), clock::now() + self.timeout());
        loop {
            let view = self.view();
            let verdict = view.as_deref().map(&check).unwrap_or_else(|| {
                let why = self.process.obstacles.explain("no server answers".into());
                Err(Error::Unavailable(why))
            });
            deadline =
                view.iter().map(|view| clock::now() + view.settings.lease).fold(deadline, Ord::min);
            if verdict.is_ok() || deadline <= clock::now() {
                return self.counted(verdict);
            }
            if let Ok(Err(RecvError::Closed)) | Err(Error::Stopped) =
                self.until(deadline, views.recv()).await
            {
                return Err(self.count(Error::Stopped));
            }
        }
    }

    /// Whether the cluster has a declaration of the cache called `name`.
    pub fn is_declared(&self, name: &[u8]) -> bool {
        self.process.shards.is_declared(name)
    }

    /// This process's state as the core sees it. [`status`](Self::status) is the form to show.
    pub fn health(&self) -> Health {
        self.process.health()
    }

    /// This process's picture of the cluster.
    pub fn status(&self) -> Status {
        self.process.status()
    }

    /// Has the secret or the certificates read again at once.
    pub fn reread(&self) {
        self.process.reread.notify_one();
    }

    /// The current id of the process, as a [`View`] lists it.
    pub fn id(&self) -> NodeId {
        self.process.id()
    }

    /// Each call's deadline.
    pub fn timeout(&self) -> Duration {
        self.process.config.cluster.timeout
    }

    /// The single-threaded runtime that carries this process's traffic. A task on it saves two
    /// thread switches a call, and lets leases lapse if it ever blocks.
    pub fn runtime(&self) -> &tokio::runtime::Handle {
        &self.driver.runtime
    }
}

impl Caller for Raw {
    type Waiter = Wake;
    type Call = Call;

    fn shards(&self) -> &Shards<Wake> {
        &self.process.shards
    }

    fn now(&self) -> Instant {
        clock::now()
    }

    fn start(&self, call: NewCall) -> Call {
        self.submit(clock::now(), call)
    }

    fn room(&self) -> Option<u32> {
        self.room
    }
}
