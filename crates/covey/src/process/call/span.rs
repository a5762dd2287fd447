//! The `tracing` span of a call that has to wait. It holds no key or value.

use covey_core::{Error, Op, Reply};
use tracing::{Span, field};

use crate::status::failures;

/// Boxed, so that a call is only a word larger while nobody listens.
#[derive(Debug, Default)]
pub(crate) struct CallSpan(Option<Box<Span>>);

impl CallSpan {
    /// Opens it on the caller's thread, and so inside the caller's own span.
    pub(crate) fn open(kind: &'static str) -> Self {
        let span = tracing::debug_span!(target: "covey::call", "call", kind, error = field::Empty);
        Self((!span.is_disabled()).then(|| Box::new(span)))
    }

    pub(super) fn close(&mut self, result: &Result<Reply, Error>) {
        if let (Some(span), Err(error)) = (self.0.take(), result) {
            span.record("error", failures::kind(error));
        }
    }
}

pub(crate) fn kind(op: &Op) -> &'static str {
    match op {
        Op::Get { .. } => "get",
        Op::Inspect { .. } | Op::Read(_) => "read",
        Op::Write(_) => "write",
        Op::Clear { .. } => "clear",
        Op::Count { .. } => "count",
        Op::Scan { .. } => "scan",
        Op::Revoke { .. } => "invalidate",
        _ if op.is_for_loaders() => "load",
        Op::Await { .. } | Op::AwaitTurn { .. } => "wait",
        Op::Part(_) | Op::Resolve { .. } | Op::Inquire { .. } => "transaction",
        _ => "other",
    }
}
