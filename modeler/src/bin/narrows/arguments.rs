//! The arguments that several commands take, and the library's options that they stand for.

use std::{
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::Result;
use clap::{Args, ValueEnum};
use narrows_analysis::{FitOptions, Selection};
use narrows_data::{
    ReadOptions,
    columns::{ColumnOptions, Kind},
    filter::Condition,
    output,
    time::{self, TimeRange},
};
use narrows_telemetry::record::Role;

use crate::console;

#[derive(Args)]
#[command(next_help_heading = "Reading")]
pub struct ReadArguments {
    /// Keep rows that meet this: host=web1,web2 or outcome!=complete or 'latency_us>10ms'. Also < <= >=
    #[arg(long = "where", value_name = "CONDITION")]
    conditions: Vec<Condition>,
    /// Keep rows that began at this time or later: 2026-03-01T12:00Z, 2026-03-01, or 2h for two hours ago
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    since: Option<i64>,
    /// Keep rows that began before this time
    #[arg(long, value_name = "TIME", value_parser = time::moment)]
    until: Option<i64>,
    /// From folders, read the .digests files even where there are rows too
    #[arg(long)]
    digests: bool,
    /// Read even the files that cannot match, which may hold the other ends of RPCs that do
    #[arg(long)]
    read_all: bool,
    /// Past this many rows, work in batches on disk and fit to a sample [default: about 1.2 million records]
    #[arg(long, value_name = "N", value_parser = held_rows)]
    held_rows: Option<NonZeroUsize>,
    /// A table of categories to add, whose first column holds hosts, addresses or address ranges
    #[arg(long, value_name = "FILE")]
    attributes: Vec<PathBuf>,
    /// In captures, the end that has this port is the server
    #[arg(long = "server-port", value_name = "PORT", value_delimiter = ',')]
    server_ports: Vec<u16>,
    /// Where captures were taken [default: judged for each connection]
    #[arg(long, value_name = "END")]
    captured_at: Option<End>,
    /// What to read of captures' payload: `frames` tells HTTP/2's and gRPC's calls apart, and `names` adds endpoints and statuses
    #[arg(long, value_name = "none|frames|names", default_value = "none")]
    inspect: narrows_telemetry::inspect::Level,
}

impl ReadArguments {
    pub fn options(&self) -> ReadOptions {
        ReadOptions {
            conditions: self.conditions.clone(),
            time: TimeRange {
                from: self.since,
                until: self.until,
            },
            digests: self.digests,
            read_all: self.read_all,
            held_rows: self.held_rows,
            attributes: self.attributes.clone(),
            server_ports: self.server_ports.clone(),
            captured_at: self.captured_at.map(|end| match end {
                End::Server => Role::Server,
                End::Client => Role::Client,
            }),
            inspect: self.inspect,
            progress: console::progress(),
            ..ReadOptions::default()
        }
    }

    /// For work on RPCs' own times and sizes, which light rows have too.
    pub fn options_for_each_rpc(&self) -> ReadOptions {
        ReadOptions {
            merge_light: false,
            ..self.options()
        }
    }

    /// Rows that do not fit in memory wait on the same disk as the output.
    pub fn options_for(&self, out: &Path) -> ReadOptions {
        ReadOptions {
            scratch: Some(output::nearest_folder(out)),
            ..self.options()
        }
    }
}

#[derive(Args)]
#[command(next_help_heading = "Modeling")]
pub struct FitArguments {
    /// Make exactly this many blobs (of server rows, and of unjoined client rows)
    #[arg(long, value_name = "N", conflicts_with = "max_blobs")]
    blobs: Option<NonZeroUsize>,
    /// Make at most this many blobs [default: 10 in each group of rows]
    #[arg(long, value_name = "N")]
    max_blobs: Option<NonZeroUsize>,
    /// Fit on these columns [default: chosen from the data]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    features: Vec<String>,
    /// Describe blobs by these columns [default: every category]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    categories: Vec<String>,
    /// Say what a column is: latency, rate, volume, category, other or ignored
    #[arg(long = "kind", value_name = "COLUMN=KIND", value_parser = column_kind)]
    kinds: Vec<(String, Kind)>,
    /// How the number of blobs is chosen
    #[arg(long, value_name = "RULE", default_value = "separation")]
    selection: Rule,
    /// Put scattered rows in blobs too
    #[arg(long)]
    keep_background: bool,
    #[arg(long, value_name = "N", default_value_t = 0)]
    seed: u64,
}

impl FitArguments {
    pub fn options(&self) -> FitOptions {
        FitOptions {
            blobs: self.blobs,
            max_blobs: self.max_blobs,
            columns: ColumnOptions {
                features: self.features.clone(),
                categories: self.categories.clone(),
                kinds: self.kinds.clone(),
            },
            selection: match self.selection {
                Rule::Separation => Selection::Separation,
                Rule::Thesis => Selection::Thesis,
                Rule::Bic => Selection::Bic,
            },
            keep_background: self.keep_background,
            seed: self.seed,
            progress: console::progress(),
        }
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum End {
    Server,
    Client,
}

#[derive(Clone, Copy, ValueEnum)]
enum Rule {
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

fn column_kind(text: &str) -> Result<(String, Kind), &'static str> {
    let (column, kind) = text.rsplit_once('=').ok_or("expected COLUMN=KIND")?;
    let kind = match kind.to_lowercase().as_str() {
        "latency" => Kind::Latency,
        "rate" => Kind::Rate,
        "volume" => Kind::Volume,
        "category" => Kind::Category,
        "other" => Kind::Other,
        "ignored" => Kind::Ignored,
        _ => return Err("KIND is latency, rate, volume, category, other or ignored"),
    };
    Ok((column.to_owned(), kind))
}
