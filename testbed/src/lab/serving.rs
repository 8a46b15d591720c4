//! Programs that run in the background until their lab ends.

use std::{
    fs::{self, File},
    net::{SocketAddr, TcpStream},
    path::PathBuf,
    process::{Command, Stdio},
    thread,
    time::Duration,
};

use anyhow::{Context, Result, bail};

use super::{Lab, Port};

impl Lab {
    /// Gives the file that has its errors. Unless `command` says otherwise, it runs in the scratch folder.
    pub fn start(&self, name: &str, mut command: Command) -> Result<PathBuf> {
        let log = self.scratch().join(format!("{name}.log"));
        if command.get_current_dir().is_none() {
            command.current_dir(self.scratch());
        }
        command.stdin(Stdio::null()).stdout(Stdio::null());
        let spawned = command.stderr(File::create(&log)?).spawn();
        let mut process = spawned.with_context(|| format!("cannot start {name}"))?;
        // It ends with the lab. This only collects its exit status.
        thread::spawn(move || process.wait());
        Ok(log)
    }

    /// Starts a program, and waits until `host` listens on `port`.
    pub fn serve(&self, name: &str, command: Command, host: &Port, port: u16) -> Result<()> {
        let log = self.start(name, command)?;
        let address = SocketAddr::from((host.v4, port));
        if patiently(|| host.node.enter(|| Ok(TcpStream::connect(address)?))).is_err() {
            bail!("{name} did not start: {}", fs::read_to_string(log)?.trim());
        }
        Ok(())
    }
}

/// Tries for 20 seconds.
pub fn patiently<T>(mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    for _ in 0..200 {
        if let Ok(value) = attempt() {
            return Ok(value);
        }
        thread::sleep(Duration::from_millis(100));
    }
    attempt()
}
