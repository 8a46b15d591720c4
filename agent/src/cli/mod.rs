//! The command line.

mod config;
mod values;

use std::{
    env,
    net::SocketAddr,
    num::{NonZeroU16, NonZeroU64},
    ops::RangeInclusive,
    path::PathBuf,
    time::Duration,
};

use anyhow::Result;
use clap::{Args, Parser, Subcommand, ValueEnum};
use ipnet::IpNet;
use narrows_telemetry::inspect::Level;

pub use self::values::Sample;
use self::values::{address_range, duration, label, percent, period, port_range, size};

/// Records what each RPC on this host was waiting for, with no change to applications.
#[derive(Parser)]
#[command(
    version,
    after_help = "Examples:
  sudo narrows-agent doctor
  sudo narrows-agent top
  sudo narrows-agent run --out records --duration 30s"
)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

impl Cli {
    /// The process's arguments, and the settings in any `--config` file.
    pub fn read() -> Result<Self> {
        let mut arguments: Vec<_> = env::args_os().collect();
        arguments.extend(config::arguments(&arguments)?);
        Ok(Self::parse_from(arguments))
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Record RPCs into .rpcs files, until stopped
    #[command(after_help = "Examples:
  sudo narrows-agent run --out records --duration 30s
  sudo narrows-agent run --out records --cgroup system.slice/nginx.service --sample 1
  sudo narrows-agent run --out records --port 5432 --trace --duration 1m
  sudo narrows-agent run --out records --port 50051 --inspect names
  sudo narrows-agent run --out records --digest --max-disk 5GB --listen 127.0.0.1:9464
  sudo narrows-agent run --out records --otlp http://localhost:4318
  sudo narrows-agent run --config /etc/narrows/agent.toml")]
    Run(Box<RunOptions>),
    /// Show live what RPCs are waiting for, by process and peer
    #[command(
        mut_arg("cpu_budget", |budget| budget.default_value("5")),
        after_help = "Keys:
  left, right  sort by another column     r      reverse the order
  /            filter; Esc clears it      g      group another way
  up, down     scroll                     space  pause
  q            quit

Examples:
  sudo narrows-agent top
  sudo narrows-agent top --port 443 --by process --sort p99
  sudo narrows-agent top --inspect names --sort errors
  sudo narrows-agent top --json --count 10 | jq .p99_us"
    )]
    Top(Box<TopOptions>),
    /// Check that this host can run the agent, and say how to mend it if not
    #[command(after_help = "Examples:
  sudo narrows-agent doctor
  sudo narrows-agent doctor --json | jq .ok")]
    Doctor(DoctorOptions),
    /// Print a shell's completions
    #[command(after_help = "Examples:
  source <(narrows-agent completions bash)
  narrows-agent completions fish > ~/.config/fish/completions/narrows-agent.fish")]
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true, after_help = "Example:\n  narrows-agent man man1")]
    Man { folder: PathBuf },
}

#[derive(Args)]
pub struct RunOptions {
    /// The folder for the files, made if absent
    #[arg(long, value_name = "DIR")]
    pub out: PathBuf,

    /// Take settings from a TOML file whose keys are these options' names. The command line wins
    #[arg(long, value_name = "FILE")]
    pub config: Option<PathBuf>,

    /// Stop after this long, such as 30s or 2h [default: at SIGINT or SIGTERM]
    #[arg(long, value_parser = duration)]
    pub duration: Option<Duration>,

    /// Add a column with this value to every row
    #[arg(long = "label", value_name = "KEY=VALUE", value_parser = label)]
    pub labels: Vec<(String, String)>,

    /// The `host` column [default: the host name]
    #[arg(long, value_name = "NAME")]
    pub host: Option<String>,

    #[command(flatten)]
    pub watch: WatchOptions,

    #[command(flatten)]
    pub files: FileOptions,

    #[command(flatten)]
    pub metrics: MetricsOptions,

    #[command(flatten)]
    pub otlp: OtlpOptions,
}

