//! Writes records into a cluster.
//!
//! Each entry appears whole or not at all. A large collection is built under another key of its partition,
//! and then moved into place.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bytes::Bytes;
use covey::Error;
use covey::raw::{
    Action, Caller, Condition, Content, Kind, Life, Limit, ListAction, Op, PARTITIONS, Packed,
    Query, Raw, Reply, Score, Step, Steps, partition_of,
};
use futures_util::{StreamExt, TryStreamExt, stream};

use super::persist;
use super::record::{Class, Idle, Record, Value, millis_in};
use super::report::Skipped;

/// How many calls are under way at once, and about the bytes of records in each.
const WIDTH: usize = 64;
const CALL: usize = 32 << 10;

/// How long a half-built collection outlasts an import that was killed.
const STAGED_FOR: Duration = Duration::from_secs(300);

const EXISTS: &str = "their keys exist already, and `--overwrite` would replace them";
const ENDED: &str = "their lifetimes have ended";

pub(super) struct Loader {
    raw: Raw,
    when: Condition,
    /// Whether a hash with a declared cache's name gives that cache its fields as entries.
    spreads: bool,
    /// While it follows changes: the keys whose new entries it has skipped, and whose old ones must go.
    outdated: Option<Vec<Bytes>>,
    /// The collection that is being built, while its parts are wanted.
    staged: Option<Staged>,
    pub(super) written: u64,
    /// The caches that it has had records for, as a status names them.
    pub(super) caches: BTreeSet<String>,
    /// Those of the skipped entries for which there was no room.
    pub(super) refused: u64,
    pub(super) skipped: Skipped,
}

struct Staged {
    key: Bytes,
    /// How many items it has, if it is a list.
    len: u64,
    /// A scan's first pages can be empty, and those make no key.
    exists: bool,
}

impl Loader {
    pub(super) fn new(raw: Raw, overwrite: bool, follow: bool) -> Self {
        let when = if overwrite { Condition::Always } else { Condition::Missing };
        // A follower is not told which fields have gone.
        Self {
            raw,
            when,
            spreads: !follow,
            outdated: None,
            staged: None,
            written: 0,
            caches: BTreeSet::new(),
            refused: 0,
            skipped: Skipped::default(),
        }
    }

    /// From now on, each record is a change, which ends what its key holds.
    pub(super) fn follow(&mut self) {
        (self.when, self.outdated) = (Condition::Always, Some(Vec::new()));
    }

    pub(super) async fn remove(&self, keys: Vec<Bytes>) -> Result<(), Error> {
        let remove = async |key: Bytes| {
            let removed =
                persist(&self.raw, || Step::new(key.clone(), Action::Remove).into()).await;
            removed
                .map(drop)
                .or_else(|error| if is_about_an_entry(&error) { Ok(()) } else { Err(error) })
        };
        stream::iter(keys).map(remove).buffer_unordered(WIDTH).try_collect().await
    }

    pub(super) async fn load(&mut self, records: Vec<Record>) -> Result<(), Error> {
        // For each partition, its calls and their sizes.
        let mut calls = BTreeMap::<_, Vec<(usize, Vec<Record>)>>::new();
        let now = millis_in(Duration::ZERO);
        for record in Vec::from_iter(records.into_iter().flat_map(|it| self.spread(it))) {
            if record.is_first {
                if self.staged.is_some() {
                    self.abandon().await?;
                }
                if !self.is_wanted(&record, now) {
                    continue;
                }
                self.caches.insert(self.raw.shards().cache_name(&record.stored_key()));
            }
            if !(record.is_first && record.is_last) {
                self.load_part(&record).await?;
                continue;
            }
            let calls = calls.entry(partition_of(&record.stored_key(), PARTITIONS)).or_default();
            // A list takes several steps, which must all hold.
            let size = if let Value::List(_) = record.value { CALL } else { record.size() };
            match calls.last_mut().filter(|(taken, _)| taken + size <= CALL) {
                Some((taken, call)) => {
                    *taken += size;
                    call.push(record);
                }
                None => calls.push((size, vec![record])),
            }
        }
        let refused = self.call_all(calls.into_values().flatten().map(|(_, call)| call)).await?;
        self.call_all(refused.into_iter().map(|record| vec![record])).await?;
        let outdated = self.outdated.as_mut().map(std::mem::take);
        self.remove(outdated.unwrap_or_default()).await
    }

