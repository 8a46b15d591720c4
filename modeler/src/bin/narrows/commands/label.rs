//! `narrows label`.

use std::{num::NonZeroU64, path::PathBuf};

use anyhow::{Context, Result};
use clap::Args;
use narrows_analysis::{Model, model, shares::Shares};
use narrows_data::output::{self, TableWriter};
use narrows_render::text::shares;

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results::{self, LABELS_FILE},
};

const SHARES_FILE: &str = "shares.csv";

/// Apply a saved model to new records
#[derive(Args)]
#[command(after_help = "Example:\n  narrows label today/ --model model -o labelled --every 5m")]
pub struct Arguments {
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, Arrow, CSV or JSON. - is standard input
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A model.json, or the folder that holds one
    #[arg(short, long, value_name = "PATH")]
    model: PathBuf,
    /// The folder for labels.parquet and shares.csv
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// The step of the shares over time, such as 30s or 1h [default: about a twelfth of the data]
    #[arg(long, value_name = "DURATION")]
    every: Option<jiff::SignedDuration>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { inputs, out, .. } = arguments;
    let step = |every: jiff::SignedDuration| {
        u64::try_from(every.as_micros())
            .ok()
            .and_then(NonZeroU64::new)
            .context("--every must be longer than zero")
    };
    let step_us = arguments.every.map(step).transpose()?;
    let model = Model::load(&arguments.model)?;
    let rows = results::open(inputs, &arguments.read.options_for(out))?;
    let labels_file = out.join(LABELS_FILE);
    rows.input.ensure_spares(&labels_file)?;
    let cannot_label = || results::cannot("label", inputs);
    Shares::check(&rows, &model).with_context(cannot_label)?;
    output::prepare_folder(out)?;

    let mut labels = TableWriter::create(&labels_file, &model::with_labels(rows.columns(), &[]))?;
    let shares = Shares::of(&rows, &model, step_us, |table| labels.write(table))
        .with_context(cannot_label)?;
    output::commit_together([
        labels.finish()?,
        output::pending_table(&out.join(SHARES_FILE), &shares.to_table())?,
    ])?;
    let mut lines = shares::lines(&model, &shares);
    lines.extend(results::wrote(&labels_file, Some(SHARES_FILE)));
    console::answer(arguments.print, &shares::json(&model, &shares), &lines)
}
