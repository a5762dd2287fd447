//! The world's executor. Each poll of a task is an event, so a fault can come between any two.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Wake, Waker};
use std::time::Duration;

use parking_lot::Mutex;

use super::caller::SimCaller;
use crate::ms;
use crate::world::{Event, World};

/// Names a task that has been spawned.
pub struct Task<T> {
    pub(crate) id: usize,
    output: Rc<RefCell<Option<T>>>,
}

struct Running {
    host: usize,
    future: Pin<Box<dyn Future<Output = ()>>>,
    waker: Waker,
}

#[derive(Default)]
pub(crate) struct Tasks {
    running: BTreeMap<usize, Running>,
    spawned: usize,
    woken: Arc<Mutex<Vec<usize>>>,
}

struct Alarm {
    task: usize,
    woken: Arc<Mutex<Vec<usize>>>,
}

impl Wake for Alarm {
    fn wake(self: Arc<Self>) {
        self.woken.lock().push(self.task);
    }
}

impl Tasks {
    pub(crate) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    pub(crate) fn count_on(&self, host: usize) -> usize {
        self.running.values().filter(|task| task.host == host).count()
    }
}

impl World {
    /// Starts a task in the host's process.
    pub fn spawn<T: 'static>(
        &mut self,
        host: usize,
        work: impl AsyncFnOnce(SimCaller) -> T + 'static,
    ) -> Task<T> {
        let process = self.process(host);
        let caller = SimCaller {
            shards: process.engine.shards().clone(),
            runtime: process.runtime.clone(),
            room: None,
        };
        let task = Task { id: self.tasks.spawned, output: Rc::default() };
        self.tasks.spawned += 1;
        let output = task.output.clone();
        let future = Box::pin(async move { _ = output.replace(Some(work(caller).await)) });
        let waker = Arc::new(Alarm { task: task.id, woken: self.tasks.woken.clone() }).into();
        self.tasks.running.insert(task.id, Running { host, future, waker });
        self.schedule(Duration::ZERO, Event::Poll(task.id));
        task
    }

    /// Whether the task has ended, or its process has.
    pub fn is_done<T>(&self, task: &Task<T>) -> bool {
        !self.tasks.running.contains_key(&task.id)
    }

    /// Runs the world until the task ends.
    #[track_caller]
    pub fn join<T>(&mut self, task: Task<T>) -> T {
        let began = self.now;
        while !self.is_done(&task) {
            assert!(self.now - began < ms(60_000), "a task hangs");
            self.step();
        }
        task.output.take().expect("its process is still there")
    }

    /// Starts a task, and runs the world until it ends.
    #[track_caller]
    pub fn block_on<T: 'static>(
        &mut self,
        host: usize,
        work: impl AsyncFnOnce(SimCaller) -> T + 'static,
    ) -> T {
        let task = self.spawn(host, work);
        self.join(task)
    }

    pub(crate) fn schedule_woken(&mut self) {
        let woken = mem::take(&mut *self.tasks.woken.lock());
        for task in woken {
            let delay = Duration::from_micros(self.rng.u64(..100));
            self.schedule(delay, Event::Poll(task));
        }
    }

    pub(crate) fn poll_task(&mut self, id: usize) {
        let Some(mut task) = self.take_task(id, Event::Poll) else { return };
        let (host, mut is_pending) = (task.host, false);
        let runtime = self.process(host).runtime.clone();
        self.drive(host, |_, _| {
            let mut cx = Context::from_waker(&task.waker);
            is_pending = task.future.as_mut().poll(&mut cx).is_pending();
        });
        runtime.sleep.take().into_iter().for_each(|sleep| self.schedule(sleep, Event::Poll(id)));
        if is_pending && self.is_up(host) {
            self.tasks.running.insert(id, task);
        }
    }

    /// Drops a task wherever it has got to.
    pub fn cancel<T>(&mut self, task: Task<T>) {
        self.cancel_task(task.id);
    }

    pub(crate) fn cancel_task(&mut self, id: usize) {
        if let Some(task) = self.take_task(id, Event::Cancel) {
            self.drive(task.host, |_, _| drop(task));
        }
    }

    /// The task, unless its process is paused. Then `again` happens after the pause.
    fn take_task(&mut self, id: usize, again: fn(usize) -> Event) -> Option<Running> {
        let host = self.tasks.running.get(&id)?.host;
        if !self.is_running(host) {
            self.schedule(self.process(host).paused_until - self.now, again(id));
            return None;
        }
        self.tasks.running.remove(&id)
    }

    /// Drops the tasks of a process that ends.
    pub(crate) fn end_tasks(&mut self, host: usize) {
        let runtime = &self.process(host).runtime;
        runtime.has_ended.set(true);
        runtime.now.set((self.now, self.hosts[host].clock(self.now)));
        self.tasks.running.retain(|_, task| task.host != host);
    }
}
