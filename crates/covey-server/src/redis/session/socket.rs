//! A client's bytes in both directions.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures_util::FutureExt as _;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{sleep, timeout};

use super::allowance::Allowance;
use super::flow::MAX_UNSENT;
use super::mail::Mail;
use crate::redis::push::mailbox::Mailbox;
use crate::redis::resp::output::Output;
use crate::redis::resp::request::BUFFER;

/// A client that reads nothing for this long may be writing a whole pipeline first.
const BLOCKED: Duration = Duration::from_millis(50);

/// How long a client may stand still while it holds room that is needed.
const STALL: Duration = Duration::from_secs(10);

/// The kind of error by which the port itself ends a connection, and which the log tells of.
pub(crate) const DROPPED: io::ErrorKind = io::ErrorKind::QuotaExceeded;

pub(crate) struct Socket<R, W> {
    reader: R,
    pub(super) writer: W,
    pub(crate) input: BytesMut,
    pub(crate) output: Output,
    pub(super) mail: Mail,
    /// Whether the client has stopped reading, and whether the input has grown since.
    is_blocked: bool,
    has_grown: bool,
    /// Whether input has come while it was sending, and may not have been parsed.
    pub(super) has_read_ahead: bool,
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Socket<R, W> {
    pub(crate) fn new(reader: R, writer: W, mailbox: Arc<Mailbox>) -> Self {
        let (input, output, protocol, is_blocked, has_grown, has_read_ahead) = Default::default();
        let mail = Mail { mailbox, protocol, is_subscribed: false };
        Self { reader, writer, input, output, mail, is_blocked, has_grown, has_read_ahead }
    }

    /// The bytes that it holds.
    pub(crate) fn size(&self) -> usize {
        self.input.len() + self.output.len()
    }

    /// Makes room to read, when the input must be `awaited` bytes long to be of use.
    fn make_room(&mut self, awaited: usize) {
        let input = &mut self.input;
        if (awaited > BUFFER && awaited > input.capacity()) || std::mem::take(&mut self.has_grown) {
            let mut fresh = BytesMut::with_capacity(awaited.max(input.len() + 1));
            fresh.extend_from_slice(input);
            *input = fresh;
        }
        if awaited <= BUFFER && input.capacity() - input.len() < 1024 {
            input.reserve(BUFFER);
        }
    }

    /// Reads what has arrived already, and tells whether there was any.
    pub(crate) fn read_at_once(&mut self, awaited: usize) -> bool {
        self.make_room(awaited);
        // The next wait meets the end or the error again.
        matches!(self.reader.read_buf(&mut self.input).now_or_never(), Some(Ok(1..)))
    }

    /// Sends the replies and waits for up to `most` bytes of input. Returns false when there will be none.
    pub(crate) async fn exchange(
        &mut self,
        awaited: usize,
        most: usize,
        allowance: &Allowance,
    ) -> io::Result<bool> {
        self.make_room(awaited);
        let Self { reader, writer, input, output, is_blocked, mail, .. } = self;
        let mut reader = reader.take(most as u64);
        let send = async {
            let has_sent = !output.is_empty();
            flush(writer, output).await?;
            *is_blocked = false;
            // Its caller has room to give back.
            if !(has_sent && allowance.is_drawn()) {
                mail.arrival(0).await;
            }
            Ok(true)
        };
        tokio::select! {
            biased;
            sent = send => sent,
            read = reader.read_buf(input) => Ok(read? > 0),
            () = mail.arrival(MAX_UNSENT) => Ok(true),
            stalled = until_in_the_way(allowance), if allowance.is_drawn() => Err(stalled),
        }
    }

    /// Sends until at most `limit` bytes are left. The connection holds `other` bytes beside these.
    ///
    /// Many clients write a whole pipeline before they read any of it. So while one reads nothing,
    /// up to `read_ahead` bytes are read. If it `may_go_on`, this then returns as soon as there are
    /// more of those than of replies, since whichever is smaller is the one to keep.
    pub(crate) async fn send_down_to(
        &mut self,
        Backlog { limit, read_ahead, may_go_on }: Backlog,
        other: usize,
        allowance: &mut Allowance,
    ) -> io::Result<()> {
        let mut has_ended = false;
        while self.output.len() > limit {
            if self.is_blocked && may_go_on && self.output.len() <= self.input.len() {
                return Ok(());
            }
            allowance.settle(other + self.size());
            let reads = self.is_blocked
                && !has_ended
                && self.input.len() < read_ahead
                && allowance.try_cover(other + self.size() + BUFFER);
            let Self { reader, writer, input, output, is_blocked, has_grown, has_read_ahead, mail } =
                self;
            input.reserve(if reads { BUFFER } else { 0 });
            let mut reader = reader.take(BUFFER as u64);
            tokio::select! {
                biased;
                sent = send_some(writer, output) => *is_blocked = sent.map(|()| false)?,
                read = reader.read_buf(input), if reads => {
                    (has_ended, *has_grown, *has_read_ahead) = (read? == 0, true, true)
                }
                () = mail.arrival(MAX_UNSENT) => Box::pin(self.deliver(0)).await?,
                () = sleep(BLOCKED), if !*is_blocked => *is_blocked = true,
                () = sleep(STALL), if !reads => return Err(stalled(allowance)),
                stalled = until_in_the_way(allowance) => return Err(stalled),
            }
        }
        timeout(STALL, self.writer.flush()).await?
    }

    pub(super) async fn send_all(&mut self) -> io::Result<()> {
        while !self.output.is_empty() {
            timeout(STALL, send_some(&mut self.writer, &mut self.output)).await??;
        }
        timeout(STALL, self.writer.flush()).await?
    }

    /// Sends what is left and closes.
    pub(crate) async fn close(mut self) -> io::Result<()> {
        self.send_all().await?;
        timeout(STALL, self.writer.shutdown()).await??;
        // Closing with unread input resets the connection, and the last reply would be lost.
        let mut sink = tokio::io::sink();
        timeout(Duration::from_secs(1), tokio::io::copy(&mut self.reader, &mut sink)).await??;
        Ok(())
    }
}

/// For [`Socket::send_down_to`].
pub(crate) struct Backlog {
    pub(crate) limit: usize,
    pub(crate) read_ahead: usize,
    pub(crate) may_go_on: bool,
}

async fn until_in_the_way(allowance: &Allowance) -> io::Error {
    sleep(STALL).await;
    while !allowance.is_in_the_way() {
        sleep(STALL / 10).await;
    }
    stalled(allowance)
}

fn stalled(allowance: &Allowance) -> io::Error {
    let why = format!(
        "it neither read its replies nor finished its request for 10 s, and requests and replies in \
         flight may take {} bytes, which follows from `node.memory`",
        allowance.budget().limit()
    );
    io::Error::new(DROPPED, why)
}

pub(super) async fn flush(
    writer: &mut (impl AsyncWrite + Unpin),
    output: &mut Output,
) -> io::Result<()> {
    while !output.is_empty() {
        send_some(writer, output).await?;
    }
    writer.flush().await
}

async fn send_some(writer: &mut (impl AsyncWrite + Unpin), output: &mut Output) -> io::Result<()> {
    let sent = match output.whole() {
        // It costs the kernel less than a vectored write.
        Some(whole) => writer.write(whole).await?,
        None => writer.write_vectored(&output.pieces()).await?,
    };
    output.advance(sent);
    if sent == 0 { Err(io::ErrorKind::WriteZero.into()) } else { Ok(()) }
}
