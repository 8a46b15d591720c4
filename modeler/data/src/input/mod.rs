//! Reads whatever the user names as tables.

mod bytes;
mod capture;
mod columnar;
mod copies;
mod delimited;
mod digest_file;
mod discover;
pub mod events;
mod found;
mod hosts;
mod json;
mod layout;
mod numbers;
mod rpcs;
pub(crate) mod rules;
mod skip;
mod typing;

use std::{
    collections::BTreeSet,
    io::{BufRead, Read},
    path::{Path, PathBuf},
};

use narrows_telemetry::{digest, file, trace};
use polars_core::prelude::DataFrame;

pub(crate) use self::digest_file::DigestFile;
use self::{bytes::Signature, discover::Source, found::Sink};
pub use self::{
    columnar::is_decoding,
    found::Input,
    hosts::{HostRecords, Spell},
};
use crate::{
    digests,
    error::{Error, ReadError, Result},
    options::ReadOptions,
    rows::Budgets,
    table::{self, Concat},
};

/// Reads files and folders, in the order given, and hands their rows to `sink`.
pub(crate) fn read_each(paths: &[PathBuf], options: &ReadOptions, sink: Sink<'_>) -> Result<Input> {
    let mut input = Input {
        paths: paths.to_vec(),
        ..Input::default()
    };
    let mut sources = discover::sources(paths, options.digests)?;
    let traces = sources.extract_if(.., |source| {
        discover::extension(&source.path) == trace::EXTENSION
    });
    input.traces = traces.map(|source| source.path).collect();
    if sources.is_empty() && !input.traces.is_empty() {
        return Err(Error::OnlyTraces);
    }
    input.warnings.extend(copies::remove(&mut sources));
    capture::gather_rotated(&mut sources);
    if !options.read_all {
        let all = sources.len();
        input
            .warnings
            .extend(skip::thin_out(&mut sources, options.filter(), options.join));
        input.skipped_files = all - sources.len();
    }
    let mut are_digests = None;
    for (done, source) in sources.iter().enumerate() {
        match sources.len() {
            1 => options.progress.start("reading"),
            all => options.progress.count("reading files", done, all),
        }
        let path = &source.path;
        let mut versions = BTreeSet::new();
        let mut with_partition = |mut table: DataFrame| {
            for column in source.partition_values(table.height()).into_columns() {
                if !table::has(&table, column.name()) {
                    table::set(&mut table, column);
                }
            }
            let own = digests::are_in(&table);
            if *are_digests.get_or_insert(own) != own {
                return Err(Error::read(path, ReadError::RowsAndDigests));
            }
            if options.metrics && Budgets::of(&table).is_present() {
                return Err(Error::read(path, ReadError::NotMetrics));
            }
            versions.extend(rules::versions(&table));
            sink(table)
        };
        let read = read_file(source, options, &mut input, &mut with_partition);
        input.note_rules(path, versions);
        match read {
            Ok(()) => input.files.push(path.clone()),
            Err(ReadError::Rows(error)) => return Err(*error),
            // An agent that has just started, or died at once, leaves such a file.
            Err(ReadError::Empty) if source.in_folder => {
                input.warnings.push(format!("{} is empty", path.display()))
            }
            Err(_) if source.in_folder && !path.exists() => {
                input
                    .warnings
                    .push(format!("{} went before it could be read", path.display()));
            }
            // One host's bad file, or newer agent, should not stop the work on a fleet.
            Err(ReadError::Recording(error)) if source.in_folder => {
                input
                    .warnings
                    .push(format!("skipped {}: {error}", path.display()));
            }
            Err(error) => return Err(Error::read(path, error)),
        }
    }
    if input.files.is_empty() {
        return Err(Error::NothingToRead {
            warnings: input.warnings,
        });
    }
    input.warnings.extend(input.host_records.warnings());
    Ok(input)
}

/// One file or folder whole and as it is: not stitched, joined or filtered.
pub fn read_table(path: &Path, options: &ReadOptions) -> Result<(DataFrame, Input)> {
    let mut whole = Concat::default();
    let options = ReadOptions {
        read_all: true,
        ..options.clone()
    };
    let input = read_each(&[path.to_owned()], &options, &mut |table| {
        whole.push(table);
        Ok(())
    })?;
    Ok((whole.finish(), input))
}

/// An input with its files, if all are of digests.
pub(crate) fn digest_files(paths: &[PathBuf], options: &ReadOptions) -> Result<Option<Input>> {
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

pub(crate) fn read_digests(path: &Path, warnings: &mut Vec<String>) -> Result<DigestFile> {
    let mut read = || digest_file::read(path, &bytes::read(path, u64::MAX)?, warnings);
    read().map_err(|error| Error::read(path, error))
}

/// Binary formats are known by their first bytes, and text by its extension if it has one.
fn read_file(
    source: &Source,
    options: &ReadOptions,
    input: &mut Input,
    sink: Sink<'_>,
) -> Result<(), ReadError> {
    let path = &source.path;
    let file = bytes::open(path)?;
    let mut reader = bytes::decompressed(file.try_clone()?)?;
    let (head, extension) = (reader.fill_buf()?, discover::extension(path));
    let signature = match (Signature::of(head), extension.as_str()) {
        _ if head.is_empty() => return Err(ReadError::Empty),
        (Some(Signature::Parquet), _) => Some(Signature::Parquet),
        (_, file::EXTENSION) => Some(Signature::Records),
        (None, digest::EXTENSION) => Some(Signature::Digests),
        (signature, _) => signature,
    };
    if options.host_records && signature != Some(Signature::Records) {
        return Err(ReadError::NoHostRecords);
    }
    let is_json = discover::JSON.contains(&extension.as_str()) || json::is_json(head);
    let is_pipe = !file.metadata()?.is_file();
    let is_text = is_json
        || is_pipe
        || path == Path::new(bytes::STDIN)
        || discover::DELIMITED.contains(&extension.as_str());
    let all = |mut reader: Box<dyn BufRead + Send>| {
        let mut bytes = Vec::new();
        reader.read_to_end(&mut bytes).map(|_| bytes)
    };
    let table = match signature {
        Some(Signature::Records) => return rpcs::read(path, &all(reader)?, options, input, sink),
        Some(Signature::Capture) => return capture::read(source, reader, options, input, sink),
        Some(Signature::Digests) => {
            let file = digest_file::read(path, &all(reader)?, &mut input.warnings)?;
            rules::stamped(
                digests::tabulate(&file.layout, &file.digests),
                file.rules_version,
            )
        }
        Some(Signature::Parquet) => {
            return columnar::parquet(&bytes::seekable(file, reader)?, sink);
        }
        Some(Signature::Arrow) => columnar::arrow(&bytes::seekable(file, reader)?)?,
        Some(Signature::ArrowStream) => columnar::arrow_stream(&bytes::seekable(file, reader)?)?,
        None if is_text => {
            let text = bytes::text(if is_pipe {
                bytes::copied(reader)?
            } else {
                file
            })?;
            let (read, mut warnings) = (
                if is_json { json::read } else { delimited::read },
                Vec::new(),
            );
            let table = read(text, !options.metrics, &mut warnings)?;
            input.warnings.extend(
                warnings
                    .iter()
                    .map(|warning| format!("{}: {warning}", path.display())),
            );
            table
        }
        _ => return Err(ReadError::UnknownFormat),
    };
    Ok(sink(table)?)
}
