//! Spells a key as fields joined by colons.
//!
//! Given the key's type, the text can be read back in only one way: a field never holds a bare
//! colon, a variant's name comes before its fields, and a vector's length before its items.

use std::any::type_name;
use std::collections::{btree_set, vec_deque};
use std::fmt::Display;

use covey_core::Error;
use serde::ser::{self, Impossible};
use serde::{Serialize, Serializer};

/// What a key turned out to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Shape {
    /// One text or byte string, written as it is.
    Plain,
    /// One integer.
    Number,
    /// Escaped fields.
    Fields,
}

/// Appends `key` to `out`.
pub(crate) fn write(key: &(impl Serialize + ?Sized), out: &mut Vec<u8>) -> Result<Shape, Error> {
    let mut fields = Fields { out, started: false, depth: 0, in_bytes: false, shape: Shape::Plain };
    key.serialize(&mut fields).map_err(|refusal| Error::Invalid(refusal.0))?;
    Ok(fields.shape)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Refusal(String);

impl ser::Error for Refusal {
    fn custom<T: Display>(cause: T) -> Self {
        Self(format!("the key cannot be encoded: {cause}"))
    }
}

fn refuse<T>(what: &str) -> Result<T, Refusal> {
    Err(Refusal(format!("a key cannot hold {what}, because equal keys must encode alike")))
}

type Done = Result<(), Refusal>;

struct Fields<'a> {
    out: &'a mut Vec<u8>,
    /// Whether a field has been written, so that the next needs a colon.
    started: bool,
    depth: usize,
    /// Whether each `u8` is the next byte of the current field, and not a number.
    in_bytes: bool,
    shape: Shape,
}

impl Fields<'_> {
    fn field(&mut self, bytes: &[u8]) -> Done {
        if std::mem::replace(&mut self.started, true) {
            self.out.push(b':');
        }
        self.extend(bytes)
    }

    /// Braces are escaped too, or one in a field would be a `{tag}` and crowd keys into one slot.
    fn extend(&mut self, mut bytes: &[u8]) -> Done {
        while self.shape == Shape::Fields
            && let Some(at) = bytes.iter().position(|byte| b"%:{}".contains(byte))
        {
            self.out.extend_from_slice(&bytes[..at]);
            self.out.extend_from_slice(match bytes[at] {
                b'%' => b"%25",
                b':' => b"%3A",
                b'{' => b"%7B",
                _ => b"%7D",
            });
            bytes = &bytes[at + 1..];
        }
        self.out.extend_from_slice(bytes);
        Ok(())
    }

    fn number(&mut self, number: impl itoa::Integer) -> Done {
        if self.shape == Shape::Plain {
            self.shape = Shape::Number;
        }
        self.field(itoa::Buffer::new().format(number).as_bytes())
    }

    fn variant(&mut self, name: &str) -> Done {
        self.shape = Shape::Fields;
        self.field(name.as_bytes())
    }

    fn open(&mut self) -> Result<&mut Self, Refusal> {
        self.shape = Shape::Fields;
        self.depth += 1;
        Ok(self)
    }

    /// Stands in for a field under `skip_serializing_if`. No escaped text is a run of `%`, and the
    /// run's length tells a skipped struct from one whose own first field is skipped.
    fn skipped(&mut self) -> Done {
        self.field(b"")?;
        self.out.extend(std::iter::repeat_n(b'%', self.depth));
        Ok(())
    }
}

/// Whether equal collections give the items of iterator `I` in one order. Serde shows a hash set
/// as a mere sequence, so only the iterator's type tells.
fn is_ordered<I>() -> bool {
    let generic = |name: &'static str| name.trim_end_matches("()>");
    [
        type_name::<std::slice::Iter<()>>(),
        type_name::<vec_deque::Iter<()>>(),
        type_name::<btree_set::Iter<()>>(),
    ]
    .into_iter()
    .any(|ordered| type_name::<I>().starts_with(generic(ordered)))
}

macro_rules! numbers {
    ($($method:ident: $integer:ty),*) => {$(
        fn $method(self, number: $integer) -> Done {
            self.number(number)
        }
    )*};
}

