//! The least that a remote call over QUIC can cost: Covey's transport settings and encryption,
//! frames batched on one stream, one thread, and no cache.
//!
//! A frame is a length and that many bytes. A read sends a key, and gets back as many bytes as the
//! last write had in its value. A write sends a key and a value, and gets back an empty frame.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;

use anyhow::{Context, Result};
use bytes::{Buf, BufMut, BytesMut};
use covey_load::Target;
use covey_load::agent::{Cache, System};
use parking_lot::Mutex;
use quinn::{Endpoint, Incoming, RecvStream, SendStream};
use tokio::io::AsyncReadExt;
use tokio::sync::{Notify, oneshot};

const KEY_SIZE: usize = 16;

pub(super) struct Echo {
    endpoint: Endpoint,
    server_name: &'static str,
    others: Vec<SocketAddr>,
    lines: Vec<Arc<Line>>,
}

impl Echo {
    pub(super) async fn start(own: SocketAddr, others: Vec<SocketAddr>) -> Result<Self> {
        let (endpoint, server_name) = covey::bare_endpoint(own)?;
        let listener = endpoint.clone();
        tokio::spawn(async move {
            while let Some(incoming) = listener.accept().await {
                tokio::spawn(answer(incoming));
            }
        });
        Ok(Self { endpoint, server_name, others, lines: Vec::new() })
    }
}

impl System for Echo {
    type Target = Lines;

    async fn open(&mut self, _: Cache) -> Result<Lines> {
        for other in self.others.drain(..) {
            let (send, receive) =
                self.endpoint.connect(other, self.server_name)?.await?.open_bi().await?;
            let line = Arc::new(Line::default());
            tokio::spawn(line.clone().write(send));
            tokio::spawn(line.clone().read(receive));
            self.lines.push(line);
        }
        Ok(Lines(self.lines.clone()))
    }
}

async fn answer(incoming: Incoming) -> Result<()> {
    let (mut send, receive) = incoming.await?.accept_bi().await?;
    let mut frames = Frames::new(receive);
    let mut replies = BytesMut::new();
    let mut value_size = 0;
    while frames.fill().await? {
        while let Some(size) = frames.next() {
            let reply = if size == KEY_SIZE { value_size } else { 0 };
            if size > KEY_SIZE {
                value_size = size - KEY_SIZE;
            }
            replies.put_u32(reply as u32);
            replies.put_bytes(b'v', reply);
        }
        send.write_chunk(replies.split().freeze()).await?;
    }
    Ok(())
}

struct Frames {
    stream: RecvStream,
    buffer: BytesMut,
}

impl Frames {
    fn new(stream: RecvStream) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// Reads all that has arrived. False at the stream's end.
    async fn fill(&mut self) -> Result<bool> {
        self.buffer.reserve(16 << 10);
        Ok(self.stream.read_buf(&mut self.buffer).await? > 0)
    }

    /// Drops the next frame if it is complete, and returns its size.
    fn next(&mut self) -> Option<usize> {
        let (head, rest) = self.buffer.split_first_chunk()?;
        let size = u32::from_be_bytes(*head) as usize;
        (rest.len() >= size).then(|| {
            self.buffer.advance(4 + size);
            size
        })
    }
}

/// The calling end of one stream. Replies come in the order of their requests.
#[derive(Default)]
struct Line {
    queue: Mutex<Queue>,
    filled: Notify,
}

#[derive(Default)]
struct Queue {
    unsent: BytesMut,
    callers: VecDeque<oneshot::Sender<usize>>,
}

impl Line {
    fn call(&self, key: &str, value: &str) -> oneshot::Receiver<usize> {
        let (caller, reply) = oneshot::channel();
        let mut queue = self.queue.lock();
        if queue.unsent.is_empty() {
            self.filled.notify_one();
        }
        queue.unsent.put_u32((key.len() + value.len()) as u32);
        queue.unsent.put_slice(key.as_bytes());
        queue.unsent.put_slice(value.as_bytes());
        queue.callers.push_back(caller);
        reply
    }

    async fn write(self: Arc<Self>, mut stream: SendStream) -> Result<()> {
        loop {
            self.filled.notified().await;
            let batch = self.queue.lock().unsent.split().freeze();
            stream.write_chunk(batch).await?;
        }
    }

    async fn read(self: Arc<Self>, stream: RecvStream) -> Result<()> {
        let mut frames = Frames::new(stream);
        while frames.fill().await.unwrap_or(false) {
            let mut queue = self.queue.lock();
            while let Some(size) = frames.next() {
                let _ = queue.callers.pop_front().context("a reply to no request")?.send(size);
            }
        }
        self.queue.lock().callers.clear();
        Ok(())
    }
}

/// A line to each other node.
pub(super) struct Lines(Vec<Arc<Line>>);

impl Lines {
    async fn call(&self, key: &str, value: &str) -> Result<usize> {
        let line = key.bytes().last().map_or(0, usize::from) % self.0.len();
        self.0[line].call(key, value).await.context("the connection is closed")
    }
}

impl Target for Lines {
    async fn get(&self, key: &String) -> Result<Option<usize>> {
        self.call(key, "").await.map(Some)
    }

    async fn put(&self, key: &String, value: &String) -> Result<()> {
        self.call(key, value).await.map(drop)
    }
}
