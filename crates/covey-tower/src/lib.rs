#![doc = include_str!("../README.md")]

mod body;
mod idempotency;
mod problem;
mod rate_limit;
mod service;
#[cfg(feature = "sessions")]
mod sessions;

pub use crate::body::ResponseBody;
pub use crate::idempotency::record::StoredResponse;
pub use crate::idempotency::{Idempotency, IdempotencyLayer};
pub use crate::rate_limit::{RateLimit, RateLimitLayer};
#[cfg(feature = "sessions")]
pub use crate::sessions::SessionStore;
