//! Plain values and counters.

use bytes::Bytes;

use super::Stop;
use super::draft::{Held, Operand};
use super::float::Float;
use crate::protocol::call::reply::{Content, Found, Skip};
use crate::protocol::call::step::{Life, Query};
use crate::protocol::class::Class;
use crate::protocol::limits::fits;
use crate::store::Entry;
use crate::time::Instant;

pub(super) fn value(it: &Operand) -> Result<Option<Bytes>, Skip> {
    match &it.staged.held {
        Held::Stored => it.stored.map(|entry| entry.value().ok_or(Skip::WrongKind)).transpose(),
        Held::Nothing => Ok(None),
        Held::Plain(value, _) => Ok(Some(value.clone())),
        Held::Collection(_) => Err(Skip::WrongKind),
    }
}

pub(super) fn read(it: &Operand, query: &Query) -> Content {
    let len = match &it.staged.held {
        Held::Plain(value, _) => value.len(),
        _ => it.stored.map_or(0, Entry::value_len),
    };
    let value = matches!(query, Query::Value).then(|| value(it).ok()?).flatten();
    Content::Plain { len: len as u64, value }
}

pub(super) fn put(
    it: &mut Operand,
    now: Instant,
    value: Bytes,
    life: Life,
    (stateful, pinned): (bool, bool),
) {
    let class = if pinned { Class::Protected } else { Class::of(stateful, value.len()) };
    it.replace(now, Held::Plain(value, class), life);
}

/// Stores what was made of the old value. An entry keeps its protection, and `life` is for a new one.
fn revise(it: &mut Operand, now: Instant, value: Bytes, life: Life) {
    let class = match it.staged.held {
        Held::Stored => it.stored.map(Entry::class),
        Held::Plain(_, class) => Some(class),
        _ => None,
    };
    let life = if class.is_some() { Life::KEEP } else { life };
    put(it, now, value, life, (true, class == Some(Class::Protected)));
}

pub(super) fn incr(it: &mut Operand, now: Instant, by: i64, life: Life) -> Result<i64, Skip> {
    let (sum, digits) = add(value(it)?.as_deref(), by)?;
    revise(it, now, digits, life);
    Ok(sum)
}

/// The sum, and its digits. Only a number's one plain spelling counts, as in Redis: no sign but `-`,
/// and no leading zero.
pub(super) fn add(old: Option<&[u8]>, by: i64) -> Result<(i64, Bytes), Skip> {
    let parse = |digits: &[u8]| {
        let number: i64 = str::from_utf8(digits).ok()?.parse().ok()?;
        (itoa::Buffer::new().format(number).as_bytes() == digits).then_some(number)
    };
    let old = old.map_or(Some(0), parse).ok_or(Skip::NotAnInteger)?;
    let sum = old.checked_add(by).ok_or(Skip::Overflow)?;
    Ok((sum, Bytes::copy_from_slice(itoa::Buffer::new().format(sum).as_bytes())))
}

pub(super) fn add_float(it: &mut Operand, now: Instant, by: &[u8]) -> Result<Box<Found>, Skip> {
    let sum = Float::add(value(it)?.as_deref(), by)?;
    revise(it, now, sum.clone(), Life::default());
    Ok(as_found(sum))
}

pub(super) fn as_found(value: Bytes) -> Box<Found> {
    Found::bare(Content::Plain { len: value.len() as u64, value: Some(value) })
}

/// Tells the new length.
pub(super) fn splice(
    it: &mut Operand,
    now: Instant,
    offset: Option<u64>,
    part: &[u8],
    max_value: u64,
) -> Result<i64, Stop> {
    let old = value(it)?.unwrap_or_default();
    let start = offset.map_or(old.len(), |offset| offset.try_into().unwrap_or(usize::MAX));
    let end = start.saturating_add(part.len());
    fits(end, max_value, "max_value")?;
    let mut new = Vec::from(old);
    new.resize(new.len().max(end), 0);
    new[start..end].copy_from_slice(part);
    let len = new.len() as i64;
    revise(it, now, new.into(), Life::default());
    Ok(len)
}
