//! `narrows causal`.

use std::process::ExitCode;

use anyhow::{Context, Result};
use narrows_causal::{Step, discover};

use crate::{
    causal::{self, Gathered, cli::CausalOptions, findings::Findings, written},
    output,
    present::{self, count},
    report,
};

/// Fewer values than this are mapped before a progress line could be read.
const LONG_WORK_CELLS: usize = 20_000;

pub fn run(options: &CausalOptions) -> Result<ExitCode> {
    let Gathered {
        series,
        outcomes,
        grid,
        clock,
        sources,
        input,
    } = causal::gather(options)?;
    let target = options
        .target
        .as_deref()
        .map(|wanted| causal::resolve(&series, wanted));
    let settings = options.map.settings(target.transpose()?, outcomes);
    for name in written::FILES {
        super::ensure_not_an_input(&options.out.join(name), &input)?;
    }
    output::prepare_folder(&options.out)?;

    let is_long = series
        .iter()
        .map(|series| series.points.len())
        .sum::<usize>()
        >= LONG_WORK_CELLS;
    let progress = |step: Step| {
        let doing = match step {
            Step::Correlate { metrics, rows } => format!(
                "correlating {metrics} metrics over {} rows",
                count(rows as f64)
            ),
            Step::Select => "selecting features".to_owned(),
            Step::Fit => "fitting the graph".to_owned(),
            Step::Resample(number) => format!("resample {number} of {}", settings.resamples),
        };
        if is_long {
            present::note(&format!("... {doing}"));
        }
    };
    let sources = sources.join(", ");
    let map = discover(series, grid, &settings, progress)
        .with_context(|| format!("cannot map {sources}"))?;

    let findings = Findings::of(&map, grid.step, clock);
    written::write(&options.out, &map, &findings)?;
    let view = report::causal::View {
        map: &map,
        findings: &findings,
        clock,
    };
    let page = view.page(&sources, &input.warnings).write(&options.out)?;
    let mut lines = view.lines();
    lines.extend(super::wrote(
        &page,
        "edges.csv, graph.dot and three more tables",
    ));
    present::answer(options.print, &findings, &lines)?;
    Ok(ExitCode::SUCCESS)
}
