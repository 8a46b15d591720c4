//! `narrows whatif`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use narrows_analysis::whatif;
use narrows_data::filter::Condition;
use narrows_render::text::forecast;
use narrows_telemetry::{budget::Constraint, cause::Cause};

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// Predict each service's latency with a faster link, or without a constraint or a cause
#[derive(Args)]
#[command(after_help = "Examples:
  narrows whatif records/ --link-speed 2 --only peer_rack=r7
  narrows whatif records/ --lift rate-limiter --by process
  narrows whatif records/ --lift lock --only service=postgres")]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct Arguments {
    /// .rpcs files, folders, captures, or tables that `narrows export` wrote
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The link that these RPCs cross becomes this many times as fast
    #[arg(long, value_name = "FACTOR", group = "change", value_parser = speed_up)]
    link_speed: Option<f64>,
    /// These RPCs no longer wait for these constraints, or for these causes
    #[arg(long, value_name = "WAIT", group = "change", value_delimiter = ',', value_parser = wait)]
    lift: Vec<String>,
    /// The change touches only rows that meet this, as in --where [default: all]
    #[arg(long, value_name = "CONDITION")]
    only: Vec<Condition>,
    /// The columns that tell services apart [default: the service, its port and the process]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    by: Vec<String>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let change = match arguments.link_speed {
        Some(factor) => whatif::Change::LinkSpeed(factor),
        None => lifting(&arguments.lift)?,
    };
    let mut rows = results::open(&arguments.inputs, &arguments.read.options())?;
    rows.draw_trees(0)?;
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

fn wait(text: &str) -> Result<String, String> {
    let names = Constraint::ALL
        .map(Constraint::name)
        .into_iter()
        .chain(Cause::ALL.map(Cause::name));
    let names: Vec<&str> = names
        .filter(|&name| name != Cause::Unknown.name())
        .collect();
    match names.contains(&text) {
        true => Ok(text.to_owned()),
        false => Err(format!("expected one of {}", names.join(", "))),
    }
}

fn lifting(names: &[String]) -> Result<whatif::Change> {
    let constraints: Option<_> = names
        .iter()
        .map(|name| Constraint::from_name(name))
        .collect();
    let causes: Option<_> = names.iter().map(|name| Cause::from_name(name)).collect();
    let change = constraints
        .map(whatif::Change::Lift)
        .or(causes.map(whatif::Change::LiftCauses));
    change.context(
        "--lift takes constraints or causes, but not both, since a cause is part of a constraint",
    )
}
