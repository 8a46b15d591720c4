//! The real agent, watching one of a lab's cgroups.

use std::{
    env, fs,
    io::{self, BufRead, BufReader},
    path::Path,
    process::{Child, ChildStderr, Command, Stdio},
    thread,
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
    /// Returns once the probe is attached. `NARROWS_AGENT` may name another build of it.
    pub fn start(lab: &Lab, watched: &Cgroup, out: &Path, options: &[&str]) -> Result<Self> {
        let program = match env::var_os("NARROWS_AGENT") {
            Some(path) => path.into(),
            None => programs::sibling("narrows-agent")?,
        };
        Self::start_as(lab.tool(program), watched, out, options)
    }

    /// The same for a `command` that is an agent's program, or a wrapper that executes one.
    pub fn start_as(
        mut command: Command,
        watched: &Cgroup,
        out: &Path,
        options: &[&str],
    ) -> Result<Self> {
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

    /// A field of the agent's `/proc/PID/status`.
    pub fn status(&self, field: &str) -> Result<String> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.pid()))?;
        let value = status
            .lines()
            .find_map(|line| line.strip_prefix(field)?.strip_prefix(':'));
        Ok(value
            .with_context(|| format!("no {field}"))?
            .trim()
            .to_owned())
    }

    pub fn resident_kib(&self) -> Result<u64> {
        Ok(self.status("VmRSS")?.trim_end_matches(" kB").parse()?)
    }

    /// Sends SIGKILL, and waits for the process to be gone.
    pub fn kill(mut self) -> Result<()> {
        self.process.kill()?;
        self.process.wait()?;
        Ok(())
    }

    /// Interrupts the agent, and gives what it has logged since it was ready.
    pub fn stop(self) -> Result<String> {
        self.stop_after(|| {})
    }

    /// The same once `work` is done. Meanwhile the log is read, so that it may be long.
    pub fn stop_after(mut self, work: impl FnOnce()) -> Result<String> {
        let pid = Pid::from_raw(self.pid().try_into()?);
        let reader = thread::spawn(move || io::read_to_string(self.log));
        work();
        kill(pid, Signal::SIGINT)?;
        let said = reader.join().ok().context("the log's reader panicked")??;
        let status = self.process.wait()?;
        ensure!(
            status.success(),
            "the agent failed ({status}): {}",
            said.trim()
        );
        Ok(said)
    }
}

/// The kernel takes seconds to verify each agent's probe, so two start side by side.
pub fn start_both(
    one: impl FnOnce() -> Result<Agent> + Send,
    other: impl FnOnce() -> Result<Agent>,
) -> Result<[Agent; 2]> {
    thread::scope(|scope| {
        let one = scope.spawn(one);
        let other = other();
        Ok([
            one.join().ok().context("starting an agent panicked")??,
            other?,
        ])
    })
}