#[derive(Args)]
#[command(next_help_heading = "What to watch")]
pub struct WatchOptions {
    /// Watch only this cgroup and those below it: its folder, or its path as in
    /// /proc/PID/cgroup. May be repeated [default: the whole host]
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,

    /// Leave out the processes in this cgroup and those below it
    #[arg(long = "exclude-cgroup", value_name = "PATH")]
    pub excluded_cgroups: Vec<PathBuf>,

    /// Keep only connections whose server has one of these ports, such as 443,8000-8099
    #[arg(long = "port", value_name = "PORTS", value_delimiter = ',', value_parser = port_range)]
    pub ports: Vec<RangeInclusive<u16>>,

    /// Leave out connections whose server has one of these ports
    #[arg(long = "exclude-port", value_name = "PORTS", value_delimiter = ',', value_parser = port_range)]
    pub excluded_ports: Vec<RangeInclusive<u16>>,

    /// Keep only connections whose peer is in one of these ranges, such as 10.0.0.0/8,::1
    #[arg(long = "peer", value_name = "RANGES", value_delimiter = ',', value_parser = address_range)]
    pub peers: Vec<IpNet>,

    /// Leave out connections whose peer is in one of these ranges
    #[arg(long = "exclude-peer", value_name = "RANGES", value_delimiter = ',', value_parser = address_range)]
    pub excluded_peers: Vec<IpNet>,

    /// The end that has this port is the server, whoever connected
    #[arg(long = "server-port", value_name = "PORT", value_delimiter = ',')]
    pub server_ports: Vec<NonZeroU16>,

    /// Record one RPC in N, or with `auto` count them all and record as many in detail as the CPU budget allows
    #[arg(long, value_name = "auto|N", default_value = "auto")]
    pub sample: Sample,

    /// What `--sample auto` may cost, hooks included, in percent of the CPU that the host is using, or of one core if that is more, or of four while the host is half idle
    #[arg(long, value_name = "PERCENT", default_value = "2", value_parser = percent)]
    pub cpu_budget: f64,

    /// Stay in tier 3, and count one in N of a busy service's RPCs. No budget holds a noisy host there for a whole test
    #[arg(long, hide = true, value_name = "N", value_parser = clap::value_parser!(u16).range(2..=16), conflicts_with = "inspect")]
    pub hold_tier_3: Option<u16>,

    /// What to read of payload: `frames` tells HTTP/2's and gRPC's calls apart, and `names` adds endpoints and statuses
    #[arg(long, value_name = "none|frames|names", default_value = "none")]
    pub inspect: Level,

    /// Leave out the scheduler's hooks. Time inside a server then has the cause `unknown`
    #[arg(long)]
    pub no_scheduler: bool,

    /// Follow at most this many connections at once; the rest are counted as lost
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    pub max_connections: usize,

    /// How many ring buffers carry events: 1, 2, 4 or 8 [default: one per 4 cores]
    #[arg(long, value_name = "N")]
    pub rings: Option<usize>,

    /// The size of each ring, rounded up to a power of two [default: 4 MiB in all, or 8 with --sample N or --inspect, and at least 2 MiB each]
    #[arg(long, value_name = "KIB", value_parser = clap::value_parser!(u32).range(4..=1 << 20))]
    pub ring_kib: Option<u32>,

    /// Where the kubelet links its containers' logs. The links' names give pod names
    #[arg(long, value_name = "DIR", default_value = "/var/log/containers")]
    pub kubelet_logs: PathBuf,

    /// Docker's data folder, which gives container names
    #[arg(long, value_name = "DIR", default_value = "/var/lib/docker")]
    pub docker_root: PathBuf,

    /// Podman's storage folder, which gives container names
    #[arg(
        long,
        value_name = "DIR",
        default_value = "/var/lib/containers/storage"
    )]
    pub podman_root: PathBuf,
}

#[derive(Args)]
#[command(next_help_heading = "Files")]
pub struct FileOptions {
    /// Also write .digests files: a summary for each minute, group and size class
    #[arg(long)]
    pub digest: bool,

