//! `narrows explain`.

use std::{num::NonZeroUsize, path::PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use narrows_analysis::{
    Model,
    explain::{self, Choice, Id},
};
use narrows_data::output;
use narrows_render::{
    report::{self, Page},
    text::{slowest, story, terminal},
};

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

const MOST_LISTED: i128 = 1_000;

/// Tell one RPC's story: where its time went, the calls around it, and what its packets did
#[derive(Args)]
#[command(after_help = "Examples:
  narrows explain records/ --slowest
  narrows explain records/ --slowest 10 --where service=nginx
  narrows explain records/ --blob 2 --model model -o story
  narrows explain server.pcap --id server.pcap/3/0")]
pub struct Arguments {
    /// Records or captures. The agent's traces are found beside its .rpcs files
    #[arg(value_name = "INPUT", required_unless_present = "slowest")]
    inputs: Vec<PathBuf>,
    /// The RPC that has this id
    #[arg(long, value_name = "HOST/CONNECTION/TURN", group = "choice")]
    id: Option<Id>,
    /// The slowest RPC, which is the default. With a number, a list of that many
    #[arg(long, value_name = "N", group = "choice")]
    slowest: Option<Option<PathBuf>>,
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

impl Arguments {
    /// The inputs, and how many RPCs to list. What follows `--slowest` is an input unless it is a number.
    fn inputs_and_count(&self) -> Result<(Vec<PathBuf>, Option<NonZeroUsize>)> {
        let mut inputs = self.inputs.clone();
        let word = self.slowest.clone().flatten();
        let number = word
            .as_ref()
            .filter(|_| !inputs.is_empty())
            .and_then(|word| word.to_str()?.parse::<i128>().ok());
        let Some(number) = number else {
            inputs.splice(..0, word);
            ensure!(!inputs.is_empty(), "give the records to explain");
            return Ok((inputs, None));
        };
        ensure!(
            (1..=MOST_LISTED).contains(&number),
            "--slowest takes a number from 1 to {MOST_LISTED}"
        );
        Ok((inputs, NonZeroUsize::new(number as usize)))
    }

    fn publish(&self, page: impl FnOnce() -> Page) -> Result<Vec<String>> {
        let Some(folder) = &self.out else {
            return Ok(Vec::new());
        };
        output::prepare_folder(folder)?;
        Ok(results::publish(folder, &page(), Vec::new(), None)?.into())
    }
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let (inputs, count) = arguments.inputs_and_count()?;
    let model = arguments.model.as_deref().map(Model::load).transpose()?;
    let read = arguments.read.options_for_each_rpc();
    let mut rows = results::open(&inputs, &read)?;
    let cannot_explain = || results::cannot("explain", &inputs);
    if let Some(count) = count {
        let list = explain::slowest(&rows, count, &read).with_context(cannot_explain)?;
        let lines = [
            slowest::lines(&list),
            arguments.publish(|| report::explain::list(&list))?,
        ];
        return console::answer(arguments.print, &list, &lines.concat());
    }
    let choice = match (arguments.blob, &arguments.id) {
        (Some(blob), _) => Choice::TypicalOf(blob),
        (None, Some(id)) => Choice::Id(id.clone()),
        (None, None) => Choice::Slowest,
    };
    let story = explain::explain(&mut rows, &choice, model.as_ref(), &read);
    let story = story.with_context(cannot_explain)?;
    console::warn(&story.warnings);
    let mut lines = story::lines(&story);
    lines.extend(
        arguments
            .publish(|| report::explain::page(&story))?
            .into_iter()
            .map(terminal::plain),
    );
    console::answer_in_colour(arguments.print, &story, &lines)
}
