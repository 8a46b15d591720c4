//! An incident, as its file declares it. Every command is a line of `sh`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use narrows_telemetry::cause::Cause;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Incident {
    pub name: String,
    pub cause: String,
    /// It is one of those that `--short` runs.
    #[serde(default)]
    pub short: bool,
    /// By node: what is run there first, to its end.
    #[serde(default)]
    pub prepare: BTreeMap<String, String>,
    /// Runs on the server, within any limits, and listens on `$PORT`.
    pub serve: String,
    /// Runs meanwhile on a third host, which no agent watches.
    pub neighbour: Option<String>,
    /// Runs on the client, and prints the seconds that each request took.
    pub ask: String,
    #[serde(default)]
    pub both: Settings,
    #[serde(default)]
    pub planted: Settings,
    /// The advice, followed.
    #[serde(default)]
    pub mended: Settings,
}

#[derive(Clone, Default, Deserialize)]
pub struct Settings {
    /// Of the client's link.
    pub rtt_ms: Option<f64>,
    /// The share of packets to the client that are lost.
    pub loss: Option<f64>,
    pub congestion_control: Option<String>,
    pub cores: Option<f64>,
    pub memory_mb: Option<u64>,
    pub disk_writes: Option<u64>,
    /// For the commands' environment. Their names are in capitals.
    #[serde(flatten)]
    pub variables: BTreeMap<String, String>,
}

impl Settings {
    pub fn over(&self, base: &Self) -> Self {
        Self {
            rtt_ms: self.rtt_ms.or(base.rtt_ms),
            loss: self.loss.or(base.loss),
            congestion_control: self
                .congestion_control
                .clone()
                .or(base.congestion_control.clone()),
            cores: self.cores.or(base.cores),
            memory_mb: self.memory_mb.or(base.memory_mb),
            disk_writes: self.disk_writes.or(base.disk_writes),
            variables: base
                .variables
                .clone()
                .into_iter()
                .chain(self.variables.clone())
                .collect(),
        }
    }
}

pub fn parse(text: &str) -> Result<Vec<Incident>> {
    #[derive(Deserialize)]
    struct File {
        incident: Vec<Incident>,
    }
    let incidents = toml::from_str::<File>(text)?.incident;
    for Incident {
        name,
        cause,
        both,
        planted,
        mended,
        ..
    } in &incidents
    {
        Cause::from_name(cause).with_context(|| format!("{name}: {cause} is no cause"))?;
        for variable in [both, planted, mended]
            .iter()
            .flat_map(|settings| settings.variables.keys())
        {
            ensure!(
                *variable == variable.to_uppercase(),
                "{name}: {variable} is no setting"
            );
        }
    }
    Ok(incidents)
}
