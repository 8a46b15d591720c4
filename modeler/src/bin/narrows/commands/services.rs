//! `narrows services`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use narrows_analysis::services::ServiceMap;
use narrows_data::output::{self, PendingFile};
use narrows_render::{report, text::services};

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

const FILE: &str = "services.json";

/// List each service's rate, failures, latency and leading cause, and who calls whom
#[derive(Args)]
#[command(after_help = "Examples:
  narrows services records/
  narrows services fleet/ --since 1h --by service,host -o map")]
pub struct Arguments {
    /// .rpcs or .digests files, folders, captures, or tables that `narrows export` wrote
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The columns whose values name a service, beside its port [default: service]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    by: Vec<String>,
    /// A folder for services.json and report.html, which has the map
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let Arguments {
        inputs, out, read, ..
    } = arguments;
    let options = out
        .as_ref()
        .map_or_else(|| read.options(), |out| read.options_for(out));
    let map = ServiceMap::of(&results::open(inputs, &options)?, &arguments.by);
    let map = map.with_context(|| results::cannot("list the services of", inputs))?;
    let mut lines = services::lines(&map);
    if let Some(folder) = out {
        output::prepare_folder(folder)?;
        let names: Vec<String> = inputs
            .iter()
            .map(|path| path.display().to_string())
            .collect();
        let json = PendingFile::json(&folder.join(FILE), &map)?;
        lines.extend(results::publish(
            folder,
            &report::services::page(&map, &names),
            vec![json],
            Some(FILE),
        )?);
    }
    console::answer(arguments.print, &map, &lines)
}
