//! Writes digests of rows, or of other digests.

mod aggregator;

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
};

use narrows_telemetry::{
    digest::{self, Digest, Encoder, Layout, Writer},
    file::Origin,
    schema,
};
use polars_core::prelude::DataFrame;
use serde::Serialize;

use self::aggregator::Aggregator;
use crate::{
    columns, digests,
    error::{Error, Result, WriteError},
    input::{self, DigestFile, Input, rules},
    options::ReadOptions,
    output::{Format, PendingFile, TableWriter},
    rows::Budgets,
    stream::Rows,
    table::{self, Concat, Type},
};

#[derive(Clone, Debug)]
pub struct AggregateOptions {
    /// Groups by these as well as by host and sort of RPC. By default, the usual categories, and any labels and attributes.
    pub by: Vec<String>,
    /// The most groups that a host may have in a minute.
    pub max_groups: usize,
}

#[derive(Debug, Default, Serialize)]
pub struct Aggregated {
    pub digests: usize,
    pub rows: u64,
    /// Those that found no room, and are in groups that read `(other)`.
    pub crowded_rows: u64,
    #[serde(skip)]
    pub warnings: Vec<String>,
}

/// `out` ends in `.digests`, or for percentiles alone as a table's name does.
pub fn aggregate(
    paths: &[PathBuf],
    out: &Path,
    read: &ReadOptions,
    options: &AggregateOptions,
) -> Result<Aggregated> {
    if !is_digest_file(out) && Format::of(out).is_err() {
        return Err(Error::write(
            out,
            WriteError::Extension { also: ".digests, " },
        ));
    }
    match input::digest_files(paths, read)? {
        Some(input) => from_digests(input, out, read, options),
        None => from_rows(&Rows::open(paths, read)?, out, options),
    }
}

fn is_digest_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(digest::EXTENSION))
}

fn layout(columns: &DataFrame, by: &[String]) -> Result<Layout> {
    let named = by.iter().map(|name| columns::resolve(columns, name));
    let mut named: Vec<String> = named.collect::<Result<_>>()?;
    // Without its port, a `service` would be taken for a label.
    let has_port = table::has(columns, schema::SERVER_PORT);
    if has_port && named.iter().any(|name| name == schema::SERVICE) {
        named.push(schema::SERVER_PORT.to_owned());
    }
    let added = table::columns(columns).filter(|(name, cells)| {
        let own = name.strip_prefix(schema::PEER_PREFIX).unwrap_or(name);
        [schema::SERVICE, schema::SERVER_PORT, schema::CALLER].contains(&own)
            || (cells.holds() == Some(Type::Text)
                && (schema::record_column(own).is_none() || schema::OF_CALLS.contains(&own)))
    });
    let layout = match named.is_empty() {
        true => Layout::default().and_by(added.map(|(name, _)| name)),
        false => Layout::by(named.iter().map(String::as_str)),
    };
    let bare = digests::tabulate(
        &Layout {
            categories: Vec::new(),
            ..layout.clone()
        },
        &[],
    );
    match layout
        .categories
        .iter()
        .find(|name| table::has(&bare, name))
    {
        Some(name) => Err(Error::DigestColumn(name.clone())),
        None => Ok(layout),
    }
}

fn from_rows(rows: &Rows, out: &Path, options: &AggregateOptions) -> Result<Aggregated> {
    rows.input.ensure_spares(out)?;
    if digests::are_in(&rows.table) {
        return Err(Error::Percentiles);
    }
    if !Budgets::of(&rows.table).is_present() {
        return Err(Error::NoBudget);
    }
    let layout = layout(&rows.table, &options.by)?;
    let mut aggregator = Aggregator::new(layout.clone(), options.max_groups);
    let expect = |earliest| -> Result<()> {
        aggregator.expect(earliest);
        Ok(())
    };
    rows.for_each(
        "finding each host's minutes",
        |part| Ok(aggregator::earliest(&part)),
        expect,
    )?;
    let mut output = Output::create(out, layout, &rows.input)?;
    rows.for_each("digesting", Ok, |part| {
        output.write(&aggregator.add_rows(&part))
    })?;
    output.finish(aggregator)
}

