//! The Redis port's databases, which share the one space of keys.
//!
//! A key of database 0 is stored as it is. Any other gets a prefix that no text starts with, and
//! that names its database as if it were a cache.

use bytes::Bytes;

/// How many databases a Redis client can choose from.
pub const DATABASES: u8 = 16;

const MARK: &[u8] = b"\xff\xfe\xfd";
const PREFIX_LEN: usize = MARK.len() + 2;

/// Stands for the keys of database 0, where a prefix is asked for.
const FIRST: &[u8] = b"\xff\xfe\xfda";

/// One of the spaces of keys that are kept apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Database(u8);

impl Database {
    /// What the Redis port keeps for itself, such as scripts. No client can choose it.
    pub const INTERNAL: Self = Self(DATABASES);

    /// Stands for the keys of all that a client can choose, where a prefix is asked for.
    pub const ALL: &[u8] = MARK;

    /// The one that `SELECT` means by `number`.
    pub fn new(number: i64) -> Option<Self> {
        u8::try_from(number).ok().filter(|&number| number < DATABASES).map(Self)
    }

    /// Its number.
    pub fn number(self) -> u8 {
        self.0
    }

    /// Each, and then the internal one.
    pub fn all() -> impl Iterator<Item = Self> {
        (0..=DATABASES).map(Self)
    }

    /// What the figures call it. The first has no name, and there stands for its undeclared caches.
    pub fn name(self) -> String {
        match self {
            Self(0) => String::new(),
            Self::INTERNAL => "(internal)".into(),
            Self(number) => format!("(database {number})"),
        }
    }

    /// The database of a stored key, and the key as its client knows it.
    pub fn split(stored: &[u8]) -> (Self, &[u8]) {
        match stored {
            [0xff, 0xfe, 0xfd, letter @ b'a'..=b'q', b':', key @ ..] => (Self(letter - b'a'), key),
            _ => (Self(0), stored),
        }
    }

    /// Turns a client's key into the one that is stored.
    pub fn qualify(self, key: &mut Bytes) {
        if self.0 != 0 || key.starts_with(MARK) {
            let mut stored = Vec::with_capacity(PREFIX_LEN + key.len());
            stored.extend([MARK, &[b'a' + self.0, b':'], key].into_iter().flatten());
            *key = stored.into();
        }
    }

    /// A prefix that covers all its keys which begin with `start`, and no other database's.
    pub fn prefix(self, start: &[u8]) -> Bytes {
        if self.0 == 0 && start.first().is_none_or(|&byte| byte == MARK[0]) {
            return Bytes::from_static(FIRST);
        }
        let mut prefix = Bytes::copy_from_slice(start);
        self.qualify(&mut prefix);
        prefix
    }

    /// Whether `prefix` covers all its keys or none, unless it covers only some.
    pub(crate) fn is_under(self, prefix: &[u8]) -> Option<bool> {
        match prefix {
            [] => Some(true),
            MARK => Some(self != Self::INTERNAL),
            FIRST => Some(self.0 == 0),
            _ => (Self::split(prefix).0 != self).then_some(false),
        }
    }
}

/// Whether a call that names `prefix` means `key` too.
pub fn covers(prefix: &[u8], key: &[u8]) -> bool {
    Database::split(key).0.is_under(prefix).unwrap_or_else(|| key.starts_with(prefix))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::slot::slot_of;

    #[test]
    fn no_key_reaches_another_database_or_another_slot() {
        for key in [&b""[..], b"a:b", b"x{t}", MARK, FIRST, b"\xff\xfe\xfdb:k", b"\xff"] {
            for database in Database::all() {
                let mut stored = Bytes::from_static(key);
                database.qualify(&mut stored);
                assert_eq!(Database::split(&stored), (database, key));
                assert_eq!(covers(Database::ALL, &stored), database != Database::INTERNAL);
                for other in Database::all() {
                    assert_eq!(covers(&other.prefix(b""), &stored), other == database);
                    assert_eq!(covers(&other.prefix(key), &stored), other == database);
                }
                assert!(key.starts_with(MARK) || slot_of(&stored) == slot_of(key));
            }
        }
    }
}
