//! Reads whatever the user names into one table.

mod capture;
mod cells;
mod delimited;
mod discover;
mod json_lines;
mod parquet;
mod rpcs;

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use narrows_telemetry::{file, schema, table::Table};

pub use self::{cells::time as parse_time, rpcs::HostRecords};
use crate::{cli::ReadOptions, stitch};

/// Text is decoded in memory. Larger tables are smaller and faster as Parquet.
const MAX_TEXT_BYTES: u64 = 4 << 30;

/// Wider tables are almost always rows and columns the wrong way round.
const MAX_COLUMNS: usize = 2_000;

#[derive(Default)]
pub struct Input {
    pub table: Table,
    pub files: Vec<PathBuf>,
    /// What the user should know about the data, such as damage to a file.
    pub warnings: Vec<String>,
    pub host_records: HostRecords,
}

/// Reads files and folders, in the order given.
pub fn read(paths: &[PathBuf], options: &ReadOptions) -> Result<Input> {
    let mut input = Input::default();
    for source in discover::sources(paths)? {
        let path = source.path;
        match read_file(&path, options, &mut input) {
            Ok(()) => input.files.push(path),
            // An agent that has just started, or died at once, leaves such a file.
            Err(_) if source.in_folder && path.metadata().is_ok_and(|file| file.len() == 0) => {
                input.warnings.push(format!("{} is empty", path.display()));
            }
            Err(error) => return Err(error.context(format!("cannot read {}", path.display()))),
        }
    }
    ensure!(
        !input.files.is_empty(),
        "nothing to read: {}",
        input.warnings.join("; ")
    );
    input.warnings.extend(input.host_records.loss_warnings());
    stitch::pieces(&mut input.table);
    Ok(input)
}

/// Binary formats are known by their first bytes, and text by its extension.
fn read_file(path: &Path, options: &ReadOptions, input: &mut Input) -> Result<()> {
    const GZIP: &[u8] = b"\x1f\x8b";
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    ensure!(!start.is_empty(), "it is empty");
    if start.starts_with(b"PAR1") {
        input.table.append(parquet::read(file.into_inner())?);
        return Ok(());
    }
    let mut reader: Box<dyn BufRead> = match start.starts_with(GZIP) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    };
    let extension = discover::extension(path);
    if reader.fill_buf()?.starts_with(&file::SIGNATURE) || extension == file::EXTENSION {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        return rpcs::read(path, &bytes, input);
    }
    if narrows_telemetry::capture::is_capture(reader.fill_buf()?) {
        return capture::read(path, reader, options, input);
    }
    let table = match extension.as_str() {
        "csv" | "tsv" | "txt" => delimited::read(&text(reader)?)?,
        "jsonl" | "ndjson" | "json" => json_lines::read(&text(reader)?)?,
        _ => bail!("it is not an .rpcs file, a capture, Parquet, CSV or JSON Lines"),
    };
    input.table.append(table);
    Ok(())
}

fn text(reader: impl Read) -> Result<String> {
    let mut bytes = Vec::new();
    reader.take(MAX_TEXT_BYTES + 1).read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= MAX_TEXT_BYTES,
        "it holds over 4 GiB of text: split it, or convert it to Parquet"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(
        !is_malformed && !text.contains('\0'),
        "it is not UTF-8 text: save it as UTF-8"
    );
    Ok(text.into_owned())
}

/// Tidies a table's column names: Narrows's own are known in any letter case,
/// and one without a name gets its number.
fn column_names<'a>(names: impl ExactSizeIterator<Item = &'a str>) -> Result<Vec<String>> {
    ensure!(
        names.len() <= MAX_COLUMNS,
        "it has {} columns, and the limit is {MAX_COLUMNS}",
        names.len()
    );
    let mut tidied: Vec<String> = Vec::new();
    for (index, name) in names.enumerate() {
        let name = column_name(name).unwrap_or(format!("column_{}", index + 1));
        ensure!(!tidied.contains(&name), "two columns are named {name:?}");
        tidied.push(name);
    }
    Ok(tidied)
}

fn column_name(name: &str) -> Option<String> {
    let name = name.trim();
    let plain = name.to_lowercase().replace([' ', '-'], "_");
    let name = if schema::column(&plain).is_some() {
        plain
    } else {
        name.to_owned()
    };
    (!name.is_empty()).then_some(name)
}
