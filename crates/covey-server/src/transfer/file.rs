//! The file that `covey export` writes. `docs/transfer.md` gives its layout.
//!
//! Each checksum covers all that came before it, so blocks cannot be lost or change places unnoticed.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, bail, ensure};
use covey::raw::DATABASES;
use crc32fast::Hasher;
use tempfile::NamedTempFile;

use super::record::Record;

const MAGIC: &[u8; 12] = b"covey-export";
const FORMAT: u32 = 1;

/// A block ends once it has this many bytes.
const BLOCK: usize = 256 << 10;
/// The largest value, with room to spare.
const MAX_BLOCK: u32 = 1 << 30;

/// Writes beside its destination, which it replaces only once it is whole.
pub(super) struct Writer {
    file: NamedTempFile,
    path: PathBuf,
    checksum: Hasher,
    block: Vec<u8>,
}

fn ensure_replaceable(path: &Path) -> anyhow::Result<()> {
    if let Ok(old) = path.metadata() {
        let mut start = Vec::new();
        ensure!(old.is_file(), "it is not a file");
        File::open(path)?.take(MAGIC.len() as u64).read_to_end(&mut start)?;
        ensure!(MAGIC.starts_with(&start), "it exists, and is not an export; remove it first");
    }
    Ok(())
}

impl Writer {
    pub(super) fn create(path: &Path) -> anyhow::Result<Self> {
        ensure_replaceable(path)?;
        let folder = path.parent().filter(|it| !it.as_os_str().is_empty()).unwrap_or(".".as_ref());
        // Only its owner may read it.
        let file = tempfile::Builder::new().prefix(".covey-export-").tempfile_in(folder)?;
        let mut writer =
            Self { file, path: path.into(), checksum: Hasher::new(), block: Vec::new() };
        writer.write(&[&MAGIC[..], &FORMAT.to_le_bytes()].concat())?;
        Ok(writer)
    }

    /// Gives it another destination in the same folder.
    pub(super) fn redirect(&mut self, path: PathBuf) -> anyhow::Result<()> {
        ensure_replaceable(&path).map(|()| self.path = path)
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.file.as_file().write_all(bytes)
    }

    pub(super) fn add(&mut self, record: &Record) -> anyhow::Result<()> {
        self.block = postcard::to_extend(record, std::mem::take(&mut self.block))?;
        if self.block.len() >= BLOCK {
            self.end_block()?;
        }
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        let block = std::mem::take(&mut self.block);
        self.write(&(block.len() as u32).to_le_bytes())?;
        self.write(&block)?;
        self.file.as_file().write_all(&self.checksum.clone().finalize().to_le_bytes())
    }

    /// Tells the file's size.
    pub(super) fn finish(mut self) -> anyhow::Result<u64> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        self.end_block()?;
        self.file.as_file().sync_all()?;
        Ok(self.file.persist(self.path)?.stream_position()?)
    }
}

/// A file that has been read to its end, and found whole.
pub(super) struct Checked {
    file: File,
    pub(super) entries: u64,
}

impl Checked {
    pub(super) fn open(path: &Path) -> anyhow::Result<Self> {
        ensure!(path.metadata()?.is_file(), "it is not a file, so it cannot be checked first");
        let (file, mut entries) = (File::open(path)?, 0);
        read(&file, |record| {
            entries += u64::from(record.is_last);
            Ok(())
        })?;
        Ok(Self { file, entries })
    }

    pub(super) fn read(
        mut self,
        take: impl FnMut(Record) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        self.file.rewind()?;
        read(&self.file, take)
    }
}

