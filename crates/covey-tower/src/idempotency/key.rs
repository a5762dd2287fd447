//! The `Idempotency-Key` header.

use http::HeaderMap;

pub(super) const HEADER: &str = "idempotency-key";

const MAX_LENGTH: usize = 255;

/// The key, if there is exactly one and it is well formed. The draft wants it quoted and most clients
/// send it bare, so both mean the same key.
pub(super) fn parse(headers: &HeaderMap) -> Option<&str> {
    let mut values = headers.get_all(HEADER).iter();
    let text = values.next().filter(|_| values.next().is_none())?.to_str().ok()?;
    let key = text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text);
    ((1..=MAX_LENGTH).contains(&key.len()) && !key.contains(['"', '\\', '\t'])).then_some(key)
}
