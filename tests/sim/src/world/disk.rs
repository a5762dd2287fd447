//! Each host's disk: slow by chance, and faulty if the plan says so.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    CacheSettings, ClusterId, Disk, DiskJob, DiskSetup, Epoch, Saved, SavedEntry, View,
};
use parking_lot::Mutex;

use super::{Event, World};

/// The disk that each node has.
#[derive(Clone, Copy, Debug)]
pub struct DiskPlan {
    /// The bytes of values that it may hold.
    pub limit: u64,
    /// The longest that a few jobs take.
    pub delay: Duration,
    /// How many values in a hundred it loses.
    pub losses: u8,
}

/// What a clean stop left.
struct Keepsake {
    cluster: ClusterId,
    stopped: Duration,
    caches: Vec<(String, CacheSettings)>,
    entries: Vec<SavedEntry>,
}

/// One host's disk. It outlives the host's processes.
#[derive(Default)]
pub(crate) struct Drive {
    /// The running process's jobs. Each process has a queue of its own.
    jobs: Arc<Mutex<VecDeque<DiskJob>>>,
    busy: bool,
    values: BTreeMap<u64, Bytes>,
    keepsake: Option<Keepsake>,
    /// The cluster whose entries the running process was given, until its first view.
    heir_of: Option<ClusterId>,
    clock_set_back: bool,
}

struct Queue(Arc<Mutex<VecDeque<DiskJob>>>);

impl Disk for Queue {
    fn submit(&self, job: DiskJob) {
        self.0.lock().push_back(job);
    }

    fn takes_values(&self) -> bool {
        true
    }

    fn room_for(&self, len: u64) -> u64 {
        len
    }
}

/// What the disks of a world have been through.
#[derive(Default)]
pub(crate) struct DiskRecord {
    /// For each cluster that was restored from a disk, the one that was saved.
    pub(crate) restored: BTreeMap<ClusterId, ClusterId>,
    pub(crate) fetched: u64,
}

impl DiskRecord {
    /// The first cluster that had the entries which `cluster` began with.
    pub(crate) fn lineage(&self, cluster: ClusterId) -> ClusterId {
        self.restored.get(&cluster).map_or(cluster, |&saved| self.lineage(saved))
    }
}

impl World {
    /// The disk for a process that starts on `host`.
    pub(crate) fn open_disk(&mut self, host: usize) -> Option<DiskSetup> {
        let plan = self.plan.disk.filter(|_| !self.is_client(host))?;
        let at = self.hosts[host].clock(self.now);
        let drive = &mut self.hosts[host].drive;
        let mut old = std::mem::take(drive);
        let saved = old.keepsake.map(|Keepsake { cluster, stopped, caches, entries }| {
            drive.heir_of = Some(cluster);
            Saved {
                at,
                downtime: (!old.clock_set_back).then(|| self.now - stopped),
                caches,
                entries,
            }
        });
        drive.values.extend(
            saved.iter().flat_map(Saved::ids).filter_map(|id| old.values.remove_entry(&id)),
        );
        Some(DiskSetup { disk: Box::new(Queue(drive.jobs.clone())), limit: plan.limit, saved })
    }

    /// Has the host's disk start on its jobs.
    pub(crate) fn wake_disk(&mut self, host: usize) {
        let (place, Some(plan)) = (&mut self.hosts[host], self.plan.disk) else { return };
        if !place.drive.busy && !place.drive.jobs.lock().is_empty() {
            place.drive.busy = true;
            let (life, delay) = (place.life, plan.delay.mul_f32(self.rng.f32()));
            self.schedule(delay, Event::Disk(host, life));
        }
    }

    pub(crate) fn turn_disk(&mut self, host: usize, life: u32) {
        if self.hosts[host].life != life || !self.is_up(host) {
            return;
        }
        for _ in 0..self.rng.usize(1..16) {
            if self.is_running(host) {
                self.do_job(host);
            }
        }
        self.hosts[host].drive.busy = false;
        self.wake_disk(host);
    }

    /// Does the jobs of a process that has stopped cleanly.
    pub(crate) fn close_disk(&mut self, host: usize) {
        while self.do_job(host) {}
    }

    /// Tells whether more may follow.
    fn do_job(&mut self, host: usize) -> bool {
        let drive = &mut self.hosts[host].drive;
        let (job, Some(plan)) = (drive.jobs.lock().pop_front(), self.plan.disk) else {
            return false;
        };
        match job {
            Some(DiskJob::Write(..)) if self.rng.u8(..100) < plan.losses => {}
            Some(DiskJob::Write(id, value, _)) => {
                assert!(drive.values.insert(id, value).is_none(), "an id was used twice")
            }
            Some(DiskJob::Forget(id)) => _ = drive.values.remove(&id),
            Some(DiskJob::Fetch(fetch)) => {
                let values = Vec::from_iter(fetch.ids().map(|id| drive.values.get(&id).cloned()));
                self.disks.fetched += values.len() as u64;
                self.drive(host, |engine, now| engine.fetched(now, *fetch, values));
            }
            Some(DiskJob::Save(Ok(saving))) => {
                let inherited = self.hosts[host].drive.heir_of;
                let (cluster, stopped) =
                    (inherited.unwrap_or_else(|| self.view(host).cluster), self.now);
                let entries = saving.entries.flatten().collect();
                self.hosts[host].drive.keepsake =
                    Some(Keepsake { cluster, stopped, caches: saving.caches, entries });
                return false;
            }
            Some(DiskJob::Save(Err(_))) | None => return false,
        }
        true
    }

    /// Takes note of a cluster that should begin with saved entries.
    pub(crate) fn note_heir(&mut self, host: usize, view: &View) {
        if let Some(saved) = self.hosts[host].drive.heir_of.take()
            && (view.epoch, view.members.len()) == (Epoch(1), 1)
            && view.member(self.id(host)).is_some()
        {
            self.disks.restored.insert(view.cluster, saved);
        }
    }

    /// Sets the wall clock of a host that is down to before its last stop.
    pub fn set_clock_back(&mut self, host: usize) {
        self.hosts[host].drive.clock_set_back = true;
    }

    /// Loses every value on the host's disk.
    pub fn wipe_disk(&mut self, host: usize) {
        self.hosts[host].drive.values.clear();
    }

    /// Runs the world until the host's disk has no work, and tells the bytes that it then holds.
    pub fn bytes_on_disk(&mut self, host: usize) -> u64 {
        self.run_until(crate::ms(60_000), |world| !world.hosts[host].drive.busy);
        self.hosts[host].drive.values.values().map(|value| value.len() as u64).sum()
    }
}
