//! From a caller's key to an entry's identity, `cache:key`.

mod fields;
#[cfg(test)]
mod tests;

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use covey_core::{Error, MAX_CACHE_NAME, MAX_KEY};
use serde::Serialize;

pub(crate) use fields::{Shape, write};

/// What names an entry of a cache whose keys are `K`: a `K`, a `str` for a `String`, a slice for a
/// `Vec`, or a [`Key`] that a scan or an event gave.
///
/// A key is any [`Serialize`] type made of text, bytes, integers, enums, tuples, structs and
/// vectors. It is stored as text that an operator can type:
///
/// | Key | Stored as |
/// |---|---|
/// | `"a:b"` | `a:b` |
/// | `42` | `42` |
/// | `("a:b", 42)`, or a struct of these | `a%3Ab:42` |
/// | `Subject::User(7)` | `User:7` |
/// | `vec!["a", "b"]` | `2:a:b` |
///
/// Equal keys are stored alike and different keys of one type never are. So a float, a map or a
/// hash set in a key is refused with [`Error::Invalid`].
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a key of a cache whose keys are `{K}`",
    note = "a key's type must implement `serde::Serialize`"
)]
pub trait AsKey<K> {
    /// Appends the key as it is stored.
    #[doc(hidden)]
    fn write_to(&self, out: &mut Vec<u8>) -> Result<(), Error>;
}

macro_rules! serialized_alike {
    ($(<$($generic:ident)?> $given:ty => $key:ty;)*) => {$(
        impl<$($generic: Serialize)?> AsKey<$key> for $given {
            fn write_to(&self, out: &mut Vec<u8>) -> Result<(), Error> {
                write(self, out).map(drop)
            }
        }
    )*};
}

// Not `Borrow`: an array borrows as a slice, and the two serialize differently.
serialized_alike! {
    <K> K => K;
    <K> &K => K;
    <T> [T] => Vec<T>;
    <> [u8] => Bytes;
    <> str => String;
    <> &str => String;
    <> str => Box<str>;
    <> str => Arc<str>;
}

/// A key as it is stored, without its cache's name. Every method that takes a key takes this too.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Key(Bytes);

impl Key {
    /// The key in the `identity` of an entry, whose cache's name has `name_len` bytes.
    pub(crate) fn within(name_len: usize, identity: &Bytes) -> Self {
        Self(identity.slice(identity.len().min(name_len + 1)..))
    }

    /// The key's bytes, which are text unless the key was made of other bytes.
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }
}

impl<K> AsKey<K> for Key {
    fn write_to(&self, out: &mut Vec<u8>) -> Result<(), Error> {
        out.extend_from_slice(&self.0);
        Ok(())
    }
}

impl PartialEq<&str> for Key {
    fn eq(&self, text: &&str) -> bool {
        self.0 == text.as_bytes()
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0).fmt(f)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        String::from_utf8_lossy(&self.0).fmt(f)
    }
}

pub(crate) const CACHE_NAME_RULE: &str = "a cache's name has 1 to 255 bytes and no `:`, `{` or `}`";

/// A colon would end the name early, and a brace could put the whole cache into one slot. Every
/// view carries all declared names, and must fit in one message.
pub(crate) fn is_cache_name(name: &str) -> bool {
    (1..=MAX_CACHE_NAME).contains(&name.len()) && !name.contains([':', '{', '}'])
}

pub(crate) fn check_cache_name(name: &str) -> Result<(), Error> {
    if is_cache_name(name) {
        return Ok(());
    }
    Err(Error::Invalid(format!("{name:?} is refused: {CACHE_NAME_RULE}")))
}

thread_local! {
    /// Where keys are spelt out, so that a read of a local entry allocates nothing for its key.
    static SCRATCH: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

/// Lends `with` the identity of the entry that `key` names in `cache`.
pub(crate) fn with_identity<K, T>(
    cache: &str,
    key: &(impl AsKey<K> + ?Sized),
    with: impl FnOnce(&[u8]) -> T,
) -> Result<T, Error> {
    // The scratch space is gone if a thread-local's destructor is the caller.
    let mut identity = SCRATCH.try_with(Cell::take).unwrap_or_default();
    identity.clear();
    identity.extend_from_slice(cache.as_bytes());
    identity.push(b':');
    key.write_to(&mut identity)?;
    if identity.len() > MAX_KEY {
        return Err(Error::KeyTooLarge { size: identity.len() as u64, limit: MAX_KEY as u64 });
    }
    let result = with(&identity);
    let _ = SCRATCH.try_with(|scratch| scratch.set(identity));
    Ok(result)
}
