//! `narrows whatif`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use narrows_analysis::whatif;
use narrows_data::filter::Condition;
use narrows_render::text::forecast;
use narrows_telemetry::budget::Constraint;

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// Predict each service's latency with a faster link, or without a constraint
#[derive(Args)]
#[command(after_help = "Examples:
  narrows whatif records/ --link-speed 2 --only peer_rack=r7
  narrows whatif records/ --lift rate-limiter --by process")]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct Arguments {
    /// .rpcs files, folders, captures, or tables that `narrows export` wrote
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The link that these RPCs cross becomes this many times as fast
    #[arg(long, value_name = "FACTOR", group = "change", value_parser = speed_up)]
    link_speed: Option<f64>,
    /// These RPCs no longer wait for this
    #[arg(long, value_name = "CONSTRAINT", group = "change", value_delimiter = ',', value_parser = constraint)]
    lift: Vec<Constraint>,
    /// The change touches only rows that meet this, as in --where [default: all]
    #[arg(long, value_name = "CONDITION")]
    only: Vec<Condition>,
    /// The columns that tell services apart [default: the process, and the server's port]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    by: Vec<String>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut rows = results::open(&arguments.inputs, &arguments.read.options())?;
    rows.draw_sample(0)?;
    let change = match arguments.link_speed {
        Some(factor) => whatif::Change::LinkSpeed(factor),
        None => whatif::Change::Lift(arguments.lift.clone()),
    };
    let forecast = whatif::forecast(&rows.table, change, &arguments.only, &arguments.by);
    let forecast = forecast.with_context(|| results::cannot("predict from", &arguments.inputs))?;
    console::answer(arguments.print, &forecast, &forecast::lines(&forecast))
}

/// A slower link would hold up RPCs whose budgets show nothing of it.
fn speed_up(text: &str) -> Result<f64, &'static str> {
    let factor = text.trim_end_matches('x').parse().ok();
    factor
        .filter(|factor| (1.0..=1e3).contains(factor))
        .ok_or("expected a number from 1 to 1000")
}

fn constraint(text: &str) -> Result<Constraint, String> {
    let known = Constraint::ALL
        .into_iter()
        .filter(|&known| known != Constraint::Unknown);
    let names: Vec<&str> = known.clone().map(Constraint::name).collect();
    known
        .into_iter()
        .find(|known| known.name() == text)
        .ok_or(format!("expected one of {}", names.join(", ")))
}
