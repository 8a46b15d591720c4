//! One module a command. Each reads like the pipeline in `main`.

pub mod aggregate;
pub mod causal;
pub mod compare;
pub mod completions;
pub mod explain;
pub mod export;
pub mod fleet;
pub mod label;
pub mod model;
pub mod sql;
pub mod traffic;
pub mod whatif;

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use narrows_telemetry::table::{Column, Table};
use serde::Serialize;

use crate::{cli::ReadOptions, input::Input, join::Joined, model::Label, output, stream};

const LABELS_FILE: &str = "labels.parquet";

/// Reads, joins if asked, adds attributes and filters. Says what it paired, if both ends were there.
/// Of more rows than may be held, it gives a weighted sample.
fn load(
    paths: &[PathBuf],
    options: &ReadOptions,
    should_join: bool,
) -> Result<(Input, Option<Joined>)> {
    let mut rows = stream::open(paths, options, should_join, &env::temp_dir())?;
    rows.draw_sample(0)?;
    Ok((rows.input, rows.joined))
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

fn with_labels(mut table: Table, labels: &[Label]) -> Table {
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
    table
}

/// The last lines of a command that wrote several files.
fn wrote(main: &Path, others: &str) -> [String; 2] {
    [
        String::new(),
        format!("Wrote {}, with {others} beside it.", main.display()),
    ]
}

fn write_json(path: &Path, value: &impl Serialize) -> Result<()> {
    output::write_file(path, |file| Ok(serde_json::to_writer_pretty(file, value)?))
}
