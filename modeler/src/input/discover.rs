//! Turns the files and folders that the user named into a list of files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use foldhash::HashSet;

const RECORDINGS: [&str; 4] = ["rpcs", "pcap", "pcapng", "cap"];
const TABLES: [&str; 5] = ["parquet", "csv", "tsv", "jsonl", "ndjson"];

pub struct Source {
    pub path: PathBuf,
    pub in_folder: bool,
}

/// A folder gives the recordings anywhere below it, by name. Only if it has
/// none does it give its tables, which are otherwise exports of those same rows.
/// A file that is reached twice is read once.
pub fn sources(paths: &[PathBuf]) -> Result<Vec<Source>> {
    let mut seen = HashSet::default();
    let mut sources = Vec::new();
    for path in paths {
        let cannot_read = || format!("cannot read {}", path.display());
        let in_folder = fs::metadata(path).with_context(cannot_read)?.is_dir();
        let files = if in_folder {
            inputs_below(path).with_context(cannot_read)?
        } else {
            vec![path.clone()]
        };
        for path in files {
            if seen.insert(fs::canonicalize(&path).unwrap_or(path.clone())) {
                sources.push(Source { path, in_folder });
            }
        }
    }
    Ok(sources)
}

fn inputs_below(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut files = Vec::new();
    let mut folders = vec![folder.to_owned()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(folder)? {
            let entry = entry?;
            if !entry.file_name().as_encoded_bytes().starts_with(b".") {
                let list = if entry.file_type()?.is_dir() {
                    &mut folders
                } else {
                    &mut files
                };
                list.push(entry.path());
            }
        }
    }
    let is_one_of = |kinds: &[&str], path: &Path| kinds.contains(&extension(path).as_str());
    let has_recordings = files.iter().any(|path| is_one_of(&RECORDINGS, path));
    files.retain(|path| is_one_of(if has_recordings { &RECORDINGS } else { &TABLES }, path));
    ensure!(
        !files.is_empty(),
        "it holds no .rpcs files, captures or tables"
    );
    files.sort();
    Ok(files)
}

/// In lower case, and from before any `.gz`.
pub fn extension(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let name = name.strip_suffix(".gz").unwrap_or(&name);
    name.rsplit_once('.')
        .map_or("", |(_, extension)| extension)
        .to_owned()
}
