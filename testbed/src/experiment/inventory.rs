//! Real machines, reached over SSH.

use std::{collections::BTreeMap, fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::{plan::Plan, plant::Ground, spec::Experiment, values::Mistake};
use crate::programs;

/// Takes `$1` bytes of programs from its input, runs the worker on the
/// interface `$2`, and removes the programs however that ends.
const BOOTSTRAP: &str = r#"
folder=$(mktemp -d) || exit
trap 'rm -rf "$folder"' EXIT
trap exit HUP INT TERM PIPE
head -c "$1" | tar -xC "$folder" || exit
[ "$(id -u)" = 0 ] || root="sudo -n"
PATH="$PATH:/usr/sbin:/sbin" $root "$folder/narrows-testbed" worker "$2"
"#;

/// ssh never prompts, and gives up on a silent host after 15 s.
const SSH_OPTIONS: [&str; 4] = [
    "-oBatchMode=yes",
    "-oConnectTimeout=15",
    "-oServerAliveInterval=5",
    "-oServerAliveCountMax=3",
];

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Inventory {
    #[serde(default)]
    ssh_options: Vec<String>,
    hosts: BTreeMap<String, Machine>,
    /// The agent and the worker, as a tar archive.
    #[serde(skip)]
    pub programs: Vec<u8>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Machine {
    ssh: String,
    interface: String,
}

impl Inventory {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || anyhow::Ok(toml::from_str::<Self>(&fs::read_to_string(path)?)?);
        let mut inventory =
            read().with_context(|| format!("cannot read the inventory {}", path.display()))?;
        let mut tar = Command::new("tar");
        tar.arg("-c");
        for name in ["narrows-agent", "narrows-testbed"] {
            tar.arg("-C")
                .arg(programs::sibling(name)?.with_file_name(""))
                .arg(name);
        }
        let archive = tar.output().context("cannot start tar")?;
        ensure!(archive.status.success(), "cannot pack the agent");
        inventory.programs = archive.stdout;
        Ok(inventory)
    }

    /// Refuses what these machines cannot do, before any is touched.
    pub fn check(&self, experiment: &Experiment, plan: &Plan) -> Result<(), Mistake> {
        if let Some(index) = experiment
            .causes
            .iter()
            .position(|cause| cause.plant.ground() == Ground::Link)
        {
            let why =
                "this cause is planted in a switch or a wire, and an inventory has only hosts";
            return Err(Mistake::at(format!("cause.{index}.plant"), why));
        }
        if !experiment.topology.second_path.0.is_empty() {
            return Err(Mistake::at(
                "topology.second_path",
                "paths are chosen in a switch, and an inventory has only hosts",
            ));
        }
        match plan
            .assignments
            .keys()
            .find(|name| !self.hosts.contains_key(*name))
        {
            Some(name) => Err(Mistake::at(
                "topology.hosts",
                format!("the inventory has no host {name}"),
            )),
            None => Ok(()),
        }
    }

    /// Starts the worker once it has been sent [`Self::programs`].
    pub fn worker(&self, host: &str) -> Result<Command> {
        let machine = self
            .hosts
            .get(host)
            .with_context(|| format!("the inventory has no host {host}"))?;
        let size = self.programs.len().to_string();
        let words = ["sh", "-c", BOOTSTRAP, "narrows", &size, &machine.interface];
        let mut ssh = Command::new("ssh");
        ssh.args(&self.ssh_options)
            .args(SSH_OPTIONS)
            .args(["-T", "--", &machine.ssh]);
        ssh.arg(shlex::try_join(words)?);
        Ok(ssh)
    }
}