impl Serializer for &mut Fields<'_> {
    type Ok = ();
    type Error = Refusal;
    type SerializeSeq = Self;
    type SerializeTuple = Self;
    type SerializeTupleStruct = Self;
    type SerializeTupleVariant = Self;
    type SerializeMap = Impossible<(), Refusal>;
    type SerializeStruct = Self;
    type SerializeStructVariant = Self;

    numbers!(serialize_i8: i8, serialize_i16: i16, serialize_i32: i32, serialize_i64: i64);
    numbers!(serialize_u16: u16, serialize_u32: u32, serialize_u64: u64);
    numbers!(serialize_i128: i128, serialize_u128: u128);

    fn serialize_u8(self, byte: u8) -> Done {
        if self.in_bytes { self.extend(&[byte]) } else { self.number(byte) }
    }

    fn serialize_bool(self, flag: bool) -> Done {
        self.serialize_str(if flag { "true" } else { "false" })
    }

    fn serialize_char(self, letter: char) -> Done {
        self.serialize_str(letter.encode_utf8(&mut [0; 4]))
    }

    fn serialize_str(self, text: &str) -> Done {
        self.field(text.as_bytes())
    }

    fn serialize_bytes(self, bytes: &[u8]) -> Done {
        self.field(bytes)
    }

    fn serialize_f32(self, _: f32) -> Done {
        refuse("a float")
    }

    fn serialize_f64(self, _: f64) -> Done {
        refuse("a float")
    }

    fn serialize_map(self, _: Option<usize>) -> Result<Self::SerializeMap, Refusal> {
        refuse("a map")
    }

    fn serialize_unit(self) -> Done {
        self.field(b"")
    }

    fn serialize_unit_struct(self, _: &str) -> Done {
        self.serialize_unit()
    }

    fn serialize_none(self) -> Done {
        self.variant("None")
    }

    fn serialize_some<T: Serialize + ?Sized>(self, inner: &T) -> Done {
        self.serialize_newtype_variant("Option", 1, "Some", inner)
    }

    fn serialize_unit_variant(self, _: &str, _: u32, variant: &str) -> Done {
        self.variant(variant)
    }

    fn serialize_newtype_struct<T: Serialize + ?Sized>(self, _: &str, inner: &T) -> Done {
        inner.serialize(self)
    }

    fn serialize_newtype_variant<T: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        variant: &str,
        inner: &T,
    ) -> Done {
        self.variant(variant)?;
        inner.serialize(self)
    }

    fn collect_seq<I: IntoIterator<Item: Serialize>>(self, items: I) -> Done {
        if !is_ordered::<I::IntoIter>() {
            return refuse("a collection that has no fixed order");
        }
        let mut items = items.into_iter();
        if type_name::<I::Item>() == type_name::<&u8>() {
            self.field(b"")?;
            self.in_bytes = true;
            items.try_for_each(|byte| byte.serialize(&mut *self))?;
            self.in_bytes = false;
            return Ok(());
        }
        let fields = self.serialize_seq(Some(items.size_hint().0))?;
        items.try_for_each(|item| item.serialize(&mut *fields))?;
        ser::SerializeSeq::end(fields)
    }

    fn serialize_seq(self, len: Option<usize>) -> Result<Self, Refusal> {
        let Some(len) = len else { return refuse("a sequence of unknown length") };
        self.number(len)?;
        self.open()
    }

    fn serialize_tuple(self, _: usize) -> Result<Self, Refusal> {
        self.open()
    }

    fn serialize_tuple_struct(self, _: &str, _: usize) -> Result<Self, Refusal> {
        self.open()
    }

    fn serialize_struct(self, _: &str, _: usize) -> Result<Self, Refusal> {
        self.open()
    }

    fn serialize_tuple_variant(
        self,
        _: &str,
        _: u32,
        variant: &str,
        _: usize,
    ) -> Result<Self, Refusal> {
        self.variant(variant)?;
        self.open()
    }

    fn serialize_struct_variant(
        self,
        name: &'static str,
        index: u32,
        variant: &'static str,
        len: usize,
    ) -> Result<Self, Refusal> {
        self.serialize_tuple_variant(name, index, variant, len)
    }
}

macro_rules! compounds {
    ($($compound:ident::$next:ident($($name:ident)?);)*) => {$(
        impl ser::$compound for &mut Fields<'_> {
            type Ok = ();
            type Error = Refusal;

            fn $next<T: Serialize + ?Sized>(&mut self, $($name: &str,)? field: &T) -> Done {
                field.serialize(&mut **self)
            }

            $(fn skip_field(&mut self, $name: &str) -> Done {
                self.skipped()
            })?

            fn end(self) -> Done {
                self.depth -= 1;
                Ok(())
            }
        }
    )*};
}

compounds! {
    SerializeSeq::serialize_element();
    SerializeTuple::serialize_element();
    SerializeTupleStruct::serialize_field();
    SerializeTupleVariant::serialize_field();
    SerializeStruct::serialize_field(_name);
    SerializeStructVariant::serialize_field(_name);
}
