//! `narrows model`.

use std::{path::Path, process::ExitCode};

use anyhow::Result;

use crate::{
    cli::ModelOptions,
    describe::{self, Dataset, Tally},
    model::{self, Group, Label, Model},
    output,
    present::{self, summary},
    report::{self, Page, Scene},
    rows,
    stream::{self, Rows},
};

pub fn run(options: &ModelOptions) -> Result<ExitCode> {
    let mut rows = stream::open(
        &options.inputs,
        &options.read,
        true,
        &output::nearest_folder(&options.out),
    )?;
    super::naming(
        model::ensure_enough_of(&rows.input.table, rows.count),
        "model",
        &options.inputs,
    )?;
    super::ensure_not_an_input(&options.out.join(super::LABELS_FILE), &rows.input)?;
    output::prepare_folder(&options.out)?;
    let sampled = rows.draw_sample(options.fit.seed);
    let analysed = sampled.and_then(|()| analyse(&rows, options));
    let (model, labels, page) = super::naming(analysed, "model", &options.inputs)?;

    if rows.are_held() {
        present::progress(rows.count, "writing the labels");
        let table = super::with_labels(rows.input.table, &labels);
        output::write_table(&options.out.join(super::LABELS_FILE), &table)?;
    }
    super::write_json(&options.out.join(Model::FILE), &model)?;
    let report = page.write(&options.out)?;
    let mut lines = summary::lines(&model);
    lines.extend(super::wrote(
        &report,
        &format!("{} and {}", Model::FILE, super::LABELS_FILE),
    ));
    present::answer(options.print, &model, &lines)?;
    Ok(ExitCode::SUCCESS)
}

/// The labels are those of the input's table, which may be a sample.
fn analyse(rows: &Rows, options: &ModelOptions) -> Result<(Model, Vec<Label>, Page)> {
    let input = &rows.input;
    let data = Dataset::new(&input.table, &input.host_records, &options.fit)?;
    let (groups, labels) = model::fit(&data, &options.fit)?;
    let tallies = (!rows.are_held()).then(|| label_all(rows, &data, &groups, &options.out));
    present::progress(rows.count, "describing the blobs");
    let mut model = Model::describe(&data, groups, &labels, tallies.transpose()?, &options.fit);
    model.inputs = options
        .inputs
        .iter()
        .map(|path| path.display().to_string())
        .collect();
    model.columns = rows.columns();
    model.join = rows.joined;
    model.warnings.clone_from(&input.warnings);
    let found = model.blobs.len();
    if let Some(wanted) = options.fit.blobs.filter(|wanted| found < wanted.get()) {
        let warning = [format!(
            "these rows support only {found} of the {wanted} blobs asked for"
        )];
        present::warn(&warning);
        model.warnings.extend(warning);
    }
    let page = report::model::page(&Scene::new(&model, &data, &labels));
    Ok((model, labels, page))
}

/// Writes every row with its label, and gives each blob's sums, with the background's first.
fn label_all(
    rows: &Rows,
    sample: &Dataset<'_>,
    groups: &[Group],
    folder: &Path,
) -> Result<Vec<Tally>> {
    present::note("... labelling every row");
    let latency = sample.columns.main_latency();
    let mut tallies: Vec<Tally> = Vec::new();
    output::write_batches(&folder.join(super::LABELS_FILE), |write| {
        rows.for_each(
            |_, table| {
                let (labels, weights) = (model::label(groups, &table), rows::weights(&table)?);
                let members = describe::members(groups, &labels);
                let own = members
                    .iter()
                    .map(|rows| Tally::of(&table, &weights, latency, rows));
                Ok((
                    own.collect::<Vec<_>>(),
                    super::with_labels(table.into_owned(), &labels),
                ))
            },
            |(own, table)| {
                tallies.resize(own.len(), Tally::default());
                tallies
                    .iter_mut()
                    .zip(&own)
                    .for_each(|(sum, own)| sum.add(own));
                write(&table)
            },
        )
    })?;
    Ok(tallies)
}