fn read(file: impl Read, mut take: impl FnMut(Record) -> anyhow::Result<()>) -> anyhow::Result<()> {
    let mut reader = Reader { file: BufReader::new(file), checksum: Hasher::new(), at: 0 };
    ensure!(
        reader.bytes(MAGIC.len() as u32).is_ok_and(|it| it == MAGIC),
        "it is not a file of `covey export`"
    );
    let format = reader.number()?;
    ensure!(
        format == FORMAT,
        "it has format {format}, and this release reads only format {FORMAT}"
    );
    loop {
        let (damaged, len) = (format!("it is damaged after byte {}", reader.at), reader.number()?);
        ensure!(len <= MAX_BLOCK, damaged);
        let (block, checksum) = (reader.bytes(len)?, reader.checksum.clone());
        ensure!(reader.number()? == checksum.clone().finalize(), damaged);
        reader.checksum = checksum;
        if block.is_empty() {
            ensure!(reader.bytes(1).is_err(), "it goes on after its end");
            return Ok(());
        }
        let mut rest = &block[..];
        while !rest.is_empty() {
            let Ok((record, after)) = postcard::take_from_bytes::<Record>(rest) else {
                bail!(damaged)
            };
            ensure!(record.database < DATABASES, damaged);
            take(record)?;
            rest = after;
        }
    }
}

struct Reader<R> {
    file: R,
    checksum: Hasher,
    at: u64,
}

impl<R: Read> Reader<R> {
    fn bytes(&mut self, len: u32) -> anyhow::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.at += self.file.by_ref().take(len.into()).read_to_end(&mut bytes)? as u64;
        ensure!(
            bytes.len() == len as usize,
            "it is cut off or damaged: it ends at byte {}",
            self.at
        );
        self.checksum.update(&bytes);
        Ok(bytes)
    }

    fn number(&mut self) -> anyhow::Result<u32> {
        Ok(u32::from_le_bytes(*self.bytes(4)?.first_chunk().context("it is cut off")?))
    }
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;

    use super::super::record::{Class, Idle, Value};
    use super::*;

    const SAMPLE: &[u8] = include_bytes!("format-1.sample");

    fn records() -> Vec<Record> {
        let new = |database, key, value| Record::new(database, Bytes::from_static(key), value);
        let far = 4_000_000_000_000;
        vec![
            Record {
                ends: Some(far),
                idle: Idle::After { limit: 3_600_000, ends: far },
                class: Class::Protected,
                tags: vec!["tokens:user:7".into()],
                ..new(0, b"tokens:abc", Value::Plain("text".into()))
            },
            Record {
                idle: Idle::Never,
                class: Class::Cached,
                ..new(0, b"hash", Value::Hash(vec![("f".into(), "v".into())]))
            },
            Record { class: Class::State, ..new(3, b"set", Value::Set(vec!["m".into()])) },
            new(0, b"sorted", Value::SortedSet(vec![("m".into(), -1.5)])),
            Record { is_last: false, ..new(0, b"list", Value::List(vec!["a".into()])) },
            Record { is_first: false, ..new(0, b"list", Value::List(vec!["b".into()])) },
            Record { ends: Some(1), ..new(0, b"ended", Value::Plain(Bytes::new())) },
        ]
    }

    fn all(file: &[u8]) -> anyhow::Result<Vec<Record>> {
        let mut all = Vec::new();
        read(file, |record| {
            all.push(record);
            Ok(())
        })
        .map(|()| all)
    }

    fn file_of(records: &[Record]) -> Vec<u8> {
        let folder = tempfile::TempDir::new().unwrap();
        let path = folder.path().join("export");
        let mut writer = Writer::create(&path).unwrap();
        records.iter().for_each(|record| writer.add(record).unwrap());
        writer.finish().unwrap();
        std::fs::read(path).unwrap()
    }

    #[test]
    fn the_format_is_that_of_its_sample() {
        assert_eq!(hex::encode(file_of(&records())), hex::encode(SAMPLE));
        assert_eq!(all(SAMPLE).unwrap(), records());
    }

    #[test]
    fn a_record_of_no_database_is_refused() {
        let record = Record::new(DATABASES, "key".into(), Value::Plain("value".into()));
        assert!(all(&file_of(&[record])).is_err());
    }

    #[test]
    fn every_cut_and_every_flipped_bit_is_refused() {
        assert!(all(&[SAMPLE, b"\n"].concat()).is_err());
        for at in 0..SAMPLE.len() {
            assert!(all(&SAMPLE[..at]).is_err(), "cut at {at}");
            for bit in 0..8 {
                let mut damaged = SAMPLE.to_vec();
                damaged[at] ^= 1 << bit;
                assert!(all(&damaged).is_err(), "bit {bit} at {at}");
            }
        }
    }
}
