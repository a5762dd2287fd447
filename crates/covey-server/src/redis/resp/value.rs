//! What a command replies, and how RESP2 and RESP3 write it.

use std::borrow::Cow;

use bytes::{BufMut, Bytes, BytesMut};
use serde::{Deserialize, Serialize};

use super::output::Output;

/// The most bytes that one reply may hold.
pub(crate) const MAX_REPLY: usize = 512 << 20;

/// The protocol that a client chose with `HELLO`.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Protocol {
    #[default]
    Resp2 = 2,
    Resp3 = 3,
}

/// A reply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Value {
    Nil,
    /// A missing array, which RESP2 tells from a missing string.
    NilArray,
    Status(Cow<'static, str>),
    /// Starts with a code, such as `ERR`.
    Error(Cow<'static, str>),
    /// 1 or 0 in RESP2. Commands answer yes or no with an `Integer` in both protocols.
    Boolean(bool),
    Integer(i64),
    /// A string in RESP2.
    Double(f64),
    /// Digits. A string in RESP2.
    BigNumber(String),
    Bulk(Bytes),
    /// Lines for people to read.
    Text(String),
    /// Text in a format that a script names.
    Verbatim([u8; 3], Bytes),
    Array(Vec<Value>),
    Set(Vec<Value>),
    /// A message that answers no command. An array in RESP2.
    Push(Vec<Value>),
    Map(Vec<(Value, Value)>),
    /// Flat in RESP2, like a map, but an array of pairs in RESP3.
    Pairs(Vec<(Value, Value)>),
}

impl Value {
    pub(crate) const OK: Self = Self::status("OK");

    pub(crate) const fn status(text: &'static str) -> Self {
        Self::Status(Cow::Borrowed(text))
    }

    pub(crate) fn array(items: impl IntoIterator<Item = impl Into<Self>>) -> Self {
        Self::Array(items.into_iter().map(Into::into).collect())
    }

    pub(crate) fn map(pairs: impl IntoIterator<Item = (impl Into<Self>, impl Into<Self>)>) -> Self {
        Self::Map(pairs.into_iter().map(|(key, value)| (key.into(), value.into())).collect())
    }

    /// About how much memory it takes.
    pub(crate) fn size(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Nil
                | Self::NilArray
                | Self::Boolean(_)
                | Self::Integer(_)
                | Self::Double(_) => 0,
                Self::Status(text) | Self::Error(text) => text.len(),
                Self::Bulk(bytes) | Self::Verbatim(_, bytes) => bytes.len(),
                Self::Text(text) | Self::BigNumber(text) => text.len(),
                Self::Array(items) | Self::Set(items) | Self::Push(items) => {
                    items.iter().map(Self::size).sum()
                }
                Self::Map(pairs) | Self::Pairs(pairs) => {
                    pairs.iter().map(|(key, value)| key.size() + value.size()).sum()
                }
            }
    }

    pub(crate) fn encode(&self, protocol: Protocol, output: &mut Output) {
        let (modern, out) = (protocol == Protocol::Resp3, &mut output.open);
        match self {
            Self::Nil | Self::NilArray if modern => out.put_slice(b"_\r\n"),
            Self::Nil => out.put_slice(b"$-1\r\n"),
            Self::NilArray => out.put_slice(b"*-1\r\n"),
            Self::Status(text) => line(b'+', text, out),
            Self::Error(text) => line(b'-', text, out),
            Self::Boolean(flag) if modern => line(b'#', if *flag { "t" } else { "f" }, out),
            Self::Boolean(flag) => header(b':', u8::from(*flag), out),
            Self::Integer(number) => header(b':', *number, out),
            Self::Double(number) if modern => line(b',', &spell_double(*number), out),
            Self::Double(number) => string(b'$', &spell_double(*number).into(), output),
            Self::BigNumber(digits) if modern => line(b'(', digits, out),
            Self::Verbatim(format, text) if modern => {
                string(b'=', &[&format[..], b":", text].concat().into(), output);
            }
            Self::Bulk(bytes) | Self::Verbatim(_, bytes) => string(b'$', bytes, output),
            Self::Text(text) if modern => string(b'=', &format!("txt:{text}").into(), output),
            Self::Text(text) | Self::BigNumber(text) => string(b'$', &text.clone().into(), output),
            Self::Array(items) | Self::Set(items) | Self::Push(items) => {
                let marker = match self {
                    Self::Set(_) if modern => b'~',
                    Self::Push(_) if modern => b'>',
                    _ => b'*',
                };
                header(marker, items.len(), out);
                items.iter().for_each(|item| item.encode(protocol, output));
            }
            Self::Map(pairs) | Self::Pairs(pairs) => {
                let nested = modern && matches!(self, Self::Pairs(_));
                match (modern, nested) {
                    (false, _) => header(b'*', pairs.len() * 2, out),
                    (true, false) => header(b'%', pairs.len(), out),
                    (true, true) => header(b'*', pairs.len(), out),
                }
                for (key, value) in pairs {
                    if nested {
                        header(b'*', 2, &mut output.open);
                    }
                    key.encode(protocol, output);
                    value.encode(protocol, output);
                }
            }
        }
    }
}

/// A double as Valkey spells a sorted set's score.
pub(crate) fn spell_double(number: f64) -> String {
    if number.is_nan() {
        return "nan".into();
    }
    if number.is_infinite() || number == 0.0 {
        return number.to_string();
    }
    if number.fract() == 0.0 && number.abs() <= (1u64 << 62) as f64 {
        return (number as i64).to_string();
    }
    let scientific = format!("{number:e}");
    let (mantissa, exponent) = scientific.split_once('e').unwrap_or_default();
    let exponent: i32 = exponent.parse().unwrap_or_default();
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    // The power of ten that the last digit stands for.
    let is_plain = match exponent + 1 - digits {
        ..=-7 => exponent.abs() < 4,
        last => last < 8,
    };
    if is_plain { number.to_string() } else { format!("{mantissa}e{exponent:+}") }
}

fn header(marker: u8, number: impl itoa::Integer, out: &mut BytesMut) {
    out.put_u8(marker);
    out.put_slice(itoa::Buffer::new().format(number).as_bytes());
    out.put_slice(b"\r\n");
}

fn string(marker: u8, bytes: &Bytes, output: &mut Output) {
    header(marker, bytes.len(), &mut output.open);
    output.put_value(bytes);
    output.open.put_slice(b"\r\n");
}

/// An error may quote what a client sent, and a line break in it would forge a second reply.
fn line(marker: u8, text: &str, out: &mut BytesMut) {
    out.put_u8(marker);
    out.extend(text.bytes().map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
    out.put_slice(b"\r\n");
}

impl From<Bytes> for Value {
    fn from(bytes: Bytes) -> Self {
        Self::Bulk(bytes)
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Bulk(text.into())
    }
}

impl From<String> for Value {
    fn from(text: String) -> Self {
        Self::Bulk(text.into())
    }
}

impl From<i64> for Value {
    fn from(number: i64) -> Self {
        Self::Integer(number)
    }
}

impl From<f64> for Value {
    fn from(number: f64) -> Self {
        Self::Double(number)
    }
}

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Integer(number.try_into().unwrap_or(i64::MAX))
    }
}

impl From<usize> for Value {
    fn from(number: usize) -> Self {
        (number as u64).into()
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Integer(flag.into())
    }
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Nil, Into::into)
    }
}
