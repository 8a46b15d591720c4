//! The command line.

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Args, Parser, Subcommand, ValueEnum};
use narrows_telemetry::budget::Constraint;
use serde::{Deserialize, Serialize};

use crate::{
    causal::cli::CausalOptions,
    columns::Kind,
    explain::choose::Id,
    filter::{self, Condition, TimeRange},
    sql::Dialect,
    traffic::cli::TrafficCommand,
};

/// Groups RPCs into a few blobs, and names what each was waiting for.
#[derive(Parser)]
#[command(
    name = "narrows",
    version,
    after_help = "Examples:
  narrows model records/ -o model
  narrows explain records/ --slowest
  narrows compare yesterday/ today/ -o changes"
)]
pub enum Command {
    /// Find the blobs in some records, and name each one's constraint
    #[command(after_help = "Examples:
  narrows model records/ -o model
  narrows model fleet/ -o model --since 2d --where process=nginx
  narrows model trace.pcap.gz -o model --where local_port=443
  narrows model table.csv -o model --kind RTT=latency --kind State=category")]
    Model(ModelOptions),
    /// Write records as Parquet, CSV or JSON Lines
    #[command(after_help = "Examples:
  narrows export records/ -o rpcs.parquet
  narrows export server.pcap client.pcap --join -o rpcs.csv
  narrows export fleet/ --join --partition-by date,host -o lake")]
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
    /// Predict each service's latency with a faster link, or without a constraint
    #[command(after_help = "Examples:
  narrows whatif records/ --link-speed 2 --only peer_rack=r7
  narrows whatif records/ --lift rate-limiter --by process")]
    Whatif(WhatifOptions),
    /// Tell one RPC's story: where its time went, and what its packets did
    #[command(after_help = "Examples:
  narrows explain records/ --slowest
  narrows explain records/ --blob 2 --model model -o story
  narrows explain server.pcap --id server.pcap/3/0")]
    Explain(ExplainOptions),
    /// Condense records into one digest for each minute, set of categories and size class
    #[command(after_help = "Examples:
  narrows aggregate records/ -o week.digests
  narrows aggregate week.digests --by process -o by-process.csv")]
    Aggregate(AggregateOptions),
    /// Print a query that has Spark or DuckDB sample, label or summarise rows
    #[command(
        subcommand,
        after_help = "Examples:
  narrows sql sample --dialect spark --table telemetry.rpcs
  narrows sql summary --dialect duckdb --parquet lake --model model | duckdb"
    )]
    Sql(SqlCommand),
    /// Learn a service's traffic, and generate more like it
    #[command(
        subcommand,
        after_help = "Examples:
  narrows traffic fit records/ -o cache.traffic
  narrows traffic generate cache.traffic --pairs 70 --flows 200 -o flows.csv"
    )]
    Traffic(TrafficCommand),
    /// Map which metrics drive which, and rank the likely causes of one
    #[command(after_help = "Examples:
  narrows causal metrics.csv -o map
  narrows causal --prometheus http://localhost:9090 --since 6h -o map --target node_load1
  narrows causal metrics.csv --rpcs records/ -o map --target rpc_latency_p99_us")]
    Causal(CausalOptions),
    /// Print a script that completes commands and options in a shell
    #[command(after_help = "Examples:
  narrows completions bash > ~/.local/share/bash-completion/completions/narrows
  narrows completions fish > ~/.config/fish/completions/narrows.fish")]
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct ModelOptions {
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The folder for model.json, labels.parquet and report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: PathBuf,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub fit: FitOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct ExportOptions {
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// A name that ends in .parquet, .csv or .jsonl, or with --partition-by a new folder
    #[arg(short, long, value_name = "FILE")]
    pub out: PathBuf,
    /// Write Hive-partitioned Parquet, by these columns or by `date` and `hour` (UTC)
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub partition_by: Vec<String>,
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
    /// .rpcs or .digests files, folders, captures (pcap, pcapng), Parquet, CSV or JSON Lines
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
    pub print: PrintOptions,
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
    /// A folder for compare.json and report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub print: PrintOptions,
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
    /// A folder for fleet.json and report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub print: PrintOptions,
}

#[derive(Args)]
pub struct ExplainOptions {
    /// Records or captures. The agent's traces are found beside its .rpcs files
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The RPC that has these values in the columns of those names
    #[arg(long, value_name = "HOST/CONNECTION/TURN", group = "choice")]
    pub id: Option<Id>,
    /// The slowest RPC, which is the default
    #[arg(long, group = "choice")]
    pub slowest: bool,
    /// A typical RPC of this blob, by --model or by the labels in the input
    #[arg(long, value_name = "N", group = "choice")]
    pub blob: Option<u32>,
    /// A model.json, or the folder that holds one
    #[arg(short, long, value_name = "PATH")]
    pub model: Option<PathBuf>,
    /// A folder for report.html
    #[arg(short, long, value_name = "DIR")]
    pub out: Option<PathBuf>,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args)]
