//! `narrows aggregate`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use narrows_data::{
    aggregate::{self, AggregateOptions},
    format::count,
    output,
};
use narrows_telemetry::digest;

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// Condense records into one digest for each minute, set of categories and size class
#[derive(Args)]
#[command(after_help = "Examples:
  narrows aggregate records/ -o week.digests
  narrows aggregate week.digests --by process -o by-process.csv")]
pub struct Arguments {
    /// Records or captures, or .digests files to merge
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A name that ends in .digests, or for percentiles alone in .parquet, .arrow, .csv or .jsonl
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Group by these as well as by host and sort of RPC [default: the process, the service, the peer, and any labels]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    by: Vec<String>,
    /// The most groups that a host may have in a minute
    #[arg(long, value_name = "N", default_value = "1000")]
    max_groups: NonZeroUsize,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { inputs, out, .. } = arguments;
    let options = AggregateOptions {
        by: arguments.by.clone(),
        max_groups: arguments.max_groups.get(),
    };
    let written = aggregate::aggregate(
        inputs,
        out,
        &arguments.read.options_for(output::parent(out)),
        &options,
    );
    let written = match written {
        // These name their own file.
        Err(narrows_data::Error::Read { .. } | narrows_data::Error::Write { .. }) => written?,
        _ => written.with_context(|| results::cannot("aggregate", inputs))?,
    };
    console::warn(&written.warnings);
    if written.crowded_rows > 0 {
        console::warn(&[format!(
            "{} rows found no room, and are in groups that read {}: raise --max-groups, or name fewer categories with --by",
            count(written.crowded_rows as f64),
            digest::OTHER
        )]);
    }
    let line = format!(
        "Wrote {} digests of {} rows to {}",
        count(written.digests as f64),
        count(written.rows as f64),
        out.display()
    );
    console::answer(arguments.print, &written, &[line])
}
