//! What the disk's thread does with its jobs.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use anyhow::anyhow;
use bytes::Bytes;
use covey_core::{DiskJob, Fetch, Instant};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::folder::Folder;
use super::restart;
use super::rows::{Rows, VALUES};
use crate::process::clock;

/// The most jobs in one transaction.
const BATCH: usize = 1024;

/// After a failure, nothing is written for this long.
const REST: Duration = Duration::from_secs(60);

/// Whether the disk is being left alone.
#[derive(Default)]
pub(super) struct Rest {
    until: Mutex<Instant>,
}

impl Rest {
    pub(super) fn is_over(&self) -> bool {
        *self.until.lock() < clock::now()
    }
}

pub(super) type Fetched = (Box<Fetch>, Vec<Option<Bytes>>);

/// The thread's own state.
pub(super) struct Work {
    /// `None` while the file cannot be opened. It comes first, to be closed before the lock goes.
    rows: Option<Rows>,
    folder: Folder,
    rest: Arc<Rest>,
    done: UnboundedSender<Fetched>,
    batch: VecDeque<DiskJob>,
    /// The values to remove once the file is written to again.
    unwanted: Vec<u64>,
}

impl Work {
    pub(super) fn new(
        folder: Folder,
        rows: Rows,
        rest: Arc<Rest>,
        done: UnboundedSender<Fetched>,
    ) -> Self {
        let rows = Some(rows);
        Self { rows, folder, rest, done, batch: VecDeque::new(), unwanted: Vec::new() }
    }

    pub(super) fn run(mut self, to_do: &mpsc::Receiver<Option<DiskJob>>) -> anyhow::Result<()> {
        while let Ok(first) = to_do.recv() {
            // A batch is whatever has queued up meanwhile.
            for job in std::iter::once(first).chain(to_do.try_iter().take(BATCH)) {
                match job {
                    Some(DiskJob::Save(saving)) => {
                        self.carry_out();
                        let rows = self.take_rows()?;
                        return restart::save(&self.folder, rows, saving);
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
            self.rows = guarded(|| Rows::open(&self.folder)).ok();
        }
        for job in self.batch.drain(..) {
            match job {
                DiskJob::Fetch(fetch) => {
                    let read = |id| {
                        let rows = self.rows.as_ref()?;
                        guarded(|| rows.get(VALUES, id)).ok()?
                    };
                    let values = fetch.ids().map(read).collect();
                    let _ = self.done.send((fetch, values));
                }
                DiskJob::Forget(id) => self.unwanted.push(id),
                DiskJob::Write(..) | DiskJob::Save(_) => {}
            }
        }
    }

    /// The open file, or else a new and empty one.
    fn take_rows(&mut self) -> anyhow::Result<Rows> {
        self.rows.take().map_or_else(|| Rows::create(&self.folder), Ok)
    }

    /// Takes each job off the batch once it is done.
    fn transact(&mut self) -> anyhow::Result<()> {
        let mut rows = self.take_rows()?;
        rows.change(VALUES, |table| {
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
        self.rows = Some(rows);
        Ok(())
    }
}

/// The store may panic on a file that is damaged while it is open.
fn guarded<T>(work: impl FnOnce() -> anyhow::Result<T>) -> anyhow::Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(anyhow!("the file is damaged")))
}
