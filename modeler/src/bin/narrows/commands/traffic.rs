//! `narrows traffic`.

use std::{path::PathBuf, slice};

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, ValueEnum, value_parser};
use narrows_analysis::traffic::{
    flows::{self, Flows},
    saved, written,
};
use narrows_data::{
    format::{count, number, quantity},
    input::Input,
    output::{self, PendingFile},
};
use narrows_render::report;
use narrows_traffic::{Load, Model, Options, Pair, Stage, Topology, score};
use serde_json::json;

use crate::{
    arguments::ReadArguments,
    console::{self, PrintArguments},
    results,
};

/// All are held in memory, to be put in order of time.
const MOST_FLOWS: u64 = 20_000_000;

/// Placing takes time in proportion to pairs times hosts.
const MOST_PLACEMENT_STEPS: u64 = 2_000_000_000;

/// Learn a service's traffic, and generate more like it
#[derive(Subcommand)]
#[command(after_help = "Examples:
  narrows traffic fit records/ -o cache.traffic
  narrows traffic generate cache.traffic --pairs 70 --flows 200 -o flows.csv")]
pub enum Arguments {
    /// Learn the flows of host pairs
    #[command(after_help = "Examples:
  narrows traffic fit records/ -o cache.traffic --where local_port=11211
  narrows traffic fit flows.csv -o campus.traffic --buckets 40")]
    Fit(FitCommand),
    /// Make new pairs from a model
    #[command(after_help = "Examples:
  narrows traffic generate cache.traffic --pairs 70 --flows 200 -o flows.csv
  narrows traffic generate cache.traffic --pairs 2000 --flows 100 --racks 20 --hosts-per-rack 16 \\
      --load 0.3 --link-gbit 100 --format hpcc -o flow.txt")]
    Generate(GenerateCommand),
    /// Say how like held-out pairs a model's are, beside simpler generators
    #[command(after_help = "Examples:
  narrows traffic score flows.csv -o score
  narrows traffic score monday.csv --model monday.traffic --held-out tuesday.csv -o score")]
    Score(ScoreCommand),
}

#[derive(Args)]
pub struct FitCommand {
    /// Records, captures, or tables with the columns src, dst, bytes and perhaps a time
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// The file for the model
    #[arg(short, long, value_name = "MODEL")]
    out: PathBuf,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    learn: LearnArguments,
    #[command(flatten)]
    read: ReadArguments,
}

#[derive(Args)]
pub struct ScoreCommand {
    /// Records, captures, or tables with the columns src, dst, bytes and perhaps a time
    #[arg(value_name = "INPUT", required = true)]
    inputs: Vec<PathBuf>,
    /// A folder for score.json and report.html
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Pairs that the model has not seen [default: a fifth of INPUT's, kept out of the fit]
    #[arg(long, value_name = "FILE")]
    held_out: Option<PathBuf>,
    /// A model that was fitted to INPUT [default: fit one]
    #[arg(short, long, value_name = "MODEL", requires = "held_out")]
    model: Option<PathBuf>,
    #[command(flatten)]
    print: PrintArguments,
    #[command(flatten)]
    learn: LearnArguments,
    #[command(flatten)]
    read: ReadArguments,
}

#[derive(Args)]
#[command(next_help_heading = "Learning")]
struct LearnArguments {
    /// At most this many size buckets
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u8).range(4..=128))]
    buckets: u8,
    /// Which side of each recorded RPC is a flow
    #[arg(long, value_name = "SIDE", default_value = "responses")]
    direction: Direction,
    /// Train this many times as long
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = positive)]
    effort: f64,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Direction {
    Responses,
    Requests,
}

