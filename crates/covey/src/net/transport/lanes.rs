//! The fast path: each lane of a link is one long-lived stream in each direction.
//!
//! A sender encodes into the lane's queue and wakes its writer if that sleeps. The writer takes
//! all that has gathered, so a lone message leaves at once and a crowd leaves as one batch.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Poll, Waker};
use std::time::Duration;

use bytes::Bytes;
use covey_core::{
    Inbound, Instant, LARGE, Lane, Malformed, Message, Outbound, PREFETCH_BATCH, Shards, Shrink,
    TICK, Wire,
};
use parking_lot::Mutex;
use quinn::{Connection, RecvStream};
use tokio_util::sync::CancellationToken;

use crate::process::budget::{Budget, Reservation};
use crate::process::call::Wake;
use crate::process::{clock, cork, large_calls};

/// Above this backlog a lane refuses what is only offered.
const LONG_BACKLOG: usize = large_calls::UNDER_WAY;
/// The same for replication. It is more than an owner's uncommitted writes, which would otherwise keep a
/// new replica from ever catching up.
const LONG_REPLICATION_BACKLOG: usize = 64 << 20;
/// With room for a few of the largest values on top, the backlog at which a link is given up.
const HOPELESS_BACKLOG: usize = 128 << 20;
const RESERVATION_STEP: usize = 16 << 10;
/// How many packets' worth a reader handles before it lets other tasks run.
const BATCH: usize = 16;
/// Small messages can ask for much work, so it also lets them run after this long.
const TURN: Duration = Duration::from_millis(1);

/// The sending side of a link. Clones share it.
#[derive(Clone)]
pub(crate) struct Lanes(Arc<Shared>);

struct Shared {
    queues: [Mutex<Queue>; Lane::ALL.len()],
    largest_value: Arc<AtomicU64>,
    /// What a link to a client draws on.
    budget: Option<Arc<Budget>>,
    closed: CancellationToken,
}

#[derive(Default)]
struct Queue {
    frames: Outbound,
    /// Set while the writer sleeps.
    writer: Option<Waker>,
    closed: bool,
    /// The bytes that the writer has taken and not yet written.
    taken: usize,
    reservation: Option<Reservation>,
}

impl Queue {
    /// Counts its backlog against the budget, in steps, so that small replies cost nothing.
    fn reserve(&mut self) {
        let backlog = (self.taken + self.frames.len()) / RESERVATION_STEP * RESERVATION_STEP;
        self.reservation.iter_mut().for_each(|reservation| reservation.set(backlog));
    }
}

impl Lanes {
    pub(crate) fn new(largest_value: Arc<AtomicU64>, budget: Option<&Arc<Budget>>) -> Self {
        let queue = || Queue { reservation: budget.map(Budget::reservation), ..Queue::default() };
        Self(Arc::new(Shared {
            queues: Lane::ALL.map(|_| Mutex::new(queue())),
            largest_value,
            budget: budget.cloned(),
            closed: CancellationToken::new(),
        }))
    }

    pub(crate) fn is_closed(&self) -> bool {
        self.0.closed.is_cancelled()
    }

    pub(crate) async fn closed(&self) {
        self.0.closed.cancelled().await;
    }

    /// The backlog above which a bulky reply is refused, or `None` if it is in any case.
    fn limit_for_replies(&self, tries: u16) -> Option<usize> {
        match &self.0.budget {
            Some(budget) if budget.is_spent(tries) => None,
            Some(budget) if budget.is_crowded() => Some(0),
            _ => Some(LONG_BACKLOG),
        }
    }

    /// Refuses a message past the `limit`, or else past a hopeless backlog.
    fn push(&self, message: &Message, limit: Option<usize>) -> bool {
        let largest = self.0.largest_value.load(Relaxed) as usize;
        let hopeless = HOPELESS_BACKLOG.saturating_add(largest.saturating_mul(4));
        let mut queue = self.0.queues[message.lane() as usize].lock();
        if queue.closed || queue.frames.len() > limit.unwrap_or(hopeless) {
            // Nothing may follow a message that was dropped.
            queue.closed |= limit.is_none();
            return false;
        }
        queue.frames.push(message);
        queue.reserve();
        let writer = cork::to_wake(&mut queue.writer);
        drop(queue);
        if let Some(writer) = writer {
            writer.wake();
        }
        true
    }

