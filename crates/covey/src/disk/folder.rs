//! A node's `data_dir`: its lock, its format's version, and the mark of a clean stop.

use std::fs::{self, DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::bail;

/// The version of all that the folder holds. Every release must open the earlier ones.
const FORMAT: u32 = 2;
const FORMAT_PREFIX: &str = "covey disk format ";

const FORMAT_FILE: &str = "covey.format";
const ROWS_FILE: &str = "covey.redb";
const MARK_FILE: &str = "covey.stopped";

/// More than the format's line or a mark ever takes.
const MAX_LINE: u64 = 256;

const OWNER_ONLY: u32 = 0o600;

/// A folder that this process alone uses, until this is dropped.
pub(super) struct Folder {
    path: PathBuf,
    _lock: File,
}

impl Folder {
    /// Creates the folder if need be. One that is in use, or of a newer format, is left untouched.
    pub(super) fn lock(path: &Path) -> anyhow::Result<Self> {
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let file = open(&path.join(FORMAT_FILE))?;
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another process is using it"),
            locked => locked?,
        }
        let line = first_line(&file)?;
        let format = line.strip_prefix(FORMAT_PREFIX).and_then(|number| number.parse::<u32>().ok());
        if let Some(format) = format.filter(|&format| format > FORMAT) {
            bail!(
                "it has format {format}, and this release reads up to {FORMAT}; run a newer release, or empty the folder"
            );
        }
        file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        if format != Some(FORMAT) {
            // Format 2 only adds to format 1. Whatever else was saved is of no known format.
            if format != Some(1) {
                remove(&path.join(MARK_FILE))?;
                if path.join(ROWS_FILE).exists() {
                    tracing::warn!("{FORMAT_FILE} is damaged");
                }
                file.set_len(0)?;
            }
            file.write_all_at(format!("{FORMAT_PREFIX}{FORMAT}\n").as_bytes(), 0)?;
            file.sync_all()?;
        }
        Ok(Self { path: path.into(), _lock: file })
    }

    pub(super) fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn has_rows(&self) -> bool {
        self.path.join(ROWS_FILE).exists()
    }

    pub(super) fn rows(&self) -> io::Result<File> {
        let file = open(&self.path.join(ROWS_FILE))?;
        file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
        Ok(file)
    }

    pub(super) fn remove_rows(&self) -> io::Result<()> {
        remove(&self.path.join(ROWS_FILE))
    }

    /// † Reads the mark and durably removes it, so no later process can find it, however this one
    /// ends.
    pub(super) fn take_mark(&self) -> io::Result<Option<String>> {
        let path = self.path.join(MARK_FILE);
        let mark = path.try_exists()?.then(|| first_line(&File::open(&path)?)).transpose()?;
        remove(&path)?;
        File::open(&self.path)?.sync_all()?;
        Ok(mark)
    }

    pub(super) fn leave_mark(&self, mark: &str) -> io::Result<()> {
        let mut file = open(&self.path.join(MARK_FILE))?;
        writeln!(file, "{mark}")?;
        file.sync_all()?;
        File::open(&self.path)?.sync_all()
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).create(true).truncate(false).mode(OWNER_ONLY).open(path)
}

fn first_line(file: &File) -> io::Result<String> {
    let mut bytes = Vec::new();
    file.take(MAX_LINE).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).lines().next().unwrap_or_default().into())
}

fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
}
