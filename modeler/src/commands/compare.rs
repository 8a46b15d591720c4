//! `narrows compare`.

use std::{path::PathBuf, process::ExitCode, slice};

use anyhow::Result;
use narrows_telemetry::table::Table;

use crate::{
    cli::CompareOptions,
    compare::{self, BlobChange, Change, Comparison, Side},
    describe::{Dataset, Totals},
    filter::TimeRange,
    input::HostRecords,
    model, output,
    present::{self, count, percent, quantity, summary},
};

/// Errors exit with 1, and mistakes on the command line with 2.
const REGRESSION_STATUS: u8 = 3;

const CHANGES_SHOWN: usize = 4;

pub fn run(options: &CompareOptions) -> Result<ExitCode> {
    let second = options.second.as_ref().unwrap_or(&options.first);
    let mut table = side(&options.first, options.before, options)?;
    let earlier_rows = table.rows();
    table.append(side(second, options.after, options)?);
    let inputs = [options.first.clone(), second.clone()];
    let comparison = super::naming(analyse(&table, earlier_rows, options), "compare", &inputs)?;
    if let Some(folder) = &options.out {
        output::prepare_folder(folder)?;
        super::write_json(&folder.join("compare.json"), &comparison)?;
    }
    present::print(&lines(&comparison))?;
    Ok(if options.fail_on_regression && comparison.regression {
        REGRESSION_STATUS.into()
    } else {
        ExitCode::SUCCESS
    })
}

fn side(path: &PathBuf, range: Option<TimeRange>, options: &CompareOptions) -> Result<Table> {
    let paths = slice::from_ref(path);
    let mut table = super::load(paths, &options.read, true)?.0.table;
    let cut = range.map_or(Ok(()), |range| range.apply(&mut table));
    super::naming(
        cut.and_then(|()| model::ensure_enough(table.rows())),
        "compare",
        paths,
    )?;
    Ok(table)
}

fn analyse(table: &Table, earlier_rows: usize, options: &CompareOptions) -> Result<Comparison> {
    let no_host_records = HostRecords::default();
    let data = Dataset::new(table, &no_host_records, &options.fit)?;
    let (groups, labels) = model::fit(&data, &options.fit)?;
    Ok(compare::compare(
        &data,
        &groups,
        &labels,
        earlier_rows,
        f64::from(options.least_change) / 100.0,
        options.fit.seed,
    ))
}

fn lines(comparison: &Comparison) -> Vec<String> {
    let verdict = match (comparison.regression, comparison.changed) {
        (true, _) => "Regression.",
        (false, true) => "Changed, and no worse.",
        (false, false) => "No change.",
    };
    let total = |label: &str, totals: &Totals| {
        format!(
            "  {label:<8}{} rows; {}",
            count(totals.weight),
            summary::latency(totals).unwrap_or_default()
        )
    };
    let mut lines = vec![
        verdict.to_owned(),
        total("Before", &comparison.before),
        total("After", &comparison.after),
    ];
    lines.extend(comparison.overall.iter().map(change_line));
    if let Some(attribution) = &comparison.p99_attribution {
        for (what, parts) in [
            ("constraint", &attribution.constraints),
            ("host", &attribution.hosts),
        ] {
            let parts: Vec<String> = parts
                .iter()
                .map(|(name, share)| format!("{name} {}", percent(*share)))
                .collect();
            lines.extend(
                (!parts.is_empty())
                    .then(|| format!("  The change in p99, by {what}: {}", parts.join(", "))),
            );
        }
    }
    if comparison.simpsons_paradox {
        lines.push("  Simpson's paradox: no blob moved the way that the total did. The mix of blobs changed.".to_owned());
    }
    lines.push(String::new());
    for blob in &comparison.blobs {
        lines.push(blob_line(blob));
        lines.extend(blob.changes.iter().take(CHANGES_SHOWN).map(change_line));
    }
    lines
}

fn blob_line(blob: &BlobChange) -> String {
    let say = |side: &Side| {
        let latency = summary::latency(&side.totals)
            .map(|latency| format!("; {latency}"))
            .unwrap_or_default();
        format!("{} ({}{latency})", side.constraint, percent(side.share))
    };
    let either = blob.before.as_ref().or(blob.after.as_ref());
    let text = match (&blob.before, &blob.after) {
        _ if blob.changes.is_empty() => {
            format!("unchanged, {}", either.map(say).unwrap_or_default())
        }
        (Some(before), Some(after)) => format!("{} became {}", say(before), say(after)),
        (None, _) => format!("new, {}", either.map(say).unwrap_or_default()),
        (_, None) => format!("vanished, {}", either.map(say).unwrap_or_default()),
    };
    format!("Blob {}: {text}", either.map_or(0, |side| side.blob))
}

fn change_line(change: &Change) -> String {
    let Change {
        metric,
        statistic,
        before,
        after,
        change,
    } = change;
    let [estimate, low, high] =
        [change.estimate, change.low, change.high].map(|share| 100.0 * share);
    if *statistic == "share" {
        let (before, after) = (percent(*before), percent(*after));
        return format!(
            "  {metric}: {before} to {after} (99% interval {low:+.1} to {high:+.1} points)"
        );
    }
    let (before, after) = (quantity(metric, *before), quantity(metric, *after));
    format!(
        "  {statistic} {metric}: {before} to {after}, {estimate:+.0}% (99% interval {low:+.0}% to {high:+.0}%)"
    )
}
