//! `narrows model`.

use std::{io::Write, process::ExitCode};

use anyhow::Result;

use crate::{
    cli::ModelOptions,
    describe::{self, Dataset},
    input::Input,
    join::Joined,
    model::{self, FORMAT_VERSION, Label, Model},
    output,
    present::{self, report, summary},
};

const REPORT_FILE: &str = "report.html";

pub fn run(options: &ModelOptions) -> Result<ExitCode> {
    let (input, joined) = super::load(&options.inputs, &options.read, true)?;
    super::naming(
        model::ensure_enough(input.table.rows()),
        "model",
        &options.inputs,
    )?;
    super::ensure_not_an_input(&options.out.join(super::LABELS_FILE), &input)?;
    output::prepare_folder(&options.out)?;
    let (model, labels, report) =
        super::naming(analyse(&input, joined, options), "model", &options.inputs)?;

    super::write_labels(&options.out, input.table, &labels)?;
    super::write_json(&options.out.join(Model::FILE), &model)?;
    output::write_file(&options.out.join(REPORT_FILE), |file| {
        Ok(file.write_all(report.as_bytes())?)
    })?;
    let mut lines = summary::lines(&model);
    let (report, labels) = (options.out.join(REPORT_FILE), super::LABELS_FILE);
    lines.extend([
        String::new(),
        format!(
            "Wrote {}, with {} and {labels} beside it.",
            report.display(),
            Model::FILE
        ),
    ]);
    present::print(&lines)?;
    Ok(ExitCode::SUCCESS)
}

fn analyse(
    input: &Input,
    joined: Option<Joined>,
    options: &ModelOptions,
) -> Result<(Model, Vec<Label>, String)> {
    let table = &input.table;
    let data = Dataset::new(table, &input.host_records, &options.fit)?;
    let (groups, labels) = model::fit(&data, &options.fit)?;
    present::progress(table.rows(), "describing the blobs");
    let (totals, blobs, background) = describe::describe(&data, &groups, &labels);

    let mut warnings = input.warnings.clone();
    if let Some(wanted) = options
        .fit
        .blobs
        .filter(|wanted| blobs.len() < wanted.get())
    {
        let warning = [format!(
            "these rows support only {} of the {wanted} blobs asked for",
            blobs.len()
        )];
        present::warn(&warning);
        warnings.extend(warning);
    }
    let is_feature = |name: &&String| {
        groups
            .iter()
            .flat_map(|group| &group.features)
            .any(|feature| feature.name == **name)
    };
    let model = Model {
        format_version: FORMAT_VERSION,
        inputs: options
            .inputs
            .iter()
            .map(|path| path.display().to_string())
            .collect(),
        seed: options.fit.seed,
        selection: options.fit.selection,
        totals,
        join: joined,
        warnings,
        features: data
            .columns
            .metrics
            .iter()
            .map(|(name, _)| name)
            .filter(is_feature)
            .cloned()
            .collect(),
        blobs,
        background,
        groups,
    };
    let report = report::render(&model, &data, &describe::members(&model.groups, &labels))?;
    Ok((model, labels, report))
}
