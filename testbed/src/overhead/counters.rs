//! The kernel's own account of the probe, the agent and the load.

use std::{collections::BTreeMap, fs};

use anyhow::Result;

use super::field;
use crate::{agent::Agent, lab::Lab};

/// In nanoseconds.
#[derive(Debug, Default)]
pub struct Spent {
    /// With the probe's time, which is spent inside the load's processes.
    hosts: f64,
    probe: f64,
    probe_runs: f64,
    agent: f64,
}

impl Spent {
    pub fn read(lab: &Lab, agent: &Agent) -> Result<Self> {
        // A program may be open twice.
        let mut programs = BTreeMap::new();
        for descriptor in fs::read_dir(format!("/proc/{}/fdinfo", agent.pid()))? {
            let info = fs::read_to_string(descriptor?.path()).unwrap_or_default();
            if let [Some(id), Some(time), Some(runs)] =
                ["prog_id:", "run_time_ns:", "run_cnt:"].map(|label| field(&info, label))
            {
                programs.insert(id as u32, (time, runs));
            }
        }
        Ok(Self {
            hosts: 1e3 * lab.cgroup().cpu_us()? as f64,
            probe: programs.values().map(|(time, _)| time).sum(),
            probe_runs: programs.values().map(|(_, runs)| runs).sum(),
            // The agent and its child are the lab's only tools.
            agent: 1e3 * lab.tools().cpu_us()? as f64,
        })
    }

    pub fn since(&self, earlier: &Self) -> Self {
        Self {
            hosts: self.hosts - earlier.hosts,
            probe: self.probe - earlier.probe,
            probe_runs: self.probe_runs - earlier.probe_runs,
            agent: self.agent - earlier.agent,
        }
    }

    pub fn describe(&self, rpcs: f64) -> String {
        let load = self.hosts - self.probe;
        format!(
            "{:.2}% of the load's {:.0} ns an RPC: {:.0} ns in {:.1} runs of the probe, {:.0} ns in the agent",
            100.0 * (self.probe + self.agent) / load,
            load / rpcs,
            self.probe / rpcs,
            self.probe_runs / rpcs,
            self.agent / rpcs,
        )
    }
}
