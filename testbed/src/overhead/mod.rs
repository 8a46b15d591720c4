//! What recording costs and what it misses, with nginx saturated by wrk. Only the server is watched.
//!
//! Requests a second swing too much between runs to compare, so a cost is CPU time over the
//! CPU time of the load in the same run. Each check is a run of its own, as its tools cost something too.

mod capture;
mod counters;
mod profile;
mod recorded;
mod traffic;

use std::{fs, thread, time::Duration};

use anyhow::{Context, Result, ensure};
use aya::sys::{Stats, enable_stats};
use clap::ValueEnum;
use tempfile::TempDir;

pub use self::traffic::switch_threads;
use self::{
    counters::Spent,
    recorded::Recorded,
    traffic::{Load, Site},
};
use crate::{agent::Agent, capture::Capture};

/// `--sample auto` records a burst whole, from its reserve, and settles in this time.
const WARM_UP: Duration = Duration::from_secs(3);

/// See `proc_pid_clear_refs(5)`.
const RESET_PEAK: &str = "5";

const PAIRS: usize = 5;
const PAIRED_SECONDS: u64 = 3;

#[derive(clap::Args, Debug)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_values = ["small", "connections", "bulk", "switches", "calls"])]
    load: Vec<Load>,
    /// The agent's options. May be repeated
    #[arg(long, allow_hyphen_values = true, default_values = ["--sample auto", "--cpu-budget 0.5", "--sample 1", "--inspect frames", "--inspect names"])]
    setting: Vec<String>,
    #[arg(long, value_delimiter = ',', default_values = ["counters", "profile", "capture", "pairs"])]
    check: Vec<Check>,
    /// How long a cost is measured for
    #[arg(long, default_value_t = 15, value_parser = clap::value_parser!(u64).range(1..=600))]
    seconds: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Check {
    /// The cost by the kernel's counters, and the rows beside nginx's count and the planted slow requests
    Counters,
    /// The cost by `perf`
    Profile,
    /// The p99 beside that of a capture
    Capture,
    /// wrk's requests a second, with and without the agent in turn
    Pairs,
}

struct Run<'a> {
    site: &'a Site,
    load: Load,
    setting: &'a str,
    measured: Duration,
}

pub fn run(options: &Options) -> Result<()> {
    let site = Site::start()?;
    for &load in &options.load {
        println!("{}", load.title());
        for setting in &options.setting {
            println!("  {setting}");
            let run = Run {
                site: &site,
                load,
                setting,
                measured: Duration::from_secs(options.seconds),
            };
            for check in &options.check {
                let lines = match check {
                    Check::Counters => run.by_counters(),
                    Check::Profile => run.by_profile(),
                    // The capture holds no payload, and so no calls.
                    Check::Capture if load == Load::Calls => continue,
                    Check::Capture => run.beside_capture(),
                    Check::Pairs => run.in_pairs(),
                }?;
                lines.lines().for_each(|line| println!("    {line}"));
            }
        }
    }
    Ok(())
}

