//! Writing the pushes that wait for a client, whatever else its connection is waiting for.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::timeout;

use super::flow::MAX_UNSENT;
use super::socket::{DROPPED, Socket, flush};
use crate::redis::push::mailbox::{Mailbox, Push};
use crate::redis::resp::value::Protocol;

/// How long a client may keep an invalidation from its socket. A write waits for that meanwhile.
const PATIENCE: Duration = Duration::from_millis(250);

/// A connection's pushes, and what decides their encoding. Every connection has one, since any
/// may be named in another's `REDIRECT`.
pub(super) struct Mail {
    pub(super) mailbox: Arc<Mailbox>,
    pub(super) protocol: Protocol,
    pub(super) is_subscribed: bool,
}

impl Mail {
    /// Waits until there is a push to write, to a connection that has `unsent` bytes.
    pub(super) async fn arrival(&self, unsent: usize) {
        self.mailbox.wait(unsent >= MAX_UNSENT).await;
    }
}

impl<R: AsyncRead + Unpin, W: AsyncWrite + Unpin> Socket<R, W> {
    /// Adds pushes to the output while that has less than `most` bytes, and each `may_go`. Returns the
    /// urgent ones.
    fn collect(&mut self, most: usize, mut may_go: impl FnMut(&Push) -> bool) -> Vec<Arc<Push>> {
        let (mail, mut urgent) = (&self.mail, Vec::new());
        while let Some(push) = mail.mailbox.take(self.output.len() >= most, &mut may_go) {
            // A flush of every partition is one flush.
            if !(push.is_a_flush()
                && urgent.last().is_some_and(|last: &Arc<Push>| last.is_a_flush()))
            {
                push.show(mail.protocol, mail.is_subscribed, |it| {
                    it.encode(mail.protocol, &mut self.output)
                });
            }
            urgent.extend(push.is_urgent().then_some(push));
        }
        urgent
    }

    /// Adds the pushes that wait to the output, up to `most` bytes. † If a write waits for one, it is on
    /// the socket before it is dropped.
    pub(super) async fn deliver(&mut self, most: usize) -> io::Result<()> {
        self.deliver_while(most, |_| true).await
    }

    async fn deliver_while(
        &mut self,
        most: usize,
        may_go: impl FnMut(&Push) -> bool,
    ) -> io::Result<()> {
        let urgent = self.collect(most, may_go);
        if !urgent.is_empty() {
            let why = "it tracks keys, and has not read its invalidations";
            timeout(PATIENCE, self.send_all())
                .await
                .map_err(|_| io::Error::new(DROPPED, why))??;
        }
        Ok(())
    }

    /// Waits for `work`, which may itself be waiting for this client's invalidation.
    pub(super) async fn during<T>(&mut self, work: impl Future<Output = T>) -> io::Result<T> {
        let mut work = pin!(work);
        if self.mail.is_subscribed {
            return Box::pin(self.relay_during(work, |_| true)).await;
        }
        loop {
            tokio::select! {
                biased;
                result = &mut work => return Ok(result),
                () = self.mail.arrival(MAX_UNSENT) => Box::pin(self.deliver(0)).await?,
            }
        }
    }

    /// Waits for `work`, and meanwhile sends a subscriber its pushes, up to the first that may not go.
    /// Otherwise they would pile up, and it would be taken for a slow reader.
    pub(super) async fn relay_during<T>(
        &mut self,
        work: impl Future<Output = T>,
        may_go: impl Fn(&Push) -> bool,
    ) -> io::Result<T> {
        let (mut work, mut flows, mut has_unsent) = (pin!(work), true, true);
        loop {
            let Self { writer, output, mail, .. } = self;
            let unsent = output.len();
            tokio::select! {
                biased;
                result = &mut work => return Ok(result),
                () = mail.arrival(unsent), if flows => {
                    let passes = |push: &Push| {
                        flows = may_go(push);
                        flows
                    };
                    self.deliver_while(MAX_UNSENT, passes).await?;
                    has_unsent = true;
                }
                sent = flush(writer, output), if has_unsent => has_unsent = sent.map(|()| false)?,
            }
        }
    }
}
