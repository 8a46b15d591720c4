//! A host's servers and clients, in a cgroup and a process of their own.

use std::{
    fs::{self, File},
    io::{self, BufRead, BufReader, Write},
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::assignment::Part;
use crate::{counters, lab::Cgroup, nginx::Nginx, programs, server};

/// The worker's handle on one. It ends with the worker's cgroup.
pub struct Stage {
    process: Child,
    says: BufReader<ChildStdout>,
}

impl Stage {
    /// Returns once its servers listen. The clients' timings will go to `answers`.
    pub fn start(part: &Part, cgroup: &Cgroup, scratch: &Path, answers: &Path) -> Result<Self> {
        let command = |program: &Path| {
            let mut command = Command::new(program);
            cgroup.adopt(&mut command);
            command
        };
        fs::create_dir(scratch)?;
        if part.services.iter().any(|service| service.is_nginx()) {
            let sites = part
                .services
                .iter()
                .filter(|service| service.is_nginx())
                .map(|service| {
                    // Without small chunks, nginx sends the first second's worth at once.
                    let throttle = service
                        .throttle
                        .map(|rate| format!("limit_rate {rate}; sendfile_max_chunk 16k;"));
                    let buffer = service.send_buffer.map(|bytes| format!("sndbuf={bytes}"));
                    let listen = format!("{} {}", service.address, buffer.unwrap_or_default());
                    (
                        service.address,
                        format!("listen {listen}; {}", throttle.unwrap_or_default()),
                    )
                });
            Nginx::start_sites(
                command(Path::new("nginx")),
                scratch,
                &sites.collect::<Vec<_>>(),
            )?;
        }
        let file = scratch.join("part.json");
        fs::write(&file, serde_json::to_vec(part)?)?;
        let mut process = command(&programs::sibling("narrows-testbed")?)
            .arg("stage")
            .args([&file, answers])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let says = BufReader::new(process.stdout.take().context("the stage has no stdout")?);
        let mut stage = Self { process, says };
        stage.wait()?;
        Ok(stage)
    }

    pub fn go(&mut self) -> Result<()> {
        Ok(writeln!(
            self.process
                .stdin
                .as_ref()
                .context("the stage has no stdin")?
        )?)
    }

    /// Waits for the end of its current step.
    pub fn wait(&mut self) -> Result<()> {
        let said = self.says.read_line(&mut String::new())?;
        ensure!(said > 0, "its servers or clients failed");
        Ok(())
    }
}

/// The stage's own process. It prints a line when it listens, and another when
/// its clients have finished. It starts them at a line of input, and serves until that closes.
pub fn perform(part: &Path, answers: &Path) -> Result<()> {
    let part: Part = serde_json::from_reader(BufReader::new(File::open(part)?))?;
    for service in part.services.iter().filter(|service| !service.is_nginx()) {
        server::start(service.address, service.script, service.send_buffer)?;
    }
    let mut cues = io::stdin().lines();
    writeln!(io::stdout(), "listening")?;
    cues.next().context("the worker has gone")??;
    let answered = thread::scope(|scope| {
        let clients: Vec<_> = part
            .traffic
            .iter()
            .map(|traffic| scope.spawn(|| traffic.run()))
            .collect();
        let finish = |client: thread::ScopedJoinHandle<'_, _>| {
            client.join().map_err(|_| anyhow!("a client panicked"))?
        };
        clients.into_iter().map(finish).collect::<Result<Vec<_>>>()
    })?;
    if !answered.is_empty() {
        counters::write(answers, &answered.concat())?;
    }
    writeln!(io::stdout(), "finished")?;
    cues.for_each(drop);
    Ok(())
}
