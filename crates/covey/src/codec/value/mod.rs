//! From a caller's value to the bytes that are stored, and back.

mod packed;
mod plain;
#[cfg(test)]
mod tests;

use std::any::{Any, TypeId};
use std::mem::take;
use std::sync::Arc;

use bytes::Bytes;
use covey_core::Error;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use packed::pack;
pub use packed::unpack;

/// What a cache can hold: any type that serde can write and read back.
///
/// Text and bytes are stored as they are and integers as their digits, so Rust, the command line
/// and Redis clients agree. Anything else is MessagePack with field names, so a struct can gain an
/// optional field while older code still runs.
pub trait Value: Serialize + DeserializeOwned + Send + Sync + 'static {}

impl<V: Serialize + DeserializeOwned + Send + Sync + 'static> Value for V {}

/// What can be stored in a cache of `V`: a `V`, a `str` for a `String`, or a slice for bytes.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a value of a cache of `{V}`")]
pub trait AsValue<V> {
    /// The value as it is stored.
    #[doc(hidden)]
    fn encode(&self) -> Result<Bytes, Error>;
}

impl<V: Value> AsValue<V> for V {
    fn encode(&self) -> Result<Bytes, Error> {
        let any: &dyn Any = self;
        if let Some(bytes) = any.downcast_ref::<Bytes>() {
            Ok(bytes.clone())
        } else if let Some(bytes) = as_slice(any) {
            Ok(Bytes::copy_from_slice(bytes))
        } else if plain::is_plain::<V>() {
            plain::encode(self)
        } else {
            pack(self)
        }
    }
}

impl<V: Value> AsValue<V> for &V {
    fn encode(&self) -> Result<Bytes, Error> {
        <V as AsValue<V>>::encode(self)
    }
}

macro_rules! stored_as_they_are {
    ($($given:ty => $value:ty),*) => {$(
        impl AsValue<$value> for $given {
            fn encode(&self) -> Result<Bytes, Error> {
                Ok(Bytes::copy_from_slice(self.as_ref()))
            }
        }
    )*};
}

stored_as_they_are!(str => String, &str => String, str => Box<str>, str => Arc<str>);
stored_as_they_are!([u8] => Vec<u8>, &[u8] => Vec<u8>, [u8] => Bytes, &[u8] => Bytes);

/// Serde shows these as lists of numbers, so they are told by their types.
fn as_slice(value: &dyn Any) -> Option<&[u8]> {
    (value.downcast_ref::<Vec<u8>>().map(AsRef::as_ref))
        .or_else(|| value.downcast_ref::<Box<[u8]>>().map(AsRef::as_ref))
        .or_else(|| value.downcast_ref::<Arc<[u8]>>().map(AsRef::as_ref))
}

/// Reads a stored value, or says why it is not a `V`. Text and bytes take over its buffer if
/// nothing shares that.
pub(crate) fn decode<V: Value>(mut stored: Bytes) -> Result<V, String> {
    let bytes = (if_same_type(|| take(&mut stored)))
        .or_else(|| if_same_type(|| Vec::from(take(&mut stored))))
        .or_else(|| if_same_type(|| Box::<[u8]>::from(&stored[..])))
        .or_else(|| if_same_type(|| Arc::<[u8]>::from(&stored[..])));
    match bytes {
        Some(value) => Ok(value),
        None if plain::is_plain::<V>() => plain::decode(stored).map_err(without_the_value),
        None => unpack(&stored).map_err(without_the_value),
    }
}

/// Serde quotes what it found, which may be a secret. This keeps only what was expected.
fn without_the_value(cause: String) -> String {
    let quoting = ["invalid type", "invalid value", "unknown variant", "unknown field"];
    match (quoting.iter().find(|kind| cause.starts_with(**kind)), cause.rsplit_once(", expected "))
    {
        (Some(kind), Some((_, expected))) => format!("{kind}, expected {expected}"),
        (Some(kind), None) => kind.to_string(),
        (None, _) => cause,
    }
}

/// What `make` returns, if `T` is `V`.
fn if_same_type<V: 'static, T: 'static>(make: impl FnOnce() -> T) -> Option<V> {
    let mut made = (TypeId::of::<T>() == TypeId::of::<V>()).then(make);
    (&mut made as &mut dyn Any).downcast_mut::<Option<V>>()?.take()
}
