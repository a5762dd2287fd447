//! The one kind of stream that the API returns.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::stream::{self, BoxStream, Stream, StreamExt};
use tokio::sync::broadcast::Receiver;
use tokio::sync::broadcast::error::RecvError;

/// Items that arrive over time. Call [`next`](Self::next) in a loop, or use it as a [`Stream`].
#[must_use = "a feed does nothing unless it is read"]
pub struct Feed<T>(BoxStream<'static, T>);

impl<T> Feed<T> {
    pub(crate) fn new(items: impl Stream<Item = T> + Send + 'static) -> Self {
        Self(items.fuse().boxed())
    }

    /// The next item, or `None` at the end. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Option<T> {
        self.0.next().await
    }
}

impl<T> Stream for Feed<T> {
    type Item = T;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        self.0.poll_next_unpin(cx)
    }
}

impl<T> fmt::Debug for Feed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Feed").finish_non_exhaustive()
    }
}

/// What `receiver` gets, with `None` wherever it fell behind.
pub(crate) fn received<T: Clone>(receiver: Receiver<T>) -> impl Stream<Item = Option<T>> {
    stream::unfold(receiver, |mut receiver| async {
        match receiver.recv().await {
            Err(RecvError::Closed) => None,
            received => Some((received.ok(), receiver)),
        }
    })
}
