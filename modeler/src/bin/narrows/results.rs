//! What the commands share in reading their input and writing their results.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use narrows_data::{
    ReadOptions, Rows,
    format::count,
    output::{self, PendingFile},
};
use narrows_render::report::{self, Page};

use crate::console;

pub const LABELS_FILE: &str = "labels.parquet";

/// Opens rows, and says what the user should know of them.
pub fn open(paths: &[PathBuf], options: &ReadOptions) -> Result<Rows> {
    let rows = Rows::open(paths, options)?;
    if let skipped @ 1.. = rows.input.skipped_files {
        let [skipped, all] =
            [skipped, skipped + rows.input.files.len()].map(|files| count(files as f64));
        console::note(&format!(
            "Skipped {skipped} of {all} files, which cannot match."
        ));
    }
    console::warn(&rows.input.warnings);
    Ok(rows)
}

/// For an error about the input's contents.
pub fn cannot(doing: &str, paths: &[PathBuf]) -> String {
    match paths {
        [only] => format!("cannot {doing} {}", only.display()),
        _ => format!("cannot {doing} these {} inputs", paths.len()),
    }
}

/// Puts `report.html` and the files that go with it in a folder, all or none. Gives the lines that say so.
pub fn publish(
    folder: &Path,
    page: &Page,
    mut files: Vec<PendingFile>,
    others: Option<&str>,
) -> Result<[String; 2]> {
    let path = folder.join(report::FILE);
    let html = page
        .html()
        .with_context(|| format!("cannot write {}", path.display()))?;
    files.push(PendingFile::text(&path, &html)?);
    output::commit_together(files)?;
    Ok(wrote(&path, others))
}

pub fn wrote(main: &Path, others: Option<&str>) -> [String; 2] {
    let others = others.map(|others| format!(", with {others} beside it"));
    [
        String::new(),
        format!("Wrote {}{}.", main.display(), others.unwrap_or_default()),
    ]
}
