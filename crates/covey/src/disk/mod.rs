//! The thread that does a node's disk work, so that no other thread waits for it.

mod folder;
mod restart;
mod rows;
mod work;

use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};

use anyhow::anyhow;
use covey_core::{Disk, DiskJob, DiskSetup, Error};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};

use self::folder::Folder;
use self::work::{Fetched, Rest, Work};
use crate::config::NodeConfig;
use crate::process::{EngineHandle, clock};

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
        rows::room_for(len)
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
            let (rows, saved) = restart::resume(&folder)?;
            let (jobs, to_do) = mpsc::channel();
            let (done, fetched) = unbounded_channel();
            let queue = Queue { jobs, rest: Arc::default() };
            let work = Work::new(folder, rows, queue.rest.clone(), done);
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
    pub(crate) fn deliver_to(&mut self, engine: EngineHandle) {
        let Some(mut fetched) = self.fetched.take() else { return };
        tokio::spawn(async move {
            while let Some((fetch, values)) = fetched.recv().await {
                engine.lock().fetched(clock::now(), *fetch, values);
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
