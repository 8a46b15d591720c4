//! The real agent, watching one of a lab's cgroups.

use std::{
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Child, ChildStderr, Stdio},
};

use anyhow::{Context, Result, bail, ensure};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    lab::{Cgroup, Lab},
    programs,
};

pub struct Agent {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Agent {
    /// Returns once the probe is attached.
    pub fn start(lab: &Lab, watched: &Cgroup, out: &Path, options: &[&str]) -> Result<Self> {
        let mut command = lab.tool(programs::sibling("narrows-agent")?);
        command
            .arg("run")
            .arg("--cgroup")
            .arg(watched.path())
            .arg("--out")
            .arg(out)
            .args(options);
        let mut process = command
            .stdin(Stdio::null())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut log = BufReader::new(process.stderr.take().context("the agent has no stderr")?);
        let mut said = String::new();
        while !said.lines().any(|line| line.starts_with("ready")) {
            if log.read_line(&mut said)? == 0 {
                process.wait()?;
                bail!("the agent did not start: {}", said.trim());
            }
        }
        Ok(Self { process, log })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill(Pid::from_raw(self.pid().try_into()?), signal)?)
    }

    /// Interrupts the agent, and gives what it has logged since it was ready.
    pub fn stop(mut self) -> Result<String> {
        self.signal(Signal::SIGINT)?;
        let mut said = String::new();
        self.log.read_to_string(&mut said)?;
        let status = self.process.wait()?;
        ensure!(
            status.success(),
            "the agent failed ({status}): {}",
            said.trim()
        );
        Ok(said)
    }
}
