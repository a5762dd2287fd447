//! The text of scripts, and the ones that a node remembers.

use std::collections::VecDeque;
use std::sync::Arc;

use ahash::AHashMap;
use bytes::Bytes;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};

use crate::redis::error::{CommandError, Outcome};
use crate::redis::resp::request::Args;

const MAX_SCRIPT: usize = 1 << 20;

/// Past this the oldest scripts are forgotten. Clients send one again when told `NOSCRIPT`.
const MAX_LIBRARY: usize = 32 << 20;

pub(super) struct Source {
    pub(super) sha: String,
    pub(super) text: Box<[u8]>,
}

/// One use of a script.
#[cfg_attr(not(feature = "lua"), expect(dead_code))]
pub(crate) struct Script {
    pub(super) source: Arc<Source>,
    /// The arguments of `EVAL`.
    pub(super) args: Args,
    pub(super) key_count: usize,
    pub(super) writes: bool,
}

#[derive(Default)]
pub(super) struct Library {
    by_sha: AHashMap<String, Arc<Source>>,
    by_age: VecDeque<Arc<Source>>,
    size: usize,
}

impl Source {
    pub(super) fn new(text: &[u8]) -> Outcome<Self> {
        if text.len() > MAX_SCRIPT {
            let size = text.len();
            return Err(CommandError::err(format_args!(
                "the script has {size} bytes, and the limit is {MAX_SCRIPT}"
            )));
        }
        Ok(Self { sha: sha1(text), text: text.into() })
    }

    fn size(&self) -> usize {
        self.text.len() + 256
    }
}

pub(super) fn sha1(text: &[u8]) -> String {
    hex::encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, text))
}

impl Script {
    pub(crate) fn keys(&self) -> &[Bytes] {
        &self.args[2..2 + self.key_count]
    }
}

impl Library {
    pub(super) fn find(&self, sha: &[u8]) -> Option<Arc<Source>> {
        self.by_sha.get(&str::from_utf8(sha).ok()?.to_ascii_lowercase()).cloned()
    }

    pub(super) fn add(&mut self, source: Source) -> Arc<Source> {
        if let Some(known) = self.by_sha.get(&source.sha) {
            return known.clone();
        }
        let source = Arc::new(source);
        self.size += source.size();
        self.by_sha.insert(source.sha.clone(), source.clone());
        self.by_age.push_back(source.clone());
        while self.size > MAX_LIBRARY
            && let Some(oldest) = self.by_age.pop_front()
        {
            self.size -= oldest.size();
            self.by_sha.remove(&oldest.sha);
        }
        source
    }
}