#[derive(Args)]
pub struct GenerateCommand {
    /// What `narrows traffic fit` wrote
    model: PathBuf,
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pairs: u32,
    #[arg(long, value_name = "PER_PAIR", value_parser = value_parser!(u32).range(1..))]
    flows: u32,
    /// A name that ends in .csv, .parquet, .arrow or .jsonl, unless --format is hpcc
    #[arg(short, long, value_name = "FILE")]
    out: PathBuf,
    /// Place the pairs on this many racks [default: each pair has hosts of its own]
    #[arg(long, value_name = "N", requires = "hosts_per_rack", value_parser = value_parser!(u32).range(1..=1_000))]
    racks: Option<u32>,
    #[arg(long, value_name = "N", requires = "racks", value_parser = value_parser!(u32).range(1..=100))]
    hosts_per_rack: Option<u32>,
    /// Scale time until the average sender uses this share of its link, such as 0.3 [default: the learnt rates]
    #[arg(long, value_name = "SHARE", value_parser = load)]
    load: Option<f64>,
    /// That link's speed
    #[arg(long, value_name = "GBIT", default_value_t = 10.0, requires = "load", value_parser = positive)]
    link_gbit: f64,
    #[arg(long, default_value = "table")]
    format: Format,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
    #[command(flatten)]
    print: PrintArguments,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Format {
    /// src, dst, bytes, and start in seconds if times are known
    Table,
    /// The flow file of the HPCC ns-3 simulator
    Hpcc,
}

fn positive(text: &str) -> Result<f64, &'static str> {
    let number = text
        .parse()
        .ok()
        .filter(|number| (1e-3..=1e4).contains(number));
    number.ok_or("expected a number from 0.001 to 10000")
}

fn load(text: &str) -> Result<f64, &'static str> {
    let share = text
        .parse()
        .ok()
        .filter(|share| *share > 0.0 && *share <= 1.0);
    share.ok_or("expected a share above 0 and at most 1, such as 0.3")
}

pub fn run(arguments: &Arguments) -> Result<()> {
    match arguments {
        Arguments::Fit(options) => fit(options),
        Arguments::Generate(options) => generate(options),
        Arguments::Score(options) => score(options),
    }
}

fn read(
    paths: &[PathBuf],
    learn: &LearnArguments,
    read: &ReadArguments,
) -> Result<(Vec<Pair>, Input)> {
    let rows = results::open(paths, &read.options_for_each_rpc())?;
    let direction = match learn.direction {
        Direction::Responses => flows::Direction::Responses,
        Direction::Requests => flows::Direction::Requests,
    };
    let Flows { pairs, sampled } =
        Flows::of(&rows, direction).with_context(|| results::cannot("learn from", paths))?;
    if sampled > 0 {
        console::warn(&[format!(
            "{} flows were sampled, so the sequences have gaps: sizes will be right, and their order and intervals will not. Record with --sample 1",
            count(sampled as f64)
        )]);
    }
    Ok((pairs, rows.input))
}

fn learn(pairs: &[Pair], options: &LearnArguments, paths: &[PathBuf]) -> Result<Model> {
    let progress = console::progress();
    let show =
        |Stage {
             name,
             step,
             steps,
             loss,
         }: Stage| progress.count(&format!("learning {name}, loss {loss:.3}"), step, steps);
    let options = Options {
        buckets: options.buckets.into(),
        effort: options.effort,
        seed: options.seed,
    };
    Model::fit(pairs, options, show).with_context(|| results::cannot("learn from", paths))
}

fn fit(options: &FitCommand) -> Result<()> {
    let (pairs, input) = read(&options.inputs, &options.learn, &options.read)?;
    input.ensure_spares(&options.out)?;
    // Found now, and not after minutes of training.
    ensure!(
        !options.out.is_dir(),
        "{} is a folder, and a model is one file",
        options.out.display()
    );
    output::prepare_folder(output::parent(&options.out))?;
    let model = learn(&pairs, &options.learn, &options.inputs)?;
    saved::save(&options.out, &model)?;

    let buckets = &model.buckets;
    let mut lines = vec![
        format!(
            "Learnt {} flows of {} pairs, {} their times.",
            count(model.flows as f64),
            count(model.pairs as f64),
            if model.has_times() { "with" } else { "without" }
        ),
        format!(
            "Sizes are in {} buckets. From {} up, where most bytes are, each is right within a factor of {}.",
            buckets.count(),
            quantity("_bytes", buckets.elephant_bytes as f64),
            number(buckets.elephant_factor)
        ),
    ];
    let short = pairs.len() - model.pairs;
    lines.extend((short > 0).then(|| {
        format!(
            "Left out {} pairs with too few flows to show an order.",
            count(short as f64)
        )
    }));
    lines.push(format!("Wrote {}", options.out.display()));
    let result = json!({ "pairs": model.pairs, "flows": model.flows, "short_pairs": short, "buckets": buckets.count(), "has_times": model.has_times() });
    console::answer(options.print, &result, &lines)
}