    fn spread(&self, mut record: Record) -> impl Iterator<Item = Record> + use<> {
        let is_a_cache = self.spreads && self.is_hidden(&record);
        let fields = match &mut record.value {
            Value::Hash(fields) if is_a_cache => std::mem::take(fields),
            _ => Vec::new(),
        };
        let (name, ends) = (record.key.clone(), record.ends);
        let entry = move |(field, value): (Bytes, Bytes)| {
            let key = [&name[..], b":", &field].concat().into();
            Record { ends, ..Record::new(0, key, Value::Plain(value)) }
        };
        fields.into_iter().map(entry).chain((!is_a_cache).then_some(record))
    }

    fn is_hidden(&self, record: &Record) -> bool {
        matches!(record.value, Value::Hash(_)) && self.raw.is_declared(&record.stored_key())
    }

    fn is_wanted(&mut self, record: &Record, now: u64) -> bool {
        if record.has_ended(now) {
            self.skipped.count(ENDED, 1);
        } else if self.is_hidden(record) {
            self.skipped
                .list("a declared cache of the same name would hide such a hash", &record.key);
        } else {
            return true;
        }
        self.outdated.iter_mut().for_each(|all| all.push(record.stored_key()));
        false
    }

    /// Gives back the records of the calls that failed for the sake of one of several.
    async fn call_all(
        &mut self,
        calls: impl Iterator<Item = Vec<Record>>,
    ) -> Result<Vec<Record>, Error> {
        let (raw, when, mut again) = (&self.raw.clone(), &self.when.clone(), Vec::new());
        let call = async |records: Vec<Record>| {
            let op = || Op::Write(records.iter().flat_map(|it| whole(raw, it, when)).collect());
            (persist(raw, op).await, records)
        };
        let mut answers = stream::iter(calls).map(call).buffer_unordered(WIDTH);
        while let Some((answer, records)) = answers.next().await {
            match (answer, &records[..]) {
                (Ok(Reply::Written(effects) | Reply::Unmet(effects)), _) => effects
                    .iter()
                    .take(records.len())
                    .for_each(|it| self.note(it.skipped.is_none())),
                (Ok(_), _) => return Err(Error::OutcomeUnknown),
                (Err(error), [record]) => self.skip(record, error)?,
                (Err(error), _) if is_about_an_entry(&error) => again.extend(records),
                (Err(error), _) => return Err(error),
            }
        }
        Ok(again)
    }

    fn note(&mut self, is_written: bool) {
        if is_written { self.written += 1 } else { _ = self.skipped.count(EXISTS, 1) }
    }

    /// Fails unless the error concerns only that record.
    fn skip(&mut self, record: &Record, error: Error) -> Result<(), Error> {
        let reason = match &error {
            Error::Full | Error::OutOfMemory { .. } => "the cluster had no room for them".into(),
            Error::KeyTooLarge { .. } => "their keys are over 64 KiB".into(),
            Error::ValueTooLarge { setting, .. } => {
                format!("they are larger than `{setting}` allows")
            }
            _ if is_about_an_entry(&error) => error.to_string(),
            _ => return Err(error),
        };
        self.refused += u64::from(match &error {
            Error::ValueTooLarge { setting, .. } => !setting.contains("max_value"),
            _ => matches!(error, Error::Full | Error::OutOfMemory { .. }),
        });
        self.skipped.list(&reason, &record.stored_key());
        self.outdated.iter_mut().for_each(|all| all.push(record.stored_key()));
        Ok(())
    }

