//! `narrows compare`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::Result;

use crate::{
    cli::CompareOptions,
    compare,
    describe::Dataset,
    digests,
    filter::TimeRange,
    input::Input,
    model::{self, Model},
    output,
    present::{self, changes},
    report::{self, Scene},
};

/// Errors exit with 1, and mistakes on the command line with 2.
const REGRESSION_STATUS: u8 = 3;

pub fn run(options: &CompareOptions) -> Result<ExitCode> {
    let second = options.second.as_ref().unwrap_or(&options.first);
    let inputs = [options.first.clone(), second.clone()];
    let mut input = side(&options.first, options.before, options)?;
    let earlier_rows = input.table.rows();
    let later = side(second, options.after, options)?;
    input.table.append(later.table);
    input.host_records.append(later.host_records);
    input
        .warnings
        .retain(|warning| !later.warnings.contains(warning));
    input.warnings.extend(later.warnings);
    if let Some(folder) = &options.out {
        output::prepare_folder(folder)?;
    }

    let data = Dataset::new(&input.table, &input.host_records, &options.fit);
    let data = super::naming(data, "compare", &inputs)?;
    let (groups, labels) = super::naming(model::fit(&data, &options.fit), "compare", &inputs)?;
    let least_change = f64::from(options.least_change) / 100.0;
    let comparison = compare::compare(
        &data,
        &groups,
        &labels,
        earlier_rows,
        least_change,
        options.fit.seed,
    );

    let mut lines = changes::lines(&comparison);
    if let Some(folder) = &options.out {
        super::write_json(&folder.join("compare.json"), &comparison)?;
        let mut model = Model::describe(&data, groups, &labels, None, &options.fit);
        let name = |(path, range): (&PathBuf, Option<TimeRange>)| {
            let range = range.map(|range| format!(", {range}")).unwrap_or_default();
            format!("{}{range}", path.display())
        };
        model.inputs = inputs
            .iter()
            .zip([options.before, options.after])
            .map(name)
            .collect();
        model.warnings.clone_from(&input.warnings);
        let scene = Scene::new(&model, &data, &labels);
        let path = report::compare::page(&scene, &comparison, earlier_rows).write(folder)?;
        lines.extend(super::wrote(&path, "compare.json"));
    }
    present::answer(options.print, &comparison, &lines)?;
    Ok(if options.fail_on_regression && comparison.regression {
        REGRESSION_STATUS.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn side(path: &PathBuf, range: Option<TimeRange>, options: &CompareOptions) -> Result<Input> {
    let paths = slice::from_ref(path);
    let mut read = options.read.clone();
    range.into_iter().for_each(|range| range.narrow(&mut read));
    let (mut input, _) = super::load(paths, &read, true)?;
    if digests::are_in(&input.table) {
        let warning = [format!(
            "{} holds digests, so changes are judged by each digest's mean",
            path.display()
        )];
        present::warn(&warning);
        input.warnings.extend(warning);
    }
    super::naming(model::ensure_enough(input.table.rows()), "compare", paths)?;
    Ok(input)
}
