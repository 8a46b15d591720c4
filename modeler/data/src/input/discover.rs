//! Turns the files and folders that the user named into a list of files.

use std::{
    fs,
    path::{Path, PathBuf},
};

use foldhash::HashSet;
use narrows_telemetry::{digest, schema, table::Column as BlockColumn};
use percent_encoding::percent_decode_str;
use polars_core::prelude::DataFrame;

use super::bytes;
use crate::{
    error::{Error, ReadError, Result},
    output::NULL_PARTITION,
    table::{self, Texts},
};

const CAPTURES: [&str; 3] = ["pcap", "pcapng", "cap"];
const RECORDINGS: [&str; 4] = ["rpcs", CAPTURES[0], CAPTURES[1], CAPTURES[2]];
const DIGESTS: [&str; 1] = [digest::EXTENSION];
const TABLES: [&str; 8] = [
    "parquet", "arrow", "feather", "ipc", "csv", "tsv", "jsonl", "ndjson",
];

/// A folder's `.txt` and `.json` files are seldom tables, so they are read only when they are named.
pub const DELIMITED: [&str; 3] = ["csv", "tsv", "txt"];
pub const JSON: [&str; 3] = ["jsonl", "ndjson", "json"];

pub struct Source {
    pub path: PathBuf,
    pub in_folder: bool,
    /// The later files of a capture that was rotated.
    pub rotated: Vec<PathBuf>,
}

impl Source {
    /// The values that a Parquet file's folders give its rows, by being named `column=value`.
    pub fn partition_values(&self, rows: usize) -> DataFrame {
        let mut table = DataFrame::empty_with_height(rows);
        let folders = self
            .path
            .parent()
            .filter(|_| extension(&self.path) == "parquet");
        for folder in folders.into_iter().flatten() {
            let Some((name, value)) = folder.to_str().and_then(|folder| folder.split_once('='))
            else {
                continue;
            };
            let [name, text] =
                [name, value].map(|text| percent_decode_str(text).decode_utf8_lossy());
            let text = Some(text).filter(|text| text != NULL_PARTITION);
            // As Spark does, this takes a value that reads as a whole number to be one.
            let number = text.as_ref().and_then(|text| {
                text.parse::<i64>()
                    .ok()
                    .filter(|number| number.to_string() == **text)
            });
            let is_text = schema::column(&name)
                .is_some_and(|spec| matches!(spec.empty(), BlockColumn::Text(_)));
            let column = match number {
                Some(number) if !is_text => table::ints(&name, vec![Some(number); rows]),
                _ => table::categorical(&name, &Texts::repeat(text.as_deref(), rows)),
            };
            if !name.is_empty() {
                table::set(&mut table, column);
            }
        }
        table
    }
}

/// A folder gives the recordings anywhere below it, by name. Only if it has
/// none does it give its digests, or else its tables, which hold those same rows.
/// A file that is reached twice is read once.
pub fn sources(paths: &[PathBuf], wants_digests: bool) -> Result<Vec<Source>> {
    let mut seen = HashSet::default();
    let mut sources = Vec::new();
    for path in paths {
        let in_folder = path != Path::new(bytes::STDIN)
            && fs::metadata(path)
                .map_err(|error| Error::read(path, error))?
                .is_dir();
        let files = if in_folder {
            inputs_below(path, wants_digests).map_err(|error| Error::read(path, error))?
        } else {
            vec![path.clone()]
        };
        for path in files {
            if seen.insert(fs::canonicalize(&path).unwrap_or(path.clone())) {
                sources.push(Source {
                    path,
                    in_folder,
                    rotated: Vec::new(),
                });
            }
        }
    }
    Ok(sources)
}

fn inputs_below(folder: &Path, wants_digests: bool) -> Result<Vec<PathBuf>, ReadError> {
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
    let choices: &[&[&str]] = if wants_digests {
        &[&DIGESTS]
    } else {
        &[&RECORDINGS, &DIGESTS, &TABLES]
    };
    let kinds = choices
        .iter()
        .find(|kinds| files.iter().any(|path| is_one_of(kinds, path)));
    let kinds = kinds.ok_or(match wants_digests {
        true => ReadError::NoDigests,
        false => ReadError::EmptyFolder,
    })?;
    files.retain(|path| is_one_of(kinds, path));
    files.sort();
    Ok(files)
}

/// Whether it is of a kind that is written by appending.
pub fn is_recording(path: &Path) -> bool {
    let extension = extension(path);
    RECORDINGS
        .iter()
        .chain(&DIGESTS)
        .any(|&known| known == extension)
}

/// What the files of one rotated capture have in common: their path up to its extension.
pub fn capture_series(path: &Path) -> Option<PathBuf> {
    let extension = Some(extension(path)).filter(|own| CAPTURES.contains(&own.as_str()))?;
    let name = path.file_name()?.to_string_lossy().to_ascii_lowercase();
    let stem_len = name.rfind(&format!(".{extension}"))?;
    let stem = &path.file_name()?.to_string_lossy()[..stem_len];
    Some(path.with_file_name(format!("{stem}.{extension}")))
}

/// In lower case, from before any `.gz` or the like, and without the number that tcpdump gives a rotated file.
pub fn extension(path: &Path) -> String {
    let name = path
        .file_name()
        .unwrap_or_default()
        .to_string_lossy()
        .to_lowercase();
    let name = bytes::COMPRESSED
        .iter()
        .find_map(|suffix| name.strip_suffix(suffix))
        .unwrap_or(&name);
    let extension = name.rsplit_once('.').map_or("", |(_, extension)| extension);
    let unnumbered = extension.trim_end_matches(|letter: char| letter.is_ascii_digit());
    if CAPTURES.contains(&unnumbered) {
        unnumbered
    } else {
        extension
    }
    .to_owned()
}
