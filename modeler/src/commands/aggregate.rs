//! `narrows aggregate`.

use std::{path::Path, process::ExitCode};

use anyhow::{Result, ensure};
use narrows_telemetry::{
    digest::{self, Digest, Encoder, Layout, Writer},
    file::Origin,
    schema,
    table::{Column, Table},
};
use serde_json::json;

use crate::{
    aggregate::{self, Aggregator},
    cli::AggregateOptions,
    columns, digests,
    filter::Filter,
    input::{self, DigestFile, Input, rules},
    output::{self, Format},
    present::{self, count},
    rows::Budgets,
    stream,
};

type Sink<'a> = &'a mut dyn FnMut(Vec<Digest>) -> Result<()>;

#[derive(Default)]
struct Written {
    digests: usize,
    rows: u64,
    crowded_rows: u64,
}

pub fn run(options: &AggregateOptions) -> Result<ExitCode> {
    ensure!(
        is_digest_file(&options.out) || Format::of(&options.out).is_ok(),
        "cannot write {}: its name must end in .digests, .parquet, .csv or .jsonl",
        options.out.display()
    );
    let Written {
        digests,
        rows,
        crowded_rows,
    } = match input::digest_files(&options.inputs, &options.read)? {
        Some(input) => from_digests(input, options)?,
        None => from_rows(options)?,
    };
    if crowded_rows > 0 {
        present::warn(&[format!(
            "{} rows found no room, and are in groups that read {}: raise --max-groups, or name fewer categories with --by",
            count(crowded_rows as f64),
            digest::OTHER
        )]);
    }
    let line = format!(
        "Wrote {} digests of {} rows to {}",
        count(digests as f64),
        count(rows as f64),
        options.out.display()
    );
    let result = json!({"digests": digests, "rows": rows, "crowded_rows": crowded_rows});
    present::answer(options.print, &result, &[line])?;
    Ok(ExitCode::SUCCESS)
}

fn is_digest_file(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case(digest::EXTENSION))
}

/// Without `--by`, the usual categories, and any labels and attributes.
fn layout(columns: &Table, options: &AggregateOptions) -> Result<Layout> {
    let named = options
        .by
        .iter()
        .map(|name| columns::resolve(columns, name));
    let named: Vec<String> = named.collect::<Result<_>>()?;
    let added = columns.columns().filter(|(name, column)| {
        let own = name.strip_prefix(schema::PEER_PREFIX).unwrap_or(name);
        matches!(column, Column::Text(_)) && schema::column(own).is_none()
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
    let clash = layout
        .categories
        .iter()
        .find(|name| bare.column(name).is_some());
    ensure!(
        clash.is_none(),
        "a digest has a column {:?} of its own, so cannot be grouped by it",
        clash.map_or("", |name| name)
    );
    Ok(layout)
}

fn from_rows(options: &AggregateOptions) -> Result<Written> {
    let scratch = output::nearest_folder(output::parent(&options.out));
    let rows = stream::open(&options.inputs, &options.read, true, &scratch)?;
    super::ensure_not_an_input(&options.out, &rows.input)?;
    let columns = &rows.input.table;
    let check = || {
        ensure!(
            !digests::are_in(columns),
            "it is a table of percentiles, which cannot be merged: give it .digests files"
        );
        ensure!(
            Budgets::of(columns).is_present(),
            "it has no time budget: give it records or a capture"
        );
        layout(columns, options)
    };
    let layout = super::naming(check(), "aggregate", &options.inputs)?;
    let mut aggregator = Aggregator::new(layout.clone(), options.max_groups.get());
    rows.for_each(
        |_, part| Ok(aggregate::earliest(&part)),
        |earliest| {
            aggregator.expect(earliest);
            Ok(())
        },
    )?;
    write(
        &options.out,
        &layout,
        &rows.input,
        aggregator,
        |aggregator, sink| {
            rows.for_each(|_, part| Ok(part), |part| sink(aggregator.add_rows(&part)))
        },
    )
}

fn from_digests(mut input: Input, options: &AggregateOptions) -> Result<Written> {
    ensure!(
        options.read.attributes.is_empty(),
        "--attributes applies to rows, and these are digests: give it to `narrows model`"
    );
    let filter = Filter::new(&options.read);
    let matching =
        |path: &Path, warnings: &mut Vec<String>| -> Result<(Table, Layout, Vec<Digest>)> {
            let DigestFile {
                layout,
                digests,
                rules_version,
            } = input::read_digests(path, warnings)?;
            let mut table = rules::stamped(digest::tabulate(&layout, &digests, &[]), rules_version);
            let rows = filter.rows(&table);
            table.keep(&rows);
            Ok((
                table,
                layout,
                rows.into_iter().map(|row| digests[row].clone()).collect(),
            ))
        };
    super::ensure_not_an_input(&options.out, &input)?;
    let (mut columns, mut starts) = (Table::default(), Vec::new());
    for path in &input.files.clone() {
        let (table, ..) = matching(path, &mut input.warnings)?;
        input.note_rules(path, rules::versions(&table));
        columns.append(table.take(&[]));
        starts.push(aggregate::earliest(&table));
    }
    present::warn(&input.warnings);
    let layout = super::naming(
        filter
            .check(&columns)
            .and_then(|()| layout(&columns, options)),
        "aggregate",
        &options.inputs,
    )?;
    let mut aggregator = Aggregator::new(layout.clone(), options.max_groups.get());
    starts.into_iter().for_each(|part| aggregator.expect(part));
    write(
        &options.out,
        &layout,
        &input,
        aggregator,
        |aggregator, sink| {
            input.files.iter().try_for_each(|path| {
                let (table, own, digests) = matching(path, &mut Vec::new())?;
                sink(aggregator.add_digests(&table, &own, &digests))
            })
        },
    )
}

fn write(
    path: &Path,
    layout: &Layout,
    input: &Input,
    mut aggregator: Aggregator,
    fill: impl FnOnce(&mut Aggregator, Sink<'_>) -> Result<()>,
) -> Result<Written> {
    // A digest mixes its rows, so it is as old as the oldest of them.
    let version = input
        .rules_versions
        .first()
        .copied()
        .unwrap_or(rules::UNKNOWN);
    let mut written = Written::default();
    let pour = |store: &mut dyn FnMut(&[Digest]) -> Result<()>| {
        let mut sink = |digests: Vec<Digest>| {
            written.digests += digests.len();
            written.rows += digests.iter().map(|digest| digest.rows).sum::<u64>();
            store(&digests)
        };
        fill(&mut aggregator, &mut sink)?;
        sink(aggregator.finish())
    };
    if is_digest_file(path) {
        let origin = Origin {
            writer: format!("narrows {}", env!("CARGO_PKG_VERSION")),
            ..Origin::default()
        };
        output::write_file(path, |file| {
            let mut writer = Writer::starting(
                file,
                &Encoder::opening_under(version, origin, layout.clone())?,
            )?;
            pour(&mut |digests| Ok(writer.write(digests)?))
        })?;
    } else {
        output::write_batches(path, |write| {
            pour(&mut |digests| write(&rules::stamped(digests::tabulate(layout, digests), version)))
        })?;
    }
    Ok(Written {
        crowded_rows: aggregator.crowded_rows,
        ..written
    })
}
