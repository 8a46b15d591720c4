//! Finds the files that hold nothing but what another does.
//!
//! A recording only grows, so a copy that was taken while it was being written is the start of a later one.

use std::{
    cmp::Reverse,
    io::{self, BufRead, Read},
    path::Path,
};

use foldhash::HashMap;

use super::{
    bytes,
    discover::{self, Source},
};
use crate::table;

/// Two recordings differ within their header and first block, and two tables' rows may be alike for longer.
const HEAD_BYTES: u64 = 256;

/// Files that start alike are compared with at most this many others.
const MOST_COMPARED: usize = 8;

/// Drops the copies, and gives a warning for each.
pub fn remove(sources: &mut Vec<Source>) -> Vec<String> {
    let mut alike = HashMap::<_, Vec<usize>>::default();
    for (index, source) in sources.iter().enumerate().filter(|_| sources.len() > 1) {
        // A table's folders may be its columns, and its start may be another table.
        let of_table = (!discover::is_recording(&source.path)).then(|| {
            let len = source.path.metadata().map(|file| file.len());
            (len.ok(), partition(source))
        });
        if let Some(head) = head(&source.path).filter(|head| !head.is_empty()) {
            alike.entry((head, of_table)).or_default().push(index);
        }
    }
    let mut original_of = vec![None; sources.len()];
    let mut folder_bytes = HashMap::<_, u64>::default();
    for path in sources.iter().map(|source| &source.path) {
        *folder_bytes.entry(path.parent()).or_default() +=
            path.metadata().map_or(0, |file| file.len());
    }
    for mut files in alike.into_values() {
        // Of equal files, the fuller folder's are kept, so that a rotated capture stays in one place.
        files.sort_by_key(|&file| Reverse(folder_bytes[&sources[file].path.parent()]));
        let mut kept: Vec<usize> = Vec::new();
        for file in files {
            let mut recent = kept.iter_mut().rev().take(MOST_COMPARED);
            let found = recent.find_map(|other| {
                let is_longer = outlasts(&sources[file].path, &sources[*other].path).ok()??;
                Some((other, is_longer))
            });
            match found {
                Some((other, true)) => original_of[std::mem::replace(other, file)] = Some(file),
                Some((other, false)) => original_of[file] = Some(*other),
                None => kept.push(file),
            }
        }
    }
    let warn = |(source, original): (&Source, &Option<usize>)| {
        let [copy, original] = [source, &sources[(*original)?]].map(|source| source.path.display());
        Some(format!("skipped {copy}, which is a copy of {original}"))
    };
    let warnings = sources.iter().zip(&original_of).filter_map(warn).collect();
    let mut are_copies = original_of.iter().map(Option::is_some);
    sources.retain(|_| are_copies.next() == Some(false));
    warnings
}

fn partition(source: &Source) -> Vec<(String, String)> {
    let values = source.partition_values(1);
    table::columns(&values)
        .map(|(name, cells)| (name.to_owned(), cells.get(0).to_string()))
        .collect()
}

/// A pipe can be read only once, so it is taken for no copy.
fn open(path: &Path) -> io::Result<Box<dyn BufRead + Send>> {
    if !path.metadata()?.is_file() {
        return Err(io::ErrorKind::Unsupported.into());
    }
    bytes::stream(path)
}

fn head(path: &Path) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    open(path)
        .ok()?
        .take(HEAD_BYTES)
        .read_to_end(&mut head)
        .ok()?;
    Some(head)
}

/// If one file is the start of the other, whether the first is the longer.
fn outlasts(one: &Path, other: &Path) -> io::Result<Option<bool>> {
    let (mut one, mut other) = (open(one)?, open(other)?);
    loop {
        let (ours, theirs) = (one.fill_buf()?, other.fill_buf()?);
        let len = ours.len().min(theirs.len());
        if len == 0 {
            return Ok(Some(!ours.is_empty()));
        }
        if ours[..len] != theirs[..len] {
            return Ok(None);
        }
        one.consume(len);
        other.consume(len);
    }
}