fn from_digests(
    mut input: Input,
    out: &Path,
    read: &ReadOptions,
    options: &AggregateOptions,
) -> Result<Aggregated> {
    if !read.attributes.is_empty() {
        return Err(Error::AttributesOfDigests);
    }
    let filter = read.filter();
    let matching =
        |path: &Path, warnings: &mut Vec<String>| -> Result<(DataFrame, Layout, Vec<Digest>)> {
            let DigestFile {
                layout,
                digests,
                rules_version,
            } = input::read_digests(path, warnings)?;
            let mut table = rules::stamped(
                table::from_block(digest::tabulate(&layout, &digests, &[])),
                rules_version,
            );
            let rows = filter.rows(&table);
            table::keep(&mut table, &rows);
            Ok((
                table,
                layout,
                rows.into_iter().map(|row| digests[row].clone()).collect(),
            ))
        };
    input.ensure_spares(out)?;
    let (mut columns, mut starts) = (Concat::default(), Vec::new());
    for path in &input.files.clone() {
        let (table, ..) = matching(path, &mut input.warnings)?;
        input.note_rules(path, rules::versions(&table));
        columns.push(table.clear());
        starts.push(aggregator::earliest(&table));
    }
    let columns = columns.finish();
    filter.check(&columns)?;
    let layout = layout(&columns, &options.by)?;
    let mut aggregator = Aggregator::new(layout.clone(), options.max_groups);
    starts.into_iter().for_each(|part| aggregator.expect(part));
    let mut output = Output::create(out, layout, &input)?;
    for (done, path) in input.files.iter().enumerate() {
        read.progress
            .count("merging files", done, input.files.len());
        let (table, own, digests) = matching(path, &mut Vec::new())?;
        output.write(&aggregator.add_digests(&table, &own, &digests))?;
    }
    output.finish(aggregator)
}

struct Output {
    target: Target,
    layout: Layout,
    rules_version: u32,
    written: Aggregated,
}

enum Target {
    Digests(Writer<BufWriter<File>>, PendingFile),
    Percentiles(TableWriter),
}

impl Output {
    fn create(path: &Path, layout: Layout, input: &Input) -> Result<Self> {
        // A digest mixes its rows, so it is as old as the oldest of them.
        let rules_version = input
            .rules_versions
            .first()
            .copied()
            .unwrap_or(rules::UNKNOWN);
        let target = if is_digest_file(path) {
            let origin = Origin {
                writer: format!("narrows {}", env!("CARGO_PKG_VERSION")),
                ..Origin::default()
            };
            let (pending, file) = PendingFile::create(path)?;
            let writer = Encoder::opening_under(rules_version, origin, layout.clone())
                .and_then(|opening| Writer::starting(file, &opening));
            Target::Digests(writer.map_err(|error| Error::write(path, error))?, pending)
        } else {
            Target::Percentiles(TableWriter::create(
                path,
                &rules::stamped(digests::tabulate(&layout, &[]), rules_version),
            )?)
        };
        let written = Aggregated {
            warnings: input.warnings.clone(),
            ..Aggregated::default()
        };
        Ok(Self {
            target,
            layout,
            rules_version,
            written,
        })
    }

    fn write(&mut self, digests: &[Digest]) -> Result<()> {
        self.written.digests += digests.len();
        self.written.rows += digests.iter().map(|digest| digest.rows).sum::<u64>();
        match &mut self.target {
            Target::Digests(writer, pending) => writer
                .write(digests)
                .map_err(|error| Error::write(pending.path(), error)),
            Target::Percentiles(writer) => writer.write(&rules::stamped(
                digests::tabulate(&self.layout, digests),
                self.rules_version,
            )),
        }
    }

    fn finish(mut self, mut aggregator: Aggregator) -> Result<Aggregated> {
        self.write(&aggregator.finish())?;
        match self.target {
            Target::Digests(writer, pending) => {
                writer
                    .into_inner()
                    .flush()
                    .map_err(|error| Error::write(pending.path(), error))?;
                pending.commit()?;
            }
            Target::Percentiles(writer) => writer.finish()?.commit()?,
        }
        Ok(Aggregated {
            crowded_rows: aggregator.crowded_rows,
            ..self.written
        })
    }
}
