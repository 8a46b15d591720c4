//! What recording costs, as a share of the CPU time of the load itself.
//!
//! Requests a second swing too much between runs to compare, so everything here
//! is CPU time from one and the same run. Only the server is watched.

use std::{fs, process::Stdio, thread, time::Duration};

use anyhow::{Context, Result};
use aya::sys::{Stats, enable_stats};

use crate::{
    agent::Agent,
    lab::{Lab, Link},
    nginx::Nginx,
    programs,
};

const SECONDS: u64 = 6;

/// `--sample auto` spends its savings and settles in this time.
const WARM_UP_SECONDS: u64 = 2;

/// A name, the size of a reply, and how many connections ask for it.
const LOADS: [(&str, u64, u32); 3] = [
    ("1 kB", 1_000, 32),
    ("10 MB", 10_000_000, 4),
    ("1 kB, 10,000 connections", 1_000, 10_000),
];

const SETTINGS: [&str; 4] = [
    "--sample auto",
    "--sample auto --no-scheduler",
    "--sample 1",
    "--sample 1 --no-scheduler",
];

/// Counters that only rise, in nanoseconds.
struct Spent {
    load: f64,
    probe: f64,
    recorder: f64,
    probe_runs: f64,
    /// The time and the runs of each program.
    hooks: Vec<(f64, f64)>,
}

struct Bench {
    lab: Lab,
    link: Link,
}

pub fn run() -> Result<()> {
    // The kernel counts its BPF programs' time while this is held.
    let _counting = enable_stats(Stats::RunTime)?;
    let mut lab = Lab::new()?;
    let (server, client) = (lab.host("server")?, lab.host("client")?);
    let link = lab.link(&server, &client)?;
    let nginx = Nginx::start(&lab, &server, "", "")?;
    let bench = Bench { lab, link };
    for (name, bytes, connections) in LOADS {
        nginx.add_file("reply", bytes)?;
        println!("{name}");
        for options in SETTINGS {
            println!("  {options:<30}{}", bench.agent(options, connections)?);
        }
        println!("  {:<30}{}", "tcpdump -s 96", bench.tcpdump(connections)?);
    }
    Ok(())
}

impl Bench {
    fn agent(&self, options: &str, connections: u32) -> Result<String> {
        let out = tempfile::tempdir_in(self.lab.scratch())?;
        let agent = Agent::start(
            &self.lab,
            self.link.near.node.cgroup(),
            out.path(),
            &Vec::from_iter(options.split(' ')),
        )?;
        let cost = self.measure(agent.pid(), connections)?;
        let resident_mb = field(
            &fs::read_to_string(format!("/proc/{}/status", agent.pid()))?,
            "VmRSS:",
        )
        .unwrap_or_default()
            / 1024.0;
        let log = agent.stop()?;
        let rows =
            field(&log, "stopped:").context("the agent did not say how many rows it wrote")?;
        let losses = if log.contains("lost") {
            ", with losses"
        } else {
            ""
        };
        Ok(format!(
            "{cost}; {:.0} rows a second, {resident_mb:.0} MB resident{losses}",
            rows / (SECONDS + WARM_UP_SECONDS) as f64
        ))
    }

    fn tcpdump(&self, connections: u32) -> Result<String> {
        let mut tcpdump = self.link.near.node.command("tcpdump");
        tcpdump
            .args([
                "-i",
                &self.link.near.interface,
                "-s",
                "96",
                "-w",
                "-",
                "tcp",
            ])
            .stderr(Stdio::null());
        let mut tcpdump = tcpdump
            .stdout(tempfile::tempfile_in(self.lab.scratch())?)
            .spawn()?;
        thread::sleep(Duration::from_secs(1));
        let cost = self.measure(tcpdump.id(), connections);
        tcpdump.kill()?;
        tcpdump.wait()?;
        Ok(format!(
            "{}; its copying in the kernel is not counted",
            cost?
        ))
    }

    fn measure(&self, recorder: u32, connections: u32) -> Result<String> {
        self.wrk(connections, WARM_UP_SECONDS)?;
        let before = self.spent(recorder)?;
        let requests = self.wrk(connections, SECONDS)?;
        let after = self.spent(recorder)?;
        let (probe, own) = (after.probe - before.probe, after.recorder - before.recorder);
        // The probe runs inside the load's processes, and tcpdump inside the server's cgroup.
        let load = after.load - before.load - probe - if probe > 0.0 { 0.0 } else { own };
        let busy_hooks = after
            .hooks
            .iter()
            .zip(&before.hooks)
            .filter(|(after, before)| after.1 - before.1 >= requests / 2.0);
        let cheapest = busy_hooks
            .map(|(after, before)| (after.0 - before.0) / (after.1 - before.1))
            .reduce(f64::min);
        Ok(format!(
            "{:5.1}% of the load's {:.0} ns an RPC: {:.0} ns in {:.1} probe runs (the cheapest {:.0} ns), {:.0} ns in user space",
            100.0 * (probe + own) / load,
            load / requests,
            probe / requests,
            (after.probe_runs - before.probe_runs) / requests,
            cheapest.unwrap_or_default(),
            own / requests,
        ))
    }

    /// Gives the number of requests that were answered.
    fn wrk(&self, connections: u32, seconds: u64) -> Result<f64> {
        let mut wrk = self.link.far.node.command("prlimit");
        wrk.args([
            "--nofile=16384",
            "wrk",
            "-t1",
            &format!("-c{connections}"),
            &format!("-d{seconds}s"),
        ]);
        let report = programs::output(wrk.arg(format!("http://{}/reply", self.link.near.v4)))?;
        let answered = report
            .lines()
            .find(|line| line.contains("requests in"))
            .and_then(|line| field(line, ""));
        answered.context("wrk reported no requests")
    }

    fn spent(&self, recorder: u32) -> Result<Spent> {
        let mut spent = Spent {
            load: 1e3 * self.lab.cgroup().cpu_us()? as f64,
            recorder: 0.0,
            probe: 0.0,
            probe_runs: 0.0,
            hooks: Vec::new(),
        };
        for thread in fs::read_dir(format!("/proc/{recorder}/task"))? {
            let schedstat = fs::read_to_string(thread?.path().join("schedstat"))?;
            spent.recorder += field(&schedstat, "").context("schedstat is empty")?;
        }
        for descriptor in fs::read_dir(format!("/proc/{recorder}/fdinfo"))? {
            let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
            if let Some((time, runs)) = field(&info, "run_time_ns:").zip(field(&info, "run_cnt:")) {
                spent.probe += time;
                spent.probe_runs += runs;
                spent.hooks.push((time, runs));
            }
        }
        Ok(spent)
    }
}

/// The number that follows `label` at the start of a line.
fn field(text: &str, label: &str) -> Option<f64> {
    text.lines().find_map(|line| {
        line.strip_prefix(label)?
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    })
}
