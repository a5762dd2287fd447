//! Numbered rows with checksums, in a redb file.

use bytes::Bytes;
use redb::backends::FileBackend;
use redb::{Database, Durability, ReadableDatabase, ReadableTable, TableDefinition};

use super::folder::Folder;

type Name = TableDefinition<'static, u64, &'static [u8]>;

/// Spilled values, by their ids.
pub(super) const VALUES: Name = TableDefinition::new("values");

/// What a clean stop saved.
pub(super) const SAVED: Name = TableDefinition::new("saved");

/// The memory that redb keeps pages in.
const CACHE: usize = 8 << 20;

/// Nothing needs to outlive a crash. But a failed write loses all since the last flush, and the
/// room of flushed rows is used again only after the next.
const FLUSH_EVERY: u64 = 16 << 20;

/// Small rows share a page. A larger one has pages of its own, in a power of two.
pub(super) fn room_for(len: u64) -> u64 {
    const PAGE: u64 = 4096;
    const OVERHEAD: u64 = 20;
    let len = len + OVERHEAD;
    if len <= PAGE / 2 { len } else { len.next_power_of_two() }
}

pub(super) struct Rows {
    database: Database,
    unflushed: u64,
}

/// One table, for the length of a transaction.
pub(super) struct Table<'a> {
    table: redb::Table<'a, u64, &'static [u8]>,
    unflushed: &'a mut u64,
}

impl Rows {
    /// Opens the folder's file, and checks all of it.
    pub(super) fn open(folder: &Folder) -> anyhow::Result<Self> {
        let database = Database::builder()
            .set_cache_size(CACHE)
            .set_check_integrity_on_open(true)
            .create_with_backend(FileBackend::new(folder.rows()?))?;
        Ok(Self { database, unflushed: 0 })
    }

    /// Replaces the folder's file with an empty one.
    pub(super) fn create(folder: &Folder) -> anyhow::Result<Self> {
        folder.remove_rows()?;
        Self::open(folder)
    }

    pub(super) fn get(&self, name: Name, id: u64) -> anyhow::Result<Option<Bytes>> {
        read(&self.database.begin_read()?.open_table(name)?, id)
    }

    pub(super) fn change(
        &mut self,
        name: Name,
        change: impl FnOnce(&mut Table) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut transaction = self.database.begin_write()?;
        change(&mut Table {
            table: transaction.open_table(name)?,
            unflushed: &mut self.unflushed,
        })?;
        if self.unflushed < FLUSH_EVERY {
            transaction.set_durability(Durability::None)?;
        } else {
            self.unflushed = 0;
        }
        Ok(transaction.commit()?)
    }

    /// Makes every change durable.
    pub(super) fn flush(&self) -> anyhow::Result<()> {
        Ok(self.database.begin_write()?.commit()?)
    }
}

impl Table<'_> {
    /// The row, unless it is missing or its checksum is wrong.
    pub(super) fn get(&self, id: u64) -> anyhow::Result<Option<Bytes>> {
        read(&self.table, id)
    }

    pub(super) fn put(&mut self, id: u64, content: &[u8]) -> anyhow::Result<()> {
        self.table.insert(id, &[content, &checksum(id, content)].concat()[..])?;
        *self.unflushed += room_for(content.len() as u64);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: u64) -> anyhow::Result<()> {
        self.table.remove(id)?;
        Ok(())
    }

    pub(super) fn retain(&mut self, keep: impl Fn(u64) -> bool) -> anyhow::Result<()> {
        Ok(self.table.retain(|id, _| keep(id))?)
    }
}

fn read(table: &impl ReadableTable<u64, &'static [u8]>, id: u64) -> anyhow::Result<Option<Bytes>> {
    let Some(row) = table.get(id)? else { return Ok(None) };
    let intact =
        row.value().split_last_chunk().filter(|(content, sum)| **sum == checksum(id, content));
    Ok(intact.map(|(content, _)| Bytes::copy_from_slice(content)))
}

/// It covers the id, so that one row cannot pass for another.
fn checksum(id: u64, content: &[u8]) -> [u8; 4] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&id.to_le_bytes());
    hasher.update(content);
    hasher.finalize().to_le_bytes()
}