fn generate(options: &GenerateCommand) -> Result<()> {
    let flows = u64::from(options.pairs) * u64::from(options.flows);
    ensure!(
        flows <= MOST_FLOWS,
        "that is {} flows, and the limit is {}",
        count(flows as f64),
        count(MOST_FLOWS as f64)
    );
    if options.format == Format::Table {
        output::Format::of(&options.out)?;
    }
    let model = saved::load(&options.model)?;
    let input = Input {
        files: vec![options.model.clone()],
        ..Input::default()
    };
    input.ensure_spares(&options.out)?;
    let topology = options
        .racks
        .zip(options.hosts_per_rack)
        .map(|(racks, hosts)| Topology {
            racks: racks as usize,
            hosts_per_rack: hosts as usize,
        });
    if let Some(hosts) = topology.map(|topology| (topology.racks * topology.hosts_per_rack) as u64)
    {
        ensure!(
            u64::from(options.pairs) <= hosts * (hosts - 1),
            "{hosts} hosts make only {} pairs",
            hosts * (hosts - 1)
        );
        ensure!(
            u64::from(options.pairs) * hosts <= MOST_PLACEMENT_STEPS,
            "pairs times hosts is at most {}",
            count(MOST_PLACEMENT_STEPS as f64)
        );
    }
    let load = options.load.map(|share| Load {
        share,
        link_bits_per_sec: 1e9 * options.link_gbit,
    });
    ensure!(
        options.format == Format::Table || load.is_some() || model.has_times(),
        "a flow file has times, and {} has none: give --load",
        options.model.display()
    );
    let lengths = vec![options.flows as usize; options.pairs as usize];
    let traces = model.generate(&lengths, topology, load, options.seed);
    let traces = traces
        .with_context(|| results::cannot("generate from", slice::from_ref(&options.model)))?;
    match options.format {
        Format::Table => output::write_table(&options.out, &written::to_table(&traces, topology))?,
        Format::Hpcc => {
            PendingFile::with(&options.out, |file| written::hpcc(file, &traces))?.commit()?
        }
    }
    let line = format!(
        "Wrote {} flows of {} pairs to {}",
        count(flows as f64),
        count(options.pairs.into()),
        options.out.display()
    );
    console::answer(
        options.print,
        &json!({ "pairs": options.pairs, "flows": flows }),
        &[line],
    )
}

fn score(options: &ScoreCommand) -> Result<()> {
    let cannot_score = || results::cannot("score", &options.inputs);
    let (mut training, _) = read(&options.inputs, &options.learn, &options.read)?;
    let held_out = match &options.held_out {
        Some(path) => read(slice::from_ref(path), &options.learn, &options.read)?.0,
        None => flows::hold_out(&mut training, options.learn.seed).with_context(cannot_score)?,
    };
    options
        .out
        .as_deref()
        .map(output::prepare_folder)
        .transpose()?;
    let model = match &options.model {
        Some(path) => saved::load(path)?,
        None => learn(&training, &options.learn, &options.inputs)?,
    };
    let score = score::score(&model, &training, &held_out, options.learn.seed)
        .with_context(cannot_score)?;
    let mut lines = report::traffic::lines(&score);
    if let Some(folder) = &options.out {
        let json = PendingFile::json(&folder.join("score.json"), &score)?;
        lines.extend(results::publish(
            folder,
            &report::traffic::page(&score),
            vec![json],
            Some("score.json"),
        )?);
    }
    console::answer(options.print, &score, &lines)
}
