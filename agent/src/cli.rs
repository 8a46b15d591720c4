//! The command line.

use std::{num::NonZeroU16, path::PathBuf, str::FromStr, time::Duration};

use clap::{Args, Parser, Subcommand};
use narrows_telemetry::schema;

/// Records what each RPC on this host was waiting for, with no change to applications.
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record RPCs into .rpcs files, until stopped
    #[command(after_help = "Examples:
  sudo narrows-agent run --out records --duration 30s
  sudo narrows-agent run --out records --cgroup system.slice/nginx.service --sample 1")]
    Run(RunOptions),
    /// Check that this host can run the agent, and say how to mend it if not
    #[command(after_help = "Example:\n  sudo narrows-agent doctor")]
    Doctor(DoctorOptions),
}

#[derive(Args)]
pub struct RunOptions {
    /// The folder for .rpcs files, made if absent
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,

    /// Watch only this cgroup and those below it: its folder, or its path as in
    /// /proc/PID/cgroup [default: the whole host]
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,

    /// Record one RPC in N, or with `auto` as many as the CPU budget allows
    #[arg(long, value_name = "auto|N", default_value = "auto")]
    pub sample: Sample,

    /// What `--sample auto` may spend on recording, in percent of one core
    #[arg(long, value_name = "PERCENT", default_value = "0.5", value_parser = percent)]
    pub cpu_budget: f64,

    /// Stop after this long, such as 30s or 2h [default: at SIGINT or SIGTERM]
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,

    /// Add a column with this value to every row
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,

    /// The `host` column [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub host: Option<String>,

    /// The end that has this port is the server, whoever connected
    #[arg(long = "server-port", value_name = "PORT", value_delimiter = ',')]
    pub server_ports: Vec<NonZeroU16>,

    /// Follow at most this many connections at once; the rest are counted as lost
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    pub max_connections: usize,

    /// How many ring buffers carry events: 1, 2, 4 or 8 [default: one per 4 cores]
    #[arg(long, value_name = "N")]
    pub rings: Option<usize>,

    /// The size of each ring, rounded up to a power of two [default: 8 MiB in all, and at least 2 MiB each]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u32).range(4..=1 << 20))]
    pub ring_kib: Option<u32>,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// Check this cgroup too
    #[arg(long, value_name = "PATH")]
    pub cgroup: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sample {
    Auto,
    OneIn(NonZeroU16),
}

impl FromStr for Sample {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "auto" => Ok(Self::Auto),
            _ => text
                .parse()
                .map(Self::OneIn)
                .map_err(|_| format!("expected `auto` or a whole number from 1 to {}", u16::MAX)),
        }
    }
}

fn percent(text: &str) -> Result<f64, &'static str> {
    let value = text.trim_end_matches('%').parse::<f64>().ok();
    value
        .filter(|value| *value > 0.0 && *value <= 100.0)
        .ok_or("expected a number above 0 and at most 100")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let span: Option<jiff::Span> = text.parse().ok();
    let days = jiff::SpanRelativeTo::days_are_24_hours();
    span.and_then(|span| Duration::try_from(span.to_duration(days).ok()?).ok())
        .ok_or("expected a length of time with its unit, such as 30s, 5m or 2h")
}

fn label(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        None | Some(("", _)) => Err("expected KEY=VALUE".to_owned()),
        Some((key, _)) if schema::is_reserved(key) => Err(format!(
            "`{key}` is a column of Narrows's own: choose another key"
        )),
        Some((key, value)) => Ok((key.to_owned(), value.to_owned())),
    }
}
