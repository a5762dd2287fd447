//! Keeps large values out of the serializer, so that they cross a node without being copied.
//!
//! Serde can only copy bytes. A field marked `#[serde(with = "attachment")]` is therefore set aside
//! when it is large, and the frame codec sends it as an attachment of its own.

use std::cell::RefCell;
use std::collections::VecDeque;

use bytes::Bytes;
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// Below this, a copy into the batch is cheaper than a buffer of its own.
pub(crate) const ATTACH_FROM: usize = 16 * 1024;

thread_local! {
    /// The attachments of the message that this thread is encoding or decoding.
    pub(crate) static ATTACHED: RefCell<VecDeque<Bytes>> = const { RefCell::new(VecDeque::new()) };
}

pub(crate) fn serialize<S: Serializer>(value: &Bytes, to: S) -> Result<S::Ok, S::Error> {
    if value.len() < ATTACH_FROM {
        return to.serialize_some(value);
    }
    ATTACHED.with_borrow_mut(|attached| attached.push_back(value.clone()));
    None::<Bytes>.serialize(to)
}

pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Bytes, D::Error> {
    Option::<Bytes>::deserialize(from)?
        .or_else(|| ATTACHED.with_borrow_mut(VecDeque::pop_front))
        .ok_or_else(|| D::Error::custom("an attachment is missing"))
}

/// The same, for an optional value.
pub(crate) mod optional {
    use super::{Bytes, Deserialize, Deserializer, Serialize, Serializer};

    #[derive(Serialize, Deserialize)]
    struct Blob(#[serde(with = "super")] Bytes);

    pub(crate) fn serialize<S: Serializer>(
        value: &Option<Bytes>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        value.clone().map(Blob).serialize(to)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(
        from: D,
    ) -> Result<Option<Bytes>, D::Error> {
        Ok(Option::<Blob>::deserialize(from)?.map(|blob| blob.0))
    }
}
