//! The folder of `.rpcs` files that the agent writes.

use std::{
    env,
    fs::{self, File, OpenOptions},
    os::unix::fs::{OpenOptionsExt, chown, fchown},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use narrows_telemetry::{
    file::{EXTENSION, HostRecord, Origin, Writer},
    record::Record,
};

/// A reader holds one file in memory at a time, so a new one starts at this size.
const MAX_FILE_BYTES: u64 = 64 << 20;

/// Records name addresses and processes, which are not for everyone.
const FILE_MODE: u32 = 0o640;

pub struct Store {
    folder: PathBuf,
    origin: Origin,
    path: PathBuf,
    writer: Writer<File>,
    files_made: u32,
}

impl Store {
    pub fn create(folder: &Path, origin: Origin) -> Result<Self> {
        let open = || -> Result<(PathBuf, Writer<File>)> {
            if !folder.exists() {
                fs::create_dir_all(folder)?;
                if let Some((user, group)) = sudo_caller() {
                    // Some file systems have no owners; the records are still good there.
                    chown(folder, Some(user), Some(group)).ok();
                }
            }
            new_file(folder, &origin, 0)
        };
        let (path, writer) =
            open().with_context(|| format!("cannot write to the folder {}", folder.display()))?;
        Ok(Self {
            folder: folder.to_owned(),
            origin,
            path,
            writer,
            files_made: 1,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn write_records(&mut self, records: &[Record]) -> Result<()> {
        if self.writer.bytes_written() >= MAX_FILE_BYTES {
            (self.path, self.writer) = new_file(&self.folder, &self.origin, self.files_made)
                .with_context(|| format!("cannot start a new file in {}", self.folder.display()))?;
            self.files_made += 1;
        }
        self.writer
            .write_records(records)
            .with_context(|| self.cannot_write())
    }

    pub fn write_host_record(&mut self, record: &HostRecord) -> Result<()> {
        self.writer
            .write_host_record(record)
            .with_context(|| self.cannot_write())
    }

    fn cannot_write(&self) -> String {
        format!("cannot write to {}", self.path.display())
    }
}

/// Names sort by time within a host, and two agents never choose the same one.
fn new_file(folder: &Path, origin: &Origin, number: u32) -> Result<(PathBuf, Writer<File>)> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
    let host: String = origin
        .host
        .chars()
        .take(64)
        .map(|letter| if is_plain(letter) { letter } else { '_' })
        .collect();
    let time = jiff::Timestamp::now().strftime("%Y%m%dT%H%M%SZ");
    let path = folder.join(format!(
        "{host}-{time}-{}-{number}.{EXTENSION}",
        std::process::id()
    ));
    let file = OpenOptions::new()
        .append(true)
        .create_new(true)
        .mode(FILE_MODE)
        .open(&path)?;
    if let Some((user, group)) = sudo_caller() {
        fchown(&file, Some(user), Some(group)).ok();
    }
    Ok((path, Writer::new(file, origin.clone())?))
}

/// The user who ran `sudo`, who will want to model the files without it.
fn sudo_caller() -> Option<(u32, u32)> {
    let id = |name: &str| env::var(name).ok()?.parse().ok();
    id("SUDO_UID").zip(id("SUDO_GID"))
}
