//! `narrows causal`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, builder::RangedU64ValueParser};
use narrows_analysis::causal::{self, GatherOptions, Gathered, findings::Findings};
use narrows_causal::{MOST_LAGS, Options, Step, dagma, discover};
use narrows_data::{
    format::count,
    output::{self, PendingFile},
};
use narrows_render::{causal_files, report};

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// Map which metrics drive which, and rank the likely causes of one
#[derive(Args)]
#[command(after_help = "Examples:
  narrows causal metrics.csv -o map
  narrows causal --prometheus http://localhost:9090 --since 6h -o map --target node_load1
  narrows causal metrics.csv --rpcs records/ -o map --target rpc_latency_p99_us")]
pub struct Arguments {
    /// Tables with a row for each time and a column for each metric: CSV, Parquet, Arrow or JSON
    #[arg(value_name = "TABLE", required_unless_present_any = ["prometheus", "rpcs"])]
    inputs: Vec<PathBuf>,
    /// The folder for edges.csv, graph.dot and report.html
    #[arg(short, long, value_name = "DIR")]
    out: PathBuf,
    /// Rank this metric's likely causes. A part of its name will do
    #[arg(long, value_name = "METRIC")]
    target: Option<String>,
    /// Add the rate, latency and time by constraint of these records' RPCs
    #[arg(long, value_name = "DIR")]
    rpcs: Vec<PathBuf>,
    /// Query this server: over the time of the RPCs, or --since and --until, or else the last 6 hours
    #[arg(long, value_name = "URL")]
    prometheus: Option<String>,
    /// PromQL, with a name for series that have none [default: every node_ metric]
    #[arg(long = "query", value_name = "[NAME=]QUERY", requires = "prometheus")]
    queries: Vec<String>,
    /// The time between rows, such as 1m [default: that of the input that was read least often]
    #[arg(long, value_name = "DURATION", value_parser = step)]
    step: Option<i64>,
    /// Leave out the metrics whose names hold this
    #[arg(long, value_name = "TEXT")]
    ignore: Vec<String>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    map: MapArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let out = &arguments.out;
    let options = GatherOptions {
        tables: arguments.inputs.clone(),
        rpcs: arguments.rpcs.clone(),
        prometheus: arguments.prometheus.clone(),
        queries: arguments.queries.clone(),
        step_us: arguments.step,
        ignore: arguments.ignore.clone(),
        read: arguments.read.options(),
    };
    let Gathered {
        series,
        outcomes,
        grid,
        clock,
        sources,
        input,
    } = causal::gather(&options)?;
    console::warn(&input.warnings);
    let target = arguments
        .target
        .as_deref()
        .map(|wanted| causal::resolve(&series, wanted));
    let settings = arguments.map.settings(target.transpose()?, outcomes);
    let paths = causal_files::FILES.map(|name| out.join(name));
    paths
        .iter()
        .try_for_each(|path| input.ensure_spares(path))?;
    output::prepare_folder(out)?;

    let progress = &options.read.progress;
    let show = |step: Step| match step {
        Step::Correlate { metrics, rows } => progress.start(&format!(
            "correlating {metrics} metrics over {} rows",
            count(rows as f64)
        )),
        Step::Select => progress.start("selecting features"),
        Step::Fit => progress.start("fitting the graph"),
        Step::Resample(number) => {
            progress.count("resampling", number.saturating_sub(1), settings.resamples)
        }
    };
    let sources = sources.join(", ");
    let map =
        discover(series, grid, &settings, show).with_context(|| format!("cannot map {sources}"))?;

    let findings = Findings::of(&map, grid.step, clock);
    let (tables, graph) = causal_files::contents(&map, &findings);
    let mut files = vec![PendingFile::text(&paths[tables.len()], &graph)?];
    for (path, table) in paths.iter().zip(&tables) {
        files.push(output::pending_table(path, table)?);
    }
    let view = report::causal::View {
        map: &map,
        findings: &findings,
        clock,
    };
    let mut lines = view.lines();
    let page = view.page(&sources, &input.warnings);
    lines.extend(results::publish(
        out,
        &page,
        files,
        Some("edges.csv, graph.dot and three more tables"),
    )?);
    console::answer(arguments.print, &findings, &lines)
}

#[derive(Args)]
#[command(next_help_heading = "Mapping")]
struct MapArguments {
    /// How many steps before its effect a cause may lie. Give 0 if the rows have no order
    #[arg(long, value_name = "N", default_value_t = Options::default().lags, value_parser = between(0, MOST_LAGS))]
    lags: usize,
    /// Which DAGMA proposes the graph
    #[arg(long, default_value = "linear")]
    method: Method,
    /// How many features the trees select for each metric
    #[arg(long, value_name = "N", default_value_t = Options::default().features, value_parser = between(1, 50))]
    features: usize,
    /// The least partial correlation that makes an edge
    #[arg(long, value_name = "R", default_value_t = Options::default().least_strength, value_parser = strength)]
    min_strength: f64,
    /// How many halves of the rows are mapped to measure stability
    #[arg(long, value_name = "N", default_value_t = Options::default().resamples, value_parser = between(0, 200))]
    resamples: usize,
    /// Of more metrics, keep those most correlated with the target, or with any other
    #[arg(long, value_name = "N", default_value_t = Options::default().most_metrics, value_parser = between(2, 400))]
    max_metrics: usize,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, ValueEnum)]
enum Method {
    Linear,
    /// A small network for each metric
    Mlp,
}

impl MapArguments {
    fn settings(&self, target: Option<String>, outcomes: Vec<Vec<String>>) -> Options {
        Options {
            lags: self.lags,
            method: match self.method {
                Method::Linear => dagma::Method::Linear,
                Method::Mlp => dagma::Method::Mlp,
            },
            features: self.features,
            least_strength: self.min_strength,
            resamples: self.resamples,
            most_metrics: self.max_metrics,
            target,
            outcomes,
            seed: self.seed,
        }
    }
}

fn between(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least as u64..=most as u64)
}

fn strength(text: &str) -> Result<f64, &'static str> {
    let strength = text
        .parse()
        .ok()
        .filter(|strength| (0.0..1.0).contains(strength));
    strength.ok_or("expected a number from 0 up to 1")
}

/// In microseconds.
fn step(text: &str) -> Result<i64, &'static str> {
    let length = text.parse::<jiff::SignedDuration>().ok();
    let micros = length.and_then(|length| i64::try_from(length.as_micros()).ok());
    micros
        .filter(|&micros| micros >= 1_000)
        .ok_or("expected a millisecond or more, such as 15s, 5m or 24h")
}
