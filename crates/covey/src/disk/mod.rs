//! The thread that does a node's disk work, so that no other thread waits for it.

mod folder;
mod records;
mod restart;

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use covey_core::{Disk, DiskJob, DiskSetup, Error, Fetch, Instant};
use parking_lot::Mutex;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use self::folder::Folder;
use self::records::{Records, VALUES};
use crate::clock;
use crate::config::NodeConfig;
use crate::process::Process;

/// The most jobs in one transaction.
const BATCH: usize = 1024;

/// After a failure, nothing is written for this long.
const REST: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Rest {
    until: Mutex<Instant>,
}

impl Rest {
    fn is_over(&self) -> bool {
        *self.until.lock() < clock::now()
    }
}

type Fetched = (Box<Fetch>, Vec<Option<Bytes>>);

/// The core bounds the backlog of jobs, and a fetch counts in it until it has been delivered.
#[derive(Clone)]
struct Queue {
    /// `None` ends the thread.
    jobs: mpsc::Sender<Option<DiskJob>>,
    rest: Arc<Rest>,
}

impl Disk for Queue {
    fn submit(&self, job: DiskJob) {
        // The thread ends only once the node has stopped.
        let _ = self.jobs.send(Some(job));
    }

    fn takes_values(&self) -> bool {
        self.rest.is_over()
    }

    fn room_for(&self, len: u64) -> u64 {
        records::room_for(len)
    }
}

/// Owns the thread.
pub(crate) struct Worker {
    queue: Queue,
    fetched: Option<UnboundedReceiver<Fetched>>,
    thread: JoinHandle<anyhow::Result<()>>,
}

impl Worker {
    /// Opens the node's `data_dir`, if it has one, and takes over what was saved there.
    pub(crate) fn start(node: &NodeConfig) -> Result<Option<(Self, DiskSetup)>, Error> {
        let Some(path) = &node.data_dir else { return Ok(None) };
        let start = || {
            let folder = Folder::lock(path)?;
            let (records, saved) = restart::resume(&folder)?;
            let ((jobs, to_do), (done, fetched)) = (mpsc::channel(), unbounded_channel());
            let queue = Queue { jobs, rest: Arc::default() };
            let (batch, unwanted) = Default::default();
            let work = Work {
                records: Some(records),
                folder,
                rest: queue.rest.clone(),
                done,
                batch,
                unwanted,
            };
            let thread =
                thread::Builder::new().name("covey-disk".into()).spawn(move || work.run(&to_do))?;
            let setup = DiskSetup { disk: Box::new(queue.clone()), limit: node.disk_size, saved };
            anyhow::Ok(Some((Self { queue, fetched: Some(fetched), thread }, setup)))
        };
        start().map_err(|error| {
            Error::Start(format!("cannot use {} (`node.data_dir`): {error:#}", path.display()))
        })
    }

    /// Passes fetched values to the core, on the caller's runtime.
    pub(crate) fn deliver_to(&mut self, process: Arc<Process>) {
        let Some(mut fetched) = self.fetched.take() else { return };
        tokio::spawn(async move {
            while let Some((fetch, values)) = fetched.recv().await {
                process.peer.fetched(clock::now(), *fetch, values);
            }
        });
    }

    /// Waits until the queued jobs are done and the folder is free.
    pub(crate) fn finish(self) -> Result<(), Error> {
        let _ = self.queue.jobs.send(None);
        let outcome = self.thread.join().unwrap_or_else(|_| Err(anyhow!("its thread panicked")));
        outcome.map_err(|error| {
            Error::Unavailable(format!("the disk caches were not saved: {error:#}"))
        })
    }
}

/// The thread's own state.
struct Work {
    /// `None` while the file cannot be opened. It comes first, to be closed before the lock goes.
    records: Option<Records>,
    folder: Folder,
    rest: Arc<Rest>,
    done: UnboundedSender<Fetched>,
    batch: VecDeque<DiskJob>,
    /// The values to remove once the file is written to again.
    unwanted: Vec<u64>,
}

impl Work {
    fn run(mut self, to_do: &mpsc::Receiver<Option<DiskJob>>) -> anyhow::Result<()> {
        while let Ok(first) = to_do.recv() {
            // A batch is whatever has queued up meanwhile.
            for job in std::iter::once(first).chain(to_do.try_iter().take(BATCH)) {
                match job {
                    Some(DiskJob::Save(saving)) => {
                        self.carry_out();
                        let records = self
                            .records
                            .take()
                            .map_or_else(|| Records::create(&self.folder), Ok)?;
                        return restart::save(&self.folder, records, saving);
                    }
                    Some(job) => self.batch.push_back(job),
                    None => return Ok(()),
                }
            }
            self.carry_out();
        }
        Ok(())
    }

    /// Every fetch is answered, whatever fails.
    fn carry_out(&mut self) {
        if self.rest.is_over()
            && let Err(error) = guarded(|| self.transact())
        {
            tracing::error!(
                folder = %self.folder.path().display(),
                "the disk failed, so entries on it may be lost, and it gets no more for {REST:?}: {error:#}"
            );
            *self.rest.until.lock() = clock::now() + REST;
            // A failure closes the file. To open it again brings back what was last flushed.
            self.records = guarded(|| Records::open(&self.folder)).ok();
        }
        for job in self.batch.drain(..) {
            match job {
                DiskJob::Fetch(fetch) => {
                    let read = |id| {
                        self.records
                            .as_ref()
                            .and_then(|records| guarded(|| records.get(VALUES, id)).ok()?)
                    };
                    let values = fetch.ids().map(read).collect();
                    let _ = self.done.send((fetch, values));
                }
                DiskJob::Forget(id) => self.unwanted.push(id),
                DiskJob::Write(..) | DiskJob::Save(_) => {}
            }
        }
    }

    /// Takes each job off the batch once it is done.
    fn transact(&mut self) -> anyhow::Result<()> {
        let mut records = self.records.take().map_or_else(|| Records::create(&self.folder), Ok)?;
        records.change(VALUES, |table| {
            self.unwanted.drain(..).try_for_each(|id| table.remove(id))?;
            while let Some(job) = self.batch.front() {
                let mut values = Vec::new();
                match job {
                    DiskJob::Write(id, value, _) => table.put(*id, value)?,
                    DiskJob::Forget(id) => table.remove(*id)?,
                    DiskJob::Fetch(fetch) => {
                        values = fetch.ids().map(|id| table.get(id)).collect::<Result<_, _>>()?
                    }
                    DiskJob::Save(_) => {}
                }
                if let Some(DiskJob::Fetch(fetch)) = self.batch.pop_front() {
                    let _ = self.done.send((fetch, values));
                }
            }
            Ok(())
        })?;
        self.records = Some(records);
        Ok(())
    }
}

/// The store may panic on a file that is damaged while it is open.
fn guarded<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the file is damaged")))
}
