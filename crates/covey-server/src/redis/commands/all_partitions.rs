//! Commands that visit every partition: those on all keys, and those on a whole declared cache.

use bytes::Bytes;
use covey::raw::{
    Database, Effect, Glob, Kind, Listed, PARTITIONS, Query, Step, Steps, atomically,
};

use super::collections::page;
use super::collections::sample::Sample;
use super::keys::{TYPES, kind_of, name_of, remove, type_name};
use crate::redis::error::{CommandError, Outcome, SYNTAX, quote};
use crate::redis::execute::plan::{effects_of, is_cache, read};
use crate::redis::execute::survey::{FLUSH_IN_TRANSACTION, Search, Survey};
use crate::redis::resp::argument::{ScanOptions, lower, scan_cursor};
use crate::redis::resp::request::Args;
use crate::redis::resp::value::Value;

/// How many keys `RANDOMKEY` draws from.
const RANDOM_AMONG: u32 = 128;

pub(crate) async fn dbsize(all: Survey, _: Args) -> Outcome {
    Ok(all.count(all.database.prefix(b"")).await?.into())
}

pub(crate) async fn flushdb(all: Survey, args: Args) -> Outcome {
    flush_mode(&args)?;
    all.clear(all.database.prefix(b"")).await.map(|_| Value::OK)
}

pub(crate) async fn flushall(all: Survey, args: Args) -> Outcome {
    flush_mode(&args)?;
    all.clear(Database::ALL.into()).await.map(|_| Value::OK)
}

/// Checks the option of a flush, which makes no difference here.
pub(crate) fn flush_mode(args: &[Bytes]) -> Outcome<()> {
    match args {
        [] => Ok(()),
        [mode] if matches!(&*lower(mode), b"sync" | b"async") => Ok(()),
        _ => Err(SYNTAX),
    }
}

pub(crate) async fn keys(all: Survey, args: Args) -> Outcome {
    let pattern = Glob::new(&args[0]);
    let search = Search { prefix: all.database.prefix(pattern.prefix()), values: false };
    let found = search.all(&all, |entry| pattern.matches(&name_of(&entry.key))).await?;
    Ok(Value::array(found.iter().map(|entry| name_of(&entry.key))))
}

pub(crate) async fn scan(all: Survey, args: Args) -> Outcome {
    let ScanOptions { cursor, count, pattern, kind, .. } =
        ScanOptions::parse(scan_cursor(&args[0])?, &args[1..], None)?;
    let wanted = TYPES.map(|(it, name)| {
        kind.as_ref().is_none_or(|kind| kind.eq_ignore_ascii_case(name.as_bytes())).then_some(it)
    });
    if let Some(kind) =
        kind.filter(|kind| wanted.iter().all(Option::is_none) && &*lower(kind) != b"stream")
    {
        return Err(CommandError::err(format_args!("unknown type name '{}'", quote(&kind))));
    }
    let search = Search { prefix: all.database.prefix(pattern.prefix()), values: false };
    let (mut found, cursor) = search.page(&all, cursor, count).await?;
    found.retain(|it| wanted.contains(&Some(it.kind)) && pattern.matches(&name_of(&it.key)));
    let keys = Value::array(found.iter().map(|entry| name_of(&entry.key)));
    Ok(Value::array([cursor.to_string().into(), keys]))
}

/// One of the first keys from a partition that is drawn at random.
pub(crate) async fn randomkey(all: Survey, _: Args) -> Outcome {
    let search = Search { prefix: all.database.prefix(b""), values: false };
    let (mut cursor, mut ends) = (fastrand::u64(..u64::from(PARTITIONS)), 0);
    while ends < 2 {
        let found;
        (found, cursor) = search.page(&all, cursor, RANDOM_AMONG).await?;
        if let Some(entry) = fastrand::choice(&found) {
            return Ok(name_of(&entry.key).into());
        }
        ends += u8::from(cursor == 0);
    }
    Ok(Value::Nil)
}

pub(crate) async fn hlen(all: Survey, args: Args) -> Outcome {
    Ok(all.count(prefix_of(&args[0])).await?.into())
}

pub(crate) async fn hgetall(all: Survey, args: Args) -> Outcome {
    entries(&all, &args[0], true).await.map(Value::map)
}

pub(crate) async fn hkeys(all: Survey, args: Args) -> Outcome {
    Ok(Value::array(entries(&all, &args[0], false).await?.into_iter().map(|(name, _)| name)))
}

