//! One use of a script, and what this node has learned from the script's earlier runs.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use ahash::RandomState;
use bytes::Bytes;
use covey::raw::{Database, Mode};
use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::library::{Sha, UNKNOWN};
use crate::redis::error::{CommandError, Outcome};
use crate::redis::execute::footprint::Footprint;
use crate::redis::execute::work::Work;
use crate::redis::resp::argument::integer;

/// Past this many scripts, the least recently used is forgotten.
const MAX_PROFILES: u64 = 4096;

/// How often scripts beyond that number are dropped, if no call does it.
const TIDY: Duration = Duration::from_secs(1);

/// For how long a script counts as slow after a run that was.
const SLOW_FOR: Duration = Duration::from_secs(1);

/// `EVAL` or one of its variants, as a client sent it.
#[derive(Serialize, Deserialize)]
pub(crate) struct Eval {
    pub(crate) database: u8,
    pub(crate) by_sha: bool,
    pub(crate) writes: bool,
    pub(crate) args: Vec<Bytes>,
}

pub(crate) struct Script {
    pub(super) eval: Eval,
    pub(super) sha: Sha,
    pub(super) database: Database,
    /// Its declared keys, as they are stored.
    pub(crate) keys: Vec<Bytes>,
    pub(super) profile: Arc<Profile>,
    /// Whether it runs beside its pipeline's commands on other keys, since it has always kept to its own.
    pub(crate) is_confined: bool,
    /// Set once it is [released](Self::release).
    pub(super) overtakers: OnceLock<Arc<[Footprint]>>,
}

#[derive(Default)]
pub(super) struct Profile {
    has_run: AtomicBool,
    /// Whether it has touched a key that it did not declare.
    has_strayed: AtomicBool,
    slow_until: Mutex<Option<Instant>>,
}

pub(super) struct Profiles(Cache<Sha, Arc<Profile>, RandomState>);

impl Profiles {
    pub(super) fn new() -> Self {
        // Any other policy may refuse a new script, which would then never count as slow.
        let builder = Cache::builder().eviction_policy(EvictionPolicy::lru());
        Self(builder.max_capacity(MAX_PROFILES).build_with_hasher(RandomState::new()))
    }

    fn of(&self, sha: Sha) -> Arc<Profile> {
        self.0.get_with(sha, Arc::default)
    }

    pub(super) async fn keep_tidy(&self) {
        loop {
            tokio::time::sleep(TIDY).await;
            self.0.run_pending_tasks();
        }
    }
}

impl Profile {
    pub(super) fn note_run(&self, has_strayed: bool) {
        if has_strayed || !self.has_run.load(Relaxed) {
            self.has_strayed.fetch_or(has_strayed, Relaxed);
            self.has_run.store(true, Relaxed);
        }
    }

    pub(super) fn has_strayed(&self) -> bool {
        self.has_strayed.load(Relaxed)
    }

    pub(super) fn note_slow(&self) {
        *self.slow_until.lock() = Some(Instant::now() + SLOW_FOR);
    }

    pub(super) fn is_slow(&self) -> bool {
        let mut until = self.slow_until.lock();
        until.take_if(|until| *until < Instant::now());
        until.is_some()
    }
}

impl Script {
    pub(super) fn new(eval: Eval, profiles: &Profiles) -> Outcome<Self> {
        let [script, count, rest @ ..] = &eval.args[..] else {
            return Err(CommandError::UNEXPECTED);
        };
        let count = usize::try_from(integer(count)?)
            .map_err(|_| CommandError::err("Number of keys can't be negative"))?;
        let too_many =
            CommandError::refused("ERR Number of keys can't be greater than number of args");
        let mut keys = rest.get(..count).ok_or(too_many)?.to_vec();
        let sha =
            if eval.by_sha { Sha::parse(script).ok_or(UNKNOWN)? } else { Sha::of_script(script)? };
        let database = Database::new(eval.database.into()).unwrap_or_default();
        keys.iter_mut().for_each(|key| database.qualify(key));
        let profile = profiles.of(sha);
        let is_confined = profile.has_run.load(Relaxed) && !profile.has_strayed();
        Ok(Self { eval, sha, database, keys, profile, is_confined, overtakers: OnceLock::new() })
    }

    pub(crate) fn writes(&self) -> bool {
        self.eval.writes
    }

    pub(super) fn mode(&self) -> Mode {
        if self.writes() { Mode::Exclusive } else { Mode::Shared }
    }

    /// `KEYS` and `ARGV`.
    pub(super) fn arguments(&self) -> (&[Bytes], &[Bytes]) {
        self.eval.args[2..].split_at(self.keys.len())
    }

    pub(super) fn size(&self) -> usize {
        self.eval.args.iter().map(|arg| size_of::<Bytes>() + arg.len()).sum()
    }

    pub(crate) fn has_strayed(&self) -> bool {
        self.profile.has_strayed()
    }

    /// Lets it touch any key, now that the commands before it have finished, except those of the later
    /// ones that have started.
    pub(crate) fn release(&self, overtakers: Arc<[Footprint]>) {
        _ = self.overtakers.set(overtakers);
    }

    /// Fails unless it may do `work`, whose keys it has not declared.
    pub(super) fn check_stray(&self, work: &Work) -> Outcome<()> {
        const OVERTAKEN: CommandError = CommandError::aborted(
            "TRYAGAIN a later command has touched a key that the script needs; declare it in KEYS",
        );
        match self.overtakers.get() {
            None if self.is_confined => Err(CommandError::OUT_OF_TURN),
            Some(later) if !later.is_empty() => {
                let footprint = Footprint::of_work(work);
                if later.iter().any(|it| it.overlaps(&footprint)) { Err(OVERTAKEN) } else { Ok(()) }
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_scripts_stays_within_the_bound_and_leaves_a_busy_ones_profile() {
        let (profiles, busy) = (Profiles::new(), Sha::of(b"busy"));
        profiles.of(busy).note_run(true);
        for nth in 0..3 * MAX_PROFILES {
            profiles.of(Sha::of(&nth.to_le_bytes()));
            assert!(profiles.of(busy).has_strayed());
        }
        profiles.0.run_pending_tasks();
        assert_eq!(profiles.0.entry_count(), MAX_PROFILES);
    }
}
