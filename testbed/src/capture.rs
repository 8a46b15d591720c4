//! tcpdump on one interface.

use std::{
    fs::File,
    io::{BufRead, BufReader, Read},
    path::Path,
    process::{Child, ChildStderr, Command, Stdio},
};

use anyhow::{Context, Result, bail};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::lab::Port;

/// Enough for a cooked link, two VLAN tags, IPv6 and the longest TCP header.
pub const HEADERS_ONLY: u32 = 128;

pub struct Capture {
    process: Child,
    log: BufReader<ChildStderr>,
}

impl Capture {
    /// Returns once tcpdump is listening.
    pub fn start(port: &Port, snap_len: u32, out: &Path) -> Result<Self> {
        Self::launch(
            port.node.command("tcpdump"),
            &port.interface,
            "tcp",
            snap_len,
            out,
        )
    }

    /// The same, where `tcpdump` has no arguments yet.
    pub fn launch(
        mut tcpdump: Command,
        interface: &str,
        filter: &str,
        snap_len: u32,
        out: &Path,
    ) -> Result<Self> {
        tcpdump
            .args(["-p", "-i", interface, "-s", &snap_len.to_string()])
            .args(["-w", "-", "--immediate-mode", "-B", "16384", filter])
            .stdout(File::create(out)?)
            .stderr(Stdio::piped());
        let mut process = tcpdump.spawn().context("cannot start tcpdump")?;
        let mut log = BufReader::new(process.stderr.take().context("tcpdump has no stderr")?);
        let mut said = String::new();
        while !said.contains("listening") {
            if log.read_line(&mut said)? == 0 {
                process.wait()?;
                bail!("tcpdump did not start: {}", said.trim());
            }
        }
        Ok(Self { process, log })
    }

    /// Gives tcpdump's counts of packets.
    pub fn stop(mut self) -> Result<String> {
        kill(Pid::from_raw(self.process.id().try_into()?), Signal::SIGINT)?;
        let mut said = String::new();
        self.log.read_to_string(&mut said)?;
        self.process.wait()?;
        Ok(said)
    }
}
