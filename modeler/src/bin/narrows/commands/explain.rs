//! `narrows explain`.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Args;
use narrows_analysis::{
    Model,
    explain::{self, Choice, Id},
};
use narrows_data::output;
use narrows_render::{
    report,
    text::{story, terminal},
};

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// Tell one RPC's story: where its time went, and what its packets did
#[derive(Args)]
#[command(after_help = "Examples:
  narrows explain records/ --slowest
  narrows explain records/ --blob 2 --model model -o story
  narrows explain server.pcap --id server.pcap/3/0")]
pub struct Arguments {
    /// Records or captures. The agent's traces are found beside its .rpcs files
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The RPC that has these values in the columns of those names
    #[arg(long, value_name = "HOST/CONNECTION/TURN", group = "choice")]
    id: Option<Id>,
    /// The slowest RPC, which is the default
    #[arg(long, group = "choice")]
    slowest: bool,
    /// A typical RPC of this blob, by --model or by the labels in the input
    #[arg(long, value_name = "N", group = "choice")]
    blob: Option<u32>,
    /// A model.json, or the folder that holds one
    #[arg(short, long, value_name = "PATH")]
    model: Option<PathBuf>,
    /// A folder for report.html
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    read: ReadArguments,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let model = arguments.model.as_deref().map(Model::load).transpose()?;
    let read = arguments.read.options();
    let mut rows = results::open(&arguments.inputs, &read)?;
    let choice = match (arguments.blob, &arguments.id) {
        (Some(blob), _) => Choice::TypicalOf(blob),
        (None, Some(id)) => Choice::Id(id.clone()),
        (None, None) => Choice::Slowest,
    };
    let story = explain::explain(&mut rows, &choice, model.as_ref(), &read);
    let story = story.with_context(|| results::cannot("explain", &arguments.inputs))?;
    console::warn(&story.warnings);
    let mut lines = story::lines(&story);
    if let Some(folder) = &arguments.out {
        output::prepare_folder(folder)?;
        lines.extend(
            results::publish(folder, &report::explain::page(&story), Vec::new(), None)?
                .map(terminal::plain),
        );
    }
    console::answer_in_colour(arguments.print, &story, &lines)
}
