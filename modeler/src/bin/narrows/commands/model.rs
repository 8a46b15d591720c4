//! `narrows model`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use narrows_analysis::{Fitted, Model, model};
use narrows_data::output::{self, PendingFile, TableWriter};
use narrows_render::{
    report::{self, Scene},
    text::summary,
};

use crate::{
    arguments::{FitArguments, ReadArguments},
    console::{self, PrintArguments},
    results::{self, LABELS_FILE},
};

/// Say what some records' services wait for, and find their blobs
#[derive(Args)]
#[command(after_help = "Examples:
  narrows model records/ -o model
  narrows model fleet/ -o model --since 2d --where process=nginx
  narrows model trace.pcap.gz -o model --where local_port=443
  narrows model table.csv -o model --kind RTT=latency --kind State=category")]
pub struct Arguments {
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, Arrow, CSV or JSON. - is standard input
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The folder for model.json, labels.parquet and report.html
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Describe every blob too
    #[arg(long)]
    all_blobs: bool,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    fit: FitArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments { inputs, out, .. } = arguments;
    let mut rows = results::open(inputs, &arguments.read.options_for(out))?;
    let cannot_model = || results::cannot("model", inputs);
    ensure!(rows.count > 0, "{}: it has no rows", cannot_model());
    let (labels_file, said) = (out.join(LABELS_FILE), rows.input.warnings.len());
    rows.input.ensure_spares(&labels_file)?;
    output::prepare_folder(out)?;

    let mut labels = TableWriter::create(&labels_file, &model::with_labels(rows.columns(), &[]))?;
    let fitted = Fitted::with_labelled_rows(&mut rows, &arguments.fit.options(), |table| {
        labels.write(table)
    });
    let fitted = fitted.with_context(cannot_model)?;
    let model = &fitted.model;
    console::warn(&model.warnings[said..]);

    let files = vec![
        labels.finish()?,
        PendingFile::json(&out.join(Model::FILE), model)?,
    ];
    let page = report::model::page(&Scene::new(&fitted));
    let mut lines = match arguments.all_blobs {
        true => summary::lines_with_blobs(model),
        false => summary::lines(model),
    };
    lines.extend(results::publish(
        out,
        &page,
        files,
        Some(&format!("{} and {LABELS_FILE}", Model::FILE)),
    )?);
    console::answer(arguments.print, model, &lines)
}