    async fn load_part(&mut self, record: &Record) -> Result<(), Error> {
        match self.stage(record).await {
            Ok(true) => return Ok(()),
            Ok(false) => {}
            Err(error) => self.skip(record, error)?,
        }
        self.abandon().await
    }

    /// Tells whether more parts are wanted.
    async fn stage(&mut self, record: &Record) -> Result<bool, Error> {
        let key = record.stored_key();
        if record.is_first {
            let check = Step::new(key.clone(), Action::Check).when(self.when.clone());
            if let Reply::Unmet(_) = persist(&self.raw, || Op::Read([check.clone()].into())).await?
            {
                self.note(false);
                return Ok(false);
            }
            self.staged = Some(Staged { key: beside(&key), len: 0, exists: false });
        }
        let Some(staged) = &mut self.staged else { return Ok(false) };
        staged.add(&self.raw, record).await?;
        if record.is_last {
            let from = staged.key.clone();
            let op = || {
                let action = Action::Move { from: from.clone(), life: life(&self.raw, record) };
                let is_whole = Step::new(from.clone(), Action::Check).when(Condition::Present);
                let moved = Step { when: self.when.clone(), ..final_step(record, action) };
                Op::Write([is_whole, moved].into_iter().collect())
            };
            match persist(&self.raw, op).await? {
                Reply::Unmet(effects) if effects.len() == 1 => return Err(Error::Full),
                reply => self.note(matches!(reply, Reply::Written(_))),
            }
        }
        Ok(!record.is_last)
    }

    /// Removes what there is of a collection that will get no more parts.
    pub(super) async fn abandon(&mut self) -> Result<(), Error> {
        let key = self.staged.take().map(|staged| staged.key);
        self.remove(Vec::from_iter(key)).await
    }
}

impl Staged {
    /// It is `Full` if the earlier parts have been evicted.
    async fn add(&mut self, raw: &Raw, record: &Record) -> Result<(), Error> {
        if record.value.is_empty() {
            return Ok(());
        }
        let step = |action| Step {
            stateful: record.class == Class::State,
            ..Step::new(self.key.clone(), action)
        };
        let mut when = if self.exists { Condition::Present } else { Condition::Always };
        // † Items must not be pushed twice, so a list's part runs only on the version that it follows.
        let len = if let Value::List(items) = &record.value {
            Some(self.len + items.len() as u64)
        } else {
            None
        };
        loop {
            if len.is_some() {
                let look = || Op::Inspect { key: self.key.clone(), query: Query::Watch };
                let Reply::Entry(lookup) = persist(raw, look).await? else {
                    return Err(Error::OutcomeUnknown);
                };
                let found = lookup.found.map(|found| found.content);
                match if let Some(Content::Collection(it)) = found { it.len } else { 0 } {
                    has if Some(has) == len => break,
                    has if has == self.len => when = Condition::Version(lookup.version),
                    _ => return Err(Error::Full),
                }
            }
            let life = Life::exactly(STAGED_FOR);
            let added = Step { when: when.clone(), ..step(content(record, life, false)) };
            let steps = Steps::from_iter([added, step(Action::SetLife(life))]);
            match persist(raw, || Op::Write(steps.clone())).await? {
                Reply::Written(_) => break,
                _ if len.is_some() => {}
                _ => return Err(Error::Full),
            }
        }
        self.len = len.unwrap_or(0);
        self.exists = true;
        Ok(())
    }
}

fn is_about_an_entry(error: &Error) -> bool {
    use Error::{Full, Invalid, KeyTooLarge, OutOfMemory, ValueTooLarge};
    matches!(
        error,
        Full | OutOfMemory { .. } | KeyTooLarge { .. } | ValueTooLarge { .. } | Invalid(_)
    )
}