    /// Waits for frames. Returns false once the lane is closed and empty.
    async fn take(&self, lane: Lane, chunks: &mut Vec<Bytes>) -> bool {
        poll_fn(|cx| {
            let mut queue = self.0.queues[lane as usize].lock();
            queue.taken = queue.frames.len();
            queue.reserve();
            if !queue.frames.is_empty() {
                queue.frames.take(chunks);
                Poll::Ready(true)
            } else if queue.closed {
                Poll::Ready(false)
            } else {
                queue.writer = Some(cx.waker().clone());
                Poll::Pending
            }
        })
        .await
    }

    /// Writes one lane until it is closed and the other end has it all, or the connection is lost.
    pub(crate) async fn write(self, lane: Lane, connection: Connection) -> Option<()> {
        let mut chunks = Vec::new();
        self.take(lane, &mut chunks).await.then_some(())?;
        let mut stream = connection.open_uni().await.ok()?;
        stream.set_priority(-(lane as i32)).ok()?;
        loop {
            stream.write_all_chunks(&mut chunks).await.ok()?;
            chunks.clear();
            chunks.shrink();
            if !self.take(lane, &mut chunks).await {
                stream.finish().ok()?;
                return stream.stopped().await.ok().map(drop);
            }
        }
    }
}

impl Wire for Lanes {
    fn send(&self, message: Message) {
        if !self.push(&message, None) {
            self.close();
        }
    }

    fn offer(&self, message: Message) -> bool {
        let limit = match &message {
            Message::Response(response) => self.limit_for_replies(response.tries()),
            Message::Replication(..) => Some(LONG_REPLICATION_BACKLOG),
            _ => Some(LONG_BACKLOG),
        };
        limit.is_some() && self.push(&message, limit)
    }

    fn takes_large_reply(&self, tries: u16) -> bool {
        let backlog = self.0.queues[Lane::Bulk as usize].lock().frames.len();
        self.limit_for_replies(tries).is_some_and(|limit| backlog <= limit)
    }

    fn close(&self) {
        for queue in &self.0.queues {
            let mut queue = queue.lock();
            (queue.closed, queue.reservation) = (true, None);
            if let Some(writer) = queue.writer.take() {
                writer.wake();
            }
        }
        self.0.closed.cancel();
    }
}

/// Reads one lane to its end, and has `deliver` take its messages a batch at a time, with a time
/// that was read after they arrived. A client's large requests first wait for room in `budget`.
pub(crate) async fn read(
    mut stream: RecvStream,
    shards: &Shards<Wake>,
    budget: Option<&Arc<Budget>>,
    mut deliver: impl FnMut(Instant, &mut Vec<Message>),
) -> Result<(), Malformed> {
    let (largest_value, mut inbound) = (shards.largest_value(), Inbound::new(0));
    let mut reservation = budget.map(Budget::reservation);
    let mut chunks = [const { Bytes::new() }; BATCH];
    let mut messages = Vec::new();
    while let Ok(Some(count)) = stream.read_chunks(&mut chunks).await {
        inbound.allow(largest_value.load(Relaxed));
        let mut now = clock::now();
        for chunk in chunks[..count].iter_mut().map(std::mem::take) {
            let mut rest = &chunk[..];
            while let Some(message) = inbound.next(&mut rest)? {
                let is_slow = message.is_slow();
                messages.push(message);
                let large = reservation.as_mut().filter(|reservation| reservation.bytes() > 0);
                if large.is_some() {
                    now = until_writes_are_taken(shards).await;
                }
                if is_slow || large.is_some() || messages.len() == PREFETCH_BATCH {
                    deliver(now, &mut messages);
                    large.into_iter().for_each(|reservation| reservation.set(0));
                    if clock::now() - now > TURN {
                        tokio::task::yield_now().await;
                        now = clock::now();
                    }
                }
            }
        }
        deliver(now, &mut messages);
        // † Only the bulk lane has such frames, so no acknowledgement waits behind one.
        if let Some(reservation) = reservation.as_mut().filter(|_| inbound.awaited() > 2 * LARGE) {
            // As much again goes to QUIC's buffers, and to the copy that is stored.
            reservation.grow(2 * inbound.awaited()).await;
        }
        if count == BATCH {
            tokio::task::yield_now().await;
        }
    }
    Ok(())
}

/// A large write that is refused is sent again whole, so it is worth a short wait. Tells the time.
async fn until_writes_are_taken(shards: &Shards<Wake>) -> Instant {
    for _ in (0..100).take_while(|_| !shards.takes_writes()) {
        tokio::time::sleep(TICK).await;
    }
    clock::now()
}
