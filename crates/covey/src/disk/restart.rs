//! Writing what a clean stop saves, and reading it back.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, bail, ensure};
use covey_core::{CacheSettings, Saved, SavedEntry, Saving};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use super::folder::Folder;
use super::records::{Records, SAVED, VALUES};
use crate::process::clock;

/// Record 0 of what was saved. Each later one is a list of entries.
#[derive(Serialize, Deserialize)]
struct Head {
    /// The wall clock at the stop, since 1970.
    stopped: Duration,
    caches: Vec<(String, CacheSettings)>,
    lists: u64,
}

const NOT_SAVED: &str = "not saved: ";

impl Head {
    /// It names this very stop, so it vouches for no other file.
    fn mark(&self) -> String {
        format!("saved at {}", self.stopped.as_nanos())
    }
}

fn wall_clock() -> Duration {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default()
}

pub(super) fn save(
    folder: &Folder,
    mut records: Records,
    saving: Result<Saving, &str>,
) -> anyhow::Result<()> {
    let Saving { at, caches, entries } = match saving {
        Ok(saving) => saving,
        Err(reason) => {
            info!(reason, "the disk caches are not saved");
            drop(records);
            folder.remove_records()?;
            return Ok(folder.leave_mark(&format!("{NOT_SAVED}{reason}"))?);
        }
    };
    let mut head =
        Head { stopped: wall_clock().saturating_sub(clock::now() - at), caches, lists: 0 };
    let mut count = 0;
    records.change(SAVED, |saved| {
        for list in entries {
            head.lists += 1;
            count += list.len();
            saved.put(head.lists, &postcard::to_stdvec(&list)?)?;
        }
        saved.put(0, &postcard::to_stdvec(&head)?)
    })?;
    records.flush()?;
    drop(records);
    folder.leave_mark(&head.mark())?;
    info!(entries = count, "saved the disk caches");
    Ok(())
}

/// Opens the folder's records, which then hold only the values that saved entries refer to.
pub(super) fn resume(folder: &Folder) -> anyhow::Result<(Records, Option<Saved>)> {
    let mark = folder.take_mark()?;
    if mark.is_some() || folder.has_records() {
        match load(folder, mark) {
            Ok((records, saved)) => return Ok((records, Some(saved))),
            Err(reason) => warn!(reason = format!("{reason:#}"), "discarding the data on disk"),
        }
    }
    Ok((Records::create(folder)?, None))
}

fn load(folder: &Folder, mark: Option<String>) -> anyhow::Result<(Records, Saved)> {
    let mark = mark.context("the last process did not stop cleanly, or could not save")?;
    if let Some(reason) = mark.strip_prefix(NOT_SAVED) {
        bail!("at the last stop, {reason}");
    }
    read_back(folder, &mark).context("the saved data is damaged or cannot be read")
}

fn read_back(folder: &Folder, mark: &str) -> anyhow::Result<(Records, Saved)> {
    let mut records = Records::open(folder)?;
    let head: Head = decode(&records, 0)?;
    ensure!(head.mark() == mark, "it is not from the last stop");
    let mut entries = Vec::new();
    for list in 1..=head.lists {
        entries.extend(decode::<Vec<SavedEntry>>(&records, list)?);
    }
    let (at, downtime) = (clock::now(), wall_clock().checked_sub(head.stopped));
    let saved = Saved { at, downtime, caches: head.caches, entries };

    let mut ids = Vec::from_iter(saved.ids());
    ids.sort_unstable();
    records.change(VALUES, |values| values.retain(|id| ids.binary_search(&id).is_ok()))?;
    records.change(SAVED, |saved| saved.retain(|_| false))?;
    records.flush()?;
    Ok((records, saved))
}

fn decode<T: DeserializeOwned>(records: &Records, id: u64) -> anyhow::Result<T> {
    Ok(postcard::from_bytes(&records.get(SAVED, id)?.context("a record is missing")?)?)
}
