//! `covey export`: scans every partition into a file.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use bytesize::ByteSize;
use covey::raw::{
    Content, Database, Detail, Details, Kind, Listed, Op, PARTITIONS, Packed, PartitionId, Query,
    Raw, Reply,
};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::file::Writer;
use super::record::{Class, Idle, Record, Value, millis_in};
use super::report::Skipped;
use super::{TRIES, losses, persist, progress, stop_signal};
use crate::cli::caches::count;
use crate::cli::target::{Target, learn_max_value, visit};
use crate::cli::terminal::tell;

/// How many partitions are read at once.
const WIDTH: u16 = 8;
/// The most entries or elements in a page. The owner also bounds its bytes.
const PAGE: u32 = 4096;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The file to write, which only its owner may read
    file: PathBuf,
    /// Save only this cache
    #[arg(long)]
    cache: Option<String>,
    #[command(flatten)]
    target: Target,
}

struct Export {
    raw: Raw,
    writer: Writer,
    entries: u64,
    skipped: Skipped,
}

pub(crate) async fn run(args: Args) -> anyhow::Result<()> {
    let (config, cannot_write) =
        (args.target.config()?, || format!("cannot write {}", args.file.display()));
    let prefix = args.cache.as_ref().map_or(Database::ALL.into(), |name| format!("{name}:").into());
    let stop = stop_signal()?;
    let writer = Writer::create(&args.file).with_context(cannot_write)?;
    let work = visit(&config, async |client| {
        let mut export =
            Export { raw: client.raw(), writer, entries: 0, skipped: Skipped::default() };
        export.scan(prefix).await?;
        if let Some(name) = args.cache.as_ref().filter(|_| export.entries == 0) {
            ensure!(export.raw.is_declared(name.as_bytes()), "no cache is called {name:?}");
        }
        Ok(export)
    });
    // To end in order removes the unfinished file.
    let Export { mut writer, entries, skipped, .. } = tokio::select! {
        export = work => export?,
        () = stop => bail!("stopped; nothing was saved"),
    };
    let mut outcome = skipped.ensure_none_changed();
    if outcome.is_err() && args.file.exists() {
        let partial = args.file.with_added_extension("partial");
        outcome = outcome.with_context(|| format!("the new export is {}", partial.display()));
        writer.redirect(partial).with_context(cannot_write)?;
    }
    let size = ByteSize(writer.finish().with_context(cannot_write)?);
    tell(format_args!("Exported {entries} entries, in {size}.\n{skipped}"))?;
    outcome
}

impl Export {
    async fn scan(&mut self, prefix: Bytes) -> anyhow::Result<()> {
        let (raw, prefix) = (&self.raw.clone(), &prefix);
        learn_max_value(raw).await?;
        let (bar, before) = (progress(0)?, losses(raw));
        if !bar.is_hidden() {
            bar.set_length(count(raw, prefix).await.unwrap_or(0));
        }
        let page = |partition, cursor| async move {
            let (partition, detail) = (PartitionId(partition), Detail::Whole);
            let scan =
                || Op::Scan { partition, prefix: prefix.clone(), cursor, limit: PAGE, detail };
            // A lifetime counts from before it was read, so it never grows.
            (partition.0, millis_in(Duration::ZERO), persist(raw, scan).await)
        };
        let mut pages = FuturesUnordered::from_iter((0..WIDTH).map(|partition| page(partition, 0)));
        let mut unread = WIDTH..PARTITIONS;
        while let Some((partition, asked, reply)) = pages.next().await {
            let Reply::Page { entries, cursor } = reply? else { bail!("a scan got no page") };
            let next =
                if cursor == 0 { unread.next().zip(Some(0)) } else { Some((partition, cursor)) };
            pages.extend(next.map(|(partition, cursor)| page(partition, cursor)));
            bar.inc(entries.len() as u64);
            for listed in entries {
                self.save(listed, asked).await?;
            }
        }
        ensure!(
            losses(raw) == before,
            "the cluster lost partitions meanwhile, so nothing was saved"
        );
        Ok(())
    }

    async fn save(&mut self, listed: Listed, asked: u64) -> anyhow::Result<()> {
        let Listed { key, kind, value, details } = listed;
        let Details { elements, ttl, idle, is_state, is_protected, tags } =
            *details.context("a scan got no details")?;
        let millis = |time: Duration| time.as_millis().try_into().unwrap_or(u64::MAX);
        let end = |left| asked.saturating_add(millis(left));
        let (database, name) = Database::split(&key);
        let mut record = Record {
            ends: ttl.map(end),
            idle: idle.map_or(Idle::Never, |(limit, left)| Idle::After {
                limit: millis(limit),
                ends: end(left),
            }),
            class: match (is_protected, is_state) {
                (true, _) => Class::Protected,
                (_, true) => Class::State,
                _ => Class::Cached,
            },
            tags,
            ..Record::new(
                database.number(),
                key.slice_ref(name),
                Value::Plain(value.unwrap_or_default()),
            )
        };
        match (kind, elements) {
            (Some(kind), None) => {
                for _ in 0..TRIES {
                    if self.save_in_parts(&key, kind, record.clone()).await? {
                        return Ok(());
                    }
                }
                self.skipped.changing(&key);
                return Ok(());
            }
            (Some(kind), Some(elements)) => record.value = Value::of(kind, &elements),
            (None, _) => {}
        }
        self.write(&record)
    }

    /// Tells whether that is the end of it. Otherwise it has changed, and got no last part.
    async fn save_in_parts(
        &mut self,
        key: &Bytes,
        kind: Kind,
        mut record: Record,
    ) -> anyhow::Result<bool> {
        let (mut cursor, mut last_label, mut version) = (0, None, None);
        loop {
            let page =
                || Op::Inspect { key: key.clone(), query: Query::Scan { cursor, count: PAGE } };
            let Reply::Entry(lookup) = persist(&self.raw, page).await? else {
                bail!("a read got no entry")
            };
            let mut found = match lookup.found.map(|found| found.content) {
                None => return Ok(true),
                _ if *version.get_or_insert(lookup.version) != lookup.version => return Ok(false),
                Some(Content::Collection(found)) if found.kind == kind => found,
                _ => return Ok(false),
            };
            // A page may repeat elements, which matters only in a list. That comes in the order of its labels.
            if kind == Kind::List {
                let fresh =
                    found.elements.iter().filter(|(label, _)| Some(label) > last_label.as_ref());
                found.elements = Packed::from_iter(fresh);
                last_label = found.elements.names().last().or(last_label);
            }
            (record.is_first, record.is_last) = (cursor == 0, found.cursor == 0);
            (record.value, cursor) = (Value::of(kind, &found.elements), found.cursor);
            self.write(&record)?;
            if record.is_last {
                return Ok(true);
            }
        }
    }

    fn write(&mut self, record: &Record) -> anyhow::Result<()> {
        self.entries += u64::from(record.is_last);
        self.writer.add(record).context("cannot write the file")
    }
}
