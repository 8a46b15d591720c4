//! Files that are written under another name, and take their own only when they are whole.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    process,
};

use serde::Serialize;

use crate::error::{Error, Result};

/// It is removed if it is dropped before it is committed.
#[must_use = "the file appears only when it is committed"]
pub struct PendingFile {
    path: PathBuf,
    partial: PathBuf,
}

fn beside(path: &Path, ending: &str) -> PathBuf {
    path.with_added_extension(format!("{}.{ending}", process::id()))
}

impl PendingFile {
    /// The caller must flush what it writes.
    pub(crate) fn create(path: &Path) -> Result<(Self, BufWriter<File>)> {
        let partial = beside(path, "partial");
        let file = File::create(&partial).map_err(|error| Error::write(path, error))?;
        Ok((
            Self {
                path: path.to_owned(),
                partial,
            },
            BufWriter::new(file),
        ))
    }

    pub fn with(
        path: &Path,
        fill: impl FnOnce(&mut BufWriter<File>) -> io::Result<()>,
    ) -> Result<Self> {
        let (pending, mut file) = Self::create(path)?;
        let written = fill(&mut file).and_then(|()| file.flush());
        written
            .map(|()| pending)
            .map_err(|error| Error::write(path, error))
    }

    pub fn text(path: &Path, text: &str) -> Result<Self> {
        Self::with(path, |file| file.write_all(text.as_bytes()))
    }

    pub fn json(path: &Path, value: &impl Serialize) -> Result<Self> {
        Self::with(path, |file| Ok(serde_json::to_writer_pretty(file, value)?))
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn commit(self) -> Result<()> {
        fs::rename(&self.partial, &self.path).map_err(|error| Error::write(&self.path, error))
    }
}

impl Drop for PendingFile {
    fn drop(&mut self) {
        fs::remove_file(&self.partial).ok();
    }
}

/// Gives all their names, or leaves all as they were. The old files step aside before
/// any new one comes, so that not even a crash leaves the two side by side.
pub fn commit_together(files: impl IntoIterator<Item = PendingFile>) -> Result<()> {
    let files: Vec<PendingFile> = files.into_iter().collect();
    let old = files
        .iter()
        .filter(|file| file.path.symlink_metadata().is_ok_and(|old| !old.is_dir()));
    let mut moves: Vec<_> = old
        .map(|file| (file, file.path.clone(), beside(&file.path, "old")))
        .collect();
    let old_files = moves.len();
    moves.extend(
        files
            .iter()
            .map(|file| (file, file.partial.clone(), file.path.clone())),
    );
    for (done, (file, from, to)) in moves.iter().enumerate() {
        if let Err(error) = fs::rename(from, to) {
            for (_, from, to) in moves[..done].iter().rev() {
                fs::rename(to, from).ok();
            }
            return Err(Error::write(&file.path, error));
        }
    }
    for (_, _, old) in &moves[..old_files] {
        fs::remove_file(old).ok();
    }
    Ok(())
}

/// The folder that a path is in.
pub fn parent(path: &Path) -> &Path {
    path.parent()
        .filter(|folder| !folder.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

/// The path if it is a folder, or else the nearest one above it: a place on the same disk.
pub fn nearest_folder(path: &Path) -> PathBuf {
    path.ancestors()
        .find(|folder| folder.is_dir())
        .unwrap_or(Path::new("."))
        .to_owned()
}

/// Makes an output folder before any long work, so that a mistake shows at once.
pub fn prepare_folder(folder: &Path) -> Result<()> {
    let made = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    made.map(drop).map_err(|source| Error::Folder {
        path: folder.to_owned(),
        source,
    })
}
