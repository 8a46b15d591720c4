//! Plays one incident, or its twin, under the agent with default settings.
//!
//! ```text
//! client ─ switch ─ server
//!            └───── neighbour
//! ```

use std::{
    fs,
    path::Path,
    process::{Command, Stdio},
    time::Duration,
};

use anyhow::{Context, Result};

use super::file::{Incident, Settings};
use crate::{
    agent::{Agent, start_both},
    flood,
    lab::{Impairment, Lab, Limits, Link, Node},
    programs,
    scorecard::Options,
    stack::services::postgres_programs,
};

const PORT: u16 = 8000;

/// A command that has not ended by itself is ended after this many seconds.
const LONGEST_SECS: &str = "120";

macro_rules! programs {
    ($($name:literal)*) => { &[$(($name, include_str!(concat!("../../experiments/incidents/", $name)))),*] };
}

const PROGRAMS: &[(&str, &str)] =
    programs!("common.sh" "ask.py" "serve.py" "serve.go" "ask.pl" "serve.pl" "serve.js");

struct Stage<'a> {
    settings: &'a Settings,
    /// In each link, the host is near and the switch is far.
    client: Link,
    server: Link,
    neighbour: Link,
    lab: Lab,
}

/// Leaves the records in `folder`, and gives the seconds that each request took by the client's clock.
pub fn play(
    incident: &Incident,
    settings: &Settings,
    options: &Options,
    folder: &Path,
) -> Result<Vec<f64>> {
    let stage = Stage::new(settings, options.seed)?;
    for (name, line) in &incident.prepare {
        programs::output(&mut stage.shell(stage.node(name)?, line)?)?;
    }
    if let Some(line) = &incident.neighbour {
        stage
            .lab
            .start("neighbour", stage.shell(&stage.neighbour.near.node, line)?)?;
    }
    stage.serve(&incident.serve)?;

    let client = &stage.client.near.node;
    let agent = |node: &Node| {
        let records = folder.join("records").join(node.name());
        Agent::start(
            &stage.lab,
            node.cgroup(),
            &records,
            &["--host", node.name()],
        )
    };
    let agents = start_both(|| agent(&stage.server.near.node), || agent(client))?;
    if options.flood {
        flood::start(&stage.lab, &stage.server.near.node)?;
    }
    let printed = programs::output(&mut stage.shell(client, &incident.ask)?)?;
    agents
        .into_iter()
        .try_for_each(|agent| agent.stop().map(drop))?;
    fs::write(folder.join("client.csv"), format!("seconds\n{printed}"))?;
    let seconds = printed.lines().map(|line| {
        line.parse()
            .with_context(|| format!("the client printed {line:?}"))
    });
    seconds.collect()
}

impl<'a> Stage<'a> {
    fn new(settings: &'a Settings, seed: u64) -> Result<Self> {
        let mut lab = Lab::new()?;
        let switch = lab.switch("switch")?;
        let [client, server, neighbour] =
            ["client", "server", "neighbour"].map(|name| lab.host(name));
        let one_way = Impairment {
            delay: Duration::from_secs_f64(settings.rtt_ms.unwrap_or_default() / 2e3),
            ..Impairment::default()
        };
        let back = Impairment {
            loss: settings.loss.unwrap_or_default(),
            ..one_way
        };
        let stage = Self {
            settings,
            client: match back == Impairment::default() {
                true => lab.link(&client?, &switch)?,
                false => lab.relayed_link(&client?, &switch, [one_way, back], seed)?,
            },
            server: lab.link(&server?, &switch)?,
            neighbour: lab.link(&neighbour?, &switch)?,
            lab,
        };
        stage.lab.route(settings.congestion_control.as_deref())?;
        for (name, text) in PROGRAMS {
            fs::write(stage.lab.scratch().join(name), text)?;
        }
        Ok(stage)
    }

    fn node(&self, name: &str) -> Result<&Node> {
        let nodes = [
            &self.client.near,
            &self.server.near,
            &self.neighbour.near,
            &self.server.far,
        ]
        .map(|port| &port.node);
        nodes
            .into_iter()
            .find(|node| node.name() == name)
            .with_context(|| format!("there is no node {name}"))
    }

    fn shell(&self, node: &Node, line: &str) -> Result<Command> {
        let mut shell = node.command("timeout");
        shell.args([LONGEST_SECS, "sh", "-ec", &format!(". ./common.sh\n{line}")]);
        shell.current_dir(self.lab.scratch()).stdin(Stdio::null());
        for (name, link) in [
            ("CLIENT", &self.client),
            ("SERVER", &self.server),
            ("NEIGHBOUR", &self.neighbour),
        ] {
            shell
                .env(name, link.near.v4.to_string())
                .env(format!("{name}_LINK"), &link.near.interface);
        }
        shell
            .env("PORT", PORT.to_string())
            .env("POSTGRES", postgres_programs()?);
        shell.envs(&self.settings.variables);
        Ok(shell)
    }

    /// Returns once the server listens.
    fn serve(&self, line: &str) -> Result<()> {
        let (
            node,
            Settings {
                cores,
                memory_mb,
                disk_writes,
                ..
            },
        ) = (&self.server.near.node, self.settings.clone());
        let mut command = self.shell(node, line)?;
        self.lab
            .limit(
                node,
                Limits {
                    cores,
                    memory_mb,
                    disk_writes,
                },
            )?
            .adopt(&mut command);
        self.lab
            .serve("the server", command, &self.server.near, PORT)
    }
}
