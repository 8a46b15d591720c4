//! `narrows fleet`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use narrows_analysis::{Model, fleet};
use narrows_data::output::{self, PendingFile};
use narrows_render::{report, text::tree};

use crate::{
    console::{self, PrintArguments},
    results,
};

/// Arrange the blobs of many models in one tree
#[derive(Args)]
#[command(after_help = "Example:\n  narrows fleet models/east models/west models/south -o fleet")]
pub struct Arguments {
    /// Folders that `narrows model` wrote, or their model.json files
    #[arg(value_name = "MODEL", required = true)]
    models: Vec<PathBuf>,
    /// A folder for fleet.json and report.html
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut models = Vec::new();
    for path in &arguments.models {
        let folder = path
            .parent()
            .filter(|folder| path.ends_with(Model::FILE) && !folder.as_os_str().is_empty());
        models.push((
            folder.unwrap_or(path).display().to_string(),
            Model::load(path)?,
        ));
    }
    let fleet = fleet::arrange(&models)?;
    let mut lines = tree::lines(&fleet);
    if let Some(folder) = &arguments.out {
        output::prepare_folder(folder)?;
        let json = PendingFile::json(&folder.join("fleet.json"), &fleet)?;
        lines.extend(results::publish(
            folder,
            &report::fleet::page(&models, &fleet),
            vec![json],
            Some("fleet.json"),
        )?);
    }
    console::answer(arguments.print, &fleet, &lines)
}
