//! The command line of `narrows traffic`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, value_parser};

use crate::cli::{PrintOptions, ReadOptions};

#[derive(Subcommand)]
pub enum TrafficCommand {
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
    pub inputs: Vec<PathBuf>,
    /// The file for the model
    #[arg(short, long, value_name = "MODEL")]
    pub out: PathBuf,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub learn: LearnOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct ScoreCommand {
    /// Records, captures, or tables with the columns src, dst, bytes and perhaps a time
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// A folder for score.json and report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    /// Pairs that the model has not seen [default: a fifth of INPUT's, kept out of the fit]
    #[arg(long, value_name = "FILE")]
    pub held_out: Option<PathBuf>,
    /// A model that was fitted to INPUT [default: fit one]
    #[arg(short, long, value_name = "MODEL", requires = "held_out")]
    pub model: Option<PathBuf>,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub learn: LearnOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
#[command(next_help_heading = "Learning")]
pub struct LearnOptions {
    /// At most this many size buckets
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = value_parser!(u8).range(4..=128))]
    pub buckets: u8,
    /// Which side of each recorded RPC is a flow
    #[arg(long, value_name = "SIDE", default_value = "responses")]
    pub direction: Direction,
    /// Train this many times as long
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = positive)]
    pub effort: f64,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Direction {
    Responses,
    Requests,
}

#[derive(Args)]
pub struct GenerateCommand {
    /// What `narrows traffic fit` wrote
    pub model: PathBuf,
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub pairs: u32,
    #[arg(long, value_name = "PER_PAIR", value_parser = value_parser!(u32).range(1..))]
    pub flows: u32,
    /// A name that ends in .csv, .parquet or .jsonl, unless --format is hpcc
    #[arg(short, long, value_name = "FILE")]
    pub out: PathBuf,
    /// Place the pairs on this many racks [default: each pair has hosts of its own]
    #[arg(long, value_name = "N", requires = "hosts_per_rack", value_parser = value_parser!(u32).range(1..=1_000))]
    pub racks: Option<u32>,
    #[arg(long, value_name = "N", requires = "racks", value_parser = value_parser!(u32).range(1..=100))]
    pub hosts_per_rack: Option<u32>,
    /// Scale time until the average sender uses this share of its link, such as 0.3 [default: the learnt rates]
    #[arg(long, value_name = "SHARE", value_parser = load)]
    pub load: Option<f64>,
    /// That link's speed
    #[arg(long, value_name = "GBIT", default_value_t = 10.0, requires = "load", value_parser = positive)]
    pub link_gbit: f64,
    #[arg(long, default_value = "table")]
    pub format: Format,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub print: PrintOptions,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Format {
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
