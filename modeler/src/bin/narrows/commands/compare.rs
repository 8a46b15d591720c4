//! `narrows compare`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use narrows_analysis::compare::{Sides, Verdict};
use narrows_data::{
    Rows, digests,
    output::{self, PendingFile},
    time::TimeRange,
};
use narrows_render::{
    report::{self, Scene},
    text::changes,
};

use crate::{
    arguments::{FitArguments, ReadArguments},
    console::{self, PrintArguments},
    results,
};

/// Errors exit with 1, and mistakes on the command line with 2.
const REGRESSION_STATUS: u8 = 3;
const CANNOT_TELL_STATUS: u8 = 4;

/// Say what changed between two sets of records or within one, and which service is to blame
#[derive(Args)]
#[command(after_help = "Examples:
  narrows compare records/
  narrows compare before/ after/ --fail-on-regression
  narrows compare records/ --before ..2026-03-01T12:00Z --after 2026-03-01T12:05Z..")]
#[command(group = ArgGroup::new("earlier").args(["second", "before"]).multiple(true))]
#[command(group = ArgGroup::new("later").args(["second", "after"]).multiple(true))]
pub struct Arguments {
    /// The earlier records: a file or a folder
    #[arg(value_name = "BEFORE")]
    first: PathBuf,
    /// The later records [default: BEFORE again, cut by --before and --after, or else where a change began]
    #[arg(value_name = "AFTER")]
    second: Option<PathBuf>,
    /// Take only this time from BEFORE, in UTC unless it has a zone. Either end may be left out
    #[arg(long, value_name = "FROM..TO", requires = "later")]
    before: Option<TimeRange>,
    /// Take only this time from AFTER
    #[arg(long, value_name = "FROM..TO", requires = "earlier")]
    after: Option<TimeRange>,
    /// Report no change smaller than this
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    least_change: u32,
    /// Exit with status 3 if latency or failures got worse, and with 4 if the rows cannot tell
    #[arg(long)]
    fail_on_regression: bool,
    /// A folder for compare.json and report.html
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    fit: FitArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let inputs = [
        &arguments.first,
        arguments.second.as_ref().unwrap_or(&arguments.first),
    ]
    .map(PathBuf::clone);
    let before = side(&inputs[0], arguments.before, arguments)?;
    let sides = match arguments.second.is_none() && arguments.after.is_none() {
        true => {
            Sides::at_onset(before).with_context(|| results::cannot("compare", &inputs[..1]))?
        }
        false => Sides::new(before, side(&inputs[1], arguments.after, arguments)?)?,
    };
    arguments
        .out
        .as_deref()
        .map(output::prepare_folder)
        .transpose()?;
    let options = arguments.fit.options();
    let compared = sides.compare(f64::from(arguments.least_change) / 100.0, &options);
    let compared = compared.with_context(|| results::cannot("compare", &inputs))?;

    let mut lines = changes::lines(&compared.comparison);
    let comparison = match &arguments.out {
        None => compared.comparison,
        Some(folder) => {
            let (comparison, mut fitted) = compared.with_model(&options);
            let name = |(path, range): (&PathBuf, Option<TimeRange>)| {
                let range = range.map(|range| format!(", {range}")).unwrap_or_default();
                format!("{}{range}", path.display())
            };
            let ranges = comparison
                .onset
                .map_or([arguments.before, arguments.after], |onset| {
                    onset.sides().map(Some)
                });
            fitted.model.inputs = inputs.iter().zip(ranges).map(name).collect();
            fitted.model.warnings.clone_from(&sides.warnings);
            let page = report::compare::page(&Scene::new(&fitted), &comparison, sides.earlier_rows);
            let json = PendingFile::json(&folder.join("compare.json"), &comparison)?;
            lines.extend(results::publish(
                folder,
                &page,
                vec![json],
                Some("compare.json"),
            )?);
            comparison
        }
    };
    console::answer(arguments.print, &comparison, &lines)?;
    Ok(match comparison.verdict {
        Verdict::Regression if arguments.fail_on_regression => REGRESSION_STATUS.into(),
        Verdict::CannotTell if arguments.fail_on_regression => CANNOT_TELL_STATUS.into(),
        _ => ExitCode::SUCCESS,
    })
}

fn side(path: &PathBuf, range: Option<TimeRange>, arguments: &Arguments) -> Result<Rows> {
    let paths = slice::from_ref(path);
    let mut read = arguments.read.options();
    read.time = read.time.intersect(range.unwrap_or_default());
    let mut rows = results::open(paths, &read)?;
    if digests::are_in(&rows.table) {
        let warning = [format!(
            "{} holds digests, so changes are judged by each digest's mean",
            path.display()
        )];
        console::warn(&warning);
        rows.input.warnings.extend(warning);
    }
    Sides::check(&rows).with_context(|| results::cannot("compare", paths))?;
    Ok(rows)
}
