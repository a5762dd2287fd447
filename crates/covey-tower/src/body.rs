//! A body that is held in memory, up to a limit.

use std::fmt;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

/// The body of a layer's response: its own answer, or all that the inner service's `B` gives.
pub struct ResponseBody<B: Body> {
    read: Bytes,
    /// What stopped the reading: trailers, an error, or data past the limit.
    next: Option<Box<Polled<B>>>,
    rest: Option<Pin<Box<B>>>,
}

type Polled<B> = Result<Frame<Bytes>, <B as Body>::Error>;

impl<B: Body> ResponseBody<B> {
    pub(crate) fn full(bytes: impl Into<Bytes>) -> Self {
        Self { read: bytes.into(), next: None, rest: None }
    }

    pub(crate) fn unread(body: B) -> Self {
        Self { read: Bytes::new(), next: None, rest: Some(Box::pin(body)) }
    }

    /// Its bytes, if they have all been read and nothing else follows them.
    pub(crate) fn whole(&self) -> Option<Bytes> {
        self.rest.is_none().then(|| self.read.clone())
    }

    /// Whether it was an error or trailers that stopped the reading, and not the limit.
    pub(crate) fn is_irregular(&self) -> bool {
        self.next.as_deref().is_some_and(|next| !next.as_ref().is_ok_and(Frame::is_data))
    }
}

impl<B: Body<Data = Bytes>> ResponseBody<B> {
    /// Reads up to `limit` bytes. Nothing is lost if there are more.
    pub(crate) async fn read(body: B, limit: usize) -> Self {
        if body.size_hint().lower() > limit as u64 {
            return Self::unread(body);
        }
        let (mut body, mut read) = (Box::pin(body), Vec::new());
        while let Some(polled) = std::future::poll_fn(|cx| body.as_mut().poll_frame(cx)).await {
            match polled.as_ref().ok().and_then(Frame::data_ref) {
                Some(data) if data.len() <= limit - read.len() => read.extend_from_slice(data),
                _ => {
                    return Self { read: read.into(), next: Some(polled.into()), rest: Some(body) };
                }
            }
        }
        Self::full(read)
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Polled<B>>> {
        if !self.read.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.read)))));
        }
        match (self.next.take(), &mut self.rest) {
            (None, Some(rest)) => rest.as_mut().poll_frame(cx),
            (next, _) => Poll::Ready(next.map(|next| *next)),
        }
    }

    fn is_end_stream(&self) -> bool {
        self.read.is_empty() && self.next.is_none() && self.rest.iter().all(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            None => SizeHint::with_exact(self.read.len() as u64),
            Some(rest) if self.read.is_empty() && self.next.is_none() => rest.size_hint(),
            Some(_) => SizeHint::new(),
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