/// An unused key of the same cache and partition.
fn beside(key: &[u8]) -> Bytes {
    loop {
        let other = [key, format!(".importing-{:016x}", fastrand::u64(..)).as_bytes()].concat();
        if partition_of(&other, PARTITIONS) == partition_of(key, PARTITIONS) {
            return other.into();
        }
    }
}

/// The steps that write a whole entry. The first tells whether `when` held.
fn whole(raw: &Raw, record: &Record, when: &Condition) -> Steps {
    let (life, when) = (life(raw, record), when.clone());
    let write = final_step(record, content(record, life, true));
    let Value::List(_) = record.value else {
        return [Step { when, optional: true, ..write }].into();
    };
    let other = |action| Step::new(write.key.clone(), action);
    Steps::from_iter([
        Step { when, ..other(Action::Remove) },
        write.clone(),
        other(Action::SetLife(life)),
    ])
}

/// The step that gives an entry its key, its class and its tags.
fn final_step(record: &Record, action: Action) -> Step {
    let step = Step::new(record.stored_key(), action);
    let stateful =
        if record.class == Class::Unknown { step.stateful } else { record.class != Class::Cached };
    let tags = (!record.tags.is_empty()).then(|| record.tags.clone().into());
    Step { stateful, tags, ..step }
}

/// A list's items are only pushed, so they get no `life`, and `replace` nothing.
fn content(record: &Record, life: Life, replace: bool) -> Action {
    let edit = |kind, edits| Action::Edit { kind, edits, replace, life };
    match &record.value {
        Value::Plain(value) => {
            Action::Put { value: value.clone(), life, pinned: record.class == Class::Protected }
        }
        Value::Hash(fields) => {
            edit(Kind::Hash, fields.iter().map(|(name, it)| (name, it)).collect())
        }
        Value::Set(members) => edit(Kind::Set, members.iter().map(|name| (name, b"")).collect()),
        Value::SortedSet(members) => {
            let scored =
                members.iter().filter_map(|(name, it)| Some((name, Score::new(*it)?.to_bytes())));
            edit(Kind::SortedSet, scored.collect())
        }
        Value::List(items) => {
            Action::List(ListAction::Push { items: Packed::items(items), at_front: false }.into())
        }
    }
}

fn life(raw: &Raw, record: &Record) -> Life {
    let left = |ends: u64| Duration::from_millis(ends.saturating_sub(millis_in(Duration::ZERO)));
    Life {
        ttl: record.ends.map_or(Limit::Never, |ends| Limit::due(left(ends), raw.timeout())),
        idle: match record.idle {
            Idle::Unknown => Limit::Default,
            Idle::Never => Limit::Never,
            Idle::After { limit, .. } => Limit::After(Duration::from_millis(limit)),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_collection_whose_first_page_is_empty_arrives() {
        let cluster = covey::testing::Cluster::start(1).await;
        let mut loader = Loader::new(cluster.node(0).raw(), false, false);
        let part = |members: &[Bytes], is_first, is_last| {
            let record = Record::new(0, "set".into(), Value::Set(members.into()));
            Record { is_first, is_last, ..record }
        };
        let member = ["m".into()];
        let parts = [part(&[], true, false), part(&member, false, false), part(&[], false, true)];
        loader.load(parts.into()).await.unwrap();
        assert_eq!((loader.written, loader.refused), (1, 0));
    }

    #[tokio::test]
    async fn a_change_whose_lifetime_has_ended_on_the_way_removes_the_old_copy() {
        let cluster = covey::testing::Cluster::start(1).await;
        let raw = cluster.node(0).raw();
        let mut loader = Loader::new(raw.clone(), false, true);
        let old = Record::new(0, "key".into(), Value::Plain("old".into()));
        loader.load(vec![old.clone()]).await.unwrap();
        loader.follow();
        loader.load(vec![Record { ends: Some(1), ..old }]).await.unwrap();
        assert_eq!(raw.call(Op::Get { key: "key".into() }).await, Ok(Reply::Value(None)));
    }
}