pub struct AggregateOptions {
    /// Records or captures, or .digests files to merge
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// A name that ends in .digests, or for percentiles alone in .parquet, .csv or .jsonl
    #[arg(short, long, value_name = "FILE")]
    pub out: PathBuf,
    /// Group by these as well as by host and sort of RPC [default: the process, the service, the peer, and any labels]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub by: Vec<String>,
    /// The most groups that a host may have in a minute
    #[arg(long, value_name = "N", default_value = "1000")]
    pub max_groups: NonZeroUsize,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Subcommand)]
pub enum SqlCommand {
    /// The query that draws a sample of records for `narrows model`, keeping rare groups
    #[command(
        after_help = "Example:\n  narrows sql sample --dialect duckdb --parquet lake --rows 200000"
    )]
    Sample {
        #[command(flatten)]
        from: SqlSource,
        /// About how many rows to draw
        #[arg(long, value_name = "N", default_value = "500000")]
        rows: NonZeroUsize,
        #[arg(long, value_name = "N", default_value_t = 0)]
        seed: u32,
    },
    /// The query that gives every row its blob, as `narrows label` does
    #[command(
        after_help = "Example:\n  narrows sql label --dialect spark --table telemetry.rpcs --model model"
    )]
    Label {
        #[command(flatten)]
        from: SqlSource,
        /// A model.json, or the folder that holds one
        #[arg(short, long, value_name = "PATH")]
        model: PathBuf,
    },
    /// The query that sums each blob's rows and time
    #[command(
        after_help = "Example:\n  narrows sql summary --dialect duckdb --parquet lake --model model"
    )]
    Summary {
        #[command(flatten)]
        from: SqlSource,
        /// A model.json, or the folder that holds one
        #[arg(short, long, value_name = "PATH")]
        model: PathBuf,
    },
}

#[derive(Args)]
pub struct SqlSource {
    #[arg(long, value_name = "ENGINE")]
    pub dialect: Dialect,
    /// The table or view that holds the rows, as `narrows export --join` writes them
    #[arg(long, value_name = "NAME", default_value = "rpcs")]
    pub table: String,
    /// Read this Parquet file or folder instead
    #[arg(long, value_name = "PATH", conflicts_with = "table")]
    pub parquet: Option<String>,
}

#[derive(Args)]
#[command(group = clap::ArgGroup::new("change").required(true))]
pub struct WhatifOptions {
    /// .rpcs files, folders, captures, or tables that `narrows export` wrote
    #[arg(value_name = "INPUT", required = true)]
    pub inputs: Vec<PathBuf>,
    /// The link that these RPCs cross becomes this many times as fast
    #[arg(long, value_name = "FACTOR", group = "change", value_parser = speed_up)]
    pub link_speed: Option<f64>,
    /// These RPCs no longer wait for this
    #[arg(long, value_name = "CONSTRAINT", group = "change", value_delimiter = ',', value_parser = constraint)]
    pub lift: Vec<Constraint>,
    /// The change touches only rows that have this value [default: all]
    #[arg(long, value_name = "COLUMN=VALUE")]
    pub only: Vec<Condition>,
    /// The columns that tell services apart [default: the process, and the server's port]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    pub by: Vec<String>,
    #[command(flatten)]
    pub print: PrintOptions,
    #[command(flatten)]
    pub read: ReadOptions,
}

#[derive(Args, Clone, Copy)]
pub struct PrintOptions {
    /// Print the result as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args, Clone, Default)]
#[command(next_help_heading = "Reading")]
pub struct ReadOptions {
    /// Keep rows that have this value. Values for one column are alternatives
    #[arg(long = "where", value_name = "COLUMN=VALUE")]
    pub conditions: Vec<Condition>,
    /// Keep rows that began at this time or later: 2026-03-01T12:00Z, 2026-03-01, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = filter::moment)]
    pub since: Option<i64>,
    /// Keep rows that began before this time
    #[arg(long, value_name = "TIME", value_parser = filter::moment)]
    pub until: Option<i64>,
    /// The rows are the readings in the host records, and not RPCs.
    #[arg(skip)]
    pub host_records: bool,
    /// The tables are not records, so a column named like one of theirs may hold anything.
    #[arg(skip)]
    pub foreign: bool,
    /// From folders, read the .digests files even where there are rows too
    #[arg(long)]
    pub digests: bool,
    /// Read even the files that cannot match, which may hold the other ends of RPCs that do
    #[arg(long)]
    pub read_all: bool,
    /// Past this many rows, work in batches on disk and fit to a sample [default: about 1.2 million records]
    #[arg(long, value_name = "N", value_parser = held_rows)]
    pub held_rows: Option<NonZeroUsize>,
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

fn held_rows(text: &str) -> Result<NonZeroUsize, &'static str> {
    let rows = text
        .parse()
        .ok()
        .filter(|&rows: &NonZeroUsize| rows.get() >= 1_000);
    rows.ok_or("expected a whole number from 1000 up")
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

fn column_kind(text: &str) -> Result<(String, Kind), String> {
    let (column, kind) = text.rsplit_once('=').ok_or("expected COLUMN=KIND")?;
    let kind = Kind::from_str(kind, true)
        .map_err(|_| "KIND is latency, rate, volume, category, other or ignored")?;
    Ok((column.to_owned(), kind))
}
