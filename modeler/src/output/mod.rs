//! Writes tables and documents. A file appears whole or not at all.

mod parquet;
mod partitioned;
mod text;

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use narrows_telemetry::table::Table;

pub use self::{
    partitioned::{NULL_PARTITION, Partitioned},
    text::unguard,
};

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
    write_batches(path, |write| write(table))
}

/// One file of the tables that `fill` hands over: at least one, and all with the same columns.
pub fn write_batches(
    path: &Path,
    fill: impl FnOnce(&mut dyn FnMut(&Table) -> Result<()>) -> Result<()>,
) -> Result<()> {
    let format = Format::of(path)?;
    write_file(path, |file| match format {
        Format::Parquet => {
            let (mut file, mut writer) = (Some(file), None);
            fill(&mut |table| {
                if let Some(file) = file.take() {
                    writer = Some(parquet::Writer::new(table, file)?);
                }
                writer.iter_mut().try_for_each(|writer| writer.write(table))
            })?;
            writer.map_or(Ok(()), parquet::Writer::finish)
        }
        Format::Csv => {
            let mut is_first = true;
            fill(&mut |table| text::write_csv(table, std::mem::take(&mut is_first), &mut *file))
        }
        Format::JsonLines => fill(&mut |table| text::write_json_lines(table, &mut *file)),
    })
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
