//! A connection's flow control: it starts a command, or reads on, only when there is room for that.

use std::io;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::caching::Reads;
use super::connection::Connection;
use super::pipeline::Task;
use super::socket::Backlog;
use crate::redis::execute::batch::Batch;
use crate::redis::execute::work::Work;
use crate::redis::resp::request::BUFFER;
use crate::redis::resp::value::Value;

/// With more unsent replies than this, a client's further commands wait.
pub(super) const MAX_UNSENT: usize = 64 * 1024;

/// The most that a connection holds, unless it has only one command in flight.
const MAX_WINDOW: usize = 4 << 20;

/// The least room for what a transaction reads.
const TRANSACTION: usize = 4 * 1024;

/// Longer than TCP waits to resend.
const PAUSE: Duration = Duration::from_millis(250);

/// What goes with a command's reply, when its turn has come.
#[derive(Default)]
pub(super) struct Sequel {
    /// A transaction with a script or a `PUBLISH`. Its messages go before the reply.
    batch: Option<Arc<Batch>>,
    /// Invalidations of these may have to follow it.
    reads: Reads,
}

impl Sequel {
    pub(super) fn new(task: &Task, reads: Reads) -> Self {
        let batch = if let Task::Batch(batch) = task { Some(batch) } else { None };
        Self { batch: batch.filter(|batch| batch.may_publish()).cloned(), reads }
    }

