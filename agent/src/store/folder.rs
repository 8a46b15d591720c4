//! The folder of files: their names, who may read them, and which are this host's own.
//!
//! A file is locked while it is being written, so that agents can share a folder.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{self, Read},
    os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, chown, fchown},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anyhow::{Context, Result, bail};
use narrows_telemetry::{
    digest,
    file::{self, Appender, Opening},
    trace,
};

use crate::privileges::sudo_caller;

/// Records name addresses and processes, which are not for everyone.
const FILE_MODE: u32 = 0o640;
const FOLDER_MODE: u32 = 0o750;

const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Rows,
    Digests,
    Trace,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Rows, Self::Digests, Self::Trace];

    fn extension(self) -> &'static str {
        [file::EXTENSION, digest::EXTENSION, trace::EXTENSION][self as usize]
    }

    fn signature(self) -> [u8; 8] {
        [file::SIGNATURE, digest::SIGNATURE, trace::SIGNATURE][self as usize]
    }

    /// What such a file holds.
    pub fn items(self) -> &'static str {
        ["rows", "digests", "events"][self as usize]
    }
}

/// A file with the name that an agent on this host would have given it.
pub struct Stored {
    pub path: PathBuf,
    pub kind: Kind,
    pub pid: u32,
    pub bytes: u64,
    pub modified: SystemTime,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// An agent wrote it, and none has it open.
    Finished,
    BeingWritten,
    /// It only looks like ours, or is gone.
    Foreign,
}

impl Stored {
    pub fn standing(&self) -> Standing {
        let Ok(mut file) = File::open(&self.path) else {
            return Standing::Foreign;
        };
        let mut start = Vec::new();
        // A power cut can leave a file empty.
        let is_ours = (&mut file).take(8).read_to_end(&mut start).is_ok()
            && self.kind.signature().starts_with(&start);
        match file.try_lock_shared() {
            _ if !is_ours => Standing::Foreign,
            Err(TryLockError::WouldBlock) => Standing::BeingWritten,
            _ => Standing::Finished,
        }
    }
}

pub struct Folder {
    path: PathBuf,
    /// The host's name, as it starts the files' names.
    host: String,
    /// Locked for as long as this agent runs. New files are named after it too, until
    /// they have a header.
    claim: PathBuf,
    _lock: File,
    files_made: u32,
}

impl Folder {
    /// Refuses if another agent is writing the same host's same `scope` here.
    pub fn claim(path: &Path, host: &str, scope: u64) -> Result<Self> {
        let is_plain = |letter: char| letter.is_ascii_alphanumeric() || letter == '-';
        let plain = |letter: char| if is_plain(letter) { letter } else { '_' };
        let host: String = host.chars().take(128).map(plain).collect();
        let claim = path.join(format!(".{host}-{scope:016x}.lock"));
        let lock = make_folder(path)
            .and_then(|()| open(OpenOptions::new().create(true), &claim))
            .with_context(|| format!("cannot write to the folder {}", path.display()))?;
        // Some network file systems have no locks. The records are still good there.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!(
                "another agent is recording the same traffic into {}, so every RPC would be there twice: \
                 stop it, or choose another --out",
                path.display()
            );
        }
        Ok(Self {
            path: path.to_owned(),
            host,
            claim,
            _lock: lock,
            files_made: 0,
        })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Names sort by time within a host. `pid` is that of the run whose data it will hold.
    pub fn create(
        &mut self,
        kind: Kind,
        pid: u32,
        opening: &Opening,
    ) -> io::Result<Appender<File>> {
        make_folder(&self.path)?;
        let time = jiff::Timestamp::now().strftime(TIME_FORMAT);
        let path = loop {
            let (host, number, extension) = (&self.host, self.files_made, kind.extension());
            let path = self
                .path
                .join(format!("{host}-{time}-{pid}-{number}.{extension}"));
            // In a container every agent has the same pid.
            if fs::symlink_metadata(&path).is_err() {
                break path;
            }
            self.files_made += 1;
        };
        // Readers never meet a file that has no header.
        let draft = self.claim.with_extension("new");
        fs::remove_file(&draft).ok();
        let file = open(OpenOptions::new().create_new(true), &draft)?;
        file.try_lock().ok();
        let appender = Appender::new(file, opening)?;
        fs::rename(draft, path)?;
        self.files_made += 1;
        Ok(appender)
    }

    /// Links and folders below are never ours.
    pub fn list(&self) -> Vec<Stored> {
        let stored = |entry: io::Result<fs::DirEntry>| {
            let entry = entry.ok()?;
            let (kind, pid) = self.parse_name(entry.file_name().to_str()?)?;
            let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
            Some(Stored {
                path: entry.path(),
                kind,
                pid,
                bytes: metadata.len(),
                modified: metadata.modified().ok()?,
            })
        };
        let entries = fs::read_dir(&self.path).into_iter().flatten();
        entries.filter_map(stored).collect()
    }

    fn parse_name(&self, name: &str) -> Option<(Kind, u32)> {
        let rest = name.strip_prefix(&self.host)?.strip_prefix('-')?;
        let (stem, extension) = rest.split_once('.')?;
        let [time, pid, number] = stem.split('-').collect::<Vec<_>>()[..] else {
            return None;
        };
        jiff::civil::DateTime::strptime(TIME_FORMAT, time).ok()?;
        number.parse::<u32>().ok()?;
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| kind.extension() == extension);
        kind.zip(pid.parse().ok())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        fs::remove_file(self.claim.with_extension("new")).ok();
        fs::remove_file(&self.claim).ok();
    }
}

fn make_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    DirBuilder::new()
        .recursive(true)
        .mode(FOLDER_MODE)
        .create(path)?;
    if let Some((user, group)) = sudo_caller() {
        // Some file systems have no owners.
        chown(path, Some(user), Some(group)).ok();
    }
    Ok(())
}

fn open(options: &mut OpenOptions, path: &Path) -> io::Result<File> {
    let options = options.append(true).mode(FILE_MODE);
    let file = options.custom_flags(libc::O_NOFOLLOW).open(path)?;
    // A second link could be to someone else's file.
    if let Some((user, group)) = sudo_caller()
        && file.metadata()?.nlink() == 1
    {
        fchown(&file, Some(user), Some(group)).ok();
    }
    Ok(file)
}
