//! Text, bytes and integers, which are stored as an operator would type them.

use std::fmt::Display;
use std::str::FromStr;

use bytes::Bytes;
use covey_core::Error;
use serde::de::value::Error as Mismatch;
use serde::de::{self, DeserializeOwned, Error as _, Visitor};
use serde::{Deserializer, Serialize, forward_to_deserialize_any};

use crate::codec::key;

/// Whether `V` asks a decoder for text, bytes or an integer.
///
/// The type decides, and never the value: an untagged enum that holds the text `"1"` must not come
/// back as the number.
pub(super) fn is_plain<V: DeserializeOwned>() -> bool {
    matches!(V::deserialize(TypeProbe), Err(Asked::Plain))
}

/// A plain value is spelt as a plain key is.
pub(super) fn encode(value: &impl Serialize) -> Result<Bytes, Error> {
    let mut stored = Vec::new();
    match key::write(value, &mut stored) {
        Ok(key::Shape::Plain | key::Shape::Number) => Ok(stored.into()),
        _ => Err(Error::Invalid(
            "the value's type is read as text, bytes or an integer, and was not written as one"
                .into(),
        )),
    }
}

pub(super) fn decode<V: DeserializeOwned>(stored: Bytes) -> Result<V, String> {
    V::deserialize(Plain(stored)).map_err(|cause| cause.to_string())
}

/// A decoder that only finds out what it is asked for.
struct TypeProbe;

#[derive(Debug, thiserror::Error)]
#[error("the type was only probed")]
enum Asked {
    Plain,
    Other,
}

impl de::Error for Asked {
    fn custom<T: Display>(_: T) -> Self {
        Self::Other
    }
}

struct Plain(Bytes);

impl Plain {
    fn text(&self) -> Result<&str, Mismatch> {
        str::from_utf8(&self.0).map_err(Mismatch::custom)
    }

    fn into_text(self) -> Result<String, Mismatch> {
        String::from_utf8(self.0.into()).map_err(Mismatch::custom)
    }

    fn integer<T: FromStr<Err: Display>>(&self) -> Result<T, Mismatch> {
        self.text()?.parse().map_err(Mismatch::custom)
    }
}

/// Both decoders come from one list, so they agree on what is plain.
macro_rules! plain_types {
    ($($method:ident => $visit:ident($plain:ident => $read:expr),)*) => {
        plain_types!(@decoder TypeProbe, Asked, Asked::Other, $(
            fn $method<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Asked> {
                Err(Asked::Plain)
            }
        )*);
        plain_types!(@decoder Plain, Mismatch, Mismatch::custom("it is not plain"), $(
            fn $method<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Mismatch> {
                let $plain = self;
                visitor.$visit($read)
            }
        )*);
    };
    (@decoder $decoder:ty, $error:ty, $otherwise:expr, $($method:item)*) => {
        impl<'de> Deserializer<'de> for $decoder {
            type Error = $error;

            $($method)*

            fn deserialize_newtype_struct<V: Visitor<'de>>(
                self,
                _: &str,
                visitor: V,
            ) -> Result<V::Value, $error> {
                visitor.visit_newtype_struct(self)
            }

            fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, $error> {
                Err($otherwise)
            }

            forward_to_deserialize_any! {
                bool f32 f64 option unit unit_struct seq tuple tuple_struct map struct enum
                identifier ignored_any
            }
        }
    };
}

plain_types! {
    deserialize_char => visit_str(plain => plain.text()?),
    deserialize_str => visit_str(plain => plain.text()?),
    deserialize_string => visit_string(plain => plain.into_text()?),
    deserialize_bytes => visit_bytes(plain => &plain.0),
    deserialize_byte_buf => visit_byte_buf(plain => plain.0.into()),
    deserialize_i8 => visit_i8(plain => plain.integer()?),
    deserialize_i16 => visit_i16(plain => plain.integer()?),
    deserialize_i32 => visit_i32(plain => plain.integer()?),
    deserialize_i64 => visit_i64(plain => plain.integer()?),
    deserialize_i128 => visit_i128(plain => plain.integer()?),
    deserialize_u8 => visit_u8(plain => plain.integer()?),
    deserialize_u16 => visit_u16(plain => plain.integer()?),
    deserialize_u32 => visit_u32(plain => plain.integer()?),
    deserialize_u64 => visit_u64(plain => plain.integer()?),
    deserialize_u128 => visit_u128(plain => plain.integer()?),
}
