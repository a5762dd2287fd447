//! The text of scripts. It is kept in the cluster under its SHA-1, so every node knows what one has
//! loaded, and reads it from a near copy.

use bytes::Bytes;
use covey::raw::{Action, Condition, Database, Life, Raw, Step};
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::plan::get_plain;

const MAX_SCRIPT: usize = 1 << 20;

/// What their keys start with, among the port's own.
pub(super) const PREFIX: &[u8] = b"script:";

pub(super) const UNKNOWN: CommandError = CommandError::refused("NOSCRIPT No matching script.");

/// A script's name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Sha([u8; 20]);

#[derive(Clone)]
pub(super) struct Source {
    pub(super) sha: Sha,
    pub(super) text: Bytes,
}

impl Sha {
    pub(super) fn of(text: &[u8]) -> Self {
        let mut sha = Self([0; 20]);
        sha.0.copy_from_slice(digest(&SHA1_FOR_LEGACY_USE_ONLY, text).as_ref());
        sha
    }

    /// The name of a script that is not too long.
    pub(super) fn of_script(text: &[u8]) -> Outcome<Self> {
        match text.len() {
            ..=MAX_SCRIPT => Ok(Self::of(text)),
            size => Err(CommandError::err(format_args!(
                "the script has {size} bytes, and the limit is {MAX_SCRIPT}"
            ))),
        }
    }

    pub(super) fn parse(text: &[u8]) -> Option<Self> {
        let mut sha = Self([0; 20]);
        hex::decode_to_slice(text, &mut sha.0).ok().map(|()| sha)
    }

    pub(super) fn to_hex(self) -> String {
        hex::encode(self.0)
    }

    fn key(self) -> Bytes {
        Database::INTERNAL.prefix(&[PREFIX, &self.0].concat())
    }

    pub(super) async fn look_up(self, raw: &Raw) -> Outcome<Option<Source>> {
        Ok(get_plain(raw, self.key()).await?.map(|text| Source { sha: self, text }))
    }
}

impl Source {
    /// A script that is not `pinned` may be evicted. Clients send it again when told `NOSCRIPT`.
    pub(super) async fn store(self, raw: &Raw, pinned: bool) -> Outcome<()> {
        let put = Action::Put { value: self.text, life: Life::default(), pinned };
        let step = Step::new(self.sha.key(), put);
        let step =
            if pinned { step } else { Step { stateful: false, ..step.when(Condition::Missing) } };
        Ok(raw.call(step.into()).await.map(drop)?)
    }
}
