//! Reads whatever the user names as tables.

mod capture;
mod cells;
mod copies;
mod delimited;
mod digests;
mod discover;
pub mod events;
mod hosts;
mod json_lines;
mod parquet;
mod rpcs;
pub mod rules;
mod skip;

use std::{
    collections::BTreeSet,
    fs::File,
    io::{self, BufRead, BufReader, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;
use narrows_telemetry::{
    digest,
    file::{self, ReadError},
    schema,
    table::Table,
    trace,
};

pub use self::{
    cells::{NOT_A_TIME, time as parse_time},
    digests::DigestFile,
    hosts::{HostRecords, Spell},
};
use crate::{cli::ReadOptions, filter::Filter};

/// Text is decoded in memory. Larger tables are smaller and faster as Parquet.
const MAX_TEXT_BYTES: u64 = 4 << 30;

/// Wider tables are almost always rows and columns the wrong way round.
const MAX_COLUMNS: usize = 2_000;

#[derive(Default)]
pub struct Input {
    pub table: Table,
    pub files: Vec<PathBuf>,
    /// The files of each capture, with the name that its rows have as their host.
    pub captures: Vec<(String, Vec<PathBuf>)>,
    /// The versions of the rules that charged its rows.
    pub rules_versions: BTreeSet<u32>,
    /// Traces that were named. They hold no rows.
    pub traces: Vec<PathBuf>,
    /// What the user should know about the data, such as damage to a file.
    pub warnings: Vec<String>,
    pub host_records: HostRecords,
}

impl Input {
    pub fn note_rules(&mut self, path: &Path, versions: BTreeSet<u32>) {
        let warnings = versions
            .iter()
            .filter_map(|&version| rules::warning(version));
        self.warnings
            .extend(warnings.map(|warning| format!("{}: {warning}", path.display())));
        self.rules_versions.extend(versions);
    }
}

/// Takes rows as they are read.
pub type Sink<'a> = &'a mut dyn FnMut(Table) -> Result<()>;

/// Reads files and folders, in the order given. Their rows go to `sink`, and not to the input's table.
pub fn read_each(
    paths: &[PathBuf],
    options: &ReadOptions,
    should_join: bool,
    sink: Sink<'_>,
) -> Result<Input> {
    let mut input = Input::default();
    let mut sources = discover::sources(paths, options.digests)?;
    let traces = sources.extract_if(.., |source| {
        discover::extension(&source.path) == trace::EXTENSION
    });
    input.traces = traces.map(|source| source.path).collect();
    ensure!(
        !sources.is_empty(),
        "a trace holds events and no rows: name its .rpcs files too"
    );
    input.warnings.extend(copies::remove(&mut sources));
    capture::gather_rotated(&mut sources);
    let mut are_digests = None;
    if !options.read_all {
        input.warnings.extend(skip::thin_out(
            &mut sources,
            Filter::new(options),
            should_join,
        ));
    }
    for source in sources {
        let path = &source.path;
        let mut versions = BTreeSet::new();
        let mut with_partition = |mut table: Table| {
            for (name, column) in source.partition_values(table.rows()).columns() {
                if table.column(name).is_none() {
                    table.set(name, column.clone());
                }
            }
            let own = crate::digests::are_in(&table);
            ensure!(
                *are_digests.get_or_insert(own) == own,
                "rows and digests cannot be read together: `narrows aggregate` makes digests of rows"
            );
            versions.extend(rules::versions(&table));
            sink(table)
        };
        let read = read_file(&source, options, &mut input, &mut with_partition);
        input.note_rules(path, versions);
        match read {
            Ok(()) => input.files.push(source.path),
            // An agent that has just started, or died at once, leaves such a file.
            Err(_) if source.in_folder && path.metadata().is_ok_and(|file| file.len() == 0) => {
                input.warnings.push(format!("{} is empty", path.display()));
            }
            Err(_) if source.in_folder && !path.exists() => {
                input
                    .warnings
                    .push(format!("{} went before it could be read", path.display()));
            }
            // One host's bad file, or newer agent, should not stop the work on a fleet.
            Err(error) if source.in_folder && error.is::<ReadError>() => {
                input
                    .warnings
                    .push(format!("skipped {}: {error}", path.display()));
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
    Ok(input)
}

/// One small table, as it is.
pub fn read_table(path: &Path) -> Result<Table> {
    let mut whole = Table::default();
    read_each(
        &[path.to_owned()],
        &ReadOptions::default(),
        false,
        &mut |table| {
            whole.append(table);
            Ok(())
        },
    )?;
    Ok(whole)
}

/// An input with its files and as yet no rows, if all are of digests.
pub fn digest_files(paths: &[PathBuf], options: &ReadOptions) -> Result<Option<Input>> {
    let mut sources = discover::sources(paths, options.digests)?;
    if sources
        .iter()
        .any(|source| discover::extension(&source.path) != digest::EXTENSION)
    {
        return Ok(None);
    }
    Ok(Some(Input {
        warnings: copies::remove(&mut sources),
        files: sources.into_iter().map(|source| source.path).collect(),
        ..Input::default()
    }))
}

pub fn read_digests(path: &Path, warnings: &mut Vec<String>) -> Result<DigestFile> {
    let read = bytes(path, u64::MAX).and_then(|bytes| digests::read(path, &bytes, warnings));
    read.with_context(|| format!("cannot read {}", path.display()))
}

fn bytes(path: &Path, most: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    unzipped(BufReader::new(File::open(path)?))?
        .take(most)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// A file's bytes, through gzip if need be.
fn unzipped(mut file: BufReader<File>) -> io::Result<Box<dyn BufRead>> {
    const GZIP: &[u8] = b"\x1f\x8b";
    Ok(match file.fill_buf()?.starts_with(GZIP) {
        true => Box::new(BufReader::new(MultiGzDecoder::new(file))),
        false => Box::new(file),
    })
}

/// Binary formats are known by their first bytes, and text by its extension.
fn read_file(
    source: &discover::Source,
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<()> {
    const NO_HOST_RECORDS: &str = "only .rpcs files hold host records";
    let path = &source.path;
    let mut file = BufReader::new(File::open(path)?);
    let start = file.fill_buf()?;
    ensure!(!start.is_empty(), "it is empty");
    if start.starts_with(b"PAR1") {
        ensure!(!options.host_records, NO_HOST_RECORDS);
        return parquet::read(file.into_inner(), sink);
    }
    let mut reader = unzipped(file)?;
    let extension = discover::extension(path);
    if reader.fill_buf()?.starts_with(&file::SIGNATURE) || extension == file::EXTENSION {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        return rpcs::read(path, &bytes, options, input, sink);
    }
    ensure!(!options.host_records, NO_HOST_RECORDS);
    if reader.fill_buf()?.starts_with(&digest::SIGNATURE) || extension == digest::EXTENSION {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes)?;
        let file = digests::read(path, &bytes, &mut input.warnings)?;
        let table = crate::digests::tabulate(&file.layout, &file.digests);
        return sink(rules::stamped(table, file.rules_version));
    }
    if narrows_telemetry::capture::is_capture(reader.fill_buf()?) {
        return capture::read(source, reader, options, input, sink);
    }
    sink(match extension.as_str() {
        "csv" | "tsv" | "txt" => delimited::read(&text(reader)?, options.foreign)?,
        "jsonl" | "ndjson" | "json" => json_lines::read(&text(reader)?)?,
        _ => bail!("it is not an .rpcs file, a capture, Parquet, CSV or JSON Lines"),
    })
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
