//! Writes tables and documents. A file appears whole or not at all.

mod parquet;
mod text;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::Path,
};

use anyhow::{Context, Result, bail};
use narrows_telemetry::table::Table;

pub use self::text::unguard;

#[derive(Clone, Copy, Debug)]
pub enum Format {
    Parquet,
    Csv,
    JsonLines,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        let extension = path.extension().unwrap_or_default().to_ascii_lowercase();
        Ok(match extension.to_str() {
            Some("parquet") => Self::Parquet,
            Some("csv") => Self::Csv,
            Some("jsonl" | "ndjson") => Self::JsonLines,
            _ => bail!(
                "cannot write {}: its name must end in .parquet, .csv or .jsonl",
                path.display()
            ),
        })
    }
}

pub fn write_table(path: &Path, table: &Table) -> Result<()> {
    let format = Format::of(path)?;
    write_file(path, |file| match format {
        Format::Parquet => parquet::write(table, file),
        Format::Csv => text::write_csv(table, file),
        Format::JsonLines => text::write_json_lines(table, file),
    })
}

pub fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut BufWriter<File>) -> Result<()>,
) -> Result<()> {
    let partial = path.with_added_extension(format!("{}.partial", std::process::id()));
    let write = || -> Result<()> {
        let mut file = BufWriter::new(File::create(&partial)?);
        fill(&mut file)?;
        file.flush()?;
        Ok(fs::rename(&partial, path)?)
    };
    let result = write().with_context(|| format!("cannot write {}", path.display()));
    if result.is_err() {
        fs::remove_file(&partial).ok();
    }
    result
}

/// Makes an output folder before any long work, so that a mistake shows at once.
pub fn prepare_folder(folder: &Path) -> Result<()> {
    let made = fs::create_dir_all(folder).and_then(|()| tempfile::tempfile_in(folder));
    made.map(drop)
        .with_context(|| format!("cannot write to the folder {}", folder.display()))
}
