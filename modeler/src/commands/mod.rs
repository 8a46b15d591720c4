//! One module a command. Each reads like the pipeline in `main`.

pub mod compare;
pub mod export;
pub mod fleet;
pub mod label;
pub mod model;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use narrows_telemetry::{
    record::Flags,
    table::{Column, Table},
};
use serde::Serialize;

use crate::{
    attributes,
    cli::ReadOptions,
    filter,
    input::{self, Input},
    join::{self, Joined},
    model::Label,
    output,
    present::{self, count},
    rows::Sorts,
};

const LABELS_FILE: &str = "labels.parquet";

/// Reads, joins if asked, adds attributes and filters. Says what it paired, if both ends were there.
fn load(
    paths: &[PathBuf],
    options: &ReadOptions,
    should_join: bool,
) -> Result<(Input, Option<Joined>)> {
    let mut input = input::read(paths, options)?;
    present::progress(
        input.table.rows(),
        &format!("read {} rows", count(input.table.rows() as f64)),
    );
    let joined = should_join.then(|| join::join(&mut input.table));
    for path in &options.attributes {
        attributes::apply(&mut input.table, path)?;
    }
    let had_rows = input.table.rows() > 0;
    filter::apply(&mut input.table, &options.conditions)?;
    if had_rows && input.table.rows() == 0 {
        input.warnings.push("no row matches --where".to_owned());
    }
    input.warnings.extend(flag_warnings(&input.table));
    present::warn(&input.warnings);
    let has_both_ends = |joined: &Joined| {
        (joined.server_rows > 0 && joined.client_rows > 0) || joined.duplicates > 0
    };
    Ok((input, joined.filter(has_both_ends)))
}

fn flag_warnings(table: &Table) -> impl Iterator<Item = String> {
    let doubts = [
        (
            Flags::EVENTS_LOST,
            "are flagged events-lost: their times may be off",
        ),
        (
            Flags::ROLE_GUESSED,
            "are flagged role-guessed: --server-port settles which end is the server",
        ),
    ];
    let sorts = Sorts::of(table);
    doubts.into_iter().filter_map(move |(flag, doubt)| {
        let flagged = (0..table.rows())
            .filter(|&row| sorts.flags(row).contains(flag))
            .count();
        (flagged > 0).then(|| {
            format!(
                "{} of {} rows {doubt}",
                count(flagged as f64),
                count(table.rows() as f64)
            )
        })
    })
}

/// Names the input in an error about its contents.
fn naming<T>(result: Result<T>, doing: &str, paths: &[PathBuf]) -> Result<T> {
    result.with_context(|| match paths {
        [only] => format!("cannot {doing} {}", only.display()),
        _ => format!("cannot {doing} these {} inputs", paths.len()),
    })
}

/// Refuses to write over a file that was just read.
fn ensure_not_an_input(out: &Path, input: &Input) -> Result<()> {
    let Ok(target) = out.canonicalize() else {
        return Ok(());
    };
    let is_input = input
        .files
        .iter()
        .any(|file| file.canonicalize().is_ok_and(|file| file == target));
    ensure!(
        !is_input,
        "{} is one of the inputs: write somewhere else",
        out.display()
    );
    Ok(())
}

fn write_labels(folder: &Path, mut table: Table, labels: &[Label]) -> Result<()> {
    present::progress(table.rows(), "writing the labels");
    table.remove("blob");
    table.set(
        "blob",
        Column::Int(
            labels
                .iter()
                .map(|label| label.blob.map(i64::from))
                .collect(),
        ),
    );
    output::write_table(&folder.join(LABELS_FILE), &table)
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    output::write_file(path, |file| Ok(serde_json::to_writer_pretty(file, value)?))
}
