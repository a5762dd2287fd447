//! Takes the core's signals off the thread that keeps leases, and acts on them in their order.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use covey::raw::{Caller, Event, Invalidation, NodeId, Signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::peers::Post;
use super::{Hub, keyspace};

/// How often it looks whether the node has a quorum, and at the setting for notifications.
const LOOK_EVERY: Duration = Duration::from_millis(100);

enum Task {
    Linked(NodeId),
    Unlinked(NodeId),
    Post(NodeId, Post),
    Invalidation(Invalidation),
    Lapse,
}

/// The bytes that wait in a queue. Only messages and events need a bound: all else waits for an answer.
#[derive(Default)]
struct Backlog {
    bytes: AtomicUsize,
    has_overflowed: AtomicBool,
}

/// A queue whose items have sizes. One that does not fit is dropped, and `None` takes its place.
struct Sender<T>(UnboundedSender<(usize, Option<T>)>, Arc<Backlog>, usize);
struct Receiver<T>(UnboundedReceiver<(usize, Option<T>)>, Arc<Backlog>);

fn queue<T>(limit: usize) -> (Sender<T>, Receiver<T>) {
    let ((sender, receiver), backlog) = (unbounded_channel(), Arc::<Backlog>::default());
    (Sender(sender, backlog.clone(), limit), Receiver(receiver, backlog))
}

impl<T> Sender<T> {
    fn send(&self, size: usize, item: T) {
        let Self(sender, backlog, limit) = self;
        if size == 0 || backlog.bytes.load(Relaxed) <= *limit {
            backlog.bytes.fetch_add(size, Relaxed);
            _ = sender.send((size, Some(item)));
        } else if !backlog.has_overflowed.swap(true, Relaxed) {
            _ = sender.send((0, None));
        }
    }
}

impl<T> Receiver<T> {
    async fn next(&mut self) -> Option<T> {
        let (size, item) = self.0.recv().await.expect("the core keeps the sender");
        self.1.bytes.fetch_sub(size, Relaxed);
        self.1.has_overflowed.fetch_and(item.is_some(), Relaxed);
        item
    }
}

impl Hub {
    /// Runs for as long as the port does.
    pub(crate) async fn run(self: Arc<Self>) {
        let limit = self.raw.budget().limit() / 4;
        let ((send_task, tasks), (send_event, events)) = (queue(limit), queue(limit));
        self.raw.shards().take_signals(self.raw.id(), move |signal| {
            let (size, task) = match signal {
                Signal::Event(event) => {
                    return send_event.send(size_of::<Event>() + event.key.len(), event);
                }
                Signal::Post(from, post) => match postcard::from_bytes(&post) {
                    Ok(Post::Message(it)) => (it.size(), Task::Post(from, Post::Message(it))),
                    post => (0, Task::Post(from, post.unwrap_or(Post::Gap))),
                },
                Signal::Linked(id) => (0, Task::Linked(id)),
                Signal::Unlinked(id) => (0, Task::Unlinked(id)),
                Signal::Invalidation(invalidation) => (0, Task::Invalidation(invalidation)),
                Signal::Lapse => (0, Task::Lapse),
            };
            send_task.send(size, task);
        });
        tokio::join!(
            self.do_tasks(tasks),
            self.tell_events(events),
            self.follow_views(),
            self.look()
        );
    }

    async fn do_tasks(&self, mut tasks: Receiver<Task>) {
        loop {
            match tasks.next().await {
                None | Some(Task::Post(_, Post::Gap)) => self.state.read().own.disconnect(|_| true),
                Some(Task::Post(_, Post::Message(message))) => {
                    self.state.read().own.deliver(self.raw.budget(), &message);
                }
                Some(Task::Post(from, post)) => self.take_post(from, post),
                Some(Task::Linked(id)) => {
                    Post::Introduce.send(&self.raw, id);
                    self.take_post(id, Post::Introduce);
                }
                Some(Task::Unlinked(id)) => {
                    self.tracking.flush();
                    let mut state = self.state.write();
                    if state.peers.unlink(id) {
                        state.own.disconnect(|_| true);
                    }
                }
                Some(Task::Invalidation(invalidation)) => self.tracking.invalidate(invalidation),
                Some(Task::Lapse) => self.tracking.flush(),
            }
        }
    }

    fn take_post(&self, from: NodeId, post: Post) {
        let state = &mut *self.state.write();
        let peer = state.peers.get(from);
        match post {
            Post::Interests(all) => all.iter().for_each(|(topic, count)| peer.note(topic, *count)),
            Post::Introduce => {
                state.peers.introduce(&self.raw, from, &state.own.interests());
                if self.has_cluster_clients() {
                    Post::ClusterClient.send(&self.raw, from);
                }
            }
            Post::Round(round) => {
                peer.is_known = true;
                Post::Heard(round).send(&self.raw, from);
            }
            Post::Heard(round) => peer.heard = peer.heard.max(Some(round)),
            Post::Farewell => peer.has_left = true,
            Post::ClusterClient => self.has_cluster_clients.store(true, Relaxed),
            Post::Message(_) | Post::Gap => {}
        }
        self.changed.notify_waiters();
    }

    async fn tell_events(&self, mut events: Receiver<Event>) {
        loop {
            let event = events.next().await;
            // The setting may have changed just before it. A near copy nearly always answers.
            self.keyspace.refresh(&self.raw).await;
            let own = &self.state.read().own;
            match event.and_then(|event| self.keyspace.messages(&event)) {
                Some(all) => all.for_each(|message| _ = own.deliver(self.raw.budget(), &message)),
                None if self.keyspace.is_off() => {}
                None => own.disconnect(keyspace::may_concern),
            }
        }
    }

    async fn follow_views(&self) {
        let mut views = self.raw.views();
        loop {
            if let Some(view) = self.raw.view() {
                let state = &mut *self.state.write();
                let (gone, has_gap) = state.peers.install(self.raw.id(), view.clone());
                for message in self.sentinel.switches(&view, self.raw.id(), &gone) {
                    state.own.deliver(self.raw.budget(), &message);
                }
                if has_gap {
                    state.own.disconnect(|_| true);
                }
                self.changed.notify_waiters();
            }
            if views.recv().await.is_err() && views.is_closed() {
                return;
            }
        }
    }

    async fn look(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            if self.raw.shards().is_refusing() {
                self.state.read().own.disconnect(|_| true);
            } else if self.keyspace.has_listeners() {
                self.keyspace.refresh(&self.raw).await;
            }
        }
    }
}