    /// Past this many groups in a minute, digests merge the rest as `(other)`
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub max_groups: usize,

    /// Also write .trace files: every event of the recorded RPCs, for `narrows explain`
    #[arg(long)]
    pub trace: bool,

    /// Remove this host's oldest files in the folder to keep them all under this size
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size::<{ 1 << 20 }>)]
    pub max_disk: u64,

    /// Remove this host's rows and traces once they are this old
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = period)]
    pub max_age: Duration,

    /// The same for digests, which never go sooner than rows
    #[arg(long, value_name = "DURATION", default_value = "90d", value_parser = period)]
    pub max_digest_age: Duration,

    /// Start a new file this often. A file of digests lasts six times as long
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    pub rotate_every: Duration,

    /// Start a new file at this size, or at a sixteenth of --max-disk if that is less
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = size::<{ 16 << 10 }>)]
    pub rotate_size: u64,

    /// Hold this much in memory while the disk is full or stalled; the rest is counted as lost
    #[arg(long, value_name = "SIZE", default_value = "16MiB", value_parser = size::<{ 16 << 10 }>)]
    pub max_backlog: u64,
}

#[derive(Args)]
#[command(next_help_heading = "Prometheus")]
pub struct MetricsOptions {
    /// Serve /metrics and /healthz at this address, such as 127.0.0.1:9464 [default: off]
    #[arg(long, value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// Past this many services, /metrics merges the rest as `(other)`
    #[arg(long, value_name = "N", default_value_t = 200)]
    pub max_services: usize,

    /// Drop a service's series once it has been silent this long
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = period)]
    pub series_expiry: Duration,
}

#[derive(Args)]
#[command(next_help_heading = "OpenTelemetry")]
pub struct OtlpOptions {
    /// Send the metrics, and spans of slow or failed RPCs, over OTLP/HTTP, as to http://localhost:4318.
    /// With no URL, the OTEL_* variables say where [default: off]
    #[arg(long, value_name = "URL", num_args = 0..=1, default_missing_value = "")]
    pub otlp: Option<String>,

    /// An RPC that took this long is sent as a span
    #[arg(long, value_name = "DURATION", default_value = "100ms", value_parser = duration)]
    pub otlp_slow: Duration,
}

#[derive(Args)]
pub struct TopOptions {
    /// What makes a line. With `--inspect names`, the default is `endpoint`
    #[arg(long, value_enum, default_value_t = Grouping::Both, default_value_if("inspect", "names", "endpoint"))]
    pub by: Grouping,

    /// The column to sort by
    #[arg(long, value_enum, default_value_t = Order::Rpcs)]
    pub sort: Order,

    /// Show only lines whose process, role, port, peer, endpoint or constraint has each of these words
    #[arg(long, value_name = "WORDS")]
    pub filter: Option<String>,

    /// How often to update. The screen shows the last five intervals, and printed lines the last one
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = period)]
    pub interval: Duration,

    /// Print this many updates as plain lines, then stop
    #[arg(long, value_name = "N")]
    pub count: Option<NonZeroU64>,

    /// Print one JSON object a line
    #[arg(long)]
    pub json: bool,

    #[command(flatten)]
    pub watch: WatchOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Grouping {
    /// A process, with one port and one peer
    Both,
    /// A process, with one port and all its peers
    Process,
    /// A peer, with every process and port
    Peer,
    /// A process, with one port and one endpoint. It needs `--inspect names`
    Endpoint,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Order {
    Process,
    Peer,
    Rpcs,
    Failed,
    Errors,
    P50,
    P99,
    Throughput,
    Constraint,
    Cause,
}

#[derive(Args)]
pub struct DoctorOptions {
    /// Check this cgroup too
    #[arg(long = "cgroup", value_name = "PATH")]
    pub cgroups: Vec<PathBuf>,

    /// Print the checks as JSON
    #[arg(long)]
    pub json: bool,
}