    fn is_empty(&self) -> bool {
        self.batch.is_none() && self.reads.is_empty()
    }
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Connection<R, W> {
    /// The bytes that it holds outside its socket.
    fn held_inside(&self) -> usize {
        self.parser.size() + self.taken + self.multi.size + self.pipeline.size()
    }

    pub(super) fn held(&self) -> usize {
        self.held_inside() + self.socket.size()
    }

    /// Waits for room for `more` bytes. It first sends all that it can, so it waits with little.
    async fn reserve(&mut self, more: usize) -> io::Result<()> {
        if !self.allowance.try_cover(self.held() + more) {
            self.send_down_to(0, false).await?;
            let held = self.held();
            self.socket.during(self.allowance.cover(held, more)).await?;
        }
        Ok(())
    }

    /// Sends the replies and waits for more input. Returns false when there will be none.
    pub(super) async fn exchange(&mut self) -> io::Result<bool> {
        self.make_room_to_read().await?;
        self.socket.deliver(MAX_UNSENT).await?;
        if mem::take(&mut self.socket.has_read_ahead) {
            return Ok(true);
        }
        let awaited = self.parser.awaited;
        if awaited > BUFFER {
            // The room for the rest of a word is given back while its sender pauses.
            match timeout(PAUSE, self.socket.exchange(awaited, usize::MAX, &self.allowance)).await {
                Ok(more) => return more,
                Err(_) => self.allowance.settle(self.held()),
            }
        }
        let most = if awaited > BUFFER { BUFFER } else { usize::MAX };
        self.socket.exchange(awaited, most, &self.allowance).await
    }

    /// Makes room for what is coming in.
    async fn make_room_to_read(&mut self) -> io::Result<()> {
        self.allowance.stop_keeping();
        let rest = self.parser.awaited.saturating_sub(self.socket.input.len());
        // A request or a transaction of many small words grows by a whole read at a time.
        let rest =
            if self.parser.size() + self.multi.size > BUFFER { rest.max(BUFFER) } else { rest };
        if self.allowance.covers(self.held() + rest) {
            self.allowance.settle(self.held() + rest);
            return Ok(());
        }
        self.reserve(rest).await
    }

    /// Reads on while commands are unfinished, if their pipeline is likely to be longer than one read
    /// and there is room to spare. Tells whether it did.
    pub(super) fn read_on(&mut self) -> bool {
        let held = self.held() + self.parser.awaited.max(BUFFER);
        let is_cut_off = self.parser.size() + self.socket.input.len() > 0;
        is_cut_off
            && !self.pipeline.is_empty()
            && self.may_hold_more(held)
            && self.socket.read_at_once(self.parser.awaited)
    }

    /// Whether it may hold this much for the sake of a further command in flight.
    fn may_hold_more(&mut self, held: usize) -> bool {
        self.allowance.covers(held)
            || (held <= MAX_WINDOW
                && !self.allowance.budget().is_crowded()
                && self.allowance.try_cover(held))
    }

    /// Starts `task` once there is room for its reply.
    pub(super) async fn submit(&mut self, task: Task, sequel: Sequel) -> io::Result<()> {
        // A transaction holds what it will write, as well as what it reads.
        let is_transaction = match &task {
            Task::Work(Work::Keyed(keyed)) => keyed.keys().len() > 1,
            task => matches!(task, Task::Batch(_)),
        };
        let written = if is_transaction { TRANSACTION + 2 * mem::take(&mut self.fresh) } else { 0 };
        let room = match self.room_now(written) {
            Some(room) => room,
            None => Box::pin(self.await_room(written)).await?,
        };
        let number = self.pipeline.numbers().end;
        match self.pipeline.push(task, room) {
            Some(reply) if sequel.is_empty() => {
                reply.encode(self.session.protocol, &mut self.socket.output)
            }
            Some(reply) => Box::pin(self.write(reply, sequel)).await?,
            None => self.sequels.extend((!sequel.is_empty()).then_some((number, sequel))),
        }
        self.drain().await
    }

    /// The room for the next command, which holds `written` bytes beside its reply, if it may start now.
    fn room_now(&mut self, written: usize) -> Option<usize> {
        let room = written + self.pipeline.next_room();
        let held = self.held() + room;
        let fits = !self.pipeline.is_full()
            && (self.may_hold_more(held)
                || (self.pipeline.is_empty() && self.allowance.try_cover(held)));
        fits.then_some(room)
    }

    async fn await_room(&mut self, written: usize) -> io::Result<usize> {
        while !self.pipeline.is_empty() {
            self.finish_oldest().await?;
            if let Some(room) = self.room_now(written) {
                return Ok(room);
            }
        }
        // Room is short, so it does not wait for more than it is known to need.
        self.reserve(written + BUFFER).await?;
        Ok(written + BUFFER)
    }

    pub(super) async fn finish_all(&mut self) -> io::Result<()> {
        self.open_gate().await?;
        while !self.pipeline.is_empty() {
            self.finish_oldest().await?;
        }
        Ok(())
    }

    async fn finish_oldest(&mut self) -> io::Result<()> {
        while let Some(room) = self.socket.during(self.pipeline.await_oldest()).await? {
            self.reserve(room).await?;
            self.allowance.keep();
            self.pipeline.retry_oldest(room);
        }
        let number = self.pipeline.numbers().start;
        let sequel = self.sequels.pop_front_if(|(of, _)| *of == number).map(|(_, sequel)| sequel);
        let Some(reply) = self.pipeline.pop() else { return Ok(()) };
        self.write(reply, sequel.unwrap_or_default()).await
    }

    async fn write(&mut self, reply: Value, Sequel { batch, reads }: Sequel) -> io::Result<()> {
        if let Some(outbox) = batch.as_ref().and_then(|batch| batch.outbox.lock().take()) {
            Box::pin(self.socket.during(outbox.send())).await?;
        }
        reply.encode(self.session.protocol, &mut self.socket.output);
        if let Some(tracking) = self.session.tracking.as_ref().filter(|_| !reads.is_empty()) {
            let all = &self.session.server.hub.tracking;
            all.check(&tracking.tracker, &reads.registered, reads.untracked);
            // † No invalidation will come for a key that a script has read without declaring it.
            if reads.has_script && batch.is_some_and(|batch| batch.has_stray_script()) {
                all.flush_client(&tracking.tracker);
            }
        }
        self.drain().await
    }

    /// Sends replies while too many wait.
    pub(super) async fn drain(&mut self) -> io::Result<()> {
        let limit = if self.session.authenticated { MAX_UNSENT } else { BUFFER / 2 };
        if self.socket.output.len() > limit {
            Box::pin(self.send_down_to(limit / 4, true)).await?;
            self.allowance.settle(self.held());
        }
        Ok(())
    }

    async fn send_down_to(&mut self, limit: usize, may_go_on: bool) -> io::Result<()> {
        // A stranger gets nothing of the budget.
        let is_known = self.session.authenticated;
        let read_ahead = if is_known { self.allowance.budget().limit() / 2 } else { 0 };
        let (backlog, other) =
            (Backlog { limit, read_ahead, may_go_on: may_go_on && is_known }, self.held_inside());
        self.socket.send_down_to(backlog, other, &mut self.allowance).await
    }
}