impl Run<'_> {
    fn start_agent(&self) -> Result<(Agent, TempDir)> {
        let (lab, server) = (&self.site.lab, &self.site.link.near.node);
        let out = tempfile::tempdir_in(lab.scratch())?;
        let options = Vec::from_iter(self.setting.split_whitespace());
        Ok((
            Agent::start(lab, server.cgroup(), out.path(), &options)?,
            out,
        ))
    }

    /// The load outlasts the measurement.
    fn seconds(&self) -> u64 {
        (WARM_UP + self.measured).as_secs() + 1
    }

    fn by_counters(&self) -> Result<String> {
        // The kernel counts its BPF programs' time while this is held.
        let _counting = enable_stats(Stats::RunTime)?;
        let (agent, out) = self.start_agent()?;
        // Reading the kernel's BTF is over, and its memory given back.
        fs::write(format!("/proc/{}/clear_refs", agent.pid()), RESET_PEAK)?;
        let served_before = self.site.served()?;
        let (wrk, slow) = (
            self.site.saturate(self.load, self.seconds())?,
            self.site.plant_slow(self.load, self.seconds())?,
        );
        thread::sleep(WARM_UP);
        let (from, before) = (jiff::Timestamp::now(), Spent::read(&self.site.lab, &agent)?);
        thread::sleep(self.measured);
        let (until, spent) = (
            jiff::Timestamp::now(),
            Spent::read(&self.site.lab, &agent)?.since(&before),
        );
        let (per_sec, planted) = (wrk.finish()?, slow.finish()?);
        let served = self.site.served()? - served_before;
        let peak_kib = field(&agent.status("VmHWM")?, "").context("VmHWM is no number")?;
        let log = agent.stop()?;
        let rows = Recorded::read(out.path())?;
        let secs = self.measured.as_secs_f64();
        Ok(format!(
            "counters  {}\n\
             rows      {:.0} detailed RPCs a second; {} of {planted} slow ones kept; total {:+.2}% from nginx's {served}; {:.0} MB at most{}",
            spent.describe(per_sec * secs),
            rows.detailed_between(from, until) as f64 / secs,
            rows.with_request_of(traffic::SLOW_REQUEST_BYTES)
                .min(planted),
            100.0 * (rows.total() / served - 1.0),
            peak_kib / 1024.0,
            if log.contains("lost") {
                "; with losses"
            } else {
                ""
            },
        ))
    }

    fn by_profile(&self) -> Result<String> {
        let (agent, _out) = self.start_agent()?;
        let wrk = self.site.saturate(self.load, self.seconds())?;
        thread::sleep(WARM_UP);
        let profile = profile::take(&self.site.lab, self.measured)?;
        wrk.finish()?;
        agent.stop()?;
        Ok(format!("profile   {profile}"))
    }

    fn beside_capture(&self) -> Result<String> {
        let (agent, out) = self.start_agent()?;
        let file = self.site.lab.scratch().join("server.pcap");
        let tcpdump = capture::start(&self.site.link.near, &file)?;
        self.site.saturate(self.load, self.seconds())?.finish()?;
        let counts = Capture::stop(tcpdump)?;
        agent.stop()?;
        ensure!(
            counts.contains("\n0 packets dropped by kernel"),
            "tcpdump fell behind: {counts}"
        );
        let (ours, theirs) = (
            Recorded::read(out.path())?.latencies_us(),
            capture::latencies_us(&file)?,
        );
        fs::remove_file(file)?;
        let [p50, p99] = [0.5, 0.99].map(|share| {
            let (ours, theirs) = (quantile(&ours, share), quantile(&theirs, share));
            format!(
                "{ours:.0} µs, {:+.1}% from the capture's",
                100.0 * (ours / theirs - 1.0)
            )
        });
        Ok(format!("capture   p50 {p50}; p99 {p99}"))
    }

    fn in_pairs(&self) -> Result<String> {
        let rate = || self.site.saturate(self.load, PAIRED_SECONDS)?.finish();
        let watched = || {
            let (agent, _out) = self.start_agent()?;
            self.site
                .saturate(self.load, WARM_UP.as_secs() - 1)?
                .finish()?;
            let rate = rate();
            agent.stop().and(rate)
        };
        let pair = |_| Ok(watched()? / rate()?);
        let mut ratios = (0..PAIRS).map(pair).collect::<Result<Vec<f64>>>()?;
        ratios.sort_by(f64::total_cmp);
        Ok(format!(
            "pairs     {:.2} of the throughput without it ({:.2} to {:.2} in {PAIRS} pairs)",
            ratios[PAIRS / 2],
            ratios[0],
            ratios[PAIRS - 1],
        ))
    }
}

/// Of sorted values, each with its weight.
fn quantile(values: &[(f64, f64)], share: f64) -> f64 {
    let mut left = share * values.iter().map(|(_, weight)| weight).sum::<f64>();
    let holds = |(_, weight): &&(f64, f64)| {
        left -= weight;
        left <= 0.0
    };
    values
        .iter()
        .find(holds)
        .map_or(f64::NAN, |&(value, _)| value)
}

/// The number that follows `label` at the start of a line.
fn field(text: &str, label: &str) -> Option<f64> {
    let value = |line: &str| {
        line.strip_prefix(label)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    text.lines().find_map(value)
}
