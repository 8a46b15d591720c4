//! The cost by `perf`, which also sees the kernel's calls of the hooks, and needs none of its counters.

use std::{fmt, time::Duration};

use anyhow::Result;

use crate::{lab::Lab, programs};

/// A sample is a hook's if a function on its stack begins with one of these.
const HOOKS: [&str; 5] = [
    "bpf_prog_",
    "bpf_trace_run",
    "__bpf_trace_",
    "__traceiter_",
    "__cgroup_bpf_run_filter_skb",
];

/// Numbers of samples.
#[derive(Debug, Default)]
pub struct Profile {
    load: f64,
    hooks: f64,
    agent: f64,
}

pub fn take(lab: &Lab, length: Duration) -> Result<Profile> {
    let file = tempfile::NamedTempFile::new_in(lab.scratch())?;
    let mut record = lab.tool("perf");
    record.args([
        "record",
        "--all-cpus",
        "-g",
        "--kernel-callchains",
        "--freq=2999",
        "--no-buildid",
        "--output",
    ]);
    programs::output(
        record
            .arg(file.path())
            .args(["sleep", &length.as_secs().to_string()]),
    )?;
    let mut script = lab.tool("perf");
    script.args(["script", "--fields=comm,ip,sym", "--input"]);
    let mut profile = Profile::default();
    for sample in programs::output(script.arg(file.path()))?.split("\n\n") {
        let is_hook = |word: &str| HOOKS.iter().any(|hook| word.starts_with(hook));
        match sample.split_whitespace().next().unwrap_or_default() {
            "narrows-agent" | "narrows-attach" | "disk" => profile.agent += 1.0,
            _ if sample.split_whitespace().any(is_hook) => profile.hooks += 1.0,
            "wrk" | "nginx" | "narrows-testbed" => profile.load += 1.0,
            _ => {}
        }
    }
    Ok(profile)
}

impl fmt::Display for Profile {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [hooks, agent] = [self.hooks, self.agent].map(|samples| 100.0 * samples / self.load);
        write!(
            out,
            "{:.2}% of the load's {} samples: {hooks:.2} in hooks, {agent:.2} in the agent",
            hooks + agent,
            self.load
        )
    }
}