pub(crate) async fn hvals(all: Survey, args: Args) -> Outcome {
    Ok(Value::array(entries(&all, &args[0], true).await?.into_iter().map(|(_, value)| value)))
}

pub(crate) async fn hrandfield(all: Survey, args: Args) -> Outcome {
    Sample::parse(Kind::Hash, &args)?.draw(entries(&all, &args[0], args.len() > 2).await?)
}

pub(crate) async fn hscan(all: Survey, args: Args) -> Outcome {
    let options = ScanOptions::parse(scan_cursor(&args[1])?, &args[2..], Some(Kind::Hash))?;
    let prefix = [&prefix_of(&args[0]), options.pattern.prefix()].concat().into();
    let search = Search { prefix, values: options.values };
    let (found, cursor) = search.page(&all, options.cursor, options.count).await?;
    Ok(page(&options, as_fields(&args[0], found).into_iter(), cursor))
}

/// `DEL` of a cache's name empties the cache, unless there is an entry of that name to remove.
pub(crate) async fn del(all: Survey, args: Args) -> Outcome {
    if all.staged.is_some() {
        return Err(FLUSH_IN_TRANSACTION);
    }
    let entries = args.iter().zip(own_entries(&all, &args, remove).await?);
    let (removed, others): (Vec<_>, Vec<_>) = entries.partition(|(_, entry)| entry.existed);
    let mut count = removed.len() as u64;
    for (name, _) in others.into_iter().filter(|(name, _)| is_cache(&all.raw, name)) {
        let cleared = all.clear(prefix_of(name)).await;
        count += cleared.map_err(|it| if count > 0 { it.after_a_part() } else { it })?.min(1);
    }
    Ok(count.into())
}

pub(crate) async fn exists(all: Survey, args: Args) -> Outcome {
    let mut count = 0_u64;
    for (key, kind) in args.iter().zip(kinds(&all, &args).await?) {
        count += u64::from(kind.is_some() || has_entries(&all, key).await?);
    }
    Ok(count.into())
}

pub(crate) async fn kind(all: Survey, args: Args) -> Outcome {
    let kind = kinds(&all, &args).await?.pop().flatten();
    let is_a_cache = kind.is_none() && has_entries(&all, &args[0]).await?;
    Ok(type_name(if is_a_cache { Some(Some(Kind::Hash)) } else { kind }))
}

/// What the entry holds whose whole key is each of `names`. A transaction has read those already.
async fn kinds(all: &Survey, names: &[Bytes]) -> Outcome<Vec<Option<Option<Kind>>>> {
    let Some(staged) = &all.staged else {
        return Ok(own_entries(all, names, |key| read(key, Query::Head))
            .await?
            .map(kind_of)
            .collect());
    };
    let kind = |mut key| {
        all.database.qualify(&mut key);
        staged.kind(&key)
    };
    Ok(names.iter().cloned().map(kind).collect())
}

/// Runs a step on each entry whose whole key is one of `names`.
async fn own_entries(
    all: &Survey,
    names: &[Bytes],
    step: fn(&Bytes) -> Step,
) -> Outcome<impl Iterator<Item = Effect> + use<>> {
    let mut steps = Steps::from_iter(names.iter().map(step));
    steps.iter_mut().for_each(|step| all.database.qualify(&mut step.key));
    Ok(effects_of(atomically(all.raw.clone(), steps).await)?.into_iter())
}

async fn has_entries(all: &Survey, name: &[u8]) -> Outcome<bool> {
    Ok(is_cache(&all.raw, name) && all.has_any(prefix_of(name)).await?)
}

fn prefix_of(cache: &[u8]) -> Bytes {
    [cache, b":"].concat().into()
}

async fn entries(all: &Survey, cache: &[u8], values: bool) -> Outcome<Vec<(Bytes, Bytes)>> {
    let search = Search { prefix: prefix_of(cache), values };
    Ok(as_fields(cache, search.all(all, |_| true).await?))
}

fn as_fields(cache: &[u8], entries: Vec<Listed>) -> Vec<(Bytes, Bytes)> {
    let plain =
        entries.into_iter().filter(|entry| entry.kind.is_none() && entry.key.len() > cache.len());
    plain
        .map(|entry| (entry.key.slice(cache.len() + 1..), entry.value.unwrap_or_default()))
        .collect()
}
