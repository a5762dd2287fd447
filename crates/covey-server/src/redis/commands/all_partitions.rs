//! Commands that visit every partition: those on all keys, and those on a whole declared cache.

use bytes::Bytes;
use covey::raw::{
    Action, Content, Glob, Listed, Op, PARTITIONS, PartitionId, Query, Raw, Reply, Step,
};

use super::hashes::{Fields, Sample, scanned};
use super::scan::{Search, WIDTH};
use crate::redis::error::{CommandError, Outcome, SYNTAX, quote};
use crate::redis::execute::merge::{Merge, Parts};
use crate::redis::resp::argument::{ScanOptions, lower, scan_cursor};
use crate::redis::resp::request::Args;
use crate::redis::resp::value::Value;

pub(crate) async fn dbsize(raw: Raw, _: Args) -> Outcome {
    count(&raw, Bytes::new()).await
}

pub(crate) async fn flush(raw: Raw, args: Args) -> Outcome {
    flush_mode(&args)?;
    clear(&raw, Bytes::new()).await.map(|_| Value::OK)
}

/// Checks the option of a flush, which makes no difference here.
pub(crate) fn flush_mode(args: &[Bytes]) -> Outcome<()> {
    match args {
        [] => Ok(()),
        [mode] if matches!(&*lower(mode), b"sync" | b"async") => Ok(()),
        _ => Err(SYNTAX),
    }
}

pub(crate) async fn keys(raw: Raw, args: Args) -> Outcome {
    let pattern = Glob::new(&args[0]);
    let search = Search { prefix: Bytes::copy_from_slice(pattern.prefix()), values: false };
    let found = search.all(&raw, |entry| pattern.matches(&entry.key)).await?;
    Ok(Value::array(found.into_iter().map(|entry| entry.key)))
}

pub(crate) async fn scan(raw: Raw, args: Args) -> Outcome {
    let ScanOptions { cursor, count, pattern, kind, .. } =
        ScanOptions::parse(scan_cursor(&args[0])?, &args[1..], false)?;
    let (strings, hashes) = match kind.as_ref().map(|kind| (lower(kind), kind)) {
        None => (true, true),
        Some((name, kind)) => match &*name {
            b"string" => (true, false),
            b"hash" => (false, true),
            b"list" | b"set" | b"zset" | b"stream" => (false, false),
            _ => {
                return Err(CommandError::err(format_args!("unknown type name '{}'", quote(kind))));
            }
        },
    };
    let search = Search { prefix: Bytes::copy_from_slice(pattern.prefix()), values: false };
    let (mut found, cursor) = search.page(&raw, cursor, count).await?;
    found.retain(|entry| if entry.hash { hashes } else { strings });
    found.retain(|entry| pattern.matches(&entry.key));
    let keys = Value::array(found.into_iter().map(|entry| entry.key));
    Ok(Value::array([cursor.to_string().into(), keys]))
}

pub(crate) async fn hlen(raw: Raw, args: Args) -> Outcome {
    count(&raw, prefix_of(&args[0])).await
}

pub(crate) async fn hgetall(raw: Raw, args: Args) -> Outcome {
    entries(&raw, &args[0], true).await.map(Value::map)
}

pub(crate) async fn hkeys(raw: Raw, args: Args) -> Outcome {
    Ok(Value::array(entries(&raw, &args[0], false).await?.into_iter().map(|(name, _)| name)))
}

pub(crate) async fn hvals(raw: Raw, args: Args) -> Outcome {
    Ok(Value::array(entries(&raw, &args[0], true).await?.into_iter().map(|(_, value)| value)))
}

pub(crate) async fn hrandfield(raw: Raw, args: Args) -> Outcome {
    Sample::parse(&args[1..])?.draw(entries(&raw, &args[0], args.len() > 2).await?)
}

pub(crate) async fn hscan(raw: Raw, args: Args) -> Outcome {
    let options = ScanOptions::parse(scan_cursor(&args[1])?, &args[2..], true)?;
    let prefix = [&prefix_of(&args[0]), options.pattern.prefix()].concat().into();
    let search = Search { prefix, values: options.values };
    let (found, cursor) = search.page(&raw, options.cursor, options.count).await?;
    Ok(scanned(&options, as_fields(&args[0], found), cursor))
}

/// `DEL` of a cache's name empties the cache, unless there is an entry of that name to remove.
pub(crate) async fn del(raw: Raw, args: Args) -> Outcome {
    let removed = raw.call(Step::new(args[0].clone(), Action::Remove).into()).await?;
    let existed = matches!(removed, Reply::Written(effects) if effects.iter().any(|it| it.existed));
    Ok((existed || clear(&raw, prefix_of(&args[0])).await? != Value::Integer(0)).into())
}

pub(crate) async fn exists(raw: Raw, args: Args) -> Outcome {
    Ok((kind(raw, args).await? != Value::status("none")).into())
}

pub(crate) async fn kind(raw: Raw, args: Args) -> Outcome {
    Ok(Value::status(match own_entry(&raw, &args[0]).await? {
        Some(Content::Plain { .. }) => "string",
        None if count(&raw, prefix_of(&args[0])).await? == Value::Integer(0) => "none",
        _ => "hash",
    }))
}

/// The entry whose whole key is the cache's name.
async fn own_entry(raw: &Raw, name: &Bytes) -> Outcome<Option<Content>> {
    match raw.call(Op::Inspect { key: name.clone(), query: Query::Head }).await? {
        Reply::Entry(lookup) => Ok(lookup.found.map(|found| found.content)),
        other => Err(CommandError::instead(&other)),
    }
}

fn prefix_of(cache: &[u8]) -> Bytes {
    [cache, b":"].concat().into()
}

async fn entries(raw: &Raw, cache: &[u8], values: bool) -> Outcome<Fields> {
    let search = Search { prefix: prefix_of(cache), values };
    Ok(as_fields(cache, search.all(raw, |_| true).await?))
}

fn as_fields(cache: &[u8], entries: Vec<Listed>) -> Fields {
    let plain = entries.into_iter().filter(|entry| !entry.hash && entry.key.len() > cache.len());
    plain
        .map(|entry| (entry.key.slice(cache.len() + 1..), entry.value.unwrap_or_default()))
        .collect()
}

async fn count(raw: &Raw, prefix: Bytes) -> Outcome {
    sum(raw, Merge::Found, |partition| Op::Count { partition, prefix: prefix.clone() }).await
}

async fn clear(raw: &Raw, prefix: Bytes) -> Outcome {
    sum(raw, Merge::Changed, |partition| Op::Clear { partition, prefix: prefix.clone() }).await
}

/// Adds up the counts with which all partitions answer `op`.
async fn sum(raw: &Raw, merge: Merge, op: impl Fn(PartitionId) -> Op) -> Outcome {
    let mut parts = Parts::default();
    for first in (0..PARTITIONS).step_by(WIDTH.into()) {
        let mut calls = Vec::new();
        for id in first..first + WIDTH {
            calls.push(raw.call(op(PartitionId(id))));
            // Local partitions answer without waiting, and other clients need the thread.
            if id % 8 == 7 {
                tokio::task::yield_now().await;
            }
        }
        for call in calls {
            let part = match call.await {
                Ok(Reply::Count(count)) => Ok(count.into()),
                Ok(other) => Err(CommandError::instead(&other)),
                Err(error) => Err(error.into()),
            };
            parts.add(merge, part);
        }
        if parts.has_failed() {
            break;
        }
    }
    parts.finish(merge)
}
