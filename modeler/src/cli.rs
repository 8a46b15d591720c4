//! The command line.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::{
    columns::Kind,
    filter::{Condition, TimeRange},
};

/// Groups RPCs into a few blobs, and names what each was waiting for.
#[derive(Parser)]
#[command(name = "narrows", version)]
pub enum Command {
    /// Find the blobs in some records, and name each one's constraint
    #[command(after_help = "Examples:
  narrows model records/ -o model
  narrows model trace.pcap.gz -o model --where local_port=443
  narrows model table.csv -o model --kind RTT=latency --kind State=category")]
    Model(ModelOptions),
    /// Write records as Parquet, CSV or JSON Lines
    #[command(after_help = "Examples:
  narrows export records/ -o rpcs.parquet
  narrows export server.pcap client.pcap --join -o rpcs.csv")]
    Export(ExportOptions),
    /// Apply a saved model to new records
    #[command(after_help = "Example:\n  narrows label today/ --model model -o labelled --every 5m")]
    Label(LabelOptions),
    /// Say what changed between two sets of records, or two times in one
    #[command(after_help = "Examples:
  narrows compare before/ after/ --fail-on-regression
  narrows compare records/ --before ..2026-03-01T12:00Z --after 2026-03-01T12:05Z..")]
    Compare(CompareOptions),
    /// Arrange the blobs of many models in one tree
    #[command(
        after_help = "Example:\n  narrows fleet models/east models/west models/south -o fleet"
    )]
    Fleet(FleetOptions),
}

#[derive(Args)]
pub struct ModelOptions {
    /// .rpcs files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The folder for model.json, labels.parquet and report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub fit: FitOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct ExportOptions {
    /// .rpcs files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// A name that ends in .parquet, .csv or .jsonl
    #[arg(short, long, value_name = "FILE")]
    pub out: PathBuf,
    /// Make one row of each RPC that both ends recorded, as `model` does
    #[arg(long)]
    pub join: bool,
    /// Write the agents' periodic host records instead of RPCs
    #[arg(long, conflicts_with = "join")]
    pub host_records: bool,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct LabelOptions {
    /// .rpcs files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// A model.json, or the folder that holds one
    #[arg(short, long, value_name = "PATH")]
    pub model: PathBuf,
    /// The folder for labels.parquet and shares.csv
    #[arg(short, long, value_name = "DIR")]
    pub out: PathBuf,
    /// The step of the shares over time, such as 30s or 1h [default: about a twelfth of the data]
    #[arg(long, value_name = "DURATION")]
    pub every: Option<jiff::SignedDuration>,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct CompareOptions {
    /// The earlier records: a file or a folder
    #[arg(value_name = "BEFORE")]
    pub first: PathBuf,
    /// The later records [default: BEFORE again, cut by --before and --after]
    #[arg(value_name = "AFTER", required_unless_present_all = ["before", "after"])]
    pub second: Option<PathBuf>,
    /// Take only this time from BEFORE, in UTC unless it has a zone. Either end may be left out
    #[arg(long, value_name = "FROM..TO")]
    pub before: Option<TimeRange>,
    /// Take only this time from AFTER
    #[arg(long, value_name = "FROM..TO")]
    pub after: Option<TimeRange>,
    /// Report no change smaller than this
    #[arg(long, value_name = "PERCENT", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    pub least_change: u32,
    /// Exit with status 3 if latency or failures got worse
    #[arg(long)]
    pub fail_on_regression: bool,
    /// A folder for compare.json
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub fit: FitOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct FleetOptions {
    /// Folders that `narrows model` wrote, or their model.json files
    #[arg(value_name = "MODEL", required = true)]
    pub models: Vec<PathBuf>,
    /// A folder for fleet.json
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

#[derive(Args, Default)]
#[command(next_help_heading = "Reading")]
pub struct ReadOptions {
    /// Keep rows that have this value. Values for one column are alternatives
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    pub conditions: Vec<Condition>,
    /// A table of categories to add, whose first column holds hosts, addresses or address ranges
    #[arg(long, value_name = "FILE")]
    pub attributes: Vec<PathBuf>,
    /// In captures, the end that has this port is the server
    #[arg(long = "server-port", value_name = "PORT", value_delimiter = ',')]
    pub server_ports: Vec<u16>,
    /// Where captures were taken [default: judged for each connection]
    #[arg(long, value_name = "END")]
    pub captured_at: Option<End>,
}

#[derive(Args)]
#[command(next_help_heading = "Modeling")]
pub struct FitOptions {
    /// Make exactly this many blobs (of server rows, and of unjoined client rows)
    #[arg(long, value_name = "N", conflicts_with = "max_blobs")]
    pub blobs: Option<NonZeroUsize>,
    /// Make at most this many blobs [default: 10 in each group of rows]
    #[arg(long, value_name = "N")]
    pub max_blobs: Option<NonZeroUsize>,
    /// Fit on these columns [default: chosen from the data]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub features: Vec<String>,
    /// Describe blobs by these columns [default: every category]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub categories: Vec<String>,
    /// Say what a column is: latency, rate, volume, category, other or ignored
    #[arg(long = "kind", value_name = "COLUMN=KIND", value_parser = column_kind)]
    pub kinds: Vec<(String, Kind)>,
    /// How the number of blobs is chosen
    #[arg(long, value_name = "RULE", default_value = "separation")]
    pub selection: Selection,
    /// Put scattered rows in blobs too
    #[arg(long)]
    pub keep_background: bool,
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum End {
    Server,
    Client,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Selection {
    /// The lowest BIC; then split off small groups, and merge what is one group
    Separation,
    /// BIC's elbow, then entropy, then information gain
    Thesis,
    /// The lowest BIC alone
    Bic,
}

fn column_kind(text: &str) -> Result<(String, Kind), String> {
    let (column, kind) = text.rsplit_once('=').ok_or("expected COLUMN=KIND")?;
    let kind = Kind::from_str(kind, true)
        .map_err(|_| "KIND is latency, rate, volume, category, other or ignored")?;
    Ok((column.to_owned(), kind))
}
