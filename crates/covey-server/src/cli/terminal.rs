//! Text for a person at a terminal.

use std::io::{self, Write};
use std::time::Duration;

use anyhow::Context;
use comfy_table::{CellAlignment, Table, presets};
use console::{Term, style};
use covey::raw::{Database, unpack};
use tokio::time::{MissedTickBehavior, interval};

/// Aligned, [printable] columns. Those from `first_number` on hold numbers.
pub(crate) fn table<const N: usize>(
    header: [&str; N],
    first_number: usize,
    rows: impl IntoIterator<Item = [String; N]>,
) -> String {
    let rows = rows.into_iter().map(|row| row.map(|cell| printable(&cell)));
    let mut table = Table::new();
    table.load_preset(presets::NOTHING).set_header(header).add_rows(rows);
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
        if column.index >= first_number {
            column.set_cell_alignment(CellAlignment::Right);
        }
    }
    table.trim_fmt()
}

/// Prints what `screen` gives, once or else every second. Then an error is shown and ends nothing.
pub(crate) async fn show(
    is_live: bool,
    mut screen: impl AsyncFnMut() -> anyhow::Result<String>,
) -> anyhow::Result<()> {
    let (terminal, mut seconds) = (Term::stdout(), interval(Duration::from_secs(1)));
    seconds.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        seconds.tick().await;
        let text = match screen().await {
            Err(error) if is_live && terminal.is_term() => format!("{}\n", style(error).red()),
            text => text?,
        };
        if is_live && terminal.is_term() {
            terminal.clear_screen()?;
        }
        io::stdout().write_all(text.as_bytes())?;
        if !is_live {
            return Ok(());
        }
    }
}

/// A stored key as its client knows it, after its database if that is not the first.
pub(crate) fn shown_key(stored: &[u8]) -> String {
    let (database, key) = Database::split(stored);
    let key = str::from_utf8(key).map_or_else(|_| key.escape_ascii().to_string(), printable);
    if database == Database::default() { key } else { format!("{} {key}", database.name()) }
}

/// The same, cut short to fit a line.
pub(crate) fn short_key(stored: &[u8]) -> String {
    console::truncate_str(&shown_key(stored), 72, "…").into()
}

/// `text` with its control characters escaped, so that a name or a key cannot steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() { safe.extend(c.escape_default()) } else { safe.push(c) }
    }
    safe
}

/// A stored value as JSON. Text comes first, since a digit or a letter is also a MessagePack number.
pub(crate) fn as_json(value: &[u8]) -> Option<String> {
    match str::from_utf8(value) {
        Ok(text) => serde_json::to_string(text).ok(),
        Err(_) => serde_json::to_string(&unpack::<rmpv::Value>(value).ok()?).ok(),
    }
}

/// A stored value as text, JSON or escaped bytes: the first of these that fits.
pub(crate) fn readable(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok(text) => text.into(),
        Err(_) => as_json(value).unwrap_or_else(|| value.escape_ascii().to_string()),
    }
}

/// Prints a report on work whose exit code must stand, even if nobody reads on.
pub(crate) fn tell(report: impl std::fmt::Display) -> anyhow::Result<()> {
    match write!(io::stdout(), "{report}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written.context("cannot print the report"),
    }
}
