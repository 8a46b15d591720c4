//! Records one run: starts a worker on each host, cues them together, and gathers what they saw.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::Ipv4Addr,
    path::Path,
    process::{Child, ChildStdout, Command, Stdio},
    sync::{
        atomic::Ordering,
        mpsc::{self, RecvTimeoutError, Sender},
    },
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};

use super::{
    inventory::Inventory,
    plan::{Plan, plan},
    spec::Experiment,
    wiring::Network,
};
use crate::{
    counters::{self, InterfaceSample},
    programs,
    worker::{HEARTBEAT, INTERFACE_PERIOD},
};

pub const PLANTED_FILE: &str = "truth/planted.json";
pub const SWITCHES_FILE: &str = "truth/switches.csv";

/// Writes `records/`, `truth/` and perhaps `captures/` into `folder`. Without an inventory the hosts are namespaces.
pub fn record(experiment: &Experiment, inventory: Option<&Inventory>, folder: &Path) -> Result<()> {
    let Plan {
        wiring,
        assignments,
        ..
    } = plan(experiment, &|_| Ipv4Addr::UNSPECIFIED)?;
    let network = inventory
        .is_none()
        .then(|| wiring.build(experiment.seed))
        .transpose()?;
    let mut workers = Vec::new();
    for name in assignments.keys() {
        workers.push(match (inventory, &network) {
            (Some(inventory), _) => {
                Worker::start(name, inventory.worker(name)?, inventory.programs.clone())?
            }
            (_, network) => {
                let network = network.as_ref().context("there is no lab")?;
                let port = network.port(name, &wiring.rack(name))?;
                let mut command = port.node.command(programs::sibling("narrows-testbed")?);
                command
                    .args(["worker", &port.interface])
                    .env("TMPDIR", network.lab.scratch());
                Worker::start(name, command, Vec::new())?
            }
        });
    }
    let mut addresses = BTreeMap::<String, Ipv4Addr>::new();
    for worker in &mut workers {
        let greeting = worker.hear()?;
        let address = greeting
            .parse()
            .with_context(|| format!("{} printed {greeting:?} at login", worker.name))?;
        addresses.insert(worker.name.clone(), address);
    }

    let plan = plan(experiment, &|name| addresses[name])?;
    fs::create_dir_all(folder.join("truth"))?;
    let truth = serde_json::json!({ "seed": experiment.seed, "addresses": addresses, "causes": plan.planted });
    fs::write(folder.join(PLANTED_FILE), format!("{truth:#}\n"))?;
    for worker in &workers {
        worker.tell(serde_json::to_string(&plan.assignments[&worker.name])?);
    }
    workers
        .iter_mut()
        .try_for_each(|worker| worker.hear().map(drop))?;

    let play = || {
        workers
            .iter()
            .for_each(|worker| worker.tell("go".to_owned()));
        workers
            .iter_mut()
            .try_for_each(|worker| worker.hear().map(drop))
    };
    let sample = || network.as_ref().map_or(Ok(Vec::new()), switch_counters);
    let ((), samples) = counters::sampling(INTERFACE_PERIOD, sample, play)?;
    if network.is_some() {
        counters::write(&folder.join(SWITCHES_FILE), &samples)?;
    }
    workers
        .iter()
        .for_each(|worker| worker.tell("stop".to_owned()));
    workers
        .iter_mut()
        .try_for_each(|worker| worker.collect(folder))
}

/// Of every switch's ports, and of every relay's.
fn switch_counters(network: &Network) -> Result<Vec<InterfaceSample>> {
    let mut read = BTreeMap::new();
    let mut samples = Vec::new();
    for ((name, toward), port) in &network.ports {
        let is_switch = network
            .ports
            .keys()
            .filter(|(other, _)| other == name)
            .count()
            > 1;
        let relay_counts = network.lab.relay_counts(port);
        if !is_switch && relay_counts.is_none() {
            continue;
        }
        if !read.contains_key(name) {
            read.insert(
                name,
                port.node.enter(|| counters::interfaces(name, is_switch))?,
            );
        }
        let own = read[name]
            .iter()
            .filter(|sample| sample.interface == port.interface);
        samples.extend(own.map(|sample| InterfaceSample {
            toward: toward.clone(),
            relay_drops: relay_counts.map_or(0, |relay_counts| {
                relay_counts.dropped.load(Ordering::Relaxed)
            }),
            relay_queued: relay_counts.map_or(0, |relay_counts| {
                relay_counts.queued.load(Ordering::Relaxed)
            }),
            ..sample.clone()
        }));
    }
    Ok(samples)
}

/// Dropping one closes its input, and waits until it has undone its changes.
struct Worker {
    name: String,
    process: Child,
    orders: Option<Sender<String>>,
    says: Option<BufReader<ChildStdout>>,
}

impl Worker {
    /// `preamble` goes to its input first.
    fn start(name: &str, mut command: Command, preamble: Vec<u8>) -> Result<Self> {
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {:?} for {name}", command.get_program()))?;
        let mut input = process.stdin.take().context("the worker has no stdin")?;
        let (orders, queue) = mpsc::channel::<String>();
        thread::spawn(move || {
            input.write_all(&preamble)?;
            drop(preamble);
            loop {
                match queue.recv_timeout(HEARTBEAT) {
                    Err(RecvTimeoutError::Disconnected) => return io::Result::Ok(()),
                    order => writeln!(input, "{}", order.unwrap_or_default())?,
                }
            }
        });
        Ok(Self {
            name: name.to_owned(),
            says: process.stdout.take().map(BufReader::new),
            orders: Some(orders),
            process,
        })
    }

    /// A worker that has gone shows when it is next heard.
    fn tell(&self, order: String) {
        self.orders.as_ref().map(|orders| orders.send(order));
    }

    fn hear(&mut self) -> Result<String> {
        let line = self
            .says
            .as_mut()
            .and_then(|says| says.lines().next()?.ok());
        line.ok_or_else(|| anyhow!("the host {} failed or was lost", self.name))
    }

    fn collect(&mut self, folder: &Path) -> Result<()> {
        let mut tar = Command::new("tar");
        tar.args(["--no-same-owner", "--no-overwrite-dir", "-xC"])
            .arg(folder);
        let mut tar = tar.stdin(Stdio::piped()).spawn()?;
        if let Some((mut archive, mut input)) = self.says.take().zip(tar.stdin.take()) {
            // tar reports an archive that was cut short.
            io::copy(&mut archive, &mut input).ok();
        }
        ensure!(
            tar.wait()?.success() && self.process.wait()?.success(),
            "the results of {} did not arrive",
            self.name
        );
        Ok(())
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        (self.orders, self.says) = (None, None);
        self.process.wait().ok();
    }
}
